"""The activation cache: what the frozen front of a branch makes of each view, computed once."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..data.dataset import Case
from ..data.pixel_cache import PixelCache, View
from ..models.devices import device
from ..models.forward import runner
from ..models.graph import nodes
from ..models.onnx.runner import Runner
from ..support import deadline
from ..support.cache import DiskCache, has_room
from ..support.console import counting, say

MEMORY_BUDGET = 2**29  # bytes of one front's activations kept in memory; the rest are read for each batch
_IDLE = ("name", "trainable", "dtype", "shared_object_id")  # in a layer's configuration
_HALF_MAX = float(np.finfo(np.float16).max)


class Activations:
    """Stored where they fit and computed for each batch where not, with the same values either way."""

    def __init__(self, branch: keras.Model, tensors: list[keras.KerasTensor], pixels: PixelCache, cache: Path) -> None:
        self.branch, self.tensors, self.pixels, self.cache = branch, tensors, pixels, cache
        self._front = _front(branch, tensors)
        # Maps are large, and half precision is ample for them; pooled features are small.
        kinds = [(str(n), "<f2" if len(x.shape) > 2 else "<f4", tuple(x.shape[1:])) for n, x in enumerate(tensors)]
        self._layout = np.dtype(kinds)
        self._disk = DiskCache(cache, "activations", pixels.made_by, _identity(self._front), kinds, device().gpu)
        self._held: dict[str, bytes] = {}
        self.storing = True

    def batch(self, cases: Sequence[Case], views: Sequence[View]) -> list[np.ndarray]:
        items = list(zip(cases, views, strict=True))
        records = [self._stored(*item) or b"" for item in items]
        absent = [row for row, record in enumerate(records) if not record]
        if absent:
            computed = self._run(lambda item: [self.pixels.view(*item)], [items[row] for row in absent])
            for row, outputs in zip(absent, computed, strict=True):
                records[row] = self.keep(*items[row], outputs)
        stacked = np.frombuffer(b"".join(records), self._layout)
        return [stacked[str(n)] for n in range(len(self.tensors))]

    def lacking(self, wanted: Sequence[tuple[Case, View]]) -> list[tuple[Case, View]]:
        items = {self.pixels.key(case, view): (case, view) for case, view in wanted if self.storing}
        return [item for key, item in items.items() if key not in self._held and not self._disk.has(key)]

    @property
    def bytes_a_view(self) -> int:
        return self._layout.itemsize

    def keep(self, case: Case, view: View, outputs: Sequence[np.ndarray]) -> bytes:
        clipped = tuple(np.clip(x, -_HALF_MAX, _HALF_MAX) if x.ndim > 1 else x for x in outputs)
        record = np.array(clipped, self._layout).tobytes()
        if self.storing and not view.draw:
            self._disk.put(self.pixels.key(case, view), record)
        return record

    def _stored(self, case: Case, view: View) -> bytes | None:
        if view.draw:
            return None
        key = self.pixels.key(case, view)
        record = self._held.get(key) or self._disk.get(key)
        if record and len(self._held) * len(record) < MEMORY_BUDGET:
            self._held[key] = record
        return record

    @cached_property
    def _run(self) -> Runner:
        return runner(self._front)


Lacking = dict[Activations, list[tuple[Case, View]]]


def fill(fronts: Sequence[Activations], wanted: Sequence[tuple[Case, View]]) -> None:
    """Store what these fronts of one branch lack, in one pass over the images for them all."""
    lacking = _that_fit({front: items for front in fronts if (items := front.lacking(wanted))})
    if not lacking:
        return
    items = list({(case.id, view): (case, view) for some in lacking.values() for case, view in some}.values())
    branch, pixels = fronts[0].branch, fronts[0].pixels
    if not has_room(fronts[0].cache, _size(lacking) + len(items) * math.prod(pixels.spec.shape)):
        pixels.storing = False  # activations save far more time
    tensors = {id(x): x for front in lacking for x in front.tensors}
    run = runner(_front(branch, list(tensors.values())))
    with counting("Running the backbone", len(items)) as advance:
        started, finished = tee(_still_lacking(items, list(lacking), advance))
        for outputs, item in zip(run(lambda item: [pixels.view(*item)], started), finished, strict=True):
            by_tensor = dict(zip(tensors, outputs, strict=True))
            for front in lacking:
                front.keep(*item, [by_tensor[id(x)] for x in front.tensors])
            deadline.check()


def _size(lacking: Lacking) -> int:
    return sum(len(items) * front.bytes_a_view for front, items in lacking.items())


def _that_fit(lacking: Lacking) -> Lacking:
    while lacking and not has_room(next(iter(lacking)).cache, size := _size(lacking)):
        largest = max(lacking, key=lambda front: front.bytes_a_view)
        largest.storing = False
        del lacking[largest]
        say(f"No room for {size / 1e9:.1f} GB of activations: they are computed for each batch, which is slower.")
    return lacking


def _still_lacking(
    items: Sequence[tuple[Case, View]], fronts: Sequence[Activations], advance: Callable[[int], object]
) -> Iterator[tuple[Case, View]]:
    """Each process takes its own order and skips what is there by then, so several share one pass."""
    for row in np.random.default_rng().permutation(len(items)):
        if any(front.lacking([items[row]]) for front in fronts):
            yield items[row]
        advance(1)


def _front(branch: keras.Model, tensors: list[keras.KerasTensor]) -> keras.Model:
    with device().scope():  # a model runs on the devices of the scope that it was made in
        return keras.Model(branch.inputs[0], tensors)


def _identity(front: keras.Model) -> str:
    """A hash of the graph and its weights. Names of models and what is trainable do not change an output."""
    found = hashlib.sha256()
    positions = {id(front.inputs[0]): 0}
    for node in nodes(front):
        operation, idle = node.operation, _IDLE if isinstance(node.operation, keras.Layer) else ("name",)
        given = keras.tree.flatten([node.arguments.args, node.arguments.kwargs])
        arguments = [[positions[id(x)]] if id(x) in positions else x for x in given]
        found.update(repr((type(operation).__name__, _plain([operation.get_config(), arguments], idle))).encode())
        positions.update({id(x): len(positions) + n for n, x in enumerate(node.outputs)})
    found.update(repr([positions[id(x)] for x in front.outputs]).encode())
    for weight in front.weights:
        found.update(np.ascontiguousarray(weight.numpy()).data)
    return found.hexdigest()


def _plain(config: Any, idle: Sequence[str]) -> object:
    if isinstance(config, dict):
        return [(k, _plain(v, idle)) for k, v in config.items() if k not in idle and not k.endswith("initializer")]
    if isinstance(config, list | tuple):
        return [_plain(value, idle) for value in config]
    return np.asarray(config).tolist() if hasattr(config, "shape") else config  # an array's repr leaves values out
