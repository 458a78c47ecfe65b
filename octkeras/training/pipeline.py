"""From cases to training batches. Each follows from its number alone, so that a resumed run sees the same ones."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import keras
import numpy as np

from ..data.dataset import Case
from ..data.pixel_cache import View
from ..recipe import Augmentation
from ..support.threads import CORES

THREADS = min(CORES, 8)


class Batches:
    """From a batch's number, counted over all epochs, to its inputs, targets and weights.

    Every batch is full: an epoch's last is topped up with its first cases.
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


@contextmanager
def stream(batches: Batches, first_epoch: int, epochs: int, first_step: int = 0) -> Iterator[Any]:
    """The batches of these epochs in one run, for `fit` with `steps_per_epoch`."""
    numbers = range(first_epoch * batches.steps + first_step, epochs * batches.steps)
    if keras.backend.backend() == "tensorflow":
        yield _tf_dataset(batches, numbers)
        return
    pool = ThreadPoolExecutor(THREADS)
    try:
        yield _Prefetching(batches, numbers, pool)
    finally:
        pool.shutdown(cancel_futures=True)


def _tf_dataset(batches: Batches, numbers: range) -> Any:
    import tensorflow as tf

    example = batches(numbers[0])

    def load(number: Any) -> tuple[Any, Any, Any]:
        arrays = tf.numpy_function(batches, [number], [array.dtype for array in example], stateful=False)
        return _parts([tf.ensure_shape(x, array.shape) for x, array in zip(arrays, example, strict=True)])

    load = tf.autograph.experimental.do_not_convert(load)
    options = tf.data.Options()
    # A streamed front runs Keras inside `load`, and must not wait for a thread that `load` itself holds.
    options.threading.private_threadpool_size = THREADS
    loaded = tf.data.Dataset.range(numbers.start, numbers.stop).map(load, THREADS, deterministic=True)
    return loaded.prefetch(2).with_options(options)


class _Prefetching(keras.utils.PyDataset):
    """Loads the next batches while the model works. Keras's own `workers` start anew, from batch 0, in each epoch."""

    def __init__(self, batches: Batches, numbers: range, pool: ThreadPoolExecutor) -> None:
        super().__init__()
        self._batches, self._numbers, self._pool = batches, numbers, pool
        self._loading: dict[int, Future[tuple[np.ndarray, ...]]] = {}
        batches(numbers[0])  # what loading sets up on first use is set up by one thread

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> tuple[Any, Any, Any]:
        wanted = self._numbers[index : index + 2 * THREADS + 1]
        self._loading = {n: self._loading.get(n) or self._pool.submit(self._batches, n) for n in wanted}
        return _parts(self._loading[wanted[0]].result())


def _parts(arrays: Sequence[Any]) -> tuple[Any, Any, Any]:
    *inputs, targets, weights = arrays
    return inputs[0] if len(inputs) == 1 else tuple(inputs), targets, weights
