"""Temperature scaling, fitted on validation data, and how far confidence is from accuracy."""

import numpy as np

from ..tasks.task import Task

TEMPERATURE_BOUNDS = (0.05, 20.0)
BINS = 10


def calibrated(task: Task, logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """The probabilities of these logits at a temperature."""
    return task.probabilities(np.asarray(logits, np.float64) / temperature)


def log_loss(task: Task, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Cross-entropy against rows of 0 and 1, averaged over the cases with their `weights`."""
    return float(np.average(task.log_losses(np.asarray(logits, np.float64), targets), weights=weights))


def fit_temperature(task: Task, logits: np.ndarray, targets: np.ndarray) -> float:
    """The temperature of least log-loss on validation data, within `TEMPERATURE_BOUNDS`."""
    logits = np.asarray(logits, np.float64)
    if not np.ptp(task.probabilities(logits / (np.abs(logits).max() or 1))):
        return 1.0
    soft = task.calibration_targets(logits, np.asarray(targets))
    low, high = TEMPERATURE_BOUNDS
    for _ in range(30):  # the loss is convex in 1/temperature, so bisect on its slope
        middle = (low * high) ** 0.5
        too_confident = ((calibrated(task, logits, middle) - soft) * logits).sum() > 0
        low, high = (middle, high) if too_confident else (low, middle)
    return middle


def equal_mass_bins(claims: np.ndarray) -> np.ndarray:
    """The bin of each claim. Equal claims share a bin, so that the order of the scans has no effect."""
    return np.searchsorted(np.sort(claims, axis=None), claims) * BINS // claims.size


def reliability(claims: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From claims and their outcomes, the mean claim and the observed frequency in each bin that is not empty."""
    bins = equal_mass_bins(claims).ravel()
    counts = np.bincount(bins)
    used = counts > 0
    claimed, observed = (np.bincount(bins, values.ravel())[used] / counts[used] for values in (claims, outcomes))
    return claimed, observed
