"""Showing where a scan is unfamiliar."""

import numpy as np

from ..data.prepare import Input, onto_picture


def unfamiliar_map(excess: np.ndarray, picture: np.ndarray, spec: Input) -> np.ndarray:
    """A map of the picture's size, from 0 to 1. `excess` has a value for each pair of neighbouring columns."""
    padded = np.pad(excess, 1)
    columns = np.maximum(padded[:-1], padded[1:])
    strength = np.where(columns > 0, 0.25 + 0.25 * columns / columns.max(), 0)  # faint, so that the lesion shows
    return onto_picture(strength[None].astype(np.float32), picture, spec)
