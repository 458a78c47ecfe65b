"""From a command's arguments to a checked job. A mistake is refused here, before any long work."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...data.audit.audit import Audit, audit_dataset
from ...data.cache_filling import fill_cache
from ...data.order import with_order
from ...data.phantoms.data_sets import demo_phantoms
from ...data.readers.provenance import how_it_was_read
from ...data.readers.read import require_present
from ...data.readers.sources import Data, is_path, read_data
from ...data.splits.splits import Split, fold_splits, make_split, refit_split, split_as
from ...models.start import start_keras
from ...recipe import Recipe
from ...resolve import Draft, notes_on, resolve, starts_at_random
from ...runs.pseudonyms import naming_of
from ...runs.run import Run, as_run
from ...search.space import Space
from ...support.cache import key_of, made_cache_folder
from ...support.console import progress_bar, say
from ...support.errors import UserError
from ...support.wording import counted
from ...training.inputs import TrainingInputs, check_files, weights_for
from ...training.solvers.registry import solver_of
from .job import Job
from .options import Options, PathLike
from .records import records_for
from .report_options import reporting_for
from .unlabelled import with_unlabelled


def plan(
    command: str,
    data: Data | None,
    draft: Draft,
    options: Options,
    space: Space | None = None,
    parent: Run | None = None,
) -> Job:
    """From a command's data, recipe and options, to a job with audited data, fetched weights and a split.

    `space` is what `tune` searches. `parent` is a run to continue, with its data and its split.
    """
    cache = made_cache_folder(options.get("cache_dir"))
    recipe = resolve(draft)
    if is_path(data):
        require_present(Path(data))  # before any download
    weights = weights_for([recipe, *(space.variants if space else ())])
    if (regression := bool(options.get("regression"))) and data is None:
        raise UserError("--regression needs DATA: a table with a column of numbers, which --label names.")
    source = phantoms_for(recipe, cache) if data is None else data
    audit = read_and_audit(source, options.get("label"), options.get("order"), cache, recipe, regression)
    audit, notes = with_modalities_for(draft, audit)
    if parent and (audit.fingerprint, audit.dataset.task) != (parent.record.data.fingerprint, parent.record.task):
        raise UserError(
            f"'{audit.dataset.source}' is not the data that '{parent.path}' was trained on, or has changed since. "
            "--from continues on the same data: give that, or leave out --from to train on this."
        )
    draft = draft.for_data(audit.dataset)
    recipe, space = resolve(draft), space and space.for_data(draft)
    recipes = space.variants if space else [recipe]
    weights = weights_for([recipe, *recipes], weights)  # photographs may have another backbone
    if space:
        check_files(recipes, weights)
        if options.get("pseudonymize"):
            _require_no_paths(space)
    covariates, audit = records_for(recipe.covariates, audit, bool(options.get("pseudonymize")))
    reporting, audit = reporting_for(audit, options)
    split, folds = splits_for(audit, recipe, options, parent)
    notes += [*notes_on(draft), *_notes_on_training(recipes, options), *_notes_on_callbacks(recipes, space, options)]
    audit, unlabelled = with_unlabelled(audit, options.get("unlabelled"), cache)
    inputs = TrainingInputs(audit, weights, cache)
    job = Job(command, recipe, inputs, split, reporting, options.get("label"), tuple(notes), space, folds=folds)
    return replace(job, unlabelled=unlabelled, covariates=covariates)


def with_modalities_for(draft: Draft, audit: Audit) -> tuple[Audit, list[str]]:
    """The data, with its images taken for photographs where they are, and notes that say so.

    Half of paired data is left unused only where the user has named the modality.
    """
    recipe = resolve(draft)
    wanted, given = {branch.modality for branch in recipe.branches}, set(audit.dataset.modalities)
    if len(given) > 1:
        read = {branch.modality for branch in resolve(replace(draft, modalities=given)).branches}
        unused = len(read) == 1
        if unused and not draft.continues and not draft.names_a_modality:
            raise UserError(
                f"The data pairs each scan with a photograph, and '{recipe.name}' reads one kind of image. To learn "
                "from both, use the default recipe, or `train --recipe m2lc-net`. To learn from one, add "
                "--set branches.all.modality=oct (or fundus), or give the data without the other."
            )
        what = f"uses only its {read.pop()} images" if unused else "reads both the scan and the photograph"
        return audit, [f"The data is paired, and this recipe {what}."] if unused or len(wanted) == 1 else []
    if "fundus" in wanted | given:
        return audit.as_modality("fundus"), []
    if audit.colour:
        return audit.as_modality("fundus"), ["The images are in colour, so they are taken for fundus photographs."]
    return audit, []


def _notes_on_training(recipes: Sequence[Recipe], options: Options) -> Iterator[str]:
    stages = [stage for recipe in recipes for stage in recipe.stages]
    if options.get("epochs") is not None and not any(solver_of(stage).iterative for stage in stages):
        yield "This recipe is solved exactly, so --epochs has no effect."
    from_scratch = [any(map(starts_at_random, recipe.branches)) for recipe in recipes]
    if all(from_scratch):
        yield "A backbone starts from random weights, so every layer trains. That needs many labels."
    elif any(from_scratch):
        yield "In a trial whose backbone has no weights, every layer trains. That needs many labels."


def _notes_on_callbacks(recipes: Sequence[Recipe], space: Space | None, options: Options) -> Iterator[str]:
    given = [type(each).__name__ for each in options.get("callbacks") or ()]
    iterative = any(solver_of(stage).iterative for recipe in recipes for stage in recipe.stages)
    if (given or options.get("tensorboard")) and (not iterative or (space and space.cross_validates)):
        yield (
            "Keras trains no stage of this run, so callbacks and --tensorboard have no effect. It does in `finetune`, "
            "in `train --recipe extractor` and in `tune --set search=held-out`."
        )
    elif given:
        yield f"Training had the callbacks {', '.join(given)}, which the recipe does not record."


def _require_no_paths(space: Space) -> None:
    """Refuse a space that names the user's files: the trial log must keep each choice as it is, to resume."""
    if re.search(r"\.(keras|h5|safetensors)\b", repr(space.choices), re.IGNORECASE):
        raise UserError(
            "The space names files of yours, whose paths --pseudonymize cannot keep out of the trial log. "
            "Search without it, then train the best recipe with it."
        )


def phantoms_for(recipe: Recipe, cache: Path) -> Path:
    """The path of synthetic data that suits the recipe, for a command that was given none."""
    paired = any(branch.modality == "fundus" for branch in recipe.branches)
    say("No DATA was given, so this runs on synthetic phantoms. Its figures say nothing about real scans.")
    return demo_phantoms(cache, "paired" if paired else recipe.phantoms)


def read_and_audit(
    data: Data,
    label: str | None,
    order: Sequence[object] | None,
    cache: Path,
    recipe: Recipe | None = None,
    regression: bool = False,
) -> Audit:
    """Read and audit the data, say what it holds, and return the audit. Give the `recipe` that is to run on it."""
    dataset = with_order(read_data(data, label, regression=regression), order)
    for line in how_it_was_read(dataset):
        say(line)
    if recipe:
        fill_cache(dataset.cases, recipe, cache, meanwhile=start_keras)
    with progress_bar("Checking the images", len(dataset.cases)) as advance:
        audit = audit_dataset(dataset, advance, cache)
    summary = audit.summary()
    patients = f" of {counted(summary['patients'], 'patient')}" if summary["patients"] else ""
    images = counted(summary["images"], "synthetic image" if dataset.synthetic else "image")
    say(f"Data: {images}{patients} ({audit.labels_in_words()})")
    return audit


def folder_for(job: Job, out: PathLike | None) -> Path:
    """The job's run folder: `out`, or one under runs/.

    That one's name holds a hash of the request, so the same command resumes, and no other collides with it.
    """
    if out is not None:
        return Path(out).expanduser()
    dataset, recipe = job.dataset, job.recipe
    model = recipe.name if job.command == "train" else Path(recipe.branches[0].backbone).stem
    data = "synthetic" if dataset.synthetic else "data" if job.reporting.pseudonymize else dataset.source.stem
    return Path("runs") / slug(f"{job.command}-{model}-{data}-{key_of(job.request)[:6]}")


def slug(text: str) -> str:
    """The text as a folder's name, in lower case and with hyphens."""
    return re.sub(r"\W+", "-", text).strip("-").lower()


def splits_for(
    audit: Audit, recipe: Recipe, options: Options, parent: Run | None = None
) -> tuple[Split, tuple[Split, ...]]:
    """The job's own split, and those of its folds."""
    settings, seed = recipe.split, recipe.seed
    if (folds := options.get("folds")) is not None:
        if settings.shots or settings.train_shots or settings.method != "patient":
            raise UserError("--folds draws its own splits of all the data. Leave out --shots and --split.")
        return refit_split(audit, settings, seed), tuple(fold_splits(audit, settings, seed, folds))
    if (source := parent or options.get("split_from")) is None:
        return make_split(audit, settings, seed), ()
    run = as_run(source)
    if run.record.folds:
        raise UserError(f"'{run.path}' was cross-validated, and has no one test split. Use --folds with its seed.")
    if parent:  # its split has been thinned already
        settings = settings.model_copy(update={"shots": None, "train_shots": None})
    name = naming_of(run.record)
    real = {name(case.id): case.id for case in audit.dataset.cases}
    rows = [{**row, "image": real.get(row["image"], row["image"])} for row in run.split]
    return split_as(audit, rows, settings, seed), ()
