"""`octkeras suggest`: the scans to label next."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from ..data.dataset import Case
from ..data.gradings import Row
from ..data.readers.read import read_dataset
from ..engine.plan.options import PathLike
from ..labelling.acquisition import choose
from ..labelling.features import Features, recipe_for
from ..labelling.label_table import new_row
from ..labelling.pool import Pool, read_pool
from ..labelling.probe import fit_probe
from ..labelling.table_file import TableFile, locked
from ..support.cache import made_cache_folder
from ..support.console import progress_bar, say
from ..support.errors import UserError
from ..support.wording import counted, listed
from ..tasks.classes import Classes
from ..tasks.task import Task


def suggest(
    data: PathLike,
    *,
    count: int,
    out: PathLike | None = None,
    labels: PathLike | None = None,
    backbone: PathLike | None = None,
    seed: int | None = None,
    cache_dir: PathLike | None = None,
) -> list[Row]:
    """Name the scans whose labels would teach a model most. They are spread over patients, and none is a copy.

    Args:
        data: A folder of scans, a table or a manifest. It needs no labels.
        count: How many scans to name.
        out: A new CSV file for them; or the table of `labels`, to which they are then added.
        labels: A table of the labels so far. Its scans are not named again, nor any of its test patients.
        backbone: A name from `octkeras.list()`, or your own .keras file, in place of the default recipe's.
        seed: Of the clustering; 0 by default.
        cache_dir: Where prepared scans and features are kept.

    Returns:
        Rows with `image`, an empty `label` and `split`, the most useful first. Filled in, their table is DATA.

    Example:
        >>> octkeras.suggest("scans", count=16, out="labels.csv")
        >>> octkeras.suggest("scans", count=8, labels="labels.csv", out="labels.csv")
    """
    if count < 1 or not 0 <= (seed or 0) < 2**31:
        raise UserError("Give a --count of at least 1, and a --seed from 0 to 2147483647.")
    source = Path(labels).expanduser() if labels else None
    table = None if out is None else Path(out).expanduser()
    adding = bool(table and source and table.exists() and source.exists() and table.samefile(source))
    if adding:
        table = source  # of two links to one file, the one that its paths are relative to
    with locked(table) if table else nullcontext():
        if table and not adding:
            _require_new(table)
        pool = read_pool(Path(data))
        _, task = _labels_so_far(pool, source, quiet=True)  # so that a mistake is refused before the wait
        if table:
            _opened(table, task)
        features = Features(pool, recipe_for(pool, backbone), made_cache_folder(cache_dir))
        with progress_bar("Running the backbone", len(pool)) as advance:
            for done in features.fill():
                advance(done)

        known, task = _labels_so_far(pool, source)  # a spreadsheet takes no lock, and may have saved meanwhile
        scans = _chosen(features, known, task, count, seed or 0)
        if not scans:
            raise UserError(
                f"'{data}' has no scan left to suggest: each is listed, a copy, unreadable or a test patient's."
            )
        empty, folder = dict.fromkeys(task.columns, ""), table.parent if table else Path()
        rows = [{"image": "", **empty, **new_row(pool, scan, folder, "train")} for scan in scans]
        if table:
            if not adding:
                _require_new(table)
            file = _opened(table, task)
            file.write(dict(enumerate(rows, len(file.rows))))
            say(f"'{table}' has {counted(len(rows), 'new scan')} to label. Filled in, it is DATA for `octkeras train`.")
    return rows


def _chosen(features: Features, known: dict[int, Case], task: Task, count: int, seed: int) -> list[int]:
    """The next `count` scans to label, given the `known` ones. None is a test patient's."""
    groups = features.pool.groups
    tested = np.isin(groups, [groups[scan] for scan, case in known.items() if case.split == "test"])
    train_labels = {scan: case.labels for scan, case in known.items() if case.labels is not None and not tested[scan]}
    return choose(features, fit_probe(features, train_labels, task), count, known=known, allowed=~tested, seed=seed)


def _require_new(table: Path) -> None:
    if table.exists():
        raise UserError(f"'{table}' exists. Give another --out; or give it as --labels too, to add to it.")


def _opened(table: Path, task: Task) -> TableFile:
    """The table as it is now. It is refused if a new column `label` would hide the labels that it has from `train`."""
    file = TableFile(table)
    if file.rows and "label" in task.columns and not file.has("label"):
        raise UserError(f"'{table}' has no column `label` to go on with. Give another --out.")
    return file


def _labels_so_far(pool: Pool, table: Path | None, *, quiet: bool = False) -> tuple[dict[int, Case], Task]:
    """The table's cases by their row in the pool, and its task."""
    if not table:
        return {}, Classes(())
    dataset = read_dataset(table, labelled=False)
    found = {case.id: pool.row_of(next(iter(case.images.values()))) for case in dataset.cases}
    if foreign := [name for name, scan in found.items() if scan is None]:
        raise UserError(
            f"'{table}' names {counted(len(foreign), 'scan')} that DATA does not hold: {listed(foreign)}. "
            "Give as DATA the folder that holds the labelled scans too."
        )
    known = {scan: case for case in dataset.cases if (scan := found[case.id]) is not None}
    if not quiet:
        labelled = sum(case.labels is not None for case in known.values())
        say(f"'{table}' lists {counted(len(known), 'scan')}, of which {labelled:,} with a label.")
        if missing := [each.image for each in dataset.omitted if each.reason == "missing"]:
            say(f"Not used, as they name no file: {listed(missing)}.")
    return known, dataset.task
