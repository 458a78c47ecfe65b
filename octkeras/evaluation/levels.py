"""One decision for a volume, an eye or a patient, from those for its slices."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import Case
from ..errors import UserError, unknown
from .decisions import Policy
from .predictions import Predictions

LEVELS = ("scan", "volume", "eye", "patient")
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


def at_level(
    predictions: Predictions, level: str, positive: Sequence[str] = (), healthy: str | None = None
) -> tuple[Predictions, list[str]]:
    """One prediction for each volume, eye or patient, and the id of the slice that decided it.

    The worst slices decide, and the worst label is the truth: a `positive` class before another disease, and
    a disease before the `healthy` class. Among classes of one rank the commonest wins. Findings are pooled one by
    one, and a `healthy` finding needs all the slices.
    """
    groups = group_at_level(predictions.cases, level)
    if level == "scan":
        return predictions, list(groups)
    ranks = _ranks(predictions.classes, positive, healthy)
    cases, pooled, deciding, unfamiliar = [], [], [], []
    for name, rows in groups.items():
        slices, counts = predictions.probabilities[rows], predictions.targets[rows].sum(axis=0)
        members = [predictions.cases[i] for i in rows]
        if predictions.multilabel:
            pooled.append(np.where(ranks == 0, 1 - _mean_of_highest(1 - slices), _mean_of_highest(slices)))
            labels = np.flatnonzero(np.where(ranks == 0, counts == len(rows), counts > 0))
        else:
            pooled.append(_pool_by_rank(slices, ranks))
            # A label that the model does not know has no rank, so the unit's label is then unknown too.
            known = counts.any() and counts.sum() == sum(len(case.labels) for case in members)
            labels = np.lexsort((-counts, -ranks, counts == 0))[: int(known)]
        row = rows[slices[:, pooled[-1].argmax()].argmax()]
        deciding.append(predictions.cases[row].id)
        cases.append(_merged_case(name, members, tuple(predictions.classes[i] for i in labels)))
        if predictions.unfamiliar is not None:
            unfamiliar.append(predictions.unfamiliar[row] or predictions.unfamiliar[rows].mean() > 0.5)
    flags = np.array(unfamiliar) if unfamiliar else None
    policies = predictions.policies and [predictions.policies[rows[0]] for rows in groups.values()]
    return replace(
        predictions, cases=cases, probabilities=np.array(pooled), unfamiliar=flags, policies=policies
    ), deciding


def needs_healthy(cases: Sequence[Case], level: str, policy: Policy) -> bool:
    """Whether a decision turns on which class is healthy. Beside positive classes, a lone other one is the mildest."""
    if policy.multilabel or len(set(policy.classes) - set(policy.positive)) < 2:
        return False
    return any(len(rows) > 1 for rows in group_at_level(cases, level).values())


def require_healthy(cases: Sequence[Case], level: str, policy: Policy) -> None:
    """Unless the healthy class is known, a few diseased slices are outvoted by the healthy ones around them."""
    if policy.healthy is None and needs_healthy(cases, level, policy):
        raise UserError(
            f"One decision for each {level} lets its diseased scans outrank its healthy ones, and it is not clear "
            f"which is the healthy one of the classes {', '.join(policy.classes)}. "
            "Add --healthy CLASS, or --healthy none if each is a disease."
        )


def _ranks(classes: Sequence[str], positive: Sequence[str], healthy: str | None) -> np.ndarray:
    return np.array([0 if name == healthy else 2 if name in positive else 1 for name in classes])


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
