"""`octkeras tune`: a Bayesian search around a recipe."""

from dataclasses import replace
from typing import Unpack

from ..errors import UserError, unknown
from ..recipe import load_recipe
from ..resolve import resolve
from ..run import Run
from ..search.space import load_space
from .options import Options, Place, check
from .planning import plan
from .presets import draft_of, with_backbone, with_fine_tuning
from .running import launch

MODES = ("extract", "finetune")


def tune(
    data: Place | None = None,
    *,
    backbone: Place | None = None,
    mode: str = "extract",
    trials: int = 20,
    space: Place | None = None,
    recipe: Place = "extractor",
    **options: Unpack[Options],
) -> Run:
    """Search for the settings with the least validation log-loss, and score the best once on held-out patients.

    In the mode "extract" the backbone stays frozen; in "finetune" its top trains too.
    """
    check(options)
    if mode.lower() not in MODES:
        raise unknown("mode", mode, MODES)
    if trials < 1:
        raise UserError(f"A search needs at least one trial, not {trials}. Try --trials 20.")
    base = with_backbone(load_recipe(recipe), backbone)
    if base.stages[-1].solver == "probe" and space is None:  # a probe has no optimizer or neurons to search
        extractor = load_recipe("extractor")
        base = base.model_copy(update={"head": extractor.head, "stages": extractor.stages})
    if mode.lower() == "finetune" and base.stages[-1].trainable == "head":
        probe_only = base.model_copy(update={"stages": base.stages[:1]})  # hidden layers then train with the top
        base = with_fine_tuning(probe_only if base.stages[0].solver == "probe" else base)
    draft = draft_of(base, options)
    base = resolve(draft)
    searched = load_space(space, base, pinned=options.get("settings") or {})
    job = plan("tune", data, base, options, replace(searched, draft=draft))
    return launch(replace(job, trials=min(trials, searched.size)), options)
