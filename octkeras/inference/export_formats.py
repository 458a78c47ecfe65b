"""Writing a model, whose outputs are its probabilities, features and any column maps, in the formats of `export`."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..models.batched import SMALLEST_BATCH
from ..models.graph import call, single_or_list
from ..models.onnx.graph import to_onnx
from ..models.onnx.layers import Unsupported
from ..models.onnx.runner import onnx_runner
from ..support.errors import UserError

_SPARED = 0.08  # of the weights stay float16 under int8: those of the smallest kernels, where each counts most


def write_exported_model(model: keras.Model, path: Path, format: str, precision: str) -> None:
    """Write a Keras model to `path`, in a `format` and at a `precision` of `export`."""
    if format == "onnx":
        path.write_bytes(_compressed(_onnx(model), precision).SerializeToString())
    elif format == "savedmodel":
        with _converting("a SavedModel", "onnx"):
            _write_saved_model(model, path, batch=None)
    else:
        path.write_bytes(_litert(model, precision))


def _onnx(model: keras.Model) -> onnx.ModelProto:
    try:
        return to_onnx(model)
    except Unsupported as layer:
        if not find_spec("tf2onnx"):
            raise UserError(f"The layer {layer} needs tf2onnx. Install octkeras with its `export` extra.") from None
    with tempfile.TemporaryDirectory() as folder, _converting("ONNX", "savedmodel"):
        model.predict_on_batch(
            single_or_list([np.zeros((SMALLEST_BATCH, *x.shape[1:]), x.dtype) for x in model.inputs])
        )
        model.export(f"{folder}/model.onnx", format="onnx", verbose=False)
        graph = onnx.load(f"{folder}/model.onnx")
        onnx_runner(graph.SerializeToString())  # tf2onnx leaves in an operation that it does not know
        return graph


@contextmanager
def _converting(format: str, alternative: str) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:  # the converters' errors share no base
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise UserError(
            f"This model cannot be written as {format}: {cause}\nNothing was written. Try --format {alternative}."
        ) from None


def _compressed(model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """The kernels of convolutions and transformers are stored small and widened on loading, which keeps the speed."""
    kinds = ("Conv", "MatMul") if precision != "float32" else ()
    kernels = {node.input[1] for node in model.graph.node if node.op_type in kinds}
    tensors = sorted((each for each in model.graph.initializer if each.name in kernels), key=_size)
    shares = np.cumsum(list(map(_size, tensors))) / max(sum(map(_size, tensors)), 1)
    for tensor, share in zip(tensors, shares, strict=True):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        if is_matrix := values.ndim == 2:  # as the 1x1 convolution that it amounts to
            values = values.T[..., None, None]
        by_output = _peaks(values, (1, 2, 3)) / 127
        by_input = _peaks(values / by_output, (0, 2, 3)) / 127
        steps = values / by_output / by_input
        stored = _whole_steps(steps) if precision == "int8" and share > _SPARED else steps.astype(np.float16)
        if is_matrix:
            stored, by_input, by_output = (array[..., 0, 0].T for array in (stored, by_input, by_output))
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}_stored"))
        model.graph.initializer.append(numpy_helper.from_array(by_input, f"{name}_by_input"))
        model.graph.initializer.append(numpy_helper.from_array(by_output, f"{name}_by_output"))
        for node in (  # last first
            helper.make_node("Mul", [f"{name}_scaled", f"{name}_by_output"], [name]),
            helper.make_node("Mul", [f"{name}_wide", f"{name}_by_input"], [f"{name}_scaled"]),
            helper.make_node("Cast", [f"{name}_stored"], [f"{name}_wide"], to=TensorProto.FLOAT),
        ):
            model.graph.node.insert(0, node)
    return model


def _size(tensor: TensorProto) -> int:
    return math.prod(tensor.dims)


def _peaks(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.maximum(np.abs(values).max(axis=axes, keepdims=True), 1e-12).astype(np.float32)


def _whole_steps(kernel: np.ndarray) -> np.ndarray:
    """A kernel of (outputs, inputs, height, width) as int8, with the sum of each window and of each filter kept.

    Neighbouring pixels are alike, and most activations are positive, so errors that sum to nothing mostly cancel.
    """
    windows = kernel.reshape(*kernel.shape[:2], -1).astype(np.float64)
    window_sums = _rounded_to(windows.sum(axis=2), windows.sum(axis=(1, 2)).round())
    return _rounded_to(windows, window_sums).clip(-127, 127).astype(np.int8).reshape(kernel.shape)


def _rounded_to(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Whole numbers with these sums along the last axis: the values with the largest remainders are rounded up."""
    floors = np.floor(values)
    ranks = np.argsort(np.argsort(floors - values, axis=-1), axis=-1)
    return floors + (ranks < (sums - floors.sum(axis=-1))[..., None])


def _write_saved_model(model: keras.Model, path: Path, batch: int | None) -> None:
    if keras.backend.backend() != "tensorflow":
        raise UserError("This format is written by TensorFlow. Set KERAS_BACKEND=tensorflow, or use --format onnx.")
    import tensorflow as tf

    signature = [tf.TensorSpec((batch, *x.shape[1:]), x.dtype, f"input_{n}") for n, x in enumerate(model.inputs)]
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda *inputs: call(model, inputs, training=False), signature)
    archive.write_out(str(path), verbose=False)


def _litert(model: keras.Model, precision: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder, _converting("LiteRT", "onnx or savedmodel"):
        _write_saved_model(model, Path(folder), batch=1)
        import tensorflow as tf

        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=["serving_default"])
        if precision != "float32":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if precision == "float16" else []
        content = converter.convert()
        from ai_edge_litert.interpreter import Interpreter

        Interpreter(model_content=content).allocate_tensors()  # the runtime may lack an operation
        return content
