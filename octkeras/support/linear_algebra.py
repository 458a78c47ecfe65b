"""Standardizing and principal axes, for features that may come some rows at a time.

It needs only NumPy, since exported models carry a copy and have no scikit-learn.
"""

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


def standardizer(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean to subtract from these rows of features and the deviation to divide them by, as float32."""
    mean, variance = feature_moments([rows])
    return mean.astype(np.float32), np.sqrt(variance).astype(np.float32)


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes that span centred rows, as unit columns, and the sum of squares along each. The largest comes first.

    It costs little for a few thousand rows, however wide they are.
    """
    sums, mixes = np.linalg.eigh((rows @ rows.T).astype(np.float64))
    real = np.flatnonzero(sums > 1e-6 * sums.max())[::-1]
    return rows.T @ (mixes[:, real] / np.sqrt(sums[real])).astype(np.float32), sums[real]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Each row scaled to a length of 1. A row of zeros stays."""
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)
