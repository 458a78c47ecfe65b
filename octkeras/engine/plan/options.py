"""The options that `train`, `tune` and `finetune` share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from ...data.readers.sources import Data
from ...models.weight_files import backbone_in
from ...recipe import Recipe, load_recipe, own_settings
from ...resolve import Draft
from ...runs.run import Run
from ...support import docstrings
from ...support.errors import UserError, unknown
from ...training import callbacks
from .numbers import refuse_class_options

PathLike = str | Path
Command = TypeVar("Command", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    """The keywords of `train`, `tune` and `finetune`, named as on the command line. None is as if it were left out.

    Args:
        out: The run's folder, new or empty. By default it lies under `runs/`, named by the data and the settings.
        seed: Of the split and the training; 0 by default.
        epochs: The most epochs of each stage.
        settings: Changes to the recipe by dotted path, such as `{"head.dropout": 0.5}`.
        weights: A file of pretrained weights, or "none" to start from scratch.
        label: The table's column to predict.
        regression: That column holds a number to predict, such as a thickness, and no class.
        order: The classes from the mildest to the worst, which makes them grades.
        covariates: Columns of the table, such as age and sex, that the model reads beside the image.
        unlabelled: More images, with no labels, to learn from too. None of a test patient's is used.
        shots: Use only so many labelled images a class, for training and validation together.
        split: "patient" (the default), "given" (as the data has it, even if it leaks) or "third" (a fixed third).
        split_from: A run whose split is repeated.
        folds: Cross-validate by patient with so many folds, then fit on all the data.
        positive: The classes to fix a screening threshold for.
        sensitivity: That the threshold aims at; 0.95 by default.
        level: What one decision is about: "scan" (the default), "volume", "eye" or "patient".
        healthy: The class that means no disease, or "none".
        by: Columns of the table; the figures are also given for each of their values.
        pseudonymize: Store no scan, file name, patient id or path in the run's folder.
        cache_dir: Where prepared scans and features are kept; by default OCTKERAS_CACHE, or the user's cache.
        ray: "local" or a cluster's address, to spread trials and folds over Ray.
        time_limit: Minutes after which it stops. The same call then continues.
        resume_from: A read-only earlier output to continue from.
        tensorboard: Write TensorBoard's logs of each stage that Keras trains, to `tensorboard/` in the run's folder.
        callbacks: A list of Keras callbacks for each such stage. Their logs have `val_loss` and `val_accuracy`.
    """

    out: PathLike | None
    seed: int | None
    epochs: int | None
    settings: Mapping[str, Any] | None
    weights: PathLike | None
    label: str | None
    regression: bool | None
    order: Sequence[str | float] | None
    covariates: Sequence[str] | None
    unlabelled: Data | None
    shots: int | None
    split: str | None
    split_from: Run | PathLike | None
    folds: int | None
    positive: Sequence[str] | None
    sensitivity: float | None
    level: str | None
    healthy: str | None
    by: Sequence[str] | None
    pseudonymize: bool | None
    cache_dir: PathLike | None
    ray: str | None
    time_limit: float | None
    resume_from: PathLike | None
    tensorboard: bool | None
    callbacks: Sequence[Any] | None


def documents_options(command: Command) -> Command:
    """The command, with the shared options in its docstring where it says `**options`."""
    return docstrings.documents_options(command, Options)


def draft_of(recipe: Recipe | PathLike, options: Options, backbone: PathLike | None = None) -> Draft:
    """From a recipe, or its name or file, and a command's options, to what `resolve` takes."""
    recipe, own = (recipe, {}) if isinstance(recipe, Recipe) else (load_recipe(recipe), own_settings(recipe))
    named: dict[str, Any] = {"seed": options.get("seed")}
    named |= {"split.shots": options.get("shots"), "split.method": options.get("split")}
    named["covariates"] = list(names(options.get("covariates"))) or None
    recipe = recipe.with_settings({path: value for path, value in named.items() if value is not None})
    settings = dict(options.get("settings") or {})
    if options.get("weights") is not None:
        settings["branches.all.weights"] = str(options["weights"])
        if backbone is None and len(recipe.branches) == 1 and not any("backbone" in path for path in settings):
            backbone = backbone_in(str(options["weights"]), instead_of=recipe.branches[0].backbone)
    return Draft(
        recipe, None if backbone is None else str(backbone), settings=settings, epochs=options.get("epochs"), own=own
    )


def check_options(options: Options) -> None:
    """Refuse an unknown option, and options that contradict each other."""
    for name in options:
        if name not in Options.__annotations__:
            raise unknown("option", name, Options.__annotations__)
    if options.get("regression"):
        refuse_class_options(options)
    if options.get("sensitivity") is not None and not options.get("positive"):
        raise UserError("--sensitivity needs the classes to screen for. Add --positive CLASS.")
    if options.get("folds") is not None and options.get("split_from"):
        raise UserError("--folds draws its own splits of all the data. Leave out --split-from.")
    if options.get("ray") and (options.get("callbacks") or options.get("tensorboard")):
        raise UserError("Callbacks and --tensorboard cannot follow training to Ray's workers. Leave out one of them.")
    callbacks.check(options.get("callbacks"), bool(options.get("tensorboard")))


def names(given: Sequence[str] | None) -> tuple[str, ...]:
    """The names in an option that takes a list. A plain string counts as one name."""
    return (given,) if isinstance(given, str) else tuple(given or ())
