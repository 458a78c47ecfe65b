"""One decision for a volume, an eye or a patient, from those for its slices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import Case
from ..support.errors import UserError, unknown
from ..tasks.task import Labels
from .decisions import Policy
from .level_calibration import fit_line, recalibrated
from .neighbours import with_neighbours_agreement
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


def at_level(predictions: Predictions, level: str, policy: Policy) -> Predictions:
    """One prediction for each volume, eye or patient.

    The worst slices decide, and the worst label is the truth: a positive class before another disease, and
    a disease before the healthy class.
    """
    groups = group_at_level(predictions.cases, level)
    if level == "scan":
        return predictions
    task = predictions.task
    ranks = np.array([0 if name == policy.healthy else 2 if name in policy.positive else 1 for name in task.classes])
    agreed = with_neighbours_agreement(predictions.cases, predictions.probabilities, task, policy.healthy)
    cases, pooled, deciding, unfamiliar = [], [], [], []
    for name, rows in groups.items():
        slices, members = agreed[rows], [predictions.cases[row] for row in rows]
        labels = [case.labels for case in members if case.labels is not None]
        cases.append(_merged_case(name, members, task.pooled_labels(labels, ranks) if labels else None))
        own = predictions.policies[rows[0]] if predictions.policies else policy
        pooled.append(_calibrated(task.pooled_probabilities(slices, ranks), level, own))
        row = rows[slices[:, pooled[-1].argmax()].argmax()]
        deciding.append(predictions.cases[row].id)
        if predictions.unfamiliar is not None:
            unfamiliar.append(predictions.unfamiliar[row] or predictions.unfamiliar[rows].mean() > 0.5)
    policies = predictions.policies and [predictions.policies[rows[0]] for rows in groups.values()]
    return Predictions(cases, task, np.array(pooled), np.array(unfamiliar) if unfamiliar else None, policies, deciding)


def with_levels_calibrated(validation: Predictions, level: str, policy: Policy) -> Policy:
    """The policy with a calibration for `level` and for volumes, where the validation scans make up such units."""
    if not policy.task.exclusive or not policy.healthy:
        return policy
    levels, lines = {level} - {"scan"}, {}
    if any(case.volume for case in validation.cases):
        levels.add("volume")
    for each in sorted(levels):
        units = at_level(validation, each, policy)
        if len(units.cases) < len(validation.cases):
            lines[each] = fit_line(units.probabilities, units.targets, policy.task.classes.index(policy.healthy))
    return replace(policy, level_calibration={each: line for each, line in lines.items() if line})


def _calibrated(pooled: np.ndarray, level: str, policy: Policy) -> np.ndarray:
    line = policy.level_calibration.get(level)
    return recalibrated(pooled, line, policy.task.classes.index(policy.healthy)) if line and policy.healthy else pooled


def needs_healthy(cases: Sequence[Case], level: str, policy: Policy) -> bool:
    """Whether a decision turns on which class is healthy. Beside positive classes, a lone other one is the mildest."""
    if policy.task.ordered or not policy.task.exclusive or len(set(policy.task.classes) - set(policy.positive)) < 2:
        return False
    return any(len(rows) > 1 for rows in group_at_level(cases, level).values())


def require_healthy(cases: Sequence[Case], level: str, policy: Policy) -> None:
    """Refuse to pool slices without knowing the healthy class, whose many slices would outvote a few diseased."""
    if policy.healthy is None and needs_healthy(cases, level, policy):
        raise UserError(
            f"One decision for each {level} lets its diseased scans outrank its healthy ones, and it is not clear "
            f"which is the healthy one of the classes {', '.join(policy.task.classes)}. "
            "Add --healthy CLASS, or --healthy none if each is a disease."
        )


def _merged_case(name: str, members: Sequence[Case], labels: Labels | None) -> Case:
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
