"""Calibration slope and intercept: logistic regressions of an outcome on the logit of its stated probability."""

import numpy as np

from ..tasks.findings import sigmoid
from .intervals import Interval, Z

_LEAST_PROBABILITY = 1e-12
_STEPS = 100
FEWEST_UNITS = 5  # patients with the outcome, and without it; with fewer the intervals mean nothing


def slope_and_intercept(stated: np.ndarray, present: np.ndarray, patient_of: np.ndarray) -> dict[str, Interval]:
    """From one class's probabilities and truth: its slope, ideally 1, and its intercept at that slope, ideally 0."""
    stated = np.clip(stated.astype(np.float64), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    logits, ones = np.log(stated / (1 - stated)), np.ones(len(stated))
    found = {name: _undefined() for name in ("slope", "intercept")}
    if min(len(np.unique(patient_of[side])) for side in (present, ~present)) < FEWEST_UNITS:
        return found
    found["intercept"] = _last_coefficient(ones[:, None], logits, present, patient_of)
    # Where a threshold parts the two sides with no error, the best slope is infinite.
    if logits[present].min() < logits[~present].max() and logits[~present].min() < logits[present].max():
        found["slope"] = _last_coefficient(np.column_stack([ones, logits]), 0 * logits, present, patient_of)
    return found


def _undefined() -> Interval:
    return dict.fromkeys(("value", "low", "high"))


def _last_coefficient(terms: np.ndarray, offset: np.ndarray, present: np.ndarray, patient_of: np.ndarray) -> Interval:
    """By Newton's method, with Wald's interval from a variance that is robust to clustering by patient."""

    def loss(coefficients: np.ndarray) -> float:
        logits = terms @ coefficients + offset
        return float((np.logaddexp(0, logits) - present * logits).sum())

    coefficients = np.zeros(terms.shape[1])
    for _ in range(_STEPS):
        fitted = sigmoid(terms @ coefficients + offset)
        inverse = np.linalg.pinv((terms.T * (fitted * (1 - fitted))) @ terms)
        scores = terms * (present - fitted)[:, None]
        step = inverse @ scores.sum(axis=0)
        if np.abs(step).max() < 1e-6:
            break
        while loss(coefficients + step) > loss(coefficients) + 1e-9:  # far from the answer, a whole step overshoots
            step /= 2
        coefficients += step
    else:
        return _undefined()
    influence = np.bincount(patient_of, scores @ inverse[-1])
    value = float(coefficients[-1])
    half = Z * float(influence @ influence * len(influence) / (len(influence) - 1)) ** 0.5
    return {"value": value, "low": value - half, "high": value + half}
