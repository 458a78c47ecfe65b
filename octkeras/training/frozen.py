"""From images to a pretrained backbone's features, through the cache that training uses."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..data.dataset import Case, ImageRef
from ..data.pixel_cache import View
from ..models.builders import BRANCH_PREFIX
from ..models.devices import device
from ..recipe import Recipe
from .activations import precompute
from .inputs import weights_for
from .trainer import untrained_branch
from .unfrozen import Fronts

_CHUNK = 256


class FrozenFeatures:
    """The features of some cases in so many `views`, by a recipe of one branch. Only those not cached are computed."""

    def __init__(
        self, recipe: Recipe, cases: Sequence[Case], digests: Mapping[ImageRef, str], cache: Path, views: int = 1
    ) -> None:
        [branch], [weights] = recipe.branches, weights_for([recipe]).values()
        with device().scope():
            model = untrained_branch(branch, f"{BRANCH_PREFIX}0", weights, recipe.seed)
        self._cases, self._front = cases, Fronts(digests, cache).of(recipe, branch, model, "head")
        precompute([self._front], [(case, View(number)) for number in range(views) for case in cases])

    def of(self, rows: Sequence[int], view: int = 0) -> Iterator[np.ndarray]:
        """From the rows of some of the cases, to their float32 features in chunks."""
        for start in range(0, len(rows), _CHUNK):
            some = [self._cases[row] for row in rows[start : start + _CHUNK]]
            yield self._front.batch(some, [View(view)] * len(some))[0].astype(np.float32)
