"""Platt scaling of the probability that a volume, an eye or a patient is diseased.

The worst of many slices looks worse than any one slice should, so a temperature that is right for slices is not.
"""

from collections.abc import Sequence

import numpy as np

from ..tasks.findings import sigmoid

_NO_CHANGE = np.array([1.0, 0.0])  # the slope and the offset on the log-odds of disease
_PRIOR_PRECISION = np.diag([4.0, 1.0])
_LOWEST_SLOPE = 0.2


def fit_platt_scaling(probabilities: np.ndarray, targets: np.ndarray, healthy: int) -> list[float] | None:
    """The slope and offset that calibrate units' log-odds of disease; None with too few healthy or diseased ones.

    It is a logistic regression, drawn toward no change, with both kinds weighed alike.
    """
    diseased = ~targets[:, healthy]
    if min(diseased.sum(), (~diseased).sum()) < 2:
        return None
    x = np.column_stack([_log_odds(probabilities, healthy), np.ones(len(targets))])
    weights = np.where(diseased, 0.5 / diseased.mean(), 0.5 / (1 - diseased.mean()))
    # An upper bound on the curvature, so that every step goes downhill.
    curvature, line = (x.T * weights) @ x / 4 + _PRIOR_PRECISION, _NO_CHANGE.copy()
    for _ in range(2000):
        slope = x.T @ (weights * (sigmoid(x @ line) - diseased)) + _PRIOR_PRECISION @ (line - _NO_CHANGE)
        line -= np.linalg.solve(curvature, slope)
    return [max(float(line[0]), _LOWEST_SLOPE), float(line[1])]


def recalibrated(probabilities: np.ndarray, line: Sequence[float], healthy: int) -> np.ndarray:
    """One unit's probabilities after a fitted slope and offset, its `line`. The diseases keep their proportions."""
    log_odds = line[0] * _log_odds(probabilities[None], healthy)[0] + line[1]
    shares = np.where(np.arange(len(probabilities)) == healthy, 0, probabilities + 1e-300)
    result = shares / shares.sum() * sigmoid(log_odds)
    result[healthy] = sigmoid(-log_odds)
    return result


def _log_odds(probabilities: np.ndarray, healthy: int) -> np.ndarray:
    diseased = np.delete(probabilities, healthy, axis=1).sum(axis=1)
    return np.log(np.maximum(diseased, 1e-15) / np.maximum(probabilities[:, healthy], 1e-15))
