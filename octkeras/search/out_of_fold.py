"""From a cross-validated trial's out-of-fold logits to its log-loss, and its gain over the default model."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ..data.audit.audit import Audit
from ..data.dataset import Case
from ..evaluation.calibration import log_loss
from ..evaluation.gain import paired_gain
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


class OutOfFold:
    """Scores out-of-fold logits, which have a row for each of `cases`. With `balance`, classes weigh alike."""

    def __init__(self, audit: Audit, cases: Sequence[Case], balance: bool, seed: int) -> None:
        self.task, self.targets = audit.dataset.task, audit.dataset.targets(cases)
        self.weights = self.task.balancing_weights(self.targets) if balance else np.ones(len(cases))
        self.folds = patient_folds(audit, cases, seed)
        self._patients = np.unique([audit.groups[case.id] for case in cases], return_inverse=True)[1]

    def part(self, rows: np.ndarray) -> "OutOfFold":
        """The same for only the cases that `rows` marks."""
        part = copy(self)
        part.targets, part.weights, part.folds = self.targets[rows], self.weights[rows], self.folds[rows]
        part._patients = self._patients[rows]
        return part

    def score(self, logits: np.ndarray) -> float:
        """The weighted log-loss of these logits; lower is better."""
        return log_loss(self.task, logits, self.targets, self.weights)

    def gain(self, logits: np.ndarray, default: np.ndarray) -> Gain:
        """By how much `logits` have a lower log-loss than `default`, with a t interval whose unit is the patient."""
        losses, rival = (self.task.log_losses(each, self.targets) for each in (logits, default))
        gain = paired_gain(losses, rival, self.weights, self._patients)
        margin = float(stdtrit(max(gain.patients - 1, 1), 0.975) * gain.standard_error)
        return Gain(gain.value, gain.value - margin, gain.value + margin)
