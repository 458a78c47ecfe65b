"""The activation cache: what a branch's frozen first layers (its front) make of each view, computed once."""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..data.cache_filling import preparing
from ..data.dataset import Case
from ..data.pixel_cache import PLAIN, PixelCache, View
from ..models.devices import device
from ..models.forward import runner
from ..models.keras_internals import nodes
from ..models.onnx.runner import Runner
from ..support import deadline
from ..support.cache import DiskCache, has_room, key_of
from ..support.console import progress_bar, say

MEMORY_BUDGET = 2**29  # bytes of one front's activations kept in memory; the rest are read for each batch
_IRRELEVANT = ("name", "trainable", "dtype", "shared_object_id")  # in a layer's configuration
_VIEW_LAG = 48  # places in a pass between an image's views, by when its pixels are prepared and stored
_HALF_MAX = float(np.finfo(np.float16).max)


class Activations:
    """From cases and views to the values of `tensors` in a branch: cached, or recomputed if the disk has no room."""

    def __init__(self, branch: keras.Model, tensors: list[keras.KerasTensor], pixels: PixelCache, cache: Path) -> None:
        self.input, self.tensors, self.pixels, self.cache = branch.inputs[0], tensors, pixels, cache
        self._front = _front(self.input, tensors)
        # Maps are large, and half precision is ample for them. A GPU computes pooled features in no more.
        precision = device().gpu and "float16"
        halved = [precision or len(x.shape) > 2 for x in tensors]
        kinds = [(str(n), "<f2" if halved[n] else "<f4", tuple(x.shape[1:])) for n, x in enumerate(tensors)]
        self._layout = np.dtype(kinds)
        self.bytes_per_view = self._layout.itemsize
        self._disk = DiskCache(cache, "activations", pixels.made_by, _identity(self._front), kinds, precision)
        self._held: dict[str, bytes] = {}
        self._keys: dict[tuple[str, bool, View], str] = {}
        self._present: set[str] = set()  # on disk when last asked for; one that has gone since is computed in `batch`
        self.storing = True

    def batch(self, cases: Sequence[Case], views: Sequence[View]) -> list[np.ndarray]:
        """From one view of each case, to a batch of each tensor."""
        items = list(zip(cases, views, strict=True))
        records = [self._stored(*item) or b"" for item in items]
        absent = [row for row, record in enumerate(records) if not record]
        if absent:
            computed = self._run(lambda item: [self.pixels.view(*item)], [items[row] for row in absent])
            for row, outputs in zip(absent, computed, strict=True):
                records[row] = self.keep(*items[row], outputs)
        stacked = np.frombuffer(b"".join(records), self._layout)
        return [stacked[str(n)] for n in range(len(self.tensors))]

    def missing(self, wanted: Sequence[tuple[Case, View]]) -> list[tuple[Case, View]]:
        """Those of the views that should be stored, and are not yet."""
        items = {self._key(case, view): (case, view) for case, view in wanted if self.storing}
        self._present.update([key for key in items if key not in self._present and self._disk.has(key)])
        return [item for key, item in items.items() if key not in self._present and key not in self._held]

    def keep(self, case: Case, view: View, outputs: Sequence[np.ndarray]) -> bytes:
        """Store the outputs for one view, unless it is a fresh one, and return them as the cache's bytes."""
        clipped = tuple(np.clip(x, -_HALF_MAX, _HALF_MAX) if x.ndim > 1 else x for x in outputs)
        record = np.array(clipped, self._layout).tobytes()
        if self.storing and not view.draw:
            self._disk.put(self._key(case, view), record)
        return record

    def identity(self, cases: Sequence[Case], view: View) -> str:
        """A hash of all that decides these cases' activations in a fixed view."""
        return key_of(self._disk.name, [self._key(case, view) for case in cases])

    def _stored(self, case: Case, view: View) -> bytes | None:
        if view.draw:
            return None
        key = self._key(case, view)
        record = self._held.get(key) or self._disk.get(key)
        if record and len(self._held) * len(record) < MEMORY_BUDGET:
            self._held[key] = record
        return record

    def _key(self, case: Case, view: View) -> str:
        """Kept, since every trial asks for every view's."""
        which = self.pixels.key(case, PLAIN), case.healthy, view
        if which not in self._keys:
            self._keys[which] = self.pixels.key(case, view)
        return self._keys[which]

    @cached_property
    def _run(self) -> Runner:
        return runner(self._front)


CacheMisses = dict[Activations, list[tuple[Case, View]]]


def precompute(sources: Sequence[Activations | PixelCache], wanted: Sequence[tuple[Case, View]]) -> None:
    """Store the activations that these fronts of one branch do not have yet, in one pass over the images."""
    fronts = [source for source in sources if isinstance(source, Activations)]
    misses = _that_fit({front: items for front in fronts if (items := front.missing(wanted))})
    if misses:
        _run_pass(misses)


def _run_pass(misses: CacheMisses) -> None:
    fronts = list(misses)
    items = _shuffled({(case.id, view): (case, view) for some in misses.values() for case, view in some}.values())
    pixels = fronts[0].pixels
    if not has_room(fronts[0].cache, _size(misses) + len(items) * math.prod(pixels.spec.shape)):
        pixels.storing = False  # activations save far more time
    tensors = {id(x): x for front in misses for x in front.tensors}
    run = runner(_front(fronts[0].input, list(tensors.values())))

    def still_missing() -> Iterator[tuple[Case, View]]:
        for item in items:
            wait(item[0])
            if any(front.missing([item]) for front in fronts):
                yield item
            advance(1)

    cases = list({case.id: case for case, _ in items}.values())
    with preparing(pixels, cases) as wait, progress_bar("Running the backbone", len(items)) as advance:
        started, finished = tee(still_missing())
        for outputs, item in zip(run(lambda item: [pixels.view(*item)], started), finished, strict=True):
            by_tensor = dict(zip(tensors, outputs, strict=True))
            for front in fronts:
                front.keep(*item, [by_tensor[id(x)] for x in front.tensors])
            deadline.check()


def _size(misses: CacheMisses) -> int:
    return sum(len(items) * front.bytes_per_view for front, items in misses.items())


def _that_fit(misses: CacheMisses) -> CacheMisses:
    while misses and not has_room(next(iter(misses)).cache, size := _size(misses)):
        largest = max(misses, key=lambda front: front.bytes_per_view)
        largest.storing = False
        del misses[largest]
        say(f"No room for {size / 1e9:.1f} GB of activations: they are computed for each batch, which is slower.")
    return misses


def _shuffled(items: Collection[tuple[Case, View]]) -> list[tuple[Case, View]]:
    """Each process takes its own order and skips what is there by then, so several share one pass.

    An image's views come close together. Otherwise the preparing would crowd the start, and leave a card waiting.
    """
    places = dict(zip((case.id for case, _ in items), np.random.default_rng().permutation(len(items)), strict=True))
    return sorted(items, key=lambda item: places[item[0].id] + _VIEW_LAG * item[1].number)


def _front(pixels: keras.KerasTensor, tensors: list[keras.KerasTensor]) -> keras.Model:
    with device().scope():  # a model runs on the devices of the scope that it was made in
        return keras.Model(pixels, tensors)


def _identity(front: keras.Model) -> str:
    """A hash of the graph and its weights. Names of models and what is trainable do not change an output."""
    found = hashlib.sha256()
    positions = {id(front.inputs[0]): 0}
    for node in nodes(front):
        operation, irrelevant = node.operation, _IRRELEVANT if isinstance(node.operation, keras.Layer) else ("name",)
        given = keras.tree.flatten([node.arguments.args, node.arguments.kwargs])
        arguments = [[positions[id(x)]] if id(x) in positions else x for x in given]
        found.update(repr((type(operation).__name__, _plain([operation.get_config(), arguments], irrelevant))).encode())
        positions.update({id(x): len(positions) + n for n, x in enumerate(node.outputs)})
    found.update(repr([positions[id(x)] for x in front.outputs]).encode())
    for weight in front.weights:
        found.update(np.ascontiguousarray(weight.numpy()).data)
    return found.hexdigest()


def _plain(config: Any, irrelevant: Sequence[str]) -> object:
    if isinstance(config, dict):
        keys = [key for key in config if key not in irrelevant and not key.endswith("initializer")]
        return [(key, _plain(config[key], irrelevant)) for key in keys]
    if isinstance(config, list | tuple):
        return [_plain(value, irrelevant) for value in config]
    return np.asarray(config).tolist() if hasattr(config, "shape") else config  # an array's repr leaves values out
