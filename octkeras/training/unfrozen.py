"""A network split for one stage: each branch's frozen first layers (its front), and the unfrozen layers after them.

The activation cache stands in for the fronts.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

import keras
import numpy as np

from ..data.dataset import Case, ImageRef
from ..data.pixel_cache import PLAIN, PixelCache, View
from ..data.prepare import Input
from ..models.backbones.registry import backbone_named
from ..models.builders import set_trainable, trained_layers
from ..models.devices import device, mixed_precision
from ..models.forward import eager_outputs, keras_runner
from ..models.graph import call, inputs_of, nodes_from, single_or_list, with_copies
from ..models.keras_internals import nodes
from ..models.layers.folded import Folded
from ..models.network import Network, head_logits
from ..models.onnx.runner import Runner
from ..models.pooling import pooled_within
from ..recipe import Branch, Reading, Recipe, Stage
from ..support.threads import in_threads
from .activations import Activations, precompute
from .columns import Columns, in_same_pass

_MOST_EAGER = 128  # cases on a GPU; for more, compiling and loading ahead cost less than Python's calls of each layer
Front = PixelCache | Activations  # where a branch's batches come from: pixels, if nothing is frozen


class Fronts:
    """Makes the frozen fronts of branches, and keeps the latest, with the activations that they hold in memory."""

    def __init__(self, digests: Mapping[ImageRef, str], cache: Path) -> None:
        self._digests, self._cache = digests, cache
        self._kept: dict[tuple[object, ...], Activations] = {}

    def of(self, recipe: Recipe, branch: Branch, model: keras.Model, trainable: str) -> Front:
        """From a branch to its front in a stage with this `trainable`: with "head" and no projection, all of it."""
        spec = Input(branch.modality, branch.shape, recipe.prepare)
        pixels = PixelCache(spec, recipe.augment, self._digests, self._cache)
        if trainable == "all":
            return pixels
        tensors = inputs_of(_unfrozen_nodes(model, branch, trainable)) or model.outputs
        key = *map(id, tensors), recipe.prepare, recipe.augment
        if key not in self._kept:
            self._kept[key] = Activations(model, tensors, pixels, self._cache)
            # One for the head and one for the top, or those of a few backbones. A search must not pile them up.
            limit = max(2 * len(recipe.branches), 4)
            self._kept = dict(list(self._kept.items())[-limit:])
        return self._kept[key]


def trainable_copy(model: keras.Model, branch: Branch, stage: Stage) -> keras.Model:
    """The branch with its own copy of the layers that this stage changes. It shares the frozen ones with `model`."""
    if unfrozen := _unfrozen_nodes(model, branch, stage.trainable):
        with device().scope():
            model = with_copies(model, unfrozen)
    set_trainable(model, branch, stage)
    return model


class Unfrozen:
    """From a network and its fronts, the part that a stage trains: `model`, from the fronts' outputs to logits."""

    def __init__(self, network: Network, fronts: Sequence[Front], trainable: str) -> None:
        self._fronts, self._branches, self.head = fronts, network.branches, network.head
        inputs, parts = [], []
        for branch, model, front in zip(network.recipe.branches, network.branches, fronts, strict=True):
            top = _after(front, model)
            if top and not device().gpu:
                top = _for_a_cpu(top, branch, trainable)
            own = [keras.Input(x.shape[1:], dtype=x.dtype) for x in (top.inputs if top else model.outputs)]
            inputs += own
            parts.append(call(top, own) if top else own[0])
        features = keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
        with device().scope():  # a model trains on the devices of the scope that it was made in
            self.model = keras.Model(single_or_list(inputs), network.head(features))
        all_frozen = list(map(id, parts)) == list(map(id, inputs))
        with device().scope():
            self._features = None if all_frozen else keras.Model(single_or_list(inputs), features)
        self._chunk = 32 if any(len(x.shape) > 2 for x in inputs) else 256
        if trainable == "all" and not device().gpu:
            self._chunk = 8  # an eager call holds every layer's output until it ends

    def load(self, cases: Sequence[Case], views: Sequence[View]) -> list[np.ndarray]:
        """The inputs of `model` for one view of each case."""
        return [array for front in self._fronts for array in front.batch(cases, views)]

    def features(self, cases: Sequence[Case], view: View = PLAIN) -> Iterator[np.ndarray]:
        """What enters the head, some cases at a time."""
        chunks = [cases[start : start + self._chunk] for start in range(0, len(cases), self._chunk)]

        def load(some: Sequence[Case]) -> list[np.ndarray]:
            return self.load(some, [view] * len(some))

        if self._features and device().gpu and len(cases) > _MOST_EAGER:
            rows = self._compiled(
                list, (row for arrays in in_threads(load, chunks) for row in zip(*arrays, strict=True))
            )
            yield from (np.stack([outputs[0] for outputs in islice(rows, len(some))]) for some in chunks)
            return
        for arrays in map(load, chunks):
            features = eager_outputs(self._features, arrays)[0] if self._features else np.hstack(arrays)
            yield np.asarray(features, np.float32)

    def identity(self, cases: Sequence[Case], views: int) -> list[str]:
        """Hashes of all that decides the frozen fronts' outputs for so many views of these cases."""
        fronts = [front for front in self._fronts if isinstance(front, Activations)]
        return [front.identity(cases, View(number)) for front in fronts for number in range(views)]

    def feature_indices(self, readings: Sequence[Reading]) -> np.ndarray:
        """From the depths that are read of some branches, to the positions of those features."""
        starts = np.cumsum([0, *(model.outputs[0].shape[-1] for model in self._branches)])
        parts = [
            starts[each.branch] + pooled_within(self._branches[each.branch], each.depths, each.max_depths)
            for each in readings
        ]
        return np.concatenate(parts)

    def logits(self, cases: Sequence[Case]) -> np.ndarray:
        """The cases' logits, unaugmented, with the present weights."""
        return head_logits(self.head, self.features(cases))

    @cached_property
    def _compiled(self) -> Runner:
        return keras_runner(self._features, mixed_precision)


def cached_features(
    network: Network,
    cases: Sequence[Case],
    digests: Mapping[ImageRef, str],
    cache: Path,
    columns: Columns | None = None,
) -> Iterator[np.ndarray]:
    """What enters the head of a finished network, some cases at a time. The same pass stores `columns`."""
    recipe, maker = network.recipe, Fronts(digests, cache)
    fronts = [maker.of(recipe, *pair, "head") for pair in zip(recipe.branches, network.branches, strict=True)]
    with mixed_precision(*network.branches):
        for front, model in zip(fronts, network.branches, strict=True):
            precompute([front, *in_same_pass(columns, model)], [(case, PLAIN) for case in cases])
        yield from Unfrozen(network, fronts, "head").features(cases)


def _unfrozen_nodes(model: keras.Model, branch: Branch, trainable: str) -> list[object]:
    """The calls of layers whose output changes in a stage with this `trainable`.

    A frozen BatchNorm among the trained layers counts too. Otherwise the cache would hold its input and its output.
    """
    return nodes(model) if trainable == "all" else nodes_from(model, trained_layers(model, branch, trainable))


def _for_a_cpu(part: keras.Model, branch: Branch, trainable: str) -> keras.Model:
    """The same function of the same weights, with less arithmetic. A user's own layers are run as they are."""
    backbone = backbone_named(branch.backbone)
    if trainable == "top":
        return backbone.faster_top(part)
    if trainable == "all" and not backbone.is_own:
        return keras.Model(part.inputs[0], Folded(part)(part.inputs[0]))
    return part


def _after(front: Front, branch: keras.Model) -> keras.Model | None:
    """The rest of the branch; None where the front gives its features."""
    if isinstance(front, PixelCache):
        return branch
    if front.tensors[0] is branch.outputs[0]:
        return None
    return keras.Model(single_or_list(front.tensors), branch.outputs[0])
