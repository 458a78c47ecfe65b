"""`octkeras finetune`: data or a finished run in, a run with a fine-tuned backbone out, if that gains."""

from dataclasses import replace
from typing import Unpack, cast

from ..data.readers.sources import Data
from ..engine.launch import launch
from ..engine.plan.depth import with_depth
from ..engine.plan.job import Parent
from ..engine.plan.new_run import plan
from ..engine.plan.options import Options, PathLike, check_options, documents_options, draft_of
from ..recipe import Recipe, load_recipe
from ..resolve import resolve
from ..runs.pseudonyms import without_paths
from ..runs.record import Record
from ..runs.run import Run, as_run
from ..runs.seen_file import read_seen
from ..support.errors import UserError
from ..training.fallback import has_fallback

_INHERITED = ("backbone", "weights", "shots", "split", "split_from", "folds", "order")


@documents_options
def finetune(
    data: Data | None = None,
    *,
    backbone: PathLike | None = None,
    from_run: Run | PathLike | None = None,
    **options: Unpack[Options],
) -> Run:
    """Train the backbone, whole if the time allows. If that gains nothing on validation data, the model is `train`'s.

    Args:
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest. With none, synthetic phantoms.
        backbone: A name from `octkeras.list()`, or your own .keras file; by default retina-small for scans.
        from_run: A finished run, or its folder, whose model, data and split are the start.
        **options

    Returns:
        A new run. `run.record.fine_tuning` says whether the trained backbone was kept, and if not, why.

    Example:
        >>> better = octkeras.finetune(from_run="runs/tuned")
    """
    check_options(options)
    if from_run is None:
        draft = draft_of(load_recipe("fine-tuner"), options, backbone)
        return launch(with_depth(plan("finetune", data, draft, options), draft, options), options)
    given = {"backbone": backbone, **options}
    for name in _INHERITED:
        if given.get(name) is not None:
            raise UserError(f"--from inherits that run's model and split. Leave out --{name.replace('_', '-')}.")
    parent = as_run(from_run)
    if parent.record.adaptation:
        raise UserError(f"'{parent.path}' is an adapted run. Fine-tune the first run, and then adapt that.")
    draft = replace(draft_of(parent.recipe, options), continues=True)
    _check_continuable(parent, resolve(draft))
    parent.file("model.keras")
    record = parent.record
    if data is None and record.data.path is None:
        raise UserError(
            f"'{parent.path}' is pseudonymized or from a DataFrame, and has no path to its data. Give DATA."
        )
    options = _with_inherited(options, record)
    job = plan("finetune", record.data.path if data is None else data, draft, options, parent=parent)
    gives_weights = record.validation == "held-out" and not record.fine_tuning
    job = replace(job, parent=Parent(parent, read_seen(parent), gives_weights))
    if not gives_weights and not has_fallback(job.recipe):
        note = "That run's model had used the validation images, so it is fitted again without them."
        job = replace(job, notes=(*job.notes, note))
    return launch(with_depth(job, draft, options), options)


def _with_inherited(options: Options, record: Record) -> Options:
    """The options, with the earlier run's label, level, subgroups and screening for those that are not given."""
    inherited = {name: record.request[name] for name in ("positive", "level", "by", "pseudonymize")}
    inherited |= {"label": record.data.label, "healthy": record.policy.healthy, "order": record.request.get("order")}
    inherited["regression"] = record.request.get("regression")
    if record.policy.positive:
        inherited["sensitivity"] = record.request["sensitivity"]
    given = {name: value for name, value in options.items() if value or name not in inherited}
    return cast(Options, {**inherited, **given})


def _check_continuable(parent: Run, recipe: Recipe) -> None:
    if parent.record.folds or not parent.record.tested:
        raise UserError(
            f"'{parent.path}' was fitted on all its data, which leaves no test split. Use finetune --folds."
        )
    if parent.record.pseudonymized and without_paths(recipe) != recipe:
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
