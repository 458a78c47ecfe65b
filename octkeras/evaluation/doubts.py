"""The reasons for a person to look at a volume, an eye or a patient: those of its scans, and what pooling hides."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..data.dataset import Case
from ..data.formats.order import numbers_in
from ..support.wording import counted
from ..tasks.task import Task
from .answers import SLIGHTLY_UNFAMILIAR
from .neighbours import FEWEST_SLICES, dense_volumes
from .predictions import Predictions

_PLAIN_DISEASE, _POSSIBLE_DISEASE = 0.9, 0.5  # in one scan, the probability of what its unit's answer leaves out
_WIDEST_STEP = 3  # between the numbers of a volume's files, in usual steps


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
    """The diseases that an answer leaves out, but for those that are milder than the one that it names."""
    return ~chosen & (ranks >= (max(ranks[chosen].max(), 1) if task.exclusive else 1))


def gaps(members: Sequence[Case], undiagnosed: Sequence[Case]) -> Iterator[str]:
    """What is lacking of the volumes of these scans. `undiagnosed` are their other pictures."""
    beside = _by_volume(undiagnosed)
    for name, slices in _by_volume(members).items():
        listed = [*slices, *beside[name]]
        expected = max(case.slices or (case.position or 0) + 1 for case in listed)
        if (lacking := expected - len(slices) - sum(not _is_a_slice(case) for case in beside[name])) > 0:
            yield f"it lacks {lacking:,} of a volume's {counted(expected, 'slice')}"
        elif not slices[0].slices and _skips_numbers(listed):
            yield "the numbers of its files show that slices are missing"


def _by_volume(cases: Sequence[Case]) -> dict[str, list[Case]]:
    volumes = defaultdict(list)
    for case in cases:
        if case.volume and case.position is not None:
            volumes[case.volume].append(case)
    return volumes


def _is_a_slice(case: Case) -> bool:
    """Whether its file or export says so. A loose picture that is no B-scan may be the eye's photograph."""
    return not case.other_kind and bool(case.slices or any(ref.frame is not None for ref in case.images.values()))


def _skips_numbers(slices: Sequence[Case]) -> bool:
    paths = [case.images["oct"].path for case in slices if "oct" in case.images]
    if len(paths) < FEWEST_SLICES / 2 or (numbers := numbers_in(paths)) is None:
        return False
    steps = np.diff(sorted(numbers))
    return bool(steps.max() >= _WIDEST_STEP * np.median(steps) and (steps == np.median(steps)).mean() > 0.5)
