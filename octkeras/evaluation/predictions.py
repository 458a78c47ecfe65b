"""A model's probabilities beside the truth, and their regrouping by class or by volume, eye and patient."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.dataset import Case
from ..errors import UserError, unknown
from .decisions import Policy, Verdicts, prediction_rows, verdicts

LEVELS = ("scan", "volume", "eye", "patient")
_HEALTHY = re.compile(
    r"(normal|healthy|control|negative)(e|s|es)?([ _-](eye|retina|macula|control)s?)?|non?[ _-].+|none|no|nor|wnl|0",
    re.IGNORECASE,
)
MIXED = "mixed"


@dataclass(frozen=True)
class Predictions:
    cases: Sequence[Case]
    classes: tuple[str, ...]
    multilabel: bool
    probabilities: np.ndarray  # one row for each case, one column for each class
    unfamiliar: np.ndarray | None = None
    policies: Sequence[Policy] = ()  # after cross-validation: for each case, that of the fold that predicted it

    def verdicts(self, policy: Policy) -> Verdicts:
        found = verdicts(policy, self.probabilities, self.unfamiliar)
        owners = np.array([id(own) for own in self.policies])
        for own in {id(own): own for own in self.policies}.values():
            theirs, rows = verdicts(own, self.probabilities, self.unfamiliar), owners == id(own)
            for name, values in vars(found).items():
                values[rows] = getattr(theirs, name)[rows]
        return found

    def rows(self, policy: Policy) -> list[dict[str, Any]]:
        images, patients, labels = zip(*((case.id, case.patient, case.labels) for case in self.cases), strict=True)
        figures = self.probabilities, self.unfamiliar, self.verdicts(policy)
        return prediction_rows(policy, images, patients, labels, *figures)

    @cached_property
    def targets(self) -> np.ndarray:
        """The truth, as a mask of the probabilities' shape."""
        rows = [[name in case.labels for name in self.classes] for case in self.cases]
        return np.array(rows, bool).reshape(len(self.cases), len(self.classes))

    @cached_property
    def units(self) -> np.ndarray:
        """For each case, the name of the independent unit that it belongs to."""
        return np.array([_unit(case) for case in self.cases], object)

    @property
    def interval_unit(self) -> str:
        """The weakest kind of unit that any case needed."""
        if all(case.patient for case in self.cases):
            return "patient"
        return "volume" if all(case.patient or case.volume for case in self.cases) else "image"

    def subset(self, rows: Sequence[int]) -> "Predictions":
        index = np.asarray(rows, int)
        return replace(
            self,
            cases=[self.cases[row] for row in rows],
            probabilities=self.probabilities[index],
            unfamiliar=None if self.unfamiliar is None else self.unfamiliar[index],
            policies=self.policies and [self.policies[row] for row in rows],
        )


def _unit(case: Case) -> str:
    if case.patient:
        return f"patient {case.patient}"
    return f"volume {case.volume}" if case.volume else f"image {case.id}"


def _merged_columns(classes: Sequence[str], mapping: Mapping[str, str]) -> dict[str, list[int]]:
    for name in mapping:
        if name not in classes:
            raise unknown("class of the model", name, classes)
    columns = defaultdict(list)
    for column, name in enumerate(classes):
        columns[mapping.get(name, name)].append(column)
    return columns


def merge_classes(predictions: Predictions, mapping: Mapping[str, str]) -> Predictions:
    """Rename the model's classes. Those that share a name add their probabilities; findings take the largest."""
    columns = _merged_columns(predictions.classes, mapping)
    combine = np.max if predictions.multilabel else np.sum
    merged = np.stack([combine(predictions.probabilities[:, group], axis=1) for group in columns.values()], axis=1)
    return replace(predictions, classes=tuple(columns), probabilities=merged.clip(0, 1))


def merge_policy(policy: Policy, mapping: Mapping[str, str]) -> Policy:
    """The policy for `merge_classes`' result. Screening ends if a positive class merges with a negative one."""
    columns = _merged_columns(policy.classes, mapping)
    thresholds = policy.thresholds and [min(policy.thresholds[i] for i in group) for group in columns.values()]
    positive = list(dict.fromkeys(mapping.get(name, name) for name in policy.positive))
    if sum(len(columns[name]) for name in positive) > len(policy.positive):
        return Policy(list(columns), policy.multilabel, thresholds, policy.refer_below)
    return replace(policy, classes=list(columns), thresholds=thresholds, positive=positive)


def only_findings(predictions: Predictions, policy: Policy, names: Sequence[str]) -> tuple[Predictions, Policy]:
    """Multi-label predictions, and their policy, cut down to some findings."""
    columns = [predictions.classes.index(name) for name in names]
    policy = replace(
        policy, classes=list(names), thresholds=policy.thresholds and [policy.thresholds[n] for n in columns]
    )
    if not set(policy.positive) <= set(names):
        policy = replace(policy, positive=[], screening_threshold=None, target_sensitivity=None)
    return replace(predictions, classes=tuple(names), probabilities=predictions.probabilities[:, columns]), policy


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
