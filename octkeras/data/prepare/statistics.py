"""Percentiles and runs of small arrays. A scan needs dozens, and NumPy's general functions took a third of its time."""

import cv2
import numpy as np


def percentiles(values: np.ndarray, *percents: float) -> list[np.float64]:
    """From one or more values to what `np.percentile` gives for a list of `percents`, to the last bit."""
    last = values.size - 1
    places = [last * (percent / 100) for percent in percents]
    ranks = [min(int(place) + step, last) for place in places for step in (0, 1)]
    if values.dtype == np.uint8:
        counts = cv2.calcHist([values.reshape(1, -1)], [0], None, [256], [0, 256])
        found = counts.cumsum(dtype=np.int64).searchsorted(ranks, side="right")
    else:
        found = np.sort(values, axis=None)[ranks]
    shares = (np.float64(place % 1) for place in places)
    return [
        low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)
        for low, high, share in zip(found[::2], found[1::2], shares, strict=True)
    ]


def median(values: np.ndarray) -> np.floating:
    """From one or more floats to what `np.median` gives, to the last bit."""
    ordered = np.sort(values, axis=None)
    return (ordered[(values.size - 1) // 2] + ordered[values.size // 2]) / 2


def runs(mask: np.ndarray) -> list[list[int]]:
    """From a row of booleans to the start and the end of each stretch that is true."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    return (padded[1:] != padded[:-1]).nonzero()[0].reshape(-1, 2).tolist()
