"""Temperature scaling, fitted on validation data, and how far confidence is from accuracy."""

import numpy as np

TEMPERATURE_BOUNDS = (0.05, 20.0)
BINS = 10


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def probabilities(logits: np.ndarray, multilabel: bool, temperature: float = 1.0) -> np.ndarray:
    scaled = np.asarray(logits, np.float64) / temperature
    return np.exp(-np.logaddexp(0, -scaled) if multilabel else _log_softmax(scaled))


def log_loss(logits: np.ndarray, targets: np.ndarray, multilabel: bool, weights: np.ndarray | None = None) -> float:
    """Cross-entropy against rows of 0 and 1, averaged over findings, then over scans with their `weights`."""
    logits = np.asarray(logits, np.float64)
    if multilabel:
        losses = (np.logaddexp(0, logits) - targets * logits).mean(axis=1)
    else:
        losses = -(targets * _log_softmax(logits)).sum(axis=1)
    return float(np.average(losses, weights=weights))


def fit_temperature(logits: np.ndarray, targets: np.ndarray, multilabel: bool) -> float:
    """The temperature of least log-loss on validation data, within `TEMPERATURE_BOUNDS`.

    The targets are softened by 1/(n + 2), the rule of succession: n scans with no error justify a confidence
    of (n + 1)/(n + 2), where hard targets would drive it to 1.
    """
    logits, truth = np.asarray(logits, np.float64), np.asarray(targets) > 0.5
    if not np.ptp(logits, axis=None if multilabel else 1).any():
        return 1.0
    # The doubt goes to the likely rivals. Spread evenly, it would let a remote class set the temperature.
    rivals = ~truth if multilabel else probabilities(np.where(truth, -np.inf, logits), multilabel)
    doubt = 1 / (len(logits) + 2)
    soft = (1 - doubt) * truth + doubt * rivals
    low, high = TEMPERATURE_BOUNDS
    for _ in range(30):  # the loss is convex in 1/temperature, so bisect on its slope
        middle = (low * high) ** 0.5
        too_confident = ((probabilities(logits, multilabel, middle) - soft) * logits).sum() > 0
        low, high = (middle, high) if too_confident else (low, middle)
    return middle


def forecasts(probabilities: np.ndarray, targets: np.ndarray, multilabel: bool) -> tuple[np.ndarray, np.ndarray]:
    """What calibration is judged on, as (n, k) claims and outcomes: the top class, or else every finding."""
    if multilabel:
        return probabilities, targets
    top = probabilities.argmax(axis=1)[:, None]
    return np.take_along_axis(probabilities, top, 1), np.take_along_axis(targets, top, 1)


def equal_mass_bins(claims: np.ndarray) -> np.ndarray:
    """The bin of each claim. Equal claims share a bin, so that the order of the scans has no effect."""
    return np.searchsorted(np.sort(claims, axis=None), claims) * BINS // claims.size


def reliability(claims: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean claim, observed frequency and count in each bin that is not empty."""
    bins = equal_mass_bins(claims).ravel()
    counts = np.bincount(bins)
    used = counts > 0
    claimed, observed = (np.bincount(bins, values.ravel())[used] / counts[used] for values in (claims, outcomes))
    return claimed, observed, counts[used]
