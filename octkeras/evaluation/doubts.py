"""The reasons for a person to look at a volume, an eye or a patient: those of its scans, and what pooling hides."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..data.dataset import Case
from ..support.wording import counted
from ..tasks.task import Task
from .answers import SLIGHTLY_UNFAMILIAR
from .neighbours import dense_volumes
from .predictions import Predictions

_PLAIN_DISEASE, _POSSIBLE_DISEASE = 0.9, 0.5  # in one scan, the probability of what its unit's answer leaves out


def doubted_scans(
    scans: Predictions, rows: Sequence[int], chosen: np.ndarray, ranks: np.ndarray
) -> dict[str, list[int]]:
    """For a unit of these rows, whose answer is `chosen`: each reason to look at it, with the rows that give it.

    Among dozens of slices some are slightly odd by chance. Such a one counts if a neighbour is doubted too.
    """
    task, overruled = scans.task, _overruled(scans.task, chosen, ranks)
    own = {row: list(scans.doubts_of(row)) for row in rows}
    slight = {row for row in rows if own[row] == [SLIGHTLY_UNFAMILIAR]}
    if len(rows) > 1 and overruled.any():
        limit = _PLAIN_DISEASE if ranks[chosen].any() else _POSSIBLE_DISEASE
        probabilities = scans.probabilities[rows] * overruled
        for row, each, evidence in zip(rows, probabilities, task.any_of(probabilities), strict=True):
            if evidence >= limit:
                slight -= {row}
                slight |= {row} if evidence < _PLAIN_DISEASE and not own[row] else set()
                own[row].append(f"looks like {task.classes[each.argmax()]}")
    by_chance = set()
    for volume in dense_volumes([scans.cases[row] for row in rows]):
        ordered = [rows[n] for n in volume]
        for n, row in enumerate(ordered):
            if row in slight and sum(bool(own[near]) for near in ordered[max(n - 1, 0) : n + 2]) == 1:
                by_chance.add(row)
    found = defaultdict(list)
    for row in rows:
        for reason in () if row in by_chance else own[row]:
            found[reason].append(row)
    return found


def _overruled(task: Task, chosen: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A mask of the diseases that an answer leaves out, but for milder ones that it had no room to name."""
    named = task.labels(chosen)
    has_room = np.array([task.allows((*named, name)) for name in task.classes], bool)
    return ~chosen & (ranks > 0) & (has_room | (ranks >= ranks[chosen].max(initial=0)))


def gaps(members: Sequence[Case]) -> Iterator[str]:
    """What is lacking of the volumes of these scans: slices that are missing, unreadable or no B-scan."""
    for (_, expected), count in Counter((case.volume, case.slices) for case in members).items():
        if expected and count < expected:
            yield f"it lacks {expected - count:,} of a volume's {counted(expected, 'slice')}"
