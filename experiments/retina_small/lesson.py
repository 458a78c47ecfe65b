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
WEIGHTS = {"maps": 1.0, "bands": 3.0, "likeness": 20.0, "lesions": 1.0}  # of the loss's terms


class Teacher(keras.Layer):
    """From pixels to a frozen branch's standardized maps on the GRID, and the likeness of each pair in the batch."""

    def __init__(self, branch: keras.Model) -> None:
        super().__init__()
        self.network = _with_maps(branch)
        self.network.trainable = False
        self.of_maps, self.of_features = _standardizing(), _standardizing()

    def call(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features, *maps = self.network(pixels, training=False)
        return _steadily(self.of_maps, _on_grid(maps)), _likeness(_steadily(self.of_features, features))


class Student(keras.Layer):
    """From a batch of views and the teachers' answers, to the student's loss on each view."""

    def __init__(self, branch: keras.Model, channels: int, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.network, self.shares, self.of_features = _with_maps(branch), dict(weights), _standardizing()
        self.to_maps = layers.Dense(channels)
        self.to_presence = layers.Dense(len(KINDS) + 1, kernel_initializer="zeros", dtype="float32")
        rare = keras.initializers.Constant(-4)
        self.to_places = [layers.Dense(len(KINDS), bias_initializer=rare, dtype="float32") for _ in range(2)]

    def call(self, views: Mapping[str, Tensor], taught_maps: Tensor, taught_likeness: Tensor) -> Tensor:
        features, *maps = self.network(views["poor"], training=True)
        features = self.of_features(features, training=True)
        errors = ops.cast(self.to_maps(_on_grid(maps)), "float32") - taught_maps
        bands = ops.stack([ops.mean(band[:, :, _CENTRE], axis=(1, 2)) for band in ops.split(errors, 2, axis=1)], axis=1)
        terms = {
            "maps": _smooth_l1(errors),
            "bands": _smooth_l1(bands),
            "likeness": _smooth_l1(_likeness(features) - taught_likeness),
            "lesions": self._lesion_loss(views, features, maps[1:]),
        }
        return sum(self.shares[name] * term for name, term in terms.items())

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


class Lesson(keras.Model):
    """From a batch of views to the loss on each."""

    def __init__(self, student: keras.Model, teachers: Sequence[keras.Model]) -> None:
        super().__init__()
        self.teachers = [Teacher(branch) for branch in teachers]
        channels = sum(tap.shape[-1] for branch in teachers for tap in pooled_maps(branch))
        self.student = Student(student, channels, WEIGHTS)

    def taught(self, views: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The teachers' maps side by side, and their mean likeness."""
        maps, likenesses = zip(*(teacher(views["clean"]) for teacher in self.teachers), strict=True)
        return ops.concatenate(maps, axis=-1), sum(likenesses) / len(likenesses)

    def call(self, views: Mapping[str, Tensor]) -> Tensor:
        return self.student(views, *self.taught(views))

    def compute_loss(self, x: Any, y: Any, y_pred: Tensor, *_: Any, **__: Any) -> Tensor:
        return ops.mean(y_pred)


def _with_maps(branch: keras.Model) -> keras.Model:
    return keras.Model(branch.input, [branch.output, *pooled_maps(branch)])


def _standardizing() -> layers.Layer:
    return layers.BatchNormalization(momentum=0.95, epsilon=1e-6, center=False, scale=False, dtype="float32")


def _steadily(standardize: layers.Layer, x: Tensor) -> Tensor:
    """Standardized by running statistics, so that a scan's target owes little to its batch."""
    standardize(x, training=True)
    return ops.clip(standardize(x, training=False), -10, 10)


def _likeness(features: Tensor) -> Tensor:
    """The products of standardized features. They are all that a ridge probe sees of its scans."""
    return ops.matmul(features, ops.transpose(features)) / features.shape[-1]


def _averaged(x: Tensor, grid: Sequence[int]) -> Tensor:
    cell = [round(side / cells) for side, cells in zip(x.shape[1:3], grid, strict=True)]
    whole = grid[0] * cell[0], grid[1] * cell[1]
    if tuple(x.shape[1:3]) != whole:  # a transformer's patches
        x = ops.image.resize(x, whole)
    return ops.mean(ops.reshape(x, (-1, grid[0], cell[0], grid[1], cell[1], x.shape[-1])), axis=(2, 4))


def _on_grid(maps: Sequence[Tensor]) -> Tensor:
    return ops.concatenate([_averaged(x, GRID) for x in maps], axis=-1)


def _mean(x: Tensor) -> Tensor:
    return ops.mean(x, axis=tuple(range(1, len(x.shape))))


def _smooth_l1(errors: Tensor) -> Tensor:
    size = ops.absolute(errors)
    return _mean(ops.where(size < 1, size**2 / 2, size - 0.5))
