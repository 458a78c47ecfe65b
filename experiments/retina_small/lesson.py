"""What the student learns from: its teachers' maps, how alike they find two scans, and the drawn lesions."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import layers, ops

from octkeras.models.pooling import pooled_maps

from .lesions import KINDS

Tensor = Any
GRID = 4, 12  # on which maps are compared
_CENTRE = slice(2, 10)  # the columns that the default recipe averages
WEIGHTS = {"maps": 1.0, "bands": 3.0, "likeness": 20.0, "lesions": 0.1}  # of the loss's terms


class Lesson(keras.Model):
    """From a batch of views with the teachers' answers, to the student's loss on each view."""

    def __init__(self, student: keras.Model, channels: int) -> None:
        super().__init__(autocast=False)
        self.network = with_maps(student)
        self.of_features = layers.BatchNormalization(epsilon=1e-6, center=False, scale=False, dtype="float32")
        self.to_maps = layers.Dense(channels)
        self.to_presence = layers.Dense(len(KINDS) + 1, kernel_initializer="zeros", dtype="float32")
        rare = keras.initializers.Constant(-4)
        self.to_places = [layers.Dense(len(KINDS), bias_initializer=rare, dtype="float32") for _ in range(2)]

    def call(self, views: Mapping[str, Tensor]) -> Tensor:
        features, *maps = self.network(views["pixels"], training=True)
        features = self.of_features(features, training=True)
        errors = ops.cast(self.to_maps(on_grid(maps)), "float32") - views["maps"]
        bands = ops.stack([ops.mean(band[:, :, _CENTRE], axis=(1, 2)) for band in ops.split(errors, 2, axis=1)], axis=1)
        terms = {
            "maps": _smooth_l1(errors),
            "bands": _smooth_l1(bands),
            "likeness": _smooth_l1(_likeness(features) - views["likeness"]),
            "lesions": self._lesion_loss(views, features, maps[1:]),
        }
        return sum(WEIGHTS[name] * term for name, term in terms.items())

    def _lesion_loss(self, views: Mapping[str, Tensor], features: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """Which lesions a view holds, from its features; and where, from each of the finer maps."""
        filled, marked = ops.cast(views["lesions"], "float32") / 255, views["marked"]
        present = ops.concatenate([ops.cast(ops.max(filled, axis=(1, 2)) > 0, "float32"), views["diseased"]], axis=1)
        logits = self.to_presence(features) / features.shape[-1] ** 0.5 * 4  # or Adam's first steps would swamp it
        loss = 0.3 * ops.mean(marked * ops.binary_crossentropy(present, logits, from_logits=True)[:, :-1], axis=1)
        known = ops.maximum(marked, views["diseased"])[:, 0]  # phantoms are neither
        loss += 0.05 * known * ops.binary_crossentropy(present[:, -1], logits[:, -1], from_logits=True)
        for tap, to_places in zip(maps, self.to_places, strict=True):
            cells = ops.minimum(4 * _averaged(filled, tap.shape[1:3]), 1)
            loss += 4 * marked[:, 0] * _mean(ops.binary_crossentropy(cells, to_places(tap), from_logits=True))
        return loss

    def compute_loss(self, x: Any, y: Any, y_pred: Tensor, *_: Any, **__: Any) -> Tensor:
        return ops.mean(y_pred)


def with_maps(branch: keras.Model) -> keras.Model:
    """From a branch, to one that also gives the maps that it pools."""
    return keras.Model(branch.input, [branch.output, *pooled_maps(branch)])


def _likeness(features: Tensor) -> Tensor:
    """The products of standardized features. They are all that a ridge probe sees of its scans."""
    return ops.matmul(features, ops.transpose(features)) / features.shape[-1]


def _averaged(x: Tensor, grid: Sequence[int]) -> Tensor:
    cell = [round(side / cells) for side, cells in zip(x.shape[1:3], grid, strict=True)]
    whole = grid[0] * cell[0], grid[1] * cell[1]
    if tuple(x.shape[1:3]) != whole:  # a transformer's patches
        x = ops.image.resize(x, whole)
    return ops.mean(ops.reshape(x, (-1, grid[0], cell[0], grid[1], cell[1], x.shape[-1])), axis=(2, 4))


def on_grid(maps: Sequence[Tensor]) -> Tensor:
    """The maps side by side, each averaged to the GRID."""
    return ops.concatenate([_averaged(x, GRID) for x in maps], axis=-1)


def _mean(x: Tensor) -> Tensor:
    return ops.mean(x, axis=tuple(range(1, len(x.shape))))


def _smooth_l1(errors: Tensor) -> Tensor:
    size = ops.absolute(errors)
    return _mean(ops.where(size < 1, size**2 / 2, size - 0.5))
