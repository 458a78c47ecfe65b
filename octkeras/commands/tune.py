"""`octkeras tune`: from data and a recipe to the job of a hyperparameter search, which `launch` carries out."""

from dataclasses import replace
from typing import Unpack

from ..data.readers.sources import Data
from ..engine.launch import launch
from ..engine.plan.growth import with_grown_search
from ..engine.plan.new_run import plan
from ..engine.plan.options import Options, PathLike, check_options, documents_options, draft_of
from ..recipe import load_recipe
from ..resolve import Draft, resolve
from ..runs.run import Run
from ..search.space import default_space, is_cross_validated, load_space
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
    oracle: str | None = None,
    **options: Unpack[Options],
) -> Run:
    """Search for the best model, and score it once on held-out patients.

    The recipe's `search` names the strategy. By default it is "cross-validated", and the model is an ensemble of probes
    and trials, fitted on every label. With "held-out" it is the trial with the least validation log-loss.

    Args:
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest. With none, synthetic phantoms.
        backbone: A name from `octkeras.list()`, or your own .keras file. With none, the search tries several.
        mode: In "extract" the backbone stays frozen; in "finetune" its top trains too, and the search is "held-out".
        trials: How many settings to try. A larger number extends a finished search.
        space: What to search: a name from `octkeras.list()`, or a YAML file.
        recipe: The recipe to search around, by name or file.
        oracle: Whose Bayesian optimizer picks the trials, "octkeras" or "keras-tuner"; by default the recipe's.
        **options

    Returns:
        The run. `run.trials` lists the trials, each with its gain over the default.

    Example:
        >>> run = octkeras.tune("scans", backbone="densenet121", trials=10)
    """
    check_options(options)
    if mode.lower() not in MODES:
        raise unknown("mode", mode, MODES)
    if trials < 1:
        raise UserError(f"A search needs at least one trial, not {trials}. Try --trials 20.")
    draft = draft_of(recipe, options, backbone)
    if oracle is not None:
        draft = replace(draft, settings={**draft.settings, "oracle": oracle})
    draft = replace(draft, add_head=space is None, fine_tune=mode.lower() == "finetune")
    if space is not None:
        searched = load_space(space, draft)
    elif backbone is None and recipe == "extractor" and _leaves_the_backbone_open(draft):
        first = {"branches.0.backbone": load_recipe("default").branches[0].backbone}
        draft = replace(draft, recipe=draft.recipe.with_settings(first))
        searched = default_space(draft, backbones=True)
    else:
        searched = default_space(draft)
    job = plan("tune", data, draft, options, searched)
    if space is None and recipe == "extractor":
        job = with_grown_search(job)
    return launch(replace(job, trials=min(trials, (job.space or searched).size)), options)


def _leaves_the_backbone_open(draft: Draft) -> bool:
    """Whether to try several backbones. Weights or a size are meant for one, and held-out trials are too slow."""
    of_branches = any(path.strip().lower().startswith("branches") for path in draft.settings)
    return not of_branches and is_cross_validated(resolve(draft), draft)
