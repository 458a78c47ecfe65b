"""The recipe that a command means: a preset, changed by the options and fitted to the data."""

from typing import Any

from ..backbones import backbone_named
from ..data.audit import Audit
from ..errors import UserError
from ..recipe import Recipe, load_recipe
from ..resolve import Draft, own_size, resolve
from .options import Options, Place


def with_backbone(recipe: Recipe, backbone: Place | None) -> Recipe:
    if backbone is None:
        return recipe
    if len(recipe.branches) > 1 and len({branch.backbone for branch in recipe.branches}) > 1:
        raise UserError(f"'{recipe.name}' has several backbones. Change one with --set branches.0.backbone=NAME.")
    settings: dict[str, Any] = {"branches.all.backbone": str(backbone)}
    if backbone_named(str(backbone)).is_own:
        settings |= {"branches.all.pooling.depths": 1, "branches.all.size": own_size(str(backbone))}
    return recipe.with_settings(settings)


def with_fine_tuning(recipe: Recipe) -> Recipe:
    """The recipe, and then a stage that trains the top of its backbones towards the same goal."""
    last = recipe.stages[-1]
    stage = load_recipe("fine-tuner").stages[-1].model_copy(update={"loss": last.loss, "balance": last.balance})
    return recipe.model_copy(update={"stages": (*recipe.stages, stage), "space": "finetune"})


def with_options(recipe: Recipe, options: Options, only_last_stage: bool = False) -> Recipe:
    return resolve(draft_of(recipe, options, only_last_stage))


def draft_of(recipe: Recipe, options: Options, only_last_stage: bool = False) -> Draft:
    named = {
        "seed": options.get("seed"),
        "split.shots": options.get("shots"),
        "split.method": options.get("split"),
    }
    recipe = recipe.with_settings({path: value for path, value in named.items() if value is not None})
    settings = dict(options.get("settings") or {})
    if options.get("weights") is not None:
        settings["branches.all.weights"] = str(options["weights"])
    return Draft(recipe, settings, options.get("epochs"), only_last_stage)


def for_data(recipe: Recipe, audit: Audit) -> tuple[Recipe, Audit, list[str]]:
    """The recipe and the data with the same modalities, and notes on what that took."""
    wanted, given = {branch.modality for branch in recipe.branches}, set(audit.dataset.modalities)
    notes = []
    if len(given) > 1:
        if len(wanted) == 1:
            notes.append(f"The data is paired, and this recipe uses only its {next(iter(wanted))} images.")
    elif "fundus" in wanted | given:
        audit = audit.as_modality("fundus")
    elif audit.colour:
        notes.append("The images are in colour, so they are taken for fundus photographs.")
        audit = audit.as_modality("fundus")
    return resolve(Draft(recipe, modalities=audit.dataset.modalities)), audit, notes
