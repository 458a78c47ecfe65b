"""The recipe that a command means: a preset, changed by the options and fitted to the data."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..backbones import backbone_named
from ..data.audit import Audit
from ..errors import UserError
from ..recipe import Branch, Pooling, Recipe, load_recipe
from .options import Options, Place

_FROM_SCRATCH = {"trainable": "all", "batch_norm": "train", "balance": True, "epochs": 60, "patience": 12}


def with_backbone(recipe: Recipe, backbone: Place | None) -> Recipe:
    if backbone is None:
        return recipe
    if len(recipe.branches) > 1 and len({branch.backbone for branch in recipe.branches}) > 1:
        raise UserError(f"'{recipe.name}' has several backbones. Change one with --set branches.0.backbone=NAME.")
    settings: dict[str, Any] = {"branches.all.backbone": str(backbone)}
    if backbone_named(str(backbone)).is_own:
        settings |= {"branches.all.pooling.depths": 1, "branches.all.size": _own_size(Path(backbone).expanduser())}
    return recipe.with_settings(settings)


def with_fine_tuning(recipe: Recipe) -> Recipe:
    """The recipe, and then a stage that trains the top of its backbones towards the same goal."""
    last = recipe.stages[-1]
    stage = load_recipe("fine-tuner").stages[-1].model_copy(update={"loss": last.loss, "balance": last.balance})
    return recipe.model_copy(update={"stages": (*recipe.stages, stage), "space": "finetune"})


def with_options(recipe: Recipe, options: Options, only_last_stage: bool = False) -> Recipe:
    weights = options.get("weights")
    named = {
        "seed": options.get("seed"),
        "split.shots": options.get("shots"),
        "split.method": options.get("split"),
    }
    recipe = recipe.with_settings({path: value for path, value in named.items() if value is not None})
    settings = options.get("settings") or {}
    branches = {path: value for path, value in settings.items() if path.strip().lower().startswith("branches")}
    if weights is not None:
        branches["branches.all.weights"] = str(weights)
    rest = {path: value for path, value in settings.items() if path not in branches}
    recipe = _trainable(recipe.with_settings(branches)).with_settings(rest)
    if options.get("epochs") is not None:
        positions = [n for n, stage in enumerate(recipe.stages) if stage.solver == "gradient"]
        recipe = recipe.with_settings({f"stages.{n}.epochs": options["epochs"] for n in positions[-only_last_stage:]})
    return _with_absolute_paths(recipe)


def for_data(recipe: Recipe, audit: Audit) -> tuple[Recipe, Audit, list[str]]:
    """The recipe and the data with the same modalities, and notes on what that took."""
    wanted, given = {branch.modality for branch in recipe.branches}, set(audit.dataset.modalities)
    if len(wanted) > len(given):
        raise UserError(
            f"'{recipe.name}' needs an OCT scan and a fundus photograph of each eye. "
            "Give a label table with the columns `image` and `fundus`."
        )
    if len(given) > 1:
        notes = [f"The data is paired, and this recipe uses only its {next(iter(wanted))} images."]
        return recipe, audit, notes if len(wanted) == 1 else []
    if "fundus" not in wanted | given and not audit.colour:
        return recipe, audit, []
    settings: dict[str, Any] = {"branches.all.modality": "fundus"}
    if recipe.prepare:  # the wide input and the regions that it is pooled over suit only a flattened retina
        settings |= {"prepare": [], "branches.all.pooling.bands": 1, "branches.all.pooling.centre": Pooling().centre}
        wide = (n for n, branch in enumerate(recipe.branches) if not backbone_named(branch.backbone).is_own)
        settings |= {f"branches.{position}.size": None for position in wide if "oct" in wanted}
    notes = (
        ["The images are in colour, so they are taken for fundus photographs."]
        if "fundus" not in wanted | given
        else []
    )
    return recipe.with_settings(settings), audit.as_modality("fundus"), notes


def _trainable(recipe: Recipe) -> Recipe:
    """A backbone with random weights gives dead features while it is frozen, so it trains whole."""
    if recipe.stages[0].trainable == "all" or not any(map(_is_random, recipe.branches)):
        return recipe
    return recipe.with_settings({"head.standardize": False, "stages": [_FROM_SCRATCH], "space": "extract"})


def _is_random(branch: Branch) -> bool:
    backbone, choice = backbone_named(branch.backbone), branch.weights.lower()
    return not backbone.is_own and (choice == "none" or (choice == "default" and backbone.weights is None))


def _with_absolute_paths(recipe: Recipe) -> Recipe:
    """So that the run's recipe.yaml works from any folder."""
    settings = {}
    for position, branch in enumerate(recipe.branches):
        for name, path in (("backbone", Path(branch.backbone)), ("weights", Path(branch.weights))):
            if path.suffix:
                settings[f"branches.{position}.{name}"] = str(path.expanduser().absolute())
    return recipe.with_settings(settings)


def _own_size(path: Path) -> list[int] | None:
    """The input size in a Keras file, if it has one. A bad file is refused, with the reason, when it is loaded."""
    with suppress(OSError, LookupError, ValueError, TypeError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        size = json.loads(archive.read("config.json"))["config"]["layers"][0]["config"]["batch_shape"][1:3]
        return size if all(size) else None
    return None
