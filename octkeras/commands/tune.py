"""`octkeras tune`: a Bayesian search around a recipe."""

from dataclasses import replace
from typing import Unpack

from ..data.readers.sources import Data
from ..engine.options import Options, PathLike, check_options, documents_options, draft_of
from ..engine.planning import plan
from ..engine.running import launch
from ..recipe import load_recipe
from ..runs.run import Run
from ..search.space import load_space
from ..support.errors import UserError, unknown

MODES = ("extract", "finetune")


@documents_options
def tune(
    data: Data | None = None,
    *,
    backbone: PathLike | None = None,
    mode: str = "extract",
    trials: int = 20,
    space: PathLike | None = None,
    recipe: PathLike = "extractor",
    **options: Unpack[Options],
) -> Run:
    """Search for the settings with the least validation log-loss, and score the best once on held-out patients.

    Args:
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest. With none, synthetic phantoms.
        backbone: A name from `octkeras.list()`, or your own .keras file; DenseNet201 by default.
        mode: In "extract" the backbone stays frozen; in "finetune" its top trains too.
        trials: How many settings to try. A larger number extends a finished search.
        space: What to search: a name from `octkeras.list()`, or a YAML file.
        recipe: The recipe to search around, by name or file.
        **options

    Returns:
        The run of the best trial. `run.trials` lists them all.

    Example:
        >>> run = octkeras.tune("scans", backbone="densenet121", trials=10)
    """
    check_options(options)
    if mode.lower() not in MODES:
        raise unknown("mode", mode, MODES)
    if trials < 1:
        raise UserError(f"A search needs at least one trial, not {trials}. Try --trials 20.")
    draft = draft_of(load_recipe(recipe), options, backbone)
    draft = replace(draft, add_head=space is None, fine_tune=mode.lower() == "finetune")
    searched = load_space(space, draft, pinned=options.get("settings") or {})
    job = plan("tune", data, draft, options, searched)
    return launch(replace(job, trials=min(trials, searched.size)), options)
