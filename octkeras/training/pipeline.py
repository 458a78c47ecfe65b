"""Training batches. Each is a function of its number alone, so that a resumed run sees the same ones."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import keras
import numpy as np

from ..data.dataset import Case
from ..data.pixel_cache import View
from ..recipe import Augmentation
from ..support.threads import CORES


class Batches:
    """Every batch is full: an epoch's last is topped up with its first cases.

    One shape means one compilation, no batch too small for BatchNorm, and no GPU left without cases.
    """

    def __init__(
        self,
        load: Callable[[Sequence[Case], Sequence[View]], list[np.ndarray]],
        cases: Sequence[Case],
        targets: np.ndarray,
        weights: np.ndarray,
        augment: Augmentation,
        size: int,
        replicas: int,
        seed: tuple[int, ...],
    ) -> None:
        self._load, self._cases, self._targets, self._weights = load, cases, targets, weights.astype(np.float32)
        self._views, self._seed = augment.views, seed
        self._size = -(-min(size, len(cases)) // replicas) * replicas
        self.steps = -(-len(cases) // self._size)
        self.failure: Exception | None = None  # tf.data would hide its kind
        self._order = lru_cache(maxsize=2)(self._shuffled)

    def __call__(self, number: int) -> tuple[np.ndarray, ...]:
        """The inputs, then the targets and the weights."""
        epoch, step = divmod(int(number), self.steps)
        rows = self._order(epoch)[step * self._size : (step + 1) * self._size]
        try:
            inputs = self._load([self._cases[row] for row in rows], [self._view(epoch, row) for row in rows])
        except Exception as error:
            self.failure = error
            raise
        return (*inputs, self._targets[rows], self._weights[rows])

    def _shuffled(self, epoch: int) -> np.ndarray:
        order = np.random.default_rng((*self._seed, epoch)).permutation(len(self._cases))
        return np.resize(order, self.steps * self._size)

    def _view(self, epoch: int, row: int) -> View:
        return View(draw=(*self._seed, epoch)) if self._views == "fresh" else View(int(epoch + row) % self._views)


def stream(batches: Batches, first_epoch: int, epochs: int) -> Any:
    """The batches of these epochs in one run, for `fit` with `steps_per_epoch`."""
    numbers = range(first_epoch * batches.steps, epochs * batches.steps)
    if keras.backend.backend() != "tensorflow":
        return _Stream(batches, numbers)
    import tensorflow as tf

    example = batches(numbers[0])

    def load(number: Any) -> tuple[Any, Any, Any]:
        arrays = tf.numpy_function(batches, [number], [array.dtype for array in example], stateful=False)
        return _parts([tf.ensure_shape(x, array.shape) for x, array in zip(arrays, example, strict=True)])

    load = tf.autograph.experimental.do_not_convert(load)
    options, threads = tf.data.Options(), min(CORES, 8)
    # A streamed front runs Keras inside `load`, and must not wait for a thread that `load` itself holds.
    options.threading.private_threadpool_size = threads
    loaded = tf.data.Dataset.range(numbers.start, numbers.stop).map(load, threads, deterministic=True)
    return loaded.prefetch(2).with_options(options)


class _Stream(keras.utils.PyDataset):
    def __init__(self, batches: Batches, numbers: range) -> None:
        super().__init__()
        self._batches, self._numbers = batches, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> tuple[Any, Any, Any]:
        return _parts(self._batches(self._numbers[index]))


def _parts(arrays: Sequence[Any]) -> tuple[Any, Any, Any]:
    *inputs, targets, weights = arrays
    return inputs[0] if len(inputs) == 1 else tuple(inputs), targets, weights
