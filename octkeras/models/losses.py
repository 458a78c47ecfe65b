"""Class-balanced focal loss (Cui et al., 2019; Lin et al., 2017)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np
from keras import ops

from ..support.errors import BadValue
from ..tasks.registry import numbered_task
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
    ignorant = task.probabilities(np.zeros((1, len(task.outputs)), np.float32))
    return targets * (1 - smoothing) + ignorant * smoothing


class TaskLoss(keras.losses.Loss):
    """From rows of 0 and 1 and their logits, to -weight * (1 - p)^gamma * log(p), where p is the truth's probability.

    At beta 0 and gamma 0 it is cross-entropy.
    """

    def __init__(
        self,
        task: Task,
        counts: Sequence[float],
        beta: float = 0,
        gamma: float = 0,
        smoothing: float = 0,
        **options: Any,
    ) -> None:
        super().__init__(**{"name": "class_balanced_focal", "dtype": "float32", **options})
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


@keras.saving.register_keras_serializable(package="octkeras")
class ClassBalancedFocal(TaskLoss):
    """From labels and predictions to -weight * (1 - p)^gamma * log(p), where p is the truth's probability.

    A class of n examples weighs (1 - beta) / (1 - beta^n), scaled so that the classes' mean is 1. Labels are integers
    or one-hot rows. A label or a probability out of range raises a ValueError, or in a compiled step gives NaN.

    Args:
        counts: How many training examples each class has, in the order of the model's outputs.
        beta: From 0, where classes weigh alike, towards 1, where each weighs the inverse of its count.
        gamma: How much less the easy examples count. At beta 0 and gamma 0 the loss is cross-entropy.
        from_logits: Whether the model gives logits, not probabilities.
        multilabel: Whether each output is a sigmoid of its own. Labels are then rows of 0 and 1.
        label_smoothing: As in Keras's own losses, like `name`, `reduction` and `dtype`.

    Example:
        >>> model.compile("adam", ClassBalancedFocal([2570, 300, 41, 10]))
    """

    def __init__(
        self,
        counts: Any,
        beta: float = 0.9999,
        gamma: float = 2.0,
        from_logits: bool = False,
        multilabel: bool = False,
        label_smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        self.counts, self.beta = _as_counts(counts), float(beta)
        self.from_logits, self.multilabel = bool(from_logits), bool(multilabel)
        if not (0 <= beta < 1 and gamma >= 0 and 0 <= label_smoothing <= 1):
            raise BadValue("The loss needs 0 <= beta < 1, gamma >= 0 and 0 <= label_smoothing <= 1.")
        if len(self.counts) < 2 and not multilabel:
            raise BadValue("One class needs no classifier. For a single sigmoid output, add multilabel=True.")
        task = numbered_task(len(self.counts), multilabel)
        super().__init__(task, self.counts, beta, float(gamma), float(label_smoothing), **options)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        targets = self._targets(y_true, y_pred)
        faults = {f"Labels must be 0 to {len(self.counts) - 1}, or rows of 0 and 1.": (targets < 0) | (targets > 1)}
        if not self.multilabel:
            one_each = f"Each example needs one label, 0 to {len(self.counts) - 1}. For several, add multilabel=True."
            faults[one_each] = ops.absolute(ops.sum(targets, axis=-1, keepdims=True) - 1) > 0.01
        if not self.from_logits:
            faults["The predictions are no probabilities. Add from_logits=True."] = (y_pred < -0.01) | (y_pred > 1.01)
            p = ops.clip(y_pred, keras.config.epsilon(), 1 - keras.config.epsilon())
            y_pred = ops.log(p) - ops.log1p(-p) if self.multilabel else ops.log(p)
        losses = super().call(targets, y_pred)
        for message, wrong in faults.items():
            with suppress(TypeError):  # while a step is compiled, a tensor has no value yet
                if ops.any(wrong):
                    raise BadValue(message)
            losses = ops.where(ops.any(wrong, axis=-1), np.nan, losses)
        return losses

    def _targets(self, y_true: Any, y_pred: Any) -> Any:
        """The labels as rows, in the shape of the predictions."""
        classes, given, wanted = len(self.counts), tuple(y_true.shape), tuple(y_pred.shape)
        if wanted[-1] not in (classes, None):
            raise BadValue(f"The loss has {classes} counts, and the model gives {wanted[-1]} outputs. Give one each.")
        if len(given) == len(wanted) and given[-1] in (classes, None):
            return y_true
        column = ops.expand_dims(y_true, -1) if len(given) == len(wanted) - 1 else y_true
        if len(column.shape) != len(wanted) or column.shape[-1] != 1 or (self.multilabel and classes > 1):
            kind = f"rows of {classes} zeros and ones" if self.multilabel else f"integers, or one-hot rows of {classes}"
            raise BadValue(f"Labels of shape {given} do not fit predictions of shape {wanted}. Give {kind}.")
        return column if self.multilabel else ops.cast(column == ops.arange(classes, dtype=self.dtype), self.dtype)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("counts", "beta", "gamma", "from_logits", "multilabel")}
        return {**super().get_config(), **own, "label_smoothing": self.smoothing, "dtype": self.dtype}


def _as_counts(given: Any) -> list[float]:
    """A Counter or a Series is in the order of its own making, so only its keys can say which class is which."""
    with suppress(TypeError, ValueError, KeyError):
        keyed = dict(given.items()) if hasattr(given, "items") else None
        counts = np.array(given if keyed is None else [keyed[n] for n in range(len(keyed))], float)
        if counts.ndim == 1 and (counts >= 0).all() and 0 < counts.sum() < np.inf:
            return counts.tolist()
    raise BadValue(
        f"`counts` is {given!r:.60}. Give a list of each class's number of examples, in the order of the model's "
        "outputs, such as `sets.counts` or `numpy.bincount(labels)`."
    )
