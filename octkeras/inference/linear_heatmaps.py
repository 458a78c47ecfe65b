"""Grad-CAM from a run's ONNX graph alone, for a linear head. It gives the maps of `heatmaps.Explainer`.

The logit is linear in the features, and each feature is a function of one pooled value. So the slopes need no
automatic differentiation: the head's are constant, and the pooling's are known.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..data.dataset import Case
from ..data.prepare import Input, onto_picture, prepare
from ..models.onnx.runner import onnx_runner
from ..tasks.task import Task
from .heat import Maps, heat_from
from .predictor import picture_for

_PROBABILITIES, _FEATURES = "output_0", "output_1"
_POOLS = ("GlobalAveragePool", "GlobalMaxPool")
_LINEAR = ("Add", "BatchNormalization", "Gemm", "Identity", "MatMul", "Mul")  # a head multiplies only by constants


@dataclass(frozen=True)
class _Pool:
    tap: str  # a map of channels x height x width
    region: tuple[slice, ...]
    is_maximum: bool


def linear_explainer(stored: bytes, spec: Input, task: Task) -> "LinearExplainer | None":
    """The explainer of a stored ONNX graph with one input; None unless its logits are linear in pooled maps."""
    model = onnx.load_from_string(stored)
    makers = {node.output[0]: node for node in model.graph.node}
    pools = _pools_before(_FEATURES, makers, {each.name: each for each in model.graph.initializer})
    [width] = (each.type.tensor_type.shape.dim[1].dim_value for each in model.graph.output if each.name == _FEATURES)
    features = helper.make_tensor_value_info(makers[_FEATURES].input[0], TensorProto.FLOAT, ["batch", width])
    activation = makers[makers[_PROBABILITIES].input[0]]
    head = _part(model, features, [activation.input[0]])
    if not pools or any(node.op_type not in _LINEAR for node in head.graph.node):
        return None
    backbone = _part(model, model.graph.input[0], [_FEATURES, *dict.fromkeys(pool.tap for pool in pools)])
    return LinearExplainer(backbone, pools, task.centred(_slopes(head, width)), spec)


class LinearExplainer:
    """Grad-CAM for a linear head, from its constant `slopes`: what each feature adds to each logit."""

    def __init__(self, backbone: onnx.ModelProto, pools: Sequence[_Pool], slopes: np.ndarray, spec: Input) -> None:
        """`backbone` gives the features, and then the maps that they are pooled from."""
        self._backbone = onnx_runner(backbone.SerializeToString())
        self._taps = [output.name for output in backbone.graph.output[1:]]
        self._pools, self._slopes, self._spec = pools, slopes, spec

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps:
        pictures = [picture_for(case, self._spec) for case in cases]
        outputs = self._backbone(lambda picture: [prepare(picture, self._spec)], pictures)
        found = []
        for picture, column, (features, *taps) in zip(pictures, classes, outputs, strict=True):
            evidence = self._evidence(features, dict(zip(self._taps, taps, strict=True)), self._slopes[:, column])
            found.append([(picture, onto_picture(heat_from(evidence), picture, self._spec))])
        return found

    def _evidence(self, features: np.ndarray, taps: dict[str, np.ndarray], slopes: np.ndarray) -> list[np.ndarray]:
        """Each map times the logit's slope, summed over its channels. The deepest comes first."""
        evidence: dict[str, np.ndarray] = {}
        start = 0
        for pool in self._pools:
            x = taps[pool.tap][:, *pool.region]
            pooled = x.max(axis=(1, 2)) if pool.is_maximum else x.mean(axis=(1, 2))
            counted = x == pooled[:, None, None] if pool.is_maximum else np.ones(x.shape, bool)
            own = slice(start, start + len(x))
            slope = slopes[own] * _root_slope(pooled, features[own]) / counted.sum(axis=(1, 2))
            total = evidence.setdefault(pool.tap, np.zeros(taps[pool.tap].shape[1:], np.float32))
            total[pool.region] += np.tensordot(slope, x * counted, 1)
            start = own.stop
        return sorted(evidence.values(), key=np.size)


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
    run = onnx_runner(head.SerializeToString())
    [offset], *rows = run(lambda n: [(np.arange(width) == n).astype(np.float32)], range(-1, width))
    return np.array([logits - offset for [logits] in rows])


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
