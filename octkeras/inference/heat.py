"""From a model's evidence to a heat map on the scan. It needs no Keras."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np

from ..data.dataset import Case

Maps = list[list[tuple[np.ndarray, np.ndarray]]]  # for each case and branch: the picture, and its map from 0 to 1


class Explaining(Protocol):
    @property
    def has_maps(self) -> bool: ...

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps: ...


class NoMaps:
    """For a model whose backbones give only vectors."""

    has_maps = False

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps:
        return [[] for _ in cases]


def overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """RGB. Where the map is 0 the picture is untouched."""
    base = picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)
    colour = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    strength = 0.6 * np.sqrt(heat)[..., None]
    return (base * (1 - strength) + colour * strength).astype(np.uint8)


def heat_from(evidence: Sequence[np.ndarray]) -> np.ndarray:
    """The evidence at each depth, summed on one grid, where it is above the scan's typical level."""
    height, width = evidence[min(1, len(evidence) - 1)].shape
    total = sum(cv2.resize(each, (width, height), interpolation=cv2.INTER_AREA) * each.size for each in evidence)
    heat = np.maximum(total - np.median(total), 0)
    return (heat / max(float(heat.max()), 1e-12)).astype(np.float32)
