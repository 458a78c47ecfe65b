"""Whether one model's gain over another, on the same cases, is more than luck."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PairedGain:
    """A mean difference in loss, with its standard error over patients."""

    value: float  # by how much the mean loss is lower than the rival's
    standard_error: float
    patients: int


def paired_gain(
    losses: np.ndarray, rival: np.ndarray, weights: np.ndarray, patients: Sequence[str] | np.ndarray
) -> PairedGain:
    """From each case's loss under two models, its weight and its patient. The patient is the unit of sampling."""
    value = float(np.average(rival - losses, weights=weights))
    sums = np.bincount(np.unique(patients, return_inverse=True)[1], weights * (rival - losses - value)) / weights.sum()
    return PairedGain(value, float(np.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1))), len(sums))
