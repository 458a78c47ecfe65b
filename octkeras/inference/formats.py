"""Writing a model, whose outputs are its probabilities and its features, in the formats of `export`."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..errors import UserError
from ..models.graph import bare, call
from ..models.onnx_graph import Unsupported, to_onnx


def write_model(model: keras.Model, path: Path, format: str, precision: str) -> None:
    if format == "onnx":
        path.write_bytes(_compressed(_onnx(model), precision).SerializeToString())
    elif format == "savedmodel":
        _write_saved_model(model, path, batch=None)
    else:
        path.write_bytes(_litert(model, precision))


def _onnx(model: keras.Model) -> onnx.ModelProto:
    try:
        return to_onnx(model)
    except Unsupported as layer:
        if not find_spec("tf2onnx"):
            raise UserError(f"The layer {layer} needs tf2onnx. Install octkeras with its `export` extra.") from None
    with tempfile.TemporaryDirectory() as folder:
        model.predict_on_batch(bare([np.zeros((1, *x.shape[1:]), x.dtype) for x in model.inputs]))
        model.export(f"{folder}/model.onnx", format="onnx", verbose=False)
        return onnx.load(f"{folder}/model.onnx")


def _compressed(model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
    """The convolutions' kernels are stored small and widened on loading: a smaller file, at the same speed."""
    kernels = {node.input[1] for node in model.graph.node if node.op_type == "Conv"} if precision != "float32" else ()
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in kernels]:
        name, values = tensor.name, numpy_helper.to_array(tensor)
        scale = np.maximum(np.abs(values).max(axis=(1, 2, 3), keepdims=True), 1e-12) / 127
        stored = (
            (values / scale).astype(np.float16) if precision == "float16" else (values / scale).round().astype(np.int8)
        )
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}_stored"))
        model.graph.initializer.append(numpy_helper.from_array(scale.astype(np.float32), f"{name}_scale"))
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}_wide", f"{name}_scale"], [name]))
        model.graph.node.insert(0, helper.make_node("Cast", [f"{name}_stored"], [f"{name}_wide"], to=TensorProto.FLOAT))
    return model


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
    with tempfile.TemporaryDirectory() as folder:
        _write_saved_model(model, Path(folder), batch=1)
        import tensorflow as tf

        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=["serving_default"])
        if precision != "float32":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16] if precision == "float16" else []
        return converter.convert()
