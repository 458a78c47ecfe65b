"""Heat maps from a run's ONNX graph alone, for a linear head. It gives the maps of `heatmaps.Explainer`.

The logit is linear in the features, and each feature is a function of one pooled value. So the slopes need no
automatic differentiation: the head's are constant, and the pooling's are known.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..data.dataset import Case
from ..data.prepare import Input, prepare
from ..models.onnx.runner import onnx_runner, onnx_session
from ..support.threads import in_threads
from ..tasks.task import Task
from .heat import Maps, heat_map
from .predictor import picture_for

_PROBABILITIES, _FEATURES = "output_0", "output_1"
_POOLS = ("GlobalAveragePool", "GlobalMaxPool")
_LINEAR = ("Add", "BatchNormalization", "Gemm", "Identity", "MatMul", "Mul")  # a head multiplies only by constants


@dataclass(frozen=True)
class _Pool:
    tap: str  # a map of channels x height x width
    region: tuple[slice, ...]
    is_maximum: bool


def linear_explainer(stored: bytes, spec: Input, task: Task, unit: float) -> "LinearExplainer | None":
    """The explainer of a stored ONNX graph with one input; None unless its logits are linear in pooled maps.

    `unit` is the model's `heat_unit`.
    """
    model = onnx.load_from_string(stored)
    makers = {node.output[0]: node for node in model.graph.node}
    pools = _pools_before(_FEATURES, makers, {each.name: each for each in model.graph.initializer})
    [width] = (each.type.tensor_type.shape.dim[1].dim_value for each in model.graph.output if each.name == _FEATURES)
    features = helper.make_tensor_value_info(makers[_FEATURES].input[0], TensorProto.FLOAT, ["batch", width])
    activation = makers[makers[_PROBABILITIES].input[0]]
    head = _part(model, features, [activation.input[0]])
    if not pools or any(node.op_type not in _LINEAR for node in head.graph.node):
        return None
    taps = dict.fromkeys(pool.tap for pool in pools)
    graph = _part(model, model.graph.input[0], [_PROBABILITIES, _FEATURES, *taps])
    return LinearExplainer(graph, pools, task.centred(_slopes(head, width)) / unit, spec, task)


class LinearExplainer:
    """Heat maps for a linear head, from its constant `slopes`: what each feature adds to each logit."""

    def __init__(
        self, graph: onnx.ModelProto, pools: Sequence[_Pool], slopes: np.ndarray, spec: Input, task: Task
    ) -> None:
        """`graph` gives the probabilities, the features, and then the maps that those are pooled from."""
        self._model = onnx_runner(graph.SerializeToString())
        self._taps = [output.name for output in graph.graph.output[2:]]
        self._pools, self._slopes, self._spec, self._task = pools, slopes, spec, task

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps:
        spec = self._spec

        def explained(item: tuple[np.ndarray, int, list[np.ndarray]]) -> list[tuple[np.ndarray, np.ndarray]]:
            picture, column, (probabilities, features, *taps) = item
            evidence = self._evidence(features, dict(zip(self._taps, taps, strict=True)), self._slopes[:, column])
            return [(picture, heat_map(evidence, self._task.presence(probabilities)[column], picture, spec))]

        pictures = list(in_threads(lambda case: picture_for(case, spec), cases))
        outputs = self._model(lambda picture: [prepare(picture, spec)], pictures)
        return list(in_threads(explained, zip(pictures, classes, outputs, strict=True)))

    def _evidence(self, features: np.ndarray, taps: dict[str, np.ndarray], slopes: np.ndarray) -> list[np.ndarray]:
        """Each map times the logit's slope through its means, summed over its channels."""
        evidence = {name: np.zeros(tap.shape[1:], np.float32) for name, tap in taps.items()}
        start = 0
        for pool in self._pools:
            x = taps[pool.tap][:, *pool.region]
            own = slice(start, start + len(x))
            if not pool.is_maximum:
                slope = slopes[own] * _root_slope(x.mean(axis=(1, 2)), features[own]) / x[0].size
                evidence[pool.tap][pool.region] += np.einsum("c,chw->hw", slope, x)
            start = own.stop
        return list(evidence.values())


def _root_slope(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of y = x / sqrt(|x| + c), whatever c is; and 1 where the pooling takes no root, so that y = x."""
    if np.allclose(x, y, rtol=1e-3, atol=1e-5):
        return np.ones_like(x)
    ratio = np.divide(y, x, out=np.zeros_like(x), where=x != 0)
    return ratio * (1 - np.abs(x) * ratio**2 / 2)


def _pools_before(name: str, makers: dict[str, onnx.NodeProto], constants: dict[str, TensorProto]) -> list[_Pool]:
    """The poolings that a tensor is made of, in the order of its features. Empty if it is made in another way."""
    node = makers.get(name)
    if node is None:
        return []
    if node.op_type in ("Identity", "Flatten", "Div"):  # the root divides the pooled values
        return _pools_before(node.input[0], makers, constants)
    if node.op_type == "Concat":
        parts = [_pools_before(part, makers, constants) for part in node.input]
        return [pool for part in parts for pool in part] if all(parts) else []
    if node.op_type not in _POOLS:
        return []
    source, is_maximum = makers[node.input[0]], node.op_type == "GlobalMaxPool"
    if source.op_type != "Slice":
        return [_Pool(node.input[0], (slice(None), slice(None)), is_maximum)]
    starts, ends = (numpy_helper.to_array(constants[name]).tolist() for name in source.input[1:3])
    return [_Pool(source.input[0], tuple(map(slice, starts, ends)), is_maximum)]


def _slopes(head: onnx.ModelProto, width: int) -> np.ndarray:
    """Features x classes: what each feature adds to each logit."""
    session, name = onnx_session(head.SerializeToString()), head.graph.input[0].name
    batches = (np.eye(64, width, first, np.float32) for first in range(-1, width, 64))  # no feature, then each alone
    logits = np.concatenate([session.run(None, {name: batch})[0] for batch in batches])
    return logits[1 : 1 + width] - logits[0]


def _part(model: onnx.ModelProto, start: onnx.ValueInfoProto, outputs: Sequence[str]) -> onnx.ModelProto:
    """The graph from one tensor to others."""
    needed, nodes = set(outputs), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) and start.name not in node.output:
            needed.update(node.input)
            nodes.append(node)
    constants = [each for each in model.graph.initializer if each.name in needed]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(nodes[::-1], "part", [start], ends, constants)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
