"""Running an ONNX graph on the CPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...support import telemetry  # noqa: F401 (an exported folder has no other import of it)
from ...support.threads import in_threads

# Takes a function from an item to its inputs, and the items; yields each item's outputs. No batch axis on either.
Runner = Callable[[Callable[[Any], Sequence[np.ndarray]], Iterable[Any]], Iterator[list[np.ndarray]]]


def onnx_session(graph: bytes) -> Any:
    """From an ONNX graph to a session of ONNX Runtime, which runs in the thread that calls it."""
    import onnxruntime  # only now that its telemetry is off

    onnxruntime.disable_telemetry_events()  # some builds for Windows do not read the variable
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def onnx_runner(graph: bytes) -> Runner:
    """From an ONNX graph to a runner in which each core takes whole images, from file to output.

    That beats sharing one batch among the cores: none waits for another, and the activations stay in
    its cache. It also makes an image's result independent of the images around it.
    """
    session = onnx_session(graph)
    names = [tensor.name for tensor in session.get_inputs()]

    def run(load: Callable[[Any], Sequence[np.ndarray]], items: Iterable[Any]) -> Iterator[list[np.ndarray]]:
        def one(item: Any) -> list[np.ndarray]:
            feed = {name: array[None] for name, array in zip(names, load(item), strict=True)}
            return [output[0] for output in session.run(None, feed)]

        return in_threads(one, items)

    return run
