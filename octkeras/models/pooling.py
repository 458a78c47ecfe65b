"""From a backbone's feature maps to one vector of features, and to column maps (those of narrow strips of a scan)."""

from itertools import pairwise

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from ..recipe import Pooling
from .graph import inputs_of
from .keras_internals import nodes

_PREFIX = "pooled"  # stored models are searched for it
_ROOT_OFFSET = 1e-3  # keeps the root's slope finite at 0
_COLUMNS, _FEWEST_COLUMNS = 12, 6


def pool(taps: list[KerasTensor], settings: Pooling) -> KerasTensor:
    """From maps (`taps`), deepest first, to a vector. A user's backbone may give tokens or a vector instead."""
    if len(taps[0].shape) == 2:
        return taps[0]
    if len(taps[0].shape) == 3:
        return layers.GlobalAveragePooling1D(name="token_mean")(taps[0])
    parts = [
        layers.GlobalAveragePooling2D(name=f"{_PREFIX}_mean_{depth}_{band}")(region)
        for depth, tap in enumerate(taps)
        for band, region in enumerate(_regions(tap, settings, depth))
    ]
    parts += [
        layers.GlobalMaxPooling2D(name=f"{_PREFIX}_max_{n}")(x) for n, x in enumerate(taps[: settings.max_depths])
    ]
    x = layers.Concatenate(name=_PREFIX)(parts) if len(parts) > 1 else parts[0]
    return x / ops.sqrt(ops.absolute(x) + _ROOT_OFFSET) if settings.root else x


def pooled_maps(branch: keras.Model) -> list[KerasTensor]:
    """The maps that a branch pools, deepest first."""
    maps = inputs_of([node for node in nodes(branch) if node.operation.name.startswith(_PREFIX)])
    return sorted(maps, key=lambda x: x.shape[1] * x.shape[2])


def pooled_within(branch: keras.Model, depths: int, max_depths: int) -> np.ndarray:
    """The positions of the features that the branch would also give if it pooled no more than these depths."""
    joined = next((node for node in nodes(branch) if node.operation.name == _PREFIX), None)
    if joined is None:
        return np.arange(branch.outputs[0].shape[-1])
    names = {id(node.outputs[0]): node.operation.name for node in nodes(branch)}
    limits, wanted = {"mean": depths, "max": min(depths, max_depths)}, []
    for part in joined.input_tensors:
        _, kind, depth, *_ = names[id(part)].split("_")
        wanted += [int(depth) < limits[kind]] * part.shape[-1]
    return np.flatnonzero(wanted)


def column_maps(branch: keras.Model, layer: str = "") -> KerasTensor | None:
    """From a branch to its column maps, (2, about 12, channels); None if its maps are too small.

    `unfamiliar` finds an untaught lesion by them. They come from the `layer` of that name, or else from the second
    deepest pooled map, which is less bent to ImageNet's classes.
    """
    maps = [branch.get_layer(layer).output] if layer else pooled_maps(branch)[:2]
    if not maps or maps[-1].shape[1] < 2 or maps[-1].shape[2] < _FEWEST_COLUMNS:
        return None
    _, height, width, _ = maps[-1].shape
    cell = height // 2, max(width // _COLUMNS, 1)
    whole_cells = layers.Cropping2D(((0, height % 2), (0, width % cell[1])), name="whole_cells")(maps[-1])
    return layers.AveragePooling2D(cell, dtype="float32", name="columns")(whole_cells)


def _regions(tap: KerasTensor, settings: Pooling, depth: int) -> list[KerasTensor]:
    _, height, width, _ = tap.shape
    margin, bands = min(round(width * (1 - settings.centre) / 2), (width - 1) // 2), min(settings.bands, height)
    if bands == 1 and not margin:
        return [tap]
    edges = [height * band // bands for band in range(bands + 1)]
    return [
        layers.Cropping2D(((top, height - bottom), (margin, margin)), name=f"{_PREFIX}_band_{depth}_{band}")(tap)
        for band, (top, bottom) in enumerate(pairwise(edges))
    ]
