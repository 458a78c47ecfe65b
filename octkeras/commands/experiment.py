"""`octkeras experiment`: a grid of recipes and seeds, and one table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.audit.audit import Audit
from ..data.readers.sources import Data
from ..data.splits.splits import make_split
from ..engine.evaluate.comparison import Entry, tabulate
from ..engine.evaluate.evaluation import evaluate_on
from ..engine.launch import execute_all, executor_at
from ..engine.plan.grid import External, Grid
from ..engine.plan.job import Job
from ..engine.plan.new_run import phantoms_for, read_and_audit, slug, with_modalities_for
from ..engine.plan.options import Options, PathLike, draft_of, names
from ..engine.plan.other_data import match_classes
from ..engine.plan.records import audit_with_records_for, records_for
from ..engine.plan.report_options import reporting_for
from ..evaluation.comparison import check_metric
from ..recipe import validated
from ..report.comparison import ComparisonTable
from ..resolve import Draft, resolve
from ..runs.lock import locked
from ..runs.run import Run
from ..runs.writer import write_status
from ..search.space import default_space
from ..support import deadline, yaml_files
from ..support.cache import key_of, made_cache_folder
from ..support.errors import UserError
from ..training.inputs import TrainingInputs, check_files, weights_for


def experiment(
    grid: PathLike,
    data: Data | None = None,
    *,
    out: PathLike | None = None,
    seeds: int | None = None,
    only: Sequence[str] | None = None,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    label: str | None = None,
    external: Data | None = None,
    cache_dir: PathLike | None = None,
    ray: str | None = None,
    time_limit: float | None = None,
) -> ComparisonTable | None:
    """Train each row of a grid with each seed, and compare the rows on the same test patients.

    Args:
        grid: A name from `octkeras.list()`, or a YAML file.
        data: A folder of class folders, a label table, a MedMNIST archive or a manifest. With none, synthetic phantoms.
        out: The folder for its runs and its table; by default under `runs/`.
        seeds: How many seeds, in place of the grid's.
        only: The names of the rows to run.
        epochs: The most epochs of each stage.
        settings: Changes to every row's recipe, by dotted path.
        label: The table's column to predict.
        external: Other data on which the models are scored too.
        cache_dir: Where prepared scans and features are kept.
        ray: "local" or a cluster's address, to spread the runs over Ray.
        time_limit: Minutes after which it stops. The same call then continues.

    Returns:
        The table, or None at the time limit.

    Example:
        >>> print(octkeras.experiment("few-labels", "scans", seeds=3))
    """
    path, cache = yaml_files.locate("experiment", grid), made_cache_folder(cache_dir)
    plan = validated(Grid, yaml_files.read_yaml(path), f"'{path}'")
    if seeds is not None and seeds < 1:
        raise UserError(f"An experiment needs at least one seed, not {seeds}. Try --seeds 3.")
    numbers = list(dict.fromkeys(plan.seeds)) if seeds is None else list(range(seeds))
    values = plan.vary.values if plan.vary else [None]
    cells = {}
    for column, value in enumerate(values):
        for row in plan.chosen_rows(names(only)):
            changes = {**plan.settings, **row.settings, **({plan.vary.setting: value} if plan.vary else {})}
            beside = path.parent / row.recipe
            recipe = beside if beside.is_file() else row.recipe
            options = Options(epochs=epochs, settings={**changes, **(settings or {})})
            cells[column, row.name] = row, draft_of(recipe, options)
    recipes = [resolve(draft) for _, draft in cells.values()]
    weights = weights_for(recipes)
    check_files(recipes, weights)
    audit = read_and_audit(phantoms_for(recipes[0], cache) if data is None else data, label, None, cache, recipes[0])
    for metric in (plan.metric, *plan.further_metrics):
        check_metric(metric, audit.dataset.task)
    other = _other_data(external, plan.external, audit.dataset.classes, cache) if external is not None else None
    request = {"command": "experiment", "data": audit.fingerprint}
    suffix = key_of(request, epochs, settings)[:6]
    folder = Path(out).expanduser() if out else Path("runs") / slug(f"{path.stem}-{audit.dataset.source.stem}-{suffix}")
    jobs, places = {}, {}
    for (column, name), (row, draft) in cells.items():
        cell = folder / slug(f"{name} {plan.heading(column)}")
        places[column, name] = [cell / f"seed-{seed}" for seed in numbers]
        for place, seed in zip(places[column, name], numbers, strict=True):
            seeded = replace(draft, settings={**draft.settings, "seed": seed})
            jobs[place] = _job(seeded, TrainingInputs(audit, weights, cache), label, row.trials)
    with deadline.within(time_limit), locked(folder, request) as status:
        with executor_at(ray) as executor:
            execute_all(jobs, executor)
        entries = []
        for (column, name), (row, _) in cells.items():
            runs = [Run(place) for place in places[column, name]]
            entries.append(Entry(name, plan.heading(column), runs, plan.metric, row.published_in(column)))
        last = [entry for entry in entries if entry.condition == plan.heading(len(values) - 1)]
        entries += [_by_metric(entry, metric) for metric in plan.further_metrics for entry in entries]
        if other:
            entries += [_on_other_data(entry, other, plan.external, cache) for entry in last]
        table = tabulate(entries, plan.published_on)
        table.write(folder)
        write_status(folder, status.model_copy(update={"finished": True}))
        return table
    return None


def _job(draft: Draft, inputs: TrainingInputs, label: str | None, trials: int) -> Job:
    audit, notes = with_modalities_for(draft, inputs.audit)
    draft = replace(draft.for_data(audit.dataset), add_head=bool(trials))
    recipe, space = resolve(draft), default_space(draft) if trials else None
    own = weights_for([recipe, *(space.variants if space else ())], inputs.weights)
    covariates, audit = records_for(recipe.covariates, audit, pseudonymize=False)
    reporting, audit = reporting_for(audit, {})
    split = make_split(audit, recipe.split, recipe.seed)
    inputs = TrainingInputs(audit, own, inputs.cache)
    job = Job("train", recipe, inputs, split, reporting, label, tuple(notes), child=True, covariates=covariates)
    return replace(job, command="tune", space=space, trials=min(trials, space.size)) if space else job


def _by_metric(entry: Entry, metric: str) -> Entry:
    return replace(entry, condition=f"{entry.condition} {metric}".strip(), metric=metric, published=None)


@contextmanager
def _about_other_data() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        keys = "map, exclude, label and other_patients"
        raise UserError(
            f"With --external: {error} Here such options go in the grid, as its `external` {keys}."
        ) from None


def _other_data(data: Data, external: External, classes: Sequence[str], cache: Path) -> Audit:
    """The --external data, audited and matched with the classes, so that a mistake is refused before any training."""
    with _about_other_data():
        audit = read_and_audit(data, external.label, None, cache)
        match_classes(classes, audit, external.options)
    check_metric(external.metric, audit.dataset.task)
    return audit


def _on_other_data(entry: Entry, audit: Audit, external: External, cache: Path) -> Entry:
    with _about_other_data():
        audit = audit_with_records_for(entry.runs[0], audit)
        scored = [evaluate_on(run, audit, external.options, None, cache) for run in entry.runs]
    return replace(entry, condition="external data", scored=scored, metric=external.metric, published=None)
