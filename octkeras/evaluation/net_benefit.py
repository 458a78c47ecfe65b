"""The decision curve: what acting on a probability gains, at each view of how much a false alarm costs."""

import numpy as np


def net_benefit(scores: np.ndarray, present: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """True positives a case, less false positives weighed by the odds of the threshold."""
    true, false = (
        len(side) - np.searchsorted(np.sort(side), thresholds) for side in (scores[present], scores[~present])
    )
    return (true - false * thresholds / (1 - thresholds)) / len(scores)
