"""Class-balanced focal loss (Cui et al., 2019; Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..tasks.task import Task


def class_weights(counts: Sequence[float], beta: float) -> np.ndarray:
    """From each class's count n to its weight: (1 - beta) / (1 - beta^n), scaled to a mean of 1.

    A class with no examples gets 1 and moves no other.
    """
    sizes = np.asarray(counts, dtype=np.float64)
    weights, seen = np.ones_like(sizes), sizes > 0
    if seen.any():
        inverse = (1 - beta) / (1 - beta ** sizes[seen])
        weights[seen] = inverse / inverse.mean()
    return weights


def smoothed(task: Task, targets: Any, smoothing: float) -> Any:
    """From targets to smoothed labels: that share of each becomes what a model that knows nothing would say."""
    ignorant = task.probabilities(np.zeros((1, len(task.classes)), np.float32))
    return targets * (1 - smoothing) + ignorant * smoothing


class TaskLoss(keras.losses.Loss):
    """From rows of 0 and 1 and their logits, to -weight * (1 - p)^gamma * log(p), where p is the truth's probability.

    At beta 0 and gamma 0 it is cross-entropy.
    """

    def __init__(
        self, task: Task, counts: Sequence[float], beta: float = 0, gamma: float = 0, smoothing: float = 0
    ) -> None:
        super().__init__(name="class_balanced_focal", dtype="float32")
        self.task, self.gamma, self.smoothing = task, gamma, smoothing
        self.class_weights = class_weights(counts, beta).astype(np.float32)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        targets = smoothed(self.task, y_true, self.smoothing)
        return self.task.loss(ops, targets, y_pred, self._focal, self.class_weights)

    def _focal(self, log_p: Any) -> Any:
        if not self.gamma:
            return -log_p
        doubt = ops.maximum(-ops.expm1(log_p), 1e-12)  # at 0, a power below 1 has no finite slope
        return -ops.power(doubt, self.gamma) * log_p
