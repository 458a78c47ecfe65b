"""Column maps: the features of narrow strips of a scan, by which `unfamiliar` finds an untaught lesion."""

from collections.abc import Sequence

import keras

from ..recipe import Recipe
from .pooling import pooled_maps

_COLUMNS, _FEWEST = 12, 6


def judged_branch(recipe: Recipe) -> int | None:
    """The position of the branch that has column maps: the first on OCT, if scans are flattened and cropped.

    Only then are a scan's halves the inner and the outer retina.
    """
    if not {"flatten", "crop"} <= set(recipe.prepare):
        return None
    return next((position for position, branch in enumerate(recipe.branches) if branch.modality == "oct"), None)


def column_maps(branch: keras.Model) -> keras.KerasTensor | None:
    """From a branch to its column maps, (2, about 12, channels); None if its maps are too small.

    They come from the second deepest map, which is less bent to ImageNet's classes.
    """
    maps: Sequence[keras.KerasTensor] = pooled_maps(branch)[:2]
    if not maps or maps[-1].shape[1] < 2 or maps[-1].shape[2] < _FEWEST:
        return None
    _, height, width, _ = maps[-1].shape
    cell = height // 2, max(width // _COLUMNS, 1)
    whole_cells = keras.layers.Cropping2D(((0, height % 2), (0, width % cell[1])), name="whole_cells")(maps[-1])
    return keras.layers.AveragePooling2D(cell, dtype="float32", name="columns")(whole_cells)
