"""`octkeras train`: one recipe, as written."""

from typing import Unpack

from ..recipe import load_recipe
from ..run import Run
from .options import Options, Place, check
from .planning import plan
from .presets import with_backbone, with_options
from .running import launch


def train(
    data: Place | None = None, *, recipe: Place = "default", backbone: Place | None = None, **options: Unpack[Options]
) -> Run:
    """Fit a recipe, by name or file, and score it on held-out patients. With no data, on synthetic phantoms."""
    check(options)
    chosen = with_options(with_backbone(load_recipe(recipe), backbone), options)
    return launch(plan("train", data, chosen, options), options)
