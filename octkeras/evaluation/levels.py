"""One decision for a volume, an eye or a patient, from those for its slices."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import Case
from ..errors import UserError, unknown
from .predictions import Predictions

LEVELS = ("scan", "volume", "eye", "patient")
_HEALTHY = re.compile(
    r"(normal|healthy|control|negative)(e|s|es)?([ _-](eye|retina|macula|control)s?)?|non?[ _-].+|none|no|nor|wnl|0",
    re.IGNORECASE,
)
MIXED = "mixed"


def group_at_level(cases: Sequence[Case], level: str) -> dict[str, list[int]]:
    """The rows of each volume, eye or patient. A scan without that id stays with its volume, or stands alone."""
    if level not in LEVELS:
        raise unknown("level", level, LEVELS)
    names = [_name_at_level(case, level) for case in cases]
    if not any(names):
        needed = "`patient` and `eye` columns" if level == "eye" else f"a `{level}` column"
        raise UserError(f"The data has no {level} ids. Use a label table with {needed}, or --level scan.")
    groups = defaultdict(list)
    for row, (case, name) in enumerate(zip(cases, names, strict=True)):
        groups[name or case.volume or case.id].append(row)
    return groups


def _name_at_level(case: Case, level: str) -> str | None:
    eye = f"{case.patient} {case.eye}" if case.patient and case.eye else None
    return {"scan": case.id, "volume": case.volume, "eye": eye, "patient": case.patient}[level]


def at_level(predictions: Predictions, level: str, positive: Sequence[str] = ()) -> tuple[Predictions, list[str]]:
    """One prediction for each volume, eye or patient, and the id of the slice that decided it.

    The worst slices decide, and the worst label is the truth: a `positive` class before another disease, and
    a disease before a healthy class. Among classes of one rank the commonest wins. Findings are pooled one by one.
    """
    groups = group_at_level(predictions.cases, level)
    if level == "scan":
        return predictions, list(groups)
    ranks = _ranks(predictions.classes, positive)
    cases, pooled, deciding, unfamiliar = [], [], [], []
    for name, rows in groups.items():
        slices, counts = predictions.probabilities[rows], predictions.targets[rows].sum(axis=0)
        if predictions.multilabel:
            pooled.append(_mean_of_highest(slices))
            labels = np.flatnonzero(counts)
        else:
            pooled.append(_pool_by_rank(slices, ranks))
            labels = np.lexsort((-counts, -ranks, counts == 0))[: int(counts.any())]
        row = rows[slices[:, pooled[-1].argmax()].argmax()]
        deciding.append(predictions.cases[row].id)
        members = [predictions.cases[i] for i in rows]
        cases.append(_merged_case(name, members, tuple(predictions.classes[i] for i in labels)))
        if predictions.unfamiliar is not None:
            unfamiliar.append(predictions.unfamiliar[row] or predictions.unfamiliar[rows].mean() > 0.5)
    flags = np.array(unfamiliar) if unfamiliar else None
    policies = predictions.policies and [predictions.policies[rows[0]] for rows in groups.values()]
    return replace(
        predictions, cases=cases, probabilities=np.array(pooled), unfamiliar=flags, policies=policies
    ), deciding


def check_ranks(cases: Sequence[Case], classes: Sequence[str], level: str, positive: Sequence[str]) -> None:
    """With no class known to be worse than another, one diseased slice would be outvoted by the healthy ones."""
    if np.ptp(_ranks(classes, positive)):
        return
    for name, rows in group_at_level(cases, level).items():
        if len({cases[row].labels for row in rows}) > 1:
            raise UserError(
                f"The {level} '{name}' has scans of several classes, and it is not clear which is the healthy one. "
                "Call that class `normal`, or name the others with --positive when training."
            )


def _ranks(classes: Sequence[str], positive: Sequence[str]) -> np.ndarray:
    return np.array([2 if name in positive else int(not _HEALTHY.fullmatch(name)) for name in classes])


def _mean_of_highest(slices: np.ndarray) -> np.ndarray:
    """The plain mean would hide a small lesion; the maximum would let one noisy slice in a hundred decide."""
    count = min(3, math.ceil(len(slices) / 10))
    return np.sort(slices, axis=0)[-count:].mean(axis=0)


def _pool_by_rank(slices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    pooled, above = np.zeros(len(ranks)), 0.0
    for rank in np.unique(ranks)[::-1]:
        at_least = float(_mean_of_highest(slices[:, ranks >= rank].sum(axis=1)))
        own = slices[:, ranks == rank].astype(np.float64)
        votes = own.sum(axis=1) @ own + 1e-300  # a slice votes as far as it is of this rank
        pooled[ranks == rank] = max(at_least - above, 0) * (votes / votes.sum())
        above = at_least
    return pooled.clip(0, 1)


def _merged_case(name: str, members: Sequence[Case], labels: tuple[str, ...]) -> Case:
    def shared(values: Sequence[str | None]) -> str | None:
        given = set(filter(None, values))
        return MIXED if len(given) > 1 else next(iter(given), None)

    volume = shared([case.volume for case in members])
    keys = dict.fromkeys(key for case in members for key in case.columns)
    return replace(
        members[0],
        id=name,
        images={},
        labels=labels,
        eye=shared([case.eye for case in members]),
        volume=None if volume == MIXED else volume,
        columns={key: shared([case.columns.get(key) for case in members]) or "" for key in keys},
    )
