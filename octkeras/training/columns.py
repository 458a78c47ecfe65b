"""The cache of column maps (features of narrow strips of a scan), which come from the same pass as the features."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np

from ..data.dataset import Case, ImageRef
from ..data.pixel_cache import PLAIN, PixelCache, View
from ..data.prepare import Input
from ..models.network import Network
from .activations import Activations


class Columns(Activations):
    """From cases to their column maps, cached. Only the scans themselves are judged, so no other view is stored."""

    skipped: Collection[str] = ()  # ids of the cases whose maps a pass does not store

    def missing(self, wanted: Sequence[tuple[Case, View]]) -> list[tuple[Case, View]]:
        return super().missing([item for item in wanted if self._is_stored(*item)])

    def keep(self, case: Case, view: View, outputs: Sequence[np.ndarray]) -> bytes:
        return super().keep(case, view, outputs) if self._is_stored(case, view) else b""

    def of(self, cases: Sequence[Case]) -> np.ndarray:
        return self.batch(cases, [PLAIN] * len(cases))[0]

    def _is_stored(self, case: Case, view: View) -> bool:
        return view == PLAIN and case.id not in self.skipped


def cached_columns(network: Network, digests: Mapping[ImageRef, str], cache: Path) -> Columns | None:
    """The cache of a network's column maps; None if it has none."""
    if not (found := network.column_maps()):
        return None
    recipe, (position, maps) = network.recipe, found
    spec = Input("oct", recipe.branches[position].shape, recipe.prepare)
    return Columns(network.branches[position], [maps], PixelCache(spec, recipe.augment, digests, cache), cache)


def in_same_pass(columns: Columns | None, branch: keras.Model) -> list[Activations]:
    """`columns` in a list if they are this branch's, and so can be precomputed with its fronts; else none."""
    return [columns] if columns and columns.input is branch.inputs[0] else []
