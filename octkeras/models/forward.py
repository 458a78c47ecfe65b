"""The fastest way to run a frozen model here: ONNX Runtime on a CPU, Keras on a GPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from threading import Lock
from typing import Any

import keras
import numpy as np

from ..support.threads import in_threads
from .devices import device
from .graph import single_or_list
from .onnx.graph import to_onnx
from .onnx.layers import Unsupported
from .onnx.runner import Runner, onnx_runner


def runner(model: keras.Model) -> Runner:
    graph = cpu_graph(model)
    return onnx_runner(graph) if graph else keras_runner(model)


def cpu_graph(model: keras.Model) -> bytes | None:
    """None on a GPU, and for a user's backbone with layers that we do not translate."""
    if device().gpu:
        return None
    try:
        return to_onnx(model).SerializeToString()
    except Unsupported:
        return None


def keras_runner(model: keras.Model) -> Runner:
    size = 32 * device().replicas if device().gpu else 4
    forward, lock = model.predict_on_batch, Lock()  # under JAX a call consumes the model's state, and then replaces it
    if device().strategy:
        from .replicas import shared_prediction

        forward = shared_prediction(model, device().strategy)

    def run(load: Callable[[Any], Sequence[np.ndarray]], items: Iterable[Any]) -> Iterator[list[np.ndarray]]:
        loaded = in_threads(load, items)
        while rows := list(islice(loaded, size)):
            padded = rows + rows[:1] * (size - len(rows))  # one shape, so one compilation
            batch = single_or_list([np.stack(x) for x in zip(*padded, strict=True)])
            with lock:
                outputs = keras.tree.flatten(forward(batch))
            arrays = [np.asarray(output, np.float32) for output in outputs]
            yield from ([array[row] for array in arrays] for row in range(len(rows)))

    return run
