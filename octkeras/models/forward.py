"""From a frozen model to its outputs, the fastest way: ONNX Runtime on a CPU, Keras on a GPU."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from threading import Lock
from typing import Any

import keras
import numpy as np

from ..support.threads import in_threads
from .batched import SMALLEST_BATCH, batched_runner
from .devices import device, mixed_precision
from .graph import call, single_or_list
from .onnx.graph import to_onnx
from .onnx.layers import Unsupported
from .onnx.runner import Runner, onnx_runner


def runner(model: keras.Model) -> Runner:
    """From a frozen model to the fastest runner of it. A user's layers that we do not translate run in Keras.

    On a GPU it computes in float16, whoever calls it and when, since the cache holds its outputs under one key.
    """
    if not device().gpu:
        with suppress(Unsupported):
            return onnx_runner(to_onnx(model).SerializeToString())
        return keras_runner(model)
    # In a thread of its own, the card works on while the caller stores the outputs.
    return keras_runner(model, mixed_precision, partial(in_threads, threads=1))


def keras_runner(
    model: keras.Model,
    precision: Callable[[Any], AbstractContextManager[Any]] = nullcontext,
    mapping: Callable[..., Iterable[Any]] = map,
) -> Runner:
    """From a model to a runner that calls it in Keras, in batches, on every card, within `precision(model)`."""
    size = 32 * device().replicas if device().gpu else 4
    forward, lock = model.predict_on_batch, Lock()  # under JAX a call consumes the model's state, and then replaces it
    if device().strategy:
        from .replicas import shared_prediction

        forward = shared_prediction(model, device().strategy)

    def locked(batches: list[np.ndarray]) -> list[np.ndarray]:
        with lock, precision(model):
            outputs = keras.tree.flatten(forward(single_or_list(batches)))
        return [np.asarray(output, np.float32) for output in outputs]

    return batched_runner(locked, size, mapping)


def eager_outputs(model: keras.Model, batches: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A model's outputs for a batch of each input. For a few calls, compiling would cost more than it saves."""
    count = len(batches[0])
    if count < SMALLEST_BATCH:
        batches = [batch.repeat(SMALLEST_BATCH, axis=0) for batch in batches]
    outputs = keras.tree.flatten(call(model, batches, training=False))
    return [np.asarray(output)[:count] for output in outputs]
