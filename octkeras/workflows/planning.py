"""From a command's arguments to a checked job. A mistake is refused here, before any long work."""

import re
from dataclasses import replace
from pathlib import Path

from ..console import counting, say
from ..data.audit import Audit, audit_dataset
from ..data.phantom_sets import demo_phantoms
from ..data.provenance import how_it_was_read
from ..data.readers import read_dataset
from ..data.splits import Split, fold_splits, make_split, refit_split, split_as
from ..data.wording import counted
from ..errors import UserError
from ..recipe import Recipe
from ..resolve import starts_at_random
from ..run import as_run
from ..search.space import Space
from ..shelf import cache_folder, has_room, key_of
from ..training.material import Material, check_files, weights_for
from .job import Job
from .options import Options, Place
from .presets import for_data
from .pseudonyms import naming_of
from .reporting import reporting_for


def plan(command: str, data: Place | None, recipe: Recipe, options: Options, space: Space | None = None) -> Job:
    cache = cache_folder(options.get("cache_dir"))
    has_room(cache, 0)
    if data is not None and not Path(data).expanduser().exists():
        read_dataset(Path(data))  # says what is wrong, before any download
    weights = weights_for([recipe, *(space.variants() if space else ())])
    recipe, audit, notes = for_data(recipe, audited(data or phantoms_for(recipe, cache), options.get("label")))
    trials = []
    if space:
        space = replace(space, draft=replace(space.draft, modalities=audit.dataset.modalities))
        trials = list(space.variants())
        check_files(trials, weights)
    reporting = reporting_for(audit, options)
    folds = options.get("folds")
    split = _split(audit, recipe, options) if folds is None else refit_split(audit, recipe.split, recipe.seed)
    if options.get("epochs") is not None and all(stage.solver == "probe" for stage in recipe.stages):
        notes.append("This recipe is solved exactly, so --epochs has no effect.")
    from_scratch = [any(map(starts_at_random, each.branches)) for each in trials or [recipe]]
    if all(from_scratch):
        notes.append("A backbone starts from random weights, so every layer trains. That needs many labels.")
    elif any(from_scratch):
        notes.append("In a trial whose backbone has no weights, every layer trains. That needs many labels.")
    job = Job(command, recipe, Material(audit, weights, cache), split, reporting, options.get("label"), tuple(notes))
    if folds is not None:
        if recipe.split.shots or recipe.split.train_shots or recipe.split.method != "patient":
            raise UserError("--folds draws its own splits of all the data. Leave out --shots and --split.")
        job = replace(job, folds=tuple(fold_splits(audit, recipe.split, recipe.seed, folds)))
    return replace(job, space=space)


def phantoms_for(recipe: Recipe, cache: Path) -> Path:
    paired = any(branch.modality == "fundus" for branch in recipe.branches)
    say("No DATA was given, so this runs on synthetic phantoms. Its figures say nothing about real scans.")
    return demo_phantoms(cache, "paired" if paired else recipe.phantoms)


def audited(data: Place, label: str | None) -> Audit:
    dataset = read_dataset(Path(data).expanduser(), label)
    for line in how_it_was_read(dataset):
        say(line)
    with counting("Checking the images", len(dataset.cases)) as advance:
        audit = audit_dataset(dataset, advance)
    summary = audit.summary()
    patients = f" of {counted(summary['patients'], 'patient')}" if summary["patients"] else ""
    classes = ", ".join(f"{name} {count:,}" for name, count in summary["classes"].items())
    say(
        f"Data: {counted(summary['images'], 'synthetic image' if dataset.synthetic else 'image')}{patients} ({classes})"
    )
    return audit


def folder_for(job: Job, out: Place | None) -> Path:
    """By default the name holds a hash of the request: the same command resumes, and no other collides with it."""
    if out is not None:
        return Path(out).expanduser()
    dataset, recipe = job.material.audit.dataset, job.recipe
    model = recipe.name if job.command == "train" else Path(recipe.branches[0].backbone).stem
    data = "synthetic" if dataset.synthetic else "data" if job.reporting.pseudonymize else dataset.source.stem
    return Path("runs") / slug(f"{job.command}-{model}-{data}-{key_of(job.request)[:6]}")


def slug(text: str) -> str:
    return re.sub(r"\W+", "-", text).strip("-").lower()


def _split(audit: Audit, recipe: Recipe, options: Options) -> Split:
    source = options.get("split_from")
    if source is None:
        return make_split(audit, recipe.split, recipe.seed)
    run = as_run(source)
    stored = run.split
    if run.info["folds"]:
        raise UserError(f"'{run.path}' was cross-validated, and has no one test split. Use --folds with its seed.")
    name = naming_of(run)
    real = {name(case.id): case.id for case in audit.dataset.cases}
    rows = [{**row, "image": real.get(row["image"], row["image"])} for row in stored]
    return split_as(audit, rows, recipe.split, recipe.seed)
