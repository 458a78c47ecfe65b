"""A model's probabilities beside the truth, and their regrouping by class."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.dataset import Case, label_mask
from ..errors import unknown
from .decisions import Policy, Verdicts, prediction_rows, verdicts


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
        return label_mask(self.cases, self.classes)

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
    healthy = policy.healthy and mapping.get(policy.healthy, policy.healthy)
    merged = replace(policy, classes=list(columns), thresholds=thresholds, positive=positive, healthy=healthy)
    return _without_screening(merged) if sum(len(columns[name]) for name in positive) > len(policy.positive) else merged


def _without_screening(policy: Policy) -> Policy:
    return replace(policy, positive=[], screening_threshold=None, target_sensitivity=None, screening_positives=None)


def only_findings(predictions: Predictions, policy: Policy, names: Sequence[str]) -> tuple[Predictions, Policy]:
    """Multi-label predictions, and their policy, cut down to some findings."""
    columns = [predictions.classes.index(name) for name in names]
    policy = replace(
        policy, classes=list(names), thresholds=policy.thresholds and [policy.thresholds[n] for n in columns]
    )
    if not set(policy.positive) <= set(names):
        policy = _without_screening(policy)
    return replace(predictions, classes=tuple(names), probabilities=predictions.probabilities[:, columns]), policy
