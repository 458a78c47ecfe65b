"""A network cut in two for one stage: frozen fronts that the cache stands in for, and the rear that trains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from ..data.dataset import Case, ImageRef
from ..data.pixel_cache import PLAIN, PixelCache, View
from ..data.prepare import Input
from ..models.builders import set_trainable
from ..models.dense_top import DENSENETS, DenseTop
from ..models.devices import device, mixed_precision
from ..models.graph import bare, call, frontier
from ..models.network import Network
from ..recipe import Branch, Recipe, Stage
from .activations import Activations, fill
from .inputs import TrainingInputs


@dataclass(frozen=True)
class Cut:
    """One branch: where its batches come from, and what is left of it after that."""

    source: PixelCache | Activations
    rest: keras.Model | None  # None where the source gives the branch's features


def pixels_for(recipe: Recipe, branch: Branch, digests: Mapping[ImageRef, str], cache: Path) -> PixelCache:
    return PixelCache(Input(branch.modality, branch.shape, recipe.prepare), recipe.augment, digests, cache)


def cut(model: keras.Model, branch: Branch, stage: Stage, pixels: PixelCache, cache: Path) -> Cut:
    if stage.trainable == "all":
        return Cut(pixels, model)
    # A frozen BatchNorm at the foot of the top would otherwise be stored beside its own input.
    set_trainable(model, branch, stage.model_copy(update={"batch_norm": "train"}))
    tensors = frontier(model)
    rest = None if tensors[0] is model.outputs[0] else keras.Model(bare(tensors), model.outputs[0])
    if rest and stage.trainable == "top" and branch.backbone.lower() in DENSENETS and not device().gpu:
        rest = keras.Model(bare(tensors), DenseTop(rest)(bare(tensors)))
    return Cut(Activations(model, tensors, pixels, cache), rest)


class Cuts:
    """Remembers the cuts of untrained branches, and so the activations that those hold in memory."""

    def __init__(self, inputs: TrainingInputs) -> None:
        self._material = inputs
        self._made: dict[tuple[object, ...], Cut] = {}

    def of(self, network: Network, position: int, stage: Stage, untrained: bool) -> Cut:
        recipe, model = network.recipe, network.branches[position]
        key = model, stage.trainable, recipe.prepare, recipe.augment
        if untrained and key in self._made:
            return self._made[key]
        branch, cache = recipe.branches[position], self._material.cache
        made = cut(model, branch, stage, pixels_for(recipe, branch, self._material.audit.digests, cache), cache)
        if untrained:  # two for each branch: a search over backbones must not pile them up
            self._made = dict([*self._made.items(), (key, made)][-2 * len(network.branches) :])
        return made


class Rear:
    def __init__(self, network: Network, cuts: Sequence[Cut]) -> None:
        self._cuts, self._head = cuts, network.head
        inputs, parts = [], []
        for part, branch in zip(cuts, network.branches, strict=True):
            own = [keras.Input(x.shape[1:], dtype=x.dtype) for x in (part.rest.inputs if part.rest else branch.outputs)]
            inputs += own
            parts.append(call(part.rest, own) if part.rest else own[0])
        features = keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
        with device().scope():  # a model trains on the devices of the scope that it was made in
            self.model = keras.Model(bare(inputs), network.head(features))
        self._features = keras.Model(bare(inputs), features) if any(part.rest for part in cuts) else None
        self._chunk = 32 if any(len(x.shape) > 2 for x in inputs) else 256

    def load(self, cases: Sequence[Case], views: Sequence[View]) -> list[np.ndarray]:
        return [array for part in self._cuts for array in part.source.batch(cases, views)]

    def features(self, cases: Sequence[Case], view: View = PLAIN) -> Iterator[np.ndarray]:
        """What enters the head, some cases at a time. Called eagerly: compiling would cost more than it saves."""
        for start in range(0, len(cases), self._chunk):
            some = cases[start : start + self._chunk]
            arrays = self.load(some, [view] * len(some))
            features = call(self._features, arrays, training=False) if self._features else np.hstack(arrays)
            yield np.asarray(features, np.float32)

    def logits_of(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self._head(features, training=False))

    def logits(self, cases: Sequence[Case]) -> np.ndarray:
        return np.concatenate([self.logits_of(features) for features in self.features(cases)])


def frozen_rear(network: Network, cases: Sequence[Case], digests: Mapping[ImageRef, str], cache: Path) -> Rear:
    """For scoring: each backbone has run, whole, on the cases."""
    recipe, cuts = network.recipe, []
    for branch, model in zip(recipe.branches, network.branches, strict=True):
        cuts.append(cut(model, branch, Stage(trainable="head"), pixels_for(recipe, branch, digests, cache), cache))
    for part in cuts:
        fill(fronts_of([part]), [(case, PLAIN) for case in cases])
    return Rear(network, cuts)


def fronts_of(cuts: Sequence[Cut]) -> list[Activations]:
    return [part.source for part in cuts if isinstance(part.source, Activations)]


def cached_features(
    network: Network, cases: Sequence[Case], digests: Mapping[ImageRef, str], cache: Path
) -> Iterator[np.ndarray]:
    """What enters the head of a finished network, some cases at a time."""
    with mixed_precision(*network.branches):
        yield from frozen_rear(network, cases, digests, cache).features(cases)
