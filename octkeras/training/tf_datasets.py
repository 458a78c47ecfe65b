"""From cases to `tf.data` for a caller's own `fit`: the pixels and views that training has, one epoch a pass."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.dataset import Case
from ..data.pixel_cache import PLAIN, PixelCache, View
from ..recipe import Augmentation
from .pipeline import THREADS, Batches

_EPOCHS = 2**20  # that a pass draws its number from


class TfDatasets:
    """Makes data sets of (pixels, labels) in batches. With several `pixels`, those are a dict by modality."""

    def __init__(self, pixels: Mapping[str, PixelCache], batch_size: int) -> None:
        self._pixels, self._size = pixels, batch_size

    def in_order(self, cases: Sequence[Case], labels: np.ndarray) -> tf.data.Dataset:
        """The cases as they are, in their order."""

        def load(step: int) -> list[np.ndarray]:
            rows = slice(step * self._size, (step + 1) * self._size)
            return [*self._load(cases[rows], [PLAIN] * len(cases[rows])), labels[rows]]

        return self._loaded(tf.data.Dataset.range(-(-len(cases) // self._size)), load, labels)

    def shuffled(self, cases: Sequence[Case], labels: np.ndarray, augment: Augmentation, seed: int) -> tf.data.Dataset:
        """Each case once, in a new order and with its views drawn anew in each pass."""
        batches = Batches(self._load, cases, labels, np.ones(len(cases)), augment, self._size, 1, (seed,))

        def load(number: int) -> list[np.ndarray]:
            left = len(cases) - number % batches.steps * self._size  # our own training tops the last batch up
            return [array[:left] for array in batches(number)[:-1]]

        @tf.autograph.experimental.do_not_convert
        def steps(draw: Any) -> tf.data.Dataset:
            first = draw % _EPOCHS * batches.steps
            return tf.data.Dataset.range(first, first + batches.steps)

        numbers = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(1).flat_map(steps)
        return self._loaded(numbers.apply(tf.data.experimental.assert_cardinality(batches.steps)), load, labels)

    def _load(self, cases: Sequence[Case], views: Sequence[View]) -> list[np.ndarray]:
        return [each.batch(cases, views)[0] for each in self._pixels.values()]

    def _loaded(
        self, numbers: tf.data.Dataset, load: Callable[[int], list[np.ndarray]], labels: np.ndarray
    ) -> tf.data.Dataset:
        shapes = [*(each.spec.shape for each in self._pixels.values()), labels.shape[1:]]
        types = [*(np.uint8 for _ in self._pixels), labels.dtype]

        @tf.autograph.experimental.do_not_convert
        def batch(number: Any) -> tuple[Any, Any]:
            arrays = tf.numpy_function(load, [number], types, stateful=False)
            *inputs, targets = (tf.ensure_shape(x, (None, *shape)) for x, shape in zip(arrays, shapes, strict=True))
            return inputs[0] if len(inputs) == 1 else dict(zip(self._pixels, inputs, strict=True)), targets

        return numbers.map(batch, THREADS, deterministic=True).prefetch(2)
