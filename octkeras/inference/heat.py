"""Heat maps on a scan, from a model's evidence or from where the scan is unfamiliar. It needs no Keras."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import cv2
import numpy as np

from ..data.dataset import Case
from ..data.prepare import Input, onto_picture
from ..data.prepare.retina import as_grey, fill_mask
from ..tasks.task import Task

Maps = list[list[tuple[np.ndarray, np.ndarray]]]  # for each case and branch: the picture, and its map from 0 to 1

QUIET = 0.15  # heat below this is not coloured
_HALF_HEAT = 5  # the logit that a scan would gain if it all looked like a place of heat 0.5, in `typical_logit`s
_USUAL = 0.25  # the quantile of the evidence that counts as none; not the median, since a lesion may fill most of a row
_BLUR = 6  # prepared pixels


class Explaining(Protocol):
    """What gives heat maps for some cases, each for the class in that column."""

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps: ...


def explained_classes(probabilities: np.ndarray, healthy: str | None, classes: Sequence[str]) -> list[int]:
    """For each row, the column of its likeliest class but the `healthy` one: health has no place in a scan."""
    return np.where([name == healthy for name in classes], -1, probabilities).argmax(axis=1).tolist()


def typical_logit(accuracy: float, cases: int) -> float:
    """From a model's accuracy on so many cases, the unit of its maps: the log-odds of a calibrated answer, at least 1.

    A weak model's logits are small, and on a strong one's scale it would never show anything.
    """
    return max(math.log((accuracy * cases + 1) / ((1 - accuracy) * cases + 1)), 1)


def heat_unit(task: Task, figures: Mapping[str, Any]) -> float:
    """From a model's figures, the unit of its maps. A number's is its deviation, signed toward its long tail."""
    if quantity := task.quantity:
        return quantity.tail * quantity.deviation
    return typical_logit(figures["accuracy"]["value"], figures["n"])


def heat_map(evidence: Sequence[np.ndarray], probability: float, picture: np.ndarray, spec: Input) -> np.ndarray:
    """From what each cell adds to a class's logit at each depth, a map of the picture's size, from 0 to 1.

    `evidence` is in `typical_logit`s, so no scan is scaled to its own peak. The class's `probability` dims the whole
    map, so that a healthy scan is quiet.
    """
    in_layers = spec.modality == "oct" and "flatten" in spec.steps
    spread = [cv2.resize(_above_usual(each, in_layers) * each.size, spec.size[::-1]) for each in evidence]
    # A finer map places its evidence more exactly, so it counts for more; but the finest also lights up on specks.
    sides = np.sqrt([each.size for each in evidence])
    total = len(evidence) * np.average(spread, axis=0, weights=np.minimum(sides, 2 * sides.min()))
    squared = np.maximum(cv2.GaussianBlur(total, (0, 0), _BLUR, borderType=cv2.BORDER_CONSTANT), 0) ** 2
    strength = np.sqrt(probability) * squared / (squared + _HALF_HEAT**2)
    heat = onto_picture(strength.astype(np.float32), picture, spec)
    if spec.modality == "oct" and "remove-fill" in spec.steps:  # which the model never saw
        heat[fill_mask(as_grey(picture))] = 0
    return heat


def _above_usual(evidence: np.ndarray, in_layers: bool) -> np.ndarray:
    """Less what is usual in the scan. Each layer of a flattened retina has its own level, healthy or not."""
    pooled = evidence.any(axis=0)
    if not pooled.any():
        return evidence
    return (evidence - np.quantile(evidence[:, pooled], _USUAL, axis=1 if in_layers else None, keepdims=True)) * pooled


def heat_layer(heat: np.ndarray) -> np.ndarray:
    """From a map from 0 to 1, its colours in RGBA: from clear, through red, to yellow."""
    colour = cv2.applyColorMap((255 * (0.4 + 0.6 * heat)).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return np.dstack([colour, np.interp(heat, (QUIET, 0.6), (0, 0.55 * 255)).astype(np.uint8)])


def overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The picture in RGB, under the `heat_layer` of a map. Where the map is quiet it is untouched."""
    base = picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)
    layer = heat_layer(heat)
    opacity = layer[..., 3:] / np.float32(255)
    return (base * (1 - opacity) + layer[..., :3] * opacity).astype(np.uint8)


def unfamiliar_map(excess: np.ndarray, picture: np.ndarray, spec: Input) -> np.ndarray:
    """A map of the picture's size, from 0 to 1. `excess` has a value for each pair of neighbouring columns."""
    padded = np.pad(excess, 1)
    columns = np.maximum(padded[:-1], padded[1:])
    strength = np.where(columns > 0, 0.35 + 0.15 * columns / columns.max(), 0)  # faint, so that the lesion shows
    return onto_picture(strength[None].astype(np.float32), picture, spec)
