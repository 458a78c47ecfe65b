"""From a regression's held-out errors to the margin of each prediction's 90% interval.

Errors often grow with the value: a dry retina is plain, and a swollen one is not. One width for all would then
hold for too few of the worst eyes.
"""

from dataclasses import replace

import numpy as np

from ..tasks.quantity import Quantity
from .decisions import COVERAGE, Policy
from .levels import LEVELS, groups_of
from .predictions import Predictions

FEWEST_PATIENTS = round(COVERAGE / (1 - COVERAGE))  # with fewer, even their largest error is passed too often
_GROWTHS = np.linspace(-1, 1, 101)
_PRIOR_PATIENTS = 4  # as if so many more had shown errors that do not grow


def with_margins(held_out: Predictions, policy: Policy, quantity: Quantity) -> Policy:
    """The policy with its margins, from scans that were each predicted without their patient."""
    values, patients, margins = held_out.probabilities[:, 0], held_out.units, {}
    errors = values - held_out.targets[:, 0]
    growth = _growth(errors, quantity.place(values), patients)
    for level in LEVELS:
        groups = list(groups_of(held_out.cases, level).values())
        if level == "scan" or FEWEST_PATIENTS <= len(groups) < len(errors):
            error, value = np.array([(errors[rows].mean(), values[rows].mean()) for rows in groups]).T
            size = _limit(error / np.exp(growth * quantity.place(value)), patients[[rows[0] for rows in groups]])
            margins[level] = size, int(np.median(list(map(len, groups))))
    return replace(policy, margins=margins, margin_growth=growth, margin_patients=len(set(patients)))


def _growth(errors: np.ndarray, places: np.ndarray, patients: np.ndarray) -> float:
    """The likeliest slope of the logarithm of the errors' size, for errors of a Laplace distribution."""
    votes = _votes(patients)
    sizes = np.exp(-np.outer(_GROWTHS, places)) @ (np.abs(errors) * votes) + 1e-300
    cost = votes.sum() * np.log(sizes) + _GROWTHS * (places @ votes) + _PRIOR_PATIENTS * _GROWTHS**2 / 2
    return round(float(_GROWTHS[cost.argmin()]), 2)


def _limit(errors: np.ndarray, patients: np.ndarray) -> float:
    """The size that a new patient's error stays within, 9 times in 10."""
    # A new error exceeds the k-th largest of n with probability k/(n + 1).
    share = min(COVERAGE * (len(errors) + 1) / len(errors) - 1e-9, 1)
    return float(np.quantile(np.abs(errors), share, method="inverted_cdf", weights=_votes(patients)))


def _votes(patients: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 for each patient."""
    _, patient_of, counts = np.unique(patients, return_inverse=True, return_counts=True)
    return 1 / counts[patient_of]
