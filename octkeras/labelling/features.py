"""The frozen features of a pool, through the cache that training uses. Nothing else in `labelling` needs Keras."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ..data.dataset import ImageRef
from ..data.formats.images import Unreadable, digest, read_image
from ..data.pixel_cache import PLAIN
from ..models.start import start_keras
from ..recipe import Recipe
from ..resolve import frozen_recipe
from ..support.cache import has_room
from ..support.linear_algebra import standardizer
from ..training.inputs import weights_for
from .pool import Pool

_CHUNK = 32
_FOR_SCALING = 2000  # scans that the mean and the spread of each feature come from


def recipe_for(pool: Pool, backbone: str | Path | None) -> Recipe:
    """The default recipe for the pool's modality, on `backbone` if given. Training then finds its features cached."""
    return frozen_recipe(backbone, pool.modality)


class Features:
    """The recipe's features of a pool, a row of `values` a scan. While `fill` runs, the `ready` rows can be used."""

    def __init__(self, pool: Pool, recipe: Recipe, cache: Path) -> None:
        self.pool, self._recipe, self._cache = pool, recipe, cache
        self.values = np.zeros((len(pool), 0), np.float32)
        self.ready = np.zeros(len(pool), bool)
        self.wanted: list[int] = []  # these rows go first, since they have labels
        self._scaling: tuple[int, np.ndarray, np.ndarray] | None = None

    def fill(self) -> Iterator[int]:
        """Compute the features, yielding the size of each chunk. The order is random, so any part is a fair sample."""
        start_keras()
        from ..models.builders import BRANCH_PREFIX, build_branch
        from ..training.activations import Activations
        from ..training.unfrozen import Fronts

        recipe, pool = self._recipe, self.pool
        [branch], [weights] = recipe.branches, weights_for([recipe]).values()
        model = build_branch(branch, f"{BRANCH_PREFIX}0", weights, recipe.seed)
        digests: dict[ImageRef, str] = {}
        front = Fronts(digests, self._cache).of(recipe, branch, model, "head")
        assert isinstance(front, Activations)
        scan_bytes = front.bytes_per_view + math.prod(front.pixels.spec.shape)
        self.values = np.zeros((len(pool), model.outputs[0].shape[-1]), np.float32)

        def compute(rows: list[int]) -> None:
            digests.update({pool.image(row): digest(pool.image(row)) for row in rows})
            self.values[rows] = front.batch([pool.cases[row] for row in rows], [PLAIN] * len(rows))[0]
            self.ready[rows] = True

        pending = dict.fromkeys(np.random.default_rng(0).permutation(len(pool)).tolist())
        while pending:
            rows = [row for row in dict.fromkeys(self.wanted) if row in pending][:_CHUNK]
            rows = rows or list(islice(pending, _CHUNK))
            # Features save far more time than pixels, which are kept only if there is room for all that are to come.
            front.storing = has_room(self._cache, len(rows) * front.bytes_per_view)
            front.pixels.storing = has_room(self._cache, len(pending) * scan_bytes)
            try:
                compute(rows)
            except Unreadable:
                if readable := [row for row in rows if self._is_readable(row)]:
                    compute(readable)
            for row in rows:
                del pending[row]
            yield len(rows)

    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the spread of each feature, over the pool and not only its few labelled scans."""
        rows = np.flatnonzero(self.ready)
        if not self._scaling or self._scaling[0] != len(rows):
            self._scaling = len(rows), *standardizer(self.values[rows[:: max(1, len(rows) // _FOR_SCALING)]])
        return self._scaling[1:]

    def _is_readable(self, row: int) -> bool:
        try:
            read_image(self.pool.image(row))
        except Unreadable as error:
            self.pool.leave_out(row, error)
        return row not in self.pool.unreadable
