"""Each Keras layer that we translate, as ONNX nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import keras
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TO_FIRST, _TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class Unsupported(Exception):
    """The model has a layer, or a setting of one, that is not translated here."""


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. A map is stored channels-first; `shape` is always Keras's."""

    name: str
    shape: tuple[Any, ...]


class Graph:
    """The nodes and constants of an ONNX graph that is being written."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Append a node, and return its output's name. Each input is a tensor, the name of one, or a constant."""
        names = [self._name(value) for value in inputs]
        name = name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, Value | str):
            return value if isinstance(value, str) else value.name
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32, copy=False)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name


def require(condition: Any, layer: Any) -> None:
    """Raise `Unsupported` for this layer unless the condition holds."""
    if not condition:
        raise Unsupported(f"{type(layer).__name__} '{layer.name}'")


def channels_last(graph: Graph, x: Value) -> str:
    """From a tensor to the name of the same in Keras's layout."""
    return graph.add("Transpose", x, perm=_TO_LAST) if len(x.shape) == 4 else x.name


def _stored_axis(x: Value, axis: int) -> int:
    return _TO_LAST[axis] if len(x.shape) == 4 else axis


def per_channel(x: Value, values: Any) -> np.ndarray:
    """From a value for each channel, to a constant that broadcasts against `x`."""
    return np.asarray(values, np.float32).reshape((-1, 1, 1) if len(x.shape) == 4 else -1)


def _broadcast(x: Value, values: Any) -> np.ndarray:
    """A constant that Keras broadcasts against `x`, in the layout that `x` is stored in."""
    array = np.array(np.asarray(values), np.float32, ndmin=len(x.shape))
    return array.transpose(TO_FIRST) if len(x.shape) == 4 else array


def _padding(layer: Any, x: Value, window: Sequence[int]) -> list[int]:
    """TensorFlow's "same" puts an odd row at the end."""
    if layer.padding == "valid":
        return [0] * 4
    sides = zip(x.shape[1:3], layer.strides, window, strict=True)
    total = [max((-(-side // stride) - 1) * stride + size - side, 0) for side, stride, size in sides]
    return [n // 2 for n in total] + [n - n // 2 for n in total]


def _convolution(graph: Graph, layer: Any, x: Value) -> str:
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
    return _activate(graph, layer, Value(y, x.shape))


def _dense(graph: Graph, layer: Any, x: Value) -> str:
    bias = [layer.bias] if layer.use_bias else []
    if len(x.shape) == 2:
        y = graph.add("Gemm", x, layer.kernel, *bias)
    elif len(x.shape) == 4:
        y = graph.add("Conv", x, np.asarray(layer.kernel).T[..., None, None], *bias)
    else:
        y = graph.add("MatMul", x, layer.kernel)
        y = graph.add("Add", y, *bias) if bias else y
    return _activate(graph, layer, Value(y, x.shape))


def _activate(graph: Graph, layer: Any, x: Value) -> str:
    function = layer.activation
    plain = {"relu": "Relu", "elu": "Elu", "tanh": "Tanh", "sigmoid": "Sigmoid"}
    name = getattr(function, "__name__", "")
    if name == "silu":
        return graph.add("Mul", x, graph.add("Sigmoid", x))
    if name == "gelu":  # the exact form, which is Keras's default, in the order that ONNX Runtime fuses
        twice_cdf = graph.add("Add", graph.add("Erf", graph.add("Div", x, 2**0.5)), 1.0)
        return graph.add("Mul", graph.add("Mul", x, twice_cdf), 0.5)
    if name == "relu6":
        return graph.add("Clip", x, 0.0, 6.0)
    if name in ("hard_sigmoid", "hard_silu"):
        gate = graph.add("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        return gate if name == "hard_sigmoid" else graph.add("Mul", x, gate)
    if name == "leaky_relu":
        return graph.add("LeakyRelu", x, alpha=0.2)
    if name == "softmax":
        return graph.add("Softmax", x, axis=_stored_axis(x, -1))
    require(name == "linear" or name in plain, layer)
    return x.name if name == "linear" else graph.add(plain[name], x)


def _relu(graph: Graph, layer: Any, x: Value) -> str:
    require(not layer.negative_slope and not layer.threshold, layer)
    return graph.add("Relu", x) if layer.max_value is None else graph.add("Clip", x, 0.0, float(layer.max_value))


def _batch_norm(graph: Graph, layer: Any, x: Value) -> str:
    require(len(x.shape) in (2, 4) and layer.axis in (-1, len(x.shape) - 1), layer)
    scale = layer.gamma if layer.scale else np.ones(x.shape[-1])
    offset = layer.beta if layer.center else np.zeros(x.shape[-1])
    statistics = layer.moving_mean, layer.moving_variance
    return graph.add("BatchNormalization", x, scale, offset, *statistics, epsilon=float(layer.epsilon))


def _layer_norm(graph: Graph, layer: Any, x: Value) -> str:
    rank = len(x.shape)
    require([axis % rank for axis in np.atleast_1d(layer.axis)] == [rank - 1] and not layer.rms_scaling, layer)
    scale = layer.gamma if layer.scale else np.ones(x.shape[-1])
    offset = layer.beta if layer.center else np.zeros(x.shape[-1])
    y = graph.add("LayerNormalization", channels_last(graph, x), scale, offset, epsilon=float(layer.epsilon))
    return graph.add("Transpose", y, perm=TO_FIRST) if rank == 4 else y


def _normalization(graph: Graph, layer: Any, x: Value) -> str:
    mean, variance = (_broadcast(x, values) for values in (layer.mean, layer.variance))
    deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
    if layer.invert:
        return graph.add("Add", graph.add("Mul", x, deviation), mean)
    return graph.add("Div", graph.add("Sub", x, mean), deviation)


def _rescaling(graph: Graph, layer: Any, x: Value) -> str:
    return graph.add("Add", graph.add("Mul", x, per_channel(x, layer.scale)), per_channel(x, layer.offset))


def _pool(graph: Graph, layer: Any, x: Value) -> str:
    kind = "MaxPool" if isinstance(layer, keras.layers.MaxPooling2D) else "AveragePool"
    pads = _padding(layer, x, layer.pool_size)
    return graph.add(kind, x, kernel_shape=layer.pool_size, strides=layer.strides, pads=pads)


def _global_pool(graph: Graph, layer: Any, x: Value) -> str:
    y = graph.add("GlobalMaxPool" if isinstance(layer, keras.layers.GlobalMaxPooling2D) else "GlobalAveragePool", x)
    return y if layer.keepdims else graph.add("Flatten", y)


def _zero_padding(graph: Graph, layer: Any, x: Value) -> str:
    (top, bottom), (left, right) = layer.padding
    return graph.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right])


def _cropping(graph: Graph, layer: Any, x: Value) -> str:
    (top, bottom), (left, right) = layer.cropping
    return graph.add("Slice", x, [top, left], [x.shape[1] - bottom, x.shape[2] - right], [2, 3])


def _cropping_tokens(graph: Graph, layer: Any, x: Value) -> str:
    first, last = layer.cropping
    return graph.add("Slice", x, [first], [x.shape[1] - last], [1])


def _reshape(graph: Graph, layer: Any, x: Value, *_: Any) -> str:
    require(isinstance(layer, keras.Layer), layer)
    shape = layer.compute_output_shape(x.shape)[1:]
    y = graph.add("Reshape", channels_last(graph, x), [-1, *shape])
    return graph.add("Transpose", y, perm=TO_FIRST) if len(shape) == 3 else y


def _concatenate(graph: Graph, layer: Any, *parts: Value) -> str:
    require(all(isinstance(part, Value) for part in parts), layer)
    return graph.add("Concat", *parts, axis=_stored_axis(parts[0], layer.axis))


def _elementwise(kind: str) -> Callable[..., str]:
    def translate(graph: Graph, layer: Any, *operands: Any) -> str:
        require(len({len(x.shape) for x in operands if isinstance(x, Value)}) == 1, layer)
        require(all(isinstance(x, Value | int | float) for x in operands), layer)
        first, *rest = (x if isinstance(x, Value) else float(x) for x in operands)
        if not rest:
            return graph.add(kind, first)
        return reduce(lambda total, x: graph.add(kind, total, x), rest[1:], graph.add(kind, first, rest[0]))

    return translate


def _reduction(kind: str) -> Callable[..., str]:
    def translate(graph: Graph, layer: Any, x: Value) -> str:
        require(layer.keepdims and layer.axis is not None, layer)
        return graph.add(kind, x, axes=[_stored_axis(x, axis) for axis in np.atleast_1d(layer.axis).tolist()])

    return translate


TRANSLATORS: dict[str, Callable[..., str]] = {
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
    "Cropping1D": _cropping_tokens,
    "Cropping2D": _cropping,
    "Dense": _dense,
    "LayerNormalization": _layer_norm,
    "LayerScale": lambda graph, layer, x: graph.add("Mul", x, per_channel(x, layer.gamma)),
    "Normalization": _normalization,
    "ReLU": _relu,
    "Rescaling": _rescaling,
    "ZeroPadding2D": _zero_padding,
}
