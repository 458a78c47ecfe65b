"""From labelled cases to their folds and weights, which every cross-validated fit and score shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from ..data.dataset import Case
from ..data.splits.stratify import grouped_folds
from ..evaluation.calibration import log_loss
from ..tasks.task import Task

if TYPE_CHECKING:
    from ..data.audit.audit import Audit

FOLDS = 5


@dataclass(frozen=True)
class CrossValidation:
    """Each case's target, weight, fold and group. The cases of a group, which is usually a patient, share a fold."""

    task: Task
    targets: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, audit: "Audit", cases: Sequence[Case], balance: bool, seed: int) -> Self:
        """From cases to folds by patient. Solvers and searches all use these, so that their logits can be compared."""
        patients = [audit.groups[case.id] for case in cases]
        return cls.by_patient(audit.dataset.task, audit.dataset.targets(cases), patients, balance, seed)

    @classmethod
    def by_patient(cls, task: Task, targets: np.ndarray, patients: Sequence[str], balance: bool, seed: int) -> Self:
        """The same from each case's target and patient."""
        groups = np.unique(patients, return_inverse=True)[1]
        strata = task.strata(targets)
        rarest = min((len(set(groups[strata[name]])) for name in task.classes), default=FOLDS)
        # With fewer patients in a class than folds, leaving one out would tilt that fold against its own class.
        count = rarest if len(set(patients)) < 2 * FOLDS * targets.shape[1] and 2 <= rarest < FOLDS else FOLDS
        folds = grouped_folds(np.column_stack(list(strata.values())), patients, count, seed)
        return cls(task, targets, case_weights(task, targets, balance), folds, groups)

    def part(self, rows: np.ndarray) -> "CrossValidation":
        """The same for only the cases that `rows` marks."""
        return CrossValidation(self.task, self.targets[rows], self.weights[rows], self.folds[rows], self.groups[rows])

    def score(self, logits: np.ndarray) -> float:
        """The weighted log-loss of the cases' logits; lower is better."""
        return log_loss(self.task, logits, self.targets, self.weights)


def case_weights(task: Task, targets: np.ndarray, balance: bool) -> np.ndarray:
    """The weight of each case. With `balance`, classes weigh alike."""
    return task.balancing_weights(targets) if balance else np.ones(len(targets))
