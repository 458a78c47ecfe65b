"""`octkeras experiment`: a grid of recipes and seeds, and one table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from .. import files
from ..claim import claimed
from ..data.audit import Audit
from ..data.splits import make_split
from ..errors import UserError, unknown
from ..evaluation.comparison import check_metric
from ..recipe import Recipe, Settings, load_recipe, validated
from ..run import INFO, Run, write_json
from ..shelf import cache_folder, key_of
from ..training.material import Material, check_files, weights_for
from .compare import Entry, Table, tabulate
from .evaluate import evaluate_audited
from .job import Job
from .matching import Asked, match_classes
from .options import Options, Place, names
from .planning import audited, phantoms_for, slug
from .presets import for_data, with_options
from .reporting import reporting_for
from .running import cluster_at, execute_all, until_time_is_up


class Row(Settings):
    name: str
    recipe: str
    settings: dict[str, Any] = Field(default_factory=dict)
    published: float | list[float | None] | None = None  # the paper's figure, or one for each value of `vary`


class Vary(Settings):
    setting: str
    values: Annotated[list[Any], Field(min_length=1)]


class External(Settings):
    """A second data set, on which the runs at the last value of `vary` are scored."""

    map: dict[str, str] = Field(default_factory=dict)
    exclude: list[str] = Field(default_factory=list)
    label: str | None = None
    other_patients: bool = False
    metric: str = "accuracy"
    third: bool = False

    @property
    def asked(self) -> Asked:
        return Asked(
            self.map,
            tuple(self.exclude),
            label=self.label,
            other_patients=self.other_patients,
            third=self.third,
            report=False,
        )


class Grid(Settings):
    description: str = ""
    metric: str = "accuracy"
    seeds: Annotated[list[int], Field(min_length=1)] = [0, 1, 2]  # noqa: RUF012 (pydantic copies it)
    settings: dict[str, Any] = Field(default_factory=dict)  # for every row
    vary: Vary | None = None
    rows: Annotated[list[Row], Field(min_length=1)]  # the others are tested against the first
    published_on: str = ""  # the data behind the paper's figures
    external: External = External()


def experiment(
    grid: Place,
    data: Place | None = None,
    *,
    out: Place | None = None,
    seeds: int | None = None,
    only: Sequence[str] | None = None,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    label: str | None = None,
    external: Place | None = None,
    cache_dir: Place | None = None,
    ray: str | None = None,
    time_limit: float | None = None,
) -> Table | None:
    """Train each row of a grid with each seed, and compare the rows on the same test patients.

    `seeds` is how many, and `only` names the rows to run. None is returned at the time limit.
    """
    path, cache = files.locate("experiment", grid), cache_folder(cache_dir)
    plan = validated(Grid, files.read_yaml(path), f"'{path}'")
    if seeds is not None and seeds < 1:
        raise UserError(f"An experiment needs at least one seed, not {seeds}. Try --seeds 3.")
    numbers = list(dict.fromkeys(plan.seeds)) if seeds is None else list(range(seeds))
    values = plan.vary.values if plan.vary else [None]
    cells = {}
    for column, value in enumerate(values):
        for row in _rows(plan, names(only)):
            changes = {**plan.settings, **row.settings, **({plan.vary.setting: value} if plan.vary else {})}
            recipe = load_recipe(beside if (beside := path.parent / row.recipe).is_file() else row.recipe)
            options = Options(epochs=epochs, settings={**changes, **(settings or {})})
            cells[column, row.name] = row, with_options(recipe, options)
    weights = weights_for(recipe for _, recipe in cells.values())
    check_files((recipe for _, recipe in cells.values()), weights)
    audit = audited(data or phantoms_for(next(iter(cells.values()))[1], cache), label)
    check_metric(plan.metric, audit.dataset.classes, audit.dataset.multilabel)
    other = _other_data(external, plan.external, audit.dataset.classes) if external else None
    request = {"command": "experiment", "data": audit.fingerprint}
    suffix = key_of(request, epochs, settings)[:6]
    folder = Path(out).expanduser() if out else Path("runs") / slug(f"{path.stem}-{audit.dataset.source.stem}-{suffix}")
    jobs, places = {}, {}
    for (column, name), (_, recipe) in cells.items():
        cell = folder / slug(f"{name} {_heading(plan, column)}")
        places[column, name] = [cell / f"seed-{seed}" for seed in numbers]
        for place, seed in zip(places[column, name], numbers, strict=True):
            jobs[place] = _job(recipe.with_settings({"seed": seed}), Material(audit, weights, cache), label)
    with until_time_is_up(time_limit), claimed(folder, request) as info:
        with cluster_at(ray) as cluster:
            execute_all(jobs, cluster)
        entries = [
            Entry(
                name,
                _heading(plan, column),
                [Run(p) for p in places[column, name]],
                plan.metric,
                _published(row, column),
            )
            for (column, name), (row, _) in cells.items()
        ]
        if other:
            last = [entry for entry in entries if entry.condition == _heading(plan, len(values) - 1)]
            entries += [_on_other_data(entry, other, plan.external, cache) for entry in last]
        table = tabulate(entries, plan.published_on)
        table.write(folder)
        write_json(folder / INFO, {**info, "command": "experiment", "finished": True})
        return table
    return None


def _rows(plan: Grid, only: Sequence[str]) -> list[Row]:
    known = [slug(row.name) for row in plan.rows]
    if len(set(known)) < len(known):
        raise UserError("Two rows of the experiment have the same name. Rename one.")
    for name in only:
        if slug(name) not in known:
            raise unknown("row", name, [row.name for row in plan.rows])
    return [row for row in plan.rows if not only or slug(row.name) in map(slug, only)]


def _heading(plan: Grid, column: int) -> str:
    if not plan.vary:
        return ""
    value = plan.vary.values[column]
    return f"{plan.vary.setting.rpartition('.')[2]} {'all' if value is None else value}"


def _published(row: Row, column: int) -> float | None:
    return dict(enumerate(row.published)).get(column) if isinstance(row.published, list) else row.published


def _job(recipe: Recipe, material: Material, label: str | None) -> Job:
    recipe, audit, notes = for_data(recipe, material.audit)
    own = {(branch.backbone, branch.weights): material.weights_of(branch) for branch in recipe.branches}
    split = make_split(audit, recipe.split, recipe.seed)
    material = Material(audit, own, material.cache)
    return Job("train", recipe, material, split, reporting_for(audit, {}), label, tuple(notes), child=True)


@contextmanager
def _about_other_data() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        keys = "map, exclude, label and other_patients"
        raise UserError(
            f"With --external: {error} Here such options go in the grid, as its `external` {keys}."
        ) from None


def _other_data(data: Place, external: External, classes: Sequence[str]) -> Audit:
    """Checked before any training."""
    with _about_other_data():
        audit = audited(data, external.label)
        match_classes(classes, audit, external.asked)
    check_metric(external.metric, audit.dataset.classes, audit.dataset.multilabel)
    return audit


def _on_other_data(entry: Entry, audit: Audit, external: External, cache: Path) -> Entry:
    with _about_other_data():
        scored = [Run(evaluate_audited(run, audit, external.asked, None, cache).path) for run in entry.runs]
    return replace(entry, condition="external data", scored=scored, metric=external.metric, published=None)
