"""From a cross-validated trial's out-of-fold logits to its gain over the default model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ..evaluation.gain import paired_gain
from ..training.cross_validation import CrossValidation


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


def gain_over(default: np.ndarray, logits: np.ndarray, cv: CrossValidation) -> Gain:
    """By how much `logits` have a lower log-loss than `default`, with a t interval whose unit is the patient."""
    losses, rival = (cv.task.log_losses(each, cv.targets) for each in (logits, default))
    gain = paired_gain(losses, rival, cv.weights, cv.groups)
    margin = float(stdtrit(max(gain.patients - 1, 1), 0.975) * gain.standard_error)
    return Gain(gain.value, gain.value - margin, gain.value + margin)
