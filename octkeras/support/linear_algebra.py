"""Standardizing and principal axes, for features that may come some rows at a time. Needs only NumPy."""

from collections.abc import Iterable

import numpy as np

_VARIANCE_FLOOR = 0.01  # of the mean variance; keeps a feature that hardly fires from being blown up


def feature_moments(chunks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance to standardize rows of features by. A feature that never varied is only centred."""
    count, sums = 0, np.zeros((2, 1))
    for x in chunks:
        count, sums = count + len(x), sums + np.array([x.sum(0, np.float64), (x**2).sum(0, np.float64)])
    mean, square = sums / count
    variance = np.maximum(square - mean**2, 0)
    variance += _VARIANCE_FLOOR * variance.mean()
    return mean, np.where(variance > 1e-10, variance, 1)
