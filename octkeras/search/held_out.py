"""Judging out-of-fold logits: their score, and what they gain over the default's."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ..data.audit.audit import Audit
from ..data.dataset import Case
from ..evaluation.calibration import log_loss
from ..training.solvers.probe import patient_folds


@dataclass(frozen=True)
class Gain:
    """By how much the log-loss is lower than the default's, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        figures = f"{self.value:+.3f} ({self.low:+.3f} to {self.high:+.3f})"
        if self.low > 0:
            return f"a gain over the default of {figures}"
        return f"no {'clear ' if self.value > 0 else ''}gain over the default: {figures}"


class HeldOut:
    """The cases that a search cross-validates on, in the order of each trial's logits."""

    def __init__(self, audit: Audit, cases: Sequence[Case], balance: bool, seed: int) -> None:
        self.task, self.targets = audit.dataset.task, audit.dataset.targets(cases)
        self.weights = self.task.balancing_weights(self.targets) if balance else np.ones(len(cases))
        self.folds = patient_folds(audit, cases, seed)
        self._patients = np.unique([audit.groups[case.id] for case in cases], return_inverse=True)[1]

    def part(self, rows: np.ndarray) -> "HeldOut":
        part = copy(self)
        part.targets, part.weights, part.folds = self.targets[rows], self.weights[rows], self.folds[rows]
        part._patients = np.unique(self._patients[rows], return_inverse=True)[1]
        return part

    def score(self, logits: np.ndarray) -> float:
        return log_loss(self.task, logits, self.targets, self.weights)

    def gain(self, logits: np.ndarray, default: np.ndarray) -> Gain:
        """Paired, with a t interval whose unit is the patient."""
        differences = self.task.log_losses(default, self.targets) - self.task.log_losses(logits, self.targets)
        value = float(np.average(differences, weights=self.weights))
        sums = np.bincount(self._patients, self.weights * (differences - value)) / self.weights.sum()
        freedom = max(len(sums) - 1, 1)
        margin = float(stdtrit(freedom, 0.975) * np.sqrt(sums @ sums * len(sums) / freedom))
        return Gain(value, value - margin, value + margin)
