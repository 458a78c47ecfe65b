"""Heat maps for any network: which parts of a scan spoke for a class, one map for each branch."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np

from ..data.dataset import Case
from ..data.prepare import Input, prepare
from ..models.batched import SMALLEST_BATCH, batched_runner
from ..models.devices import gradients
from ..models.forward import eager_outputs
from ..models.graph import single_or_list, walk
from ..models.network import Network
from ..models.onnx.graph import to_onnx
from ..models.onnx.layers import Unsupported
from ..models.onnx.runner import Runner, onnx_runner
from ..models.pooling import pooled_maps
from ..support.threads import in_threads
from .heat import Maps, heat_map
from .predictor import picture_for

_BATCH = 8


class Explainer:
    """From a network to its heat maps. A cell's evidence is its activations times the logit's gradient."""

    def __init__(self, network: Network, unit: float = 1) -> None:
        """`unit` is the model's `heat_unit`."""
        self._network, self._unit, recipe = network, unit / network.task.output_scale[0], network.recipe
        self._inputs = [Input(branch.modality, branch.shape, recipe.prepare) for branch in recipe.branches]
        self._cuts = [(branch, pooled_maps(branch)) for branch in network.branches]
        self._rests = [keras.Model(single_or_list(maps), own.outputs[0]) if maps else None for own, maps in self._cuts]

    @cached_property
    def _fronts(self) -> list[Runner]:
        return [_runner(keras.Model(branch.inputs[0], maps or branch.outputs)) for branch, maps in self._cuts]

    def maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps:
        """For each case and branch, the picture as supplied and a map of its size from 0 to 1.

        A backbone that gives only a vector has no map, and is left out.
        """
        batches = (slice(start, start + _BATCH) for start in range(0, len(cases), _BATCH))
        return [maps for batch in batches for maps in self._maps(cases[batch], classes[batch])]

    def _maps(self, cases: Sequence[Case], classes: Sequence[int]) -> Maps:
        task = self._network.task
        pictures = [list(in_threads(partial(picture_for, spec=spec), cases)) for spec in self._inputs]
        taps = list(map(_outputs, self._fronts, pictures, self._inputs))
        wanted = np.eye(len(task.outputs), dtype=np.float32)[list(classes)]

        def logit(flat: list[Any]) -> Any:
            return keras.ops.sum(task.centred(self._logits(keras.tree.pack_sequence_as(taps, flat))) * wanted)

        slopes = keras.tree.pack_sequence_as(taps, gradients(logit, keras.tree.flatten(taps)))
        probabilities = (task.presence(task.probabilities(np.asarray(self._logits(taps)))) * wanted).sum(axis=1)
        found: Maps = [[] for _ in cases]
        for n, spec in enumerate(self._inputs):
            for row, picture in enumerate(pictures[n] if self._rests[n] else []):
                # The branches share the logit, and each one's map is as bright as a lone branch's.
                pairs = zip(taps[n], slopes[n], strict=True)
                evidence = [len(taps) / self._unit * (x[row] * dx[row]).sum(axis=-1) for x, dx in pairs]
                found[row].append((picture, heat_map(evidence, probabilities[row], picture, spec)))
        return found

    def _logits(self, taps: Sequence[Sequence[Any]]) -> Any:
        parts = zip(self._rests, taps, strict=True)
        features = [walk(rest, list(own), _with_fixed_maxima) if rest else own[0] for rest, own in parts]
        return self._network.head(keras.ops.concatenate(features, axis=-1), training=False) / self._network.temperature


def _with_fixed_maxima(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """A maximum's whole gradient falls on one cell, often in a corner, so it is left out."""
    y = layer(*args, **kwargs)
    return keras.ops.stop_gradient(y) if isinstance(layer, keras.layers.GlobalMaxPooling2D) else y


def _outputs(front: Runner, pictures: Sequence[np.ndarray], spec: Input) -> list[np.ndarray]:
    rows = front(lambda picture: [prepare(picture, spec)], pictures)
    return [np.stack(each) for each in zip(*rows, strict=True)]


def _runner(front: keras.Model) -> Runner:
    """Never a compiled one, which a few scans would not repay. An eager call holds every layer's output."""
    try:
        return onnx_runner(to_onnx(front).SerializeToString())
    except Unsupported:
        return batched_runner(partial(eager_outputs, front), SMALLEST_BATCH)
