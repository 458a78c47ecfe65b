"""A Keras model as an ONNX graph, layer by layer.

A general converter traces TensorFlow and needs half a minute for DenseNet201. This takes under a second,
works on either backend, and keeps maps channels-first throughout, which ONNX Runtime's fast kernels need.
"""

from collections import Counter
from collections.abc import Sequence
from copy import copy

import keras
import numpy as np
import onnx
from onnx import TensorProto, helper

from ..keras_internals import nodes
from .layers import TO_FIRST, TRANSLATORS, Graph, Value, channels_last, require

_OPSET, _IR_VERSION = 17, 8


def to_onnx(model: keras.Model) -> onnx.ModelProto:
    """The model in inference mode, with Keras's layout at its inputs and outputs."""
    graph = literal_onnx(model)
    _pool_first(graph.graph)
    return graph


def literal_onnx(model: keras.Model) -> onnx.ModelProto:
    """From a model to its ONNX graph, with no layers reordered."""
    graph, inputs, values, outputs = Graph(), [], [], []
    for position, x in enumerate(model.inputs):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
        inputs.append(helper.make_tensor_value_info(f"input_{position}", kind, ["batch", *x.shape[1:]]))
        name = graph.add("Cast", inputs[-1].name, to=TensorProto.FLOAT)
        values.append(Value(graph.add("Transpose", name, perm=TO_FIRST) if len(x.shape) == 4 else name, x.shape))
    for position, y in enumerate(_translate(graph, model, values)):
        name = graph.add("Identity", channels_last(graph, y), name=f"output_{position}")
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


def _translate(graph: Graph, model: keras.Model, inputs: Sequence[Value]) -> list[Value]:
    known = {id(x): value for x, value in zip(model.inputs, inputs, strict=True)}
    for node in nodes(model):
        layer, given = node.operation, [known[id(x)] for x in node.input_tensors]
        shape = node.outputs[0].shape
        is_ours = keras.saving.get_registered_name(type(layer)).startswith("octkeras>")
        if is_ours and not hasattr(layer, "to_onnx"):
            x = keras.Input(given[0].shape[1:])
            layer = keras.Model(x, layer.call(x))
        if isinstance(layer, keras.Model) and isinstance(layer, keras.Function):
            results = _translate(graph, layer, given)
        elif is_ours:
            results = [Value(layer.to_onnx(graph, *given), shape)]
        else:
            require(type(layer).__name__ in TRANSLATORS, layer)
            require(len(shape) <= 4 and type(layer).__module__.startswith("keras."), layer)
            require(getattr(layer, "data_format", "channels_last") == "channels_last", layer)
            if not isinstance(layer, keras.Layer):  # an operation, whose arguments may be numbers
                given = [known.get(id(x), x) for x in keras.tree.flatten(node.arguments.args)]
            results = [Value(TRANSLATORS[type(layer).__name__](graph, layer, *given), shape)]
        known.update(zip(map(id, node.outputs), results, strict=True))
    return [known[id(y)] for y in model.outputs]
