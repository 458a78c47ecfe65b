"""Heat maps on a scan, from a model's evidence or from where the scan is unfamiliar. It needs no Keras."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np

from ..data.dataset import Case
from ..data.prepare import Input, onto_picture

Maps = list[list[tuple[np.ndarray, np.ndarray]]]  # for each case and branch: the picture, and its map from 0 to 1


class Explaining(Protocol):
    """What gives heat maps for some cases, each for the class in that column."""

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps: ...


def overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The picture in RGB, coloured by a map from 0 to 1. Where the map is 0 it is untouched."""
    base = picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)
    colour = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    strength = 0.6 * np.sqrt(heat)[..., None]
    return (base * (1 - strength) + colour * strength).astype(np.uint8)


def heat_from(evidence: Sequence[np.ndarray]) -> np.ndarray:
    """From the evidence at each depth, a map from 0 to 1: their sum, where it is above the scan's median."""
    height, width = evidence[min(1, len(evidence) - 1)].shape
    total = sum(cv2.resize(each, (width, height), interpolation=cv2.INTER_AREA) * each.size for each in evidence)
    heat = np.maximum(total - np.median(total), 0)
    return (heat / max(float(heat.max()), 1e-12)).astype(np.float32)


def unfamiliar_map(excess: np.ndarray, picture: np.ndarray, spec: Input) -> np.ndarray:
    """A map of the picture's size, from 0 to 1. `excess` has a value for each pair of neighbouring columns."""
    padded = np.pad(excess, 1)
    columns = np.maximum(padded[:-1], padded[1:])
    strength = np.where(columns > 0, 0.25 + 0.25 * columns / columns.max(), 0)  # faint, so that the lesion shows
    return onto_picture(strength[None].astype(np.float32), picture, spec)
