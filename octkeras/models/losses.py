"""Class-balanced focal loss (Cui et al., 2019; Lin et al., 2017)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops


def class_weights(counts: Sequence[float], beta: float) -> np.ndarray:
    """(1 - beta) / (1 - beta^n), scaled to a mean of 1. A class with no examples gets 1 and moves no other."""
    sizes = np.asarray(counts, dtype=np.float64)
    weights, seen = np.ones_like(sizes), sizes > 0
    if seen.any():
        inverse = (1 - beta) / (1 - beta ** sizes[seen])
        weights[seen] = inverse / inverse.mean()
    return weights


@keras.saving.register_keras_serializable(package="octkeras")
class ClassBalancedFocal(keras.losses.Loss):
    """-weight * (1 - p)^gamma * log(p), from logits and rows of 0 and 1, where p is the probability of the truth.

    With one label an image, p is the softmax of the true class. With `multilabel`, each finding has its own
    sigmoid and weight, and the findings are averaged. At beta 0 and gamma 0 it is cross-entropy.
    """

    def __init__(
        self, counts: Sequence[float], beta: float = 0, gamma: float = 0, multilabel: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**{"name": "class_balanced_focal", "dtype": "float32", **kwargs})
        self.counts = [float(count) for count in counts]
        self.beta, self.gamma, self.multilabel = float(beta), float(gamma), bool(multilabel)
        self.class_weights = class_weights(self.counts, self.beta).astype(np.float32)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        if self.multilabel:
            terms = y_true * self._focal(-ops.softplus(-y_pred)) + (1 - y_true) * self._focal(-ops.softplus(y_pred))
        else:
            terms = y_true * self._focal(ops.log_softmax(y_pred))
        if self.beta:
            terms = terms * self.class_weights
        return ops.mean(terms, axis=-1) if self.multilabel else ops.sum(terms, axis=-1)

    def _focal(self, log_p: Any) -> Any:
        if not self.gamma:
            return -log_p
        doubt = ops.maximum(-ops.expm1(log_p), 1e-12)  # at 0, a power below 1 has no finite slope
        return -ops.power(doubt, self.gamma) * log_p

    def get_config(self) -> dict[str, Any]:
        settings = {"counts": self.counts, "beta": self.beta, "gamma": self.gamma, "multilabel": self.multilabel}
        return {**super().get_config(), **settings}
