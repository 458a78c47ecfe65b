"""`octkeras finetune`: a head on the frozen backbone first, then the backbone's top with it."""

from contextlib import suppress
from dataclasses import replace
from typing import Unpack, cast

from ..data.splits import OtherData
from ..errors import UserError
from ..recipe import Recipe, load_recipe
from ..run import Run, as_run
from .job import Job, without_paths
from .options import Options, Place, check
from .planning import plan
from .presets import with_backbone, with_fine_tuning, with_options
from .reporting import reporting_for
from .running import launch
from .stored import policy_of

_INHERITED = ("backbone", "weights", "shots", "split", "split_from", "folds")
_REPORTED = ("positive", "sensitivity", "level", "healthy", "by")


def finetune(
    data: Place | None = None,
    *,
    backbone: Place | None = None,
    from_run: Run | Place | None = None,
    **options: Unpack[Options],
) -> Run:
    """Train the top of a backbone, with BatchNorm frozen. The result is never worse on validation than the start.

    With `from_run`, start from that run's model, data and split.
    """
    check(options)
    if from_run is None:
        recipe = with_options(with_backbone(load_recipe("fine-tuner"), backbone), options)
        return launch(plan("finetune", data, recipe, options), options)
    for name in _INHERITED:
        if {"backbone": backbone, **options}.get(name) is not None:
            raise UserError(f"--from inherits that run's model and split. Leave out --{name.replace('_', '-')}.")
    parent = as_run(from_run)
    recipe = with_options(with_fine_tuning(parent.recipe), options, only_last_stage=True)
    _check_continuable(parent, recipe)
    start = parent.file("model.keras")
    source, request = parent.info["data"], parent.info["request"]
    if data is None and source["path"] is None:
        raise UserError(f"'{parent.path}' is pseudonymized, and does not say where its data is. Give DATA too.")
    inherited = {name: request[name] for name in ("positive", "level", "by", "pseudonymize") if not options.get(name)}
    if request["positive"] and options.get("sensitivity") is None:
        inherited["sensitivity"] = request["sensitivity"]
    if options.get("healthy") is None:
        inherited["healthy"] = policy_of(parent).healthy
    inherited |= {"label": options.get("label") or source["label"], "split_from": parent}
    options = cast(Options, {**options, **inherited})
    unshot = recipe.with_settings({"split.shots": None, "split.train_shots": None})  # its split has them already
    job = _on_same_data(parent, data or source["path"], unshot, options)
    job = replace(job, recipe=recipe, reporting=reporting_for(job.material.audit, options))
    if parent.info["validation"] == "cross-validated":
        note = "That run's probe had used the validation images, so it is fitted again without them."
        return launch(replace(job, notes=(*job.notes, note)), options)
    return launch(replace(job, start=start, start_digest=parent.info["model_sha256"]), options)


def _on_same_data(parent: Run, data: Place, recipe: Recipe, options: Options) -> Job:
    """What the run reports on is left for later, so that other data is not blamed on an option that nobody gave."""
    plain = cast(Options, {name: value for name, value in options.items() if name not in _REPORTED})
    with suppress(OtherData):
        job = plan("finetune", data, recipe, plain)
        if job.material.audit.fingerprint == parent.info["data"]["fingerprint"]:
            return job
    raise UserError(
        f"'{data}' is not the data that '{parent.path}' was trained on, or has changed since. --from continues on "
        "the same data: give that, or leave out --from to train on this."
    )


def _check_continuable(parent: Run, recipe: Recipe) -> None:
    if parent.info["folds"]:
        raise UserError(
            f"'{parent.path}' was fitted on all its data, which leaves no test split. Use finetune --folds."
        )
    if parent.info["pseudonymized"] and without_paths(recipe) != recipe:
        raise UserError(
            f"'{parent.path}' is pseudonymized, and does not say where your weights are. Use finetune DATA."
        )
    if recipe.stages[:-1] != parent.recipe.stages:
        raise UserError(
            "--from keeps that run's stages as they ran. Change the new one, as in --set stages.last.epochs=5."
        )
    for part in ("prepare", "branches", "head", "split"):
        if getattr(recipe, part) != getattr(parent.recipe, part):
            raise UserError(f"--from keeps that run's `{part}`. Change only `stages.last` and `augment` with --set.")
