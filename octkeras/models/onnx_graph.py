"""A Keras model as an ONNX graph, layer by layer.

A general converter traces TensorFlow and needs half a minute for DenseNet201. This takes under a second,
works on either backend, and keeps maps channels-first throughout, which ONNX Runtime's fast kernels need.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from typing import Any

import keras
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .cbam import CBAM
from .graph import nodes
from .srn import SRNBlock

_OPSET, _IR_VERSION = 17, 8
_TO_FIRST, _TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class Unsupported(Exception):
    """The model has a layer, or a setting of one, that is not translated here."""


@dataclass(frozen=True)
class _Value:
    """A tensor of the graph. A map is stored channels-first; `shape` is always Keras's."""

    name: str
    shape: tuple[Any, ...]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Each input is a tensor, the name of one, or a constant."""
        names = [self._name(value) for value in inputs]
        name = name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, _Value | str):
            return value if isinstance(value, str) else value.name
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32, copy=False)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name


def to_onnx(model: keras.Model) -> onnx.ModelProto:
    """The model in inference mode, with Keras's layout at its inputs and outputs."""
    graph = literal_onnx(model)
    _pool_first(graph.graph)
    return graph


def literal_onnx(model: keras.Model) -> onnx.ModelProto:
    graph, inputs, values, outputs = _Graph(), [], [], []
    for position, x in enumerate(model.inputs):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
        inputs.append(helper.make_tensor_value_info(f"input_{position}", kind, ["batch", *x.shape[1:]]))
        name = graph.add("Cast", inputs[-1].name, to=TensorProto.FLOAT)
        values.append(_Value(graph.add("Transpose", name, perm=_TO_FIRST) if len(x.shape) == 4 else name, x.shape))
    for position, y in enumerate(_translate(graph, model, values)):
        name = graph.add("Identity", _channels_last(graph, y), name=f"output_{position}")
        outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *y.shape[1:]]))
    body = helper.make_graph(graph.nodes, "octkeras", inputs, outputs, graph.constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)


def _pool_first(graph: onnx.GraphProto) -> None:
    """An average commutes with a 1x1 convolution, which then has a quarter of the pixels: 9% of DenseNet201."""
    kernels = {tensor.name: list(tensor.dims[2:]) for tensor in graph.initializer}
    uses, producers = Counter(name for node in graph.node for name in node.input), {n.output[0]: n for n in graph.node}
    for pool in graph.node:
        conv = producers.get(pool.input[0])
        if pool.op_type != "AveragePool" or not conv or conv.op_type != "Conv" or uses[conv.output[0]] > 1:
            continue
        geometry = {attribute.name: list(attribute.ints) for attribute in conv.attribute}
        if kernels[conv.input[1]] == geometry["strides"] == [1, 1]:
            first, second = copy(pool), copy(conv)
            first.input[0], first.output[0] = conv.input[0], conv.output[0]
            second.input[0], second.output[0] = conv.output[0], pool.output[0]
            conv.CopyFrom(first)
            pool.CopyFrom(second)


def _translate(graph: _Graph, model: keras.Model, inputs: Sequence[_Value]) -> list[_Value]:
    known = {id(x): value for x, value in zip(model.inputs, inputs, strict=True)}
    for node in nodes(model):
        layer, given = node.operation, [known[id(x)] for x in node.input_tensors]
        if isinstance(layer, CBAM | SRNBlock):
            x = keras.Input(given[0].shape[1:])
            layer = keras.Model(x, layer.call(x))
        if isinstance(layer, keras.Model) and isinstance(layer, keras.Function):
            results = _translate(graph, layer, given)
        else:
            translate = _TRANSLATORS.get(type(layer).__name__)
            shape = node.outputs[0].shape
            _require(translate and len(shape) <= 4 and type(layer).__module__.startswith("keras."), layer)
            _require(getattr(layer, "data_format", "channels_last") == "channels_last", layer)
            if not isinstance(layer, keras.Layer):  # an operation, whose arguments may be numbers
                given = [known.get(id(x), x) for x in keras.tree.flatten(node.arguments.args)]
            results = [_Value(_TRANSLATORS[type(layer).__name__](graph, layer, *given), shape)]
        known.update(zip(map(id, node.outputs), results, strict=True))
    return [known[id(y)] for y in model.outputs]


def _require(condition: Any, layer: Any) -> None:
    if not condition:
        raise Unsupported(f"{type(layer).__name__} '{layer.name}'")


def _channels_last(graph: _Graph, x: _Value) -> str:
    return graph.add("Transpose", x, perm=_TO_LAST) if len(x.shape) == 4 else x.name


def _stored_axis(x: _Value, axis: int) -> int:
    return _TO_LAST[axis] if len(x.shape) == 4 else axis


def _per_channel(x: _Value, values: Any) -> np.ndarray:
    return np.asarray(values, np.float32).reshape((-1, 1, 1) if len(x.shape) == 4 else -1)


def _padding(layer: Any, x: _Value, window: Sequence[int]) -> list[int]:
    """TensorFlow's "same" puts an odd row at the end."""
    if layer.padding == "valid":
        return [0] * 4
    sides = zip(x.shape[1:3], layer.strides, window, strict=True)
    total = [max((-(-side // stride) - 1) * stride + size - side, 0) for side, stride, size in sides]
    return [n // 2 for n in total] + [n - n // 2 for n in total]


def _convolution(graph: _Graph, layer: Any, x: _Value) -> str:
    kind = type(layer).__name__
    kernel = np.asarray(layer.depthwise_kernel if kind == "SeparableConv2D" else layer.kernel)
    groups = layer.groups if kind == "Conv2D" else x.shape[-1]
    if kind != "Conv2D":
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    window = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape[:2], layer.dilation_rate, strict=True)]
    bias = [layer.bias] if layer.use_bias else []
    geometry = {"strides": layer.strides, "dilations": layer.dilation_rate, "pads": _padding(layer, x, window)}
    if kind == "SeparableConv2D":
        y = graph.add("Conv", x, kernel.transpose(3, 2, 0, 1), group=groups, **geometry)
        y = graph.add("Conv", y, np.asarray(layer.pointwise_kernel).transpose(3, 2, 0, 1), *bias)
    else:
        y = graph.add("Conv", x, kernel.transpose(3, 2, 0, 1), *bias, group=groups, **geometry)
    return _activate(graph, layer, _Value(y, x.shape))


def _dense(graph: _Graph, layer: Any, x: _Value) -> str:
    _require(len(x.shape) in (2, 4), layer)
    kind, kernel = (
        ("Gemm", layer.kernel) if len(x.shape) == 2 else ("Conv", np.asarray(layer.kernel).T[..., None, None])
    )
    y = graph.add(kind, x, kernel, *([layer.bias] if layer.use_bias else []))
    return _activate(graph, layer, _Value(y, x.shape))


def _activate(graph: _Graph, layer: Any, x: _Value) -> str:
    function = layer.activation
    plain = {"relu": "Relu", "elu": "Elu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
    name = getattr(function, "__name__", "")
    if name == "silu":
        return graph.add("Mul", x, graph.add("Sigmoid", x))
    if name == "leaky_relu":
        return graph.add("LeakyRelu", x, alpha=0.2)
    if name == "softmax":
        return graph.add("Softmax", x, axis=_stored_axis(x, -1))
    _require(name == "linear" or name in plain, layer)
    return x.name if name == "linear" else graph.add(plain[name], x)


def _relu(graph: _Graph, layer: Any, x: _Value) -> str:
    _require(not layer.negative_slope and not layer.threshold, layer)
    return graph.add("Relu", x) if layer.max_value is None else graph.add("Clip", x, 0.0, float(layer.max_value))


def _batch_norm(graph: _Graph, layer: Any, x: _Value) -> str:
    _require(len(x.shape) in (2, 4) and layer.axis in (-1, len(x.shape) - 1), layer)
    scale = layer.gamma if layer.scale else np.ones(x.shape[-1])
    offset = layer.beta if layer.center else np.zeros(x.shape[-1])
    statistics = layer.moving_mean, layer.moving_variance
    return graph.add("BatchNormalization", x, scale, offset, *statistics, epsilon=float(layer.epsilon))


def _rescaling(graph: _Graph, layer: Any, x: _Value) -> str:
    return graph.add("Add", graph.add("Mul", x, _per_channel(x, layer.scale)), _per_channel(x, layer.offset))


def _pool(graph: _Graph, layer: Any, x: _Value) -> str:
    kind = "MaxPool" if isinstance(layer, keras.layers.MaxPooling2D) else "AveragePool"
    pads = _padding(layer, x, layer.pool_size)
    return graph.add(kind, x, kernel_shape=layer.pool_size, strides=layer.strides, pads=pads)


def _global_pool(graph: _Graph, layer: Any, x: _Value) -> str:
    y = graph.add("GlobalMaxPool" if isinstance(layer, keras.layers.GlobalMaxPooling2D) else "GlobalAveragePool", x)
    return y if layer.keepdims else graph.add("Flatten", y)


def _zero_padding(graph: _Graph, layer: Any, x: _Value) -> str:
    (top, bottom), (left, right) = layer.padding
    return graph.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right])


def _cropping(graph: _Graph, layer: Any, x: _Value) -> str:
    (top, bottom), (left, right) = layer.cropping
    return graph.add("Slice", x, [top, left], [x.shape[1] - bottom, x.shape[2] - right], [2, 3])


def _reshape(graph: _Graph, layer: Any, x: _Value, *_: Any) -> str:
    _require(isinstance(layer, keras.Layer), layer)
    shape = layer.compute_output_shape(x.shape)[1:]
    y = graph.add("Reshape", _channels_last(graph, x), [-1, *shape])
    return graph.add("Transpose", y, perm=_TO_FIRST) if len(shape) == 3 else y


def _concatenate(graph: _Graph, layer: Any, *parts: _Value) -> str:
    _require(all(isinstance(part, _Value) for part in parts), layer)
    return graph.add("Concat", *parts, axis=_stored_axis(parts[0], layer.axis))


def _elementwise(kind: str) -> Callable[..., str]:
    def translate(graph: _Graph, layer: Any, *operands: Any) -> str:
        _require(len({len(x.shape) for x in operands if isinstance(x, _Value)}) == 1, layer)
        _require(all(isinstance(x, _Value | int | float) for x in operands), layer)
        first, *rest = (x if isinstance(x, _Value) else float(x) for x in operands)
        if not rest:
            return graph.add(kind, first)
        return reduce(lambda total, x: graph.add(kind, total, x), rest[1:], graph.add(kind, first, rest[0]))

    return translate


def _reduction(kind: str) -> Callable[..., str]:
    def translate(graph: _Graph, layer: Any, x: _Value) -> str:
        _require(layer.keepdims and layer.axis is not None, layer)
        return graph.add(kind, x, axes=[_stored_axis(x, axis) for axis in np.atleast_1d(layer.axis).tolist()])

    return translate


_TRANSLATORS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2D", "SeparableConv2D"), _convolution),
    **dict.fromkeys(("MaxPooling2D", "AveragePooling2D"), _pool),
    **dict.fromkeys(("GlobalMaxPooling2D", "GlobalAveragePooling2D"), _global_pool),
    **dict.fromkeys(("Dropout", "Identity"), lambda graph, layer, x: x.name),
    **dict.fromkeys(("Reshape", "Flatten"), _reshape),
    **{kind: _elementwise(kind) for kind in ("Add", "Relu", "Sigmoid", "Sqrt")},
    "Absolute": _elementwise("Abs"),
    "Multiply": _elementwise("Mul"),
    "TrueDivide": _elementwise("Div"),
    "Mean": _reduction("ReduceMean"),
    "Max": _reduction("ReduceMax"),
    "Activation": _activate,
    "BatchNormalization": _batch_norm,
    "Concatenate": _concatenate,
    "Cropping2D": _cropping,
    "Dense": _dense,
    "ReLU": _relu,
    "Rescaling": _rescaling,
    "ZeroPadding2D": _zero_padding,
}
