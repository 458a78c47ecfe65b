"""From a regression's held-out errors to the margin of each prediction's 90% interval."""

from dataclasses import replace

import numpy as np

from .decisions import COVERAGE, Policy
from .levels import LEVELS, groups_of
from .predictions import Predictions

FEWEST_PATIENTS = round(COVERAGE / (1 - COVERAGE))  # with fewer, even their largest error is passed too often


def with_margins(held_out: Predictions, policy: Policy) -> Policy:
    """The policy with its `margins`, from scans that were each predicted without their patient."""
    errors, margins = (held_out.probabilities - held_out.targets)[:, 0], {}
    for level in LEVELS:
        groups = list(groups_of(held_out.cases, level).values())
        if level == "scan" or FEWEST_PATIENTS <= len(groups) < len(errors):
            pooled, patients = [errors[rows].mean() for rows in groups], held_out.units[[rows[0] for rows in groups]]
            margins[level] = margin(np.array(pooled), patients), int(np.median(list(map(len, groups))))
    return replace(policy, margins=margins, margin_patients=len(set(held_out.units)))


def margin(errors: np.ndarray, patients: np.ndarray) -> float:
    """The size that a new patient's error stays within, 9 times in 10. Each patient has one vote."""
    _, patient_of, counts = np.unique(patients, return_inverse=True, return_counts=True)
    # A new error exceeds the k-th largest of n with probability k/(n + 1).
    share = min(COVERAGE * (len(errors) + 1) / len(errors) - 1e-9, 1)
    return float(np.quantile(np.abs(errors), share, method="inverted_cdf", weights=1 / counts[patient_of]))
