"""`octkeras suggest`: the scans to label next."""

from pathlib import Path

import numpy as np

from ..data.dataset import Case
from ..data.readers.read import read_dataset
from ..engine.options import PathLike
from ..labelling.choosing import choose, fit_probe
from ..labelling.features import Features, recipe_for
from ..labelling.pool import Pool, read_pool
from ..labelling.table import Row, columns_of, new_row, read_rows
from ..support.cache import made_cache_folder
from ..support.console import counting, say
from ..support.errors import UserError
from ..support.spreadsheet import write_csv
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
    table = None if out is None else Path(out).expanduser()
    earlier = _rows_to_keep(table, labels) if table else []
    pool = read_pool(Path(data))
    known, task = _labels_so_far(pool, Path(labels)) if labels else ({}, Classes(()))
    features = Features(pool, recipe_for(pool, backbone), made_cache_folder(cache_dir))
    with counting("Running the backbone", len(pool)) as advance:
        for done in features.fill():
            advance(done)
    tested = np.isin(pool.groups, [pool.groups[scan] for scan, case in known.items() if case.split == "test"])
    taught = {scan: case.labels for scan, case in known.items() if case.labels is not None and not tested[scan]}
    scans = choose(
        pool, features, fit_probe(features, taught, task), count, known=known, allowed=~tested, seed=seed or 0
    )
    if not scans:
        raise UserError(
            f"'{data}' has no scan left to suggest: each is listed, a copy, unreadable or a test patient's."
        )
    empty = dict.fromkeys(["label"] if task.exclusive else task.classes, "")
    rows = [{"image": "", **empty, **new_row(pool, scan, table.parent if table else Path(), "train")} for scan in scans]
    if table:
        write_csv(table, earlier + rows, columns_of(earlier + rows, task))
        say(f"'{table}' has {counted(len(rows), 'new scan')} to label. Filled in, it is DATA for `octkeras train`.")
    return rows


def _rows_to_keep(table: Path, labels: PathLike | None) -> list[Row]:
    if not table.exists():
        return []
    if labels and Path(labels).expanduser().resolve() == table.resolve():
        rows = read_rows(table)
        if rows and "label" not in rows[0] and not any(cell in ("0", "1") for cell in rows[0].values()):
            raise UserError(f"'{table}' has no column `label` to go on with. Give another --out.")
        return rows
    raise UserError(f"'{table}' exists. Give another --out; or give it as --labels too, to add to it.")


def _labels_so_far(pool: Pool, table: Path) -> tuple[dict[int, Case], Task]:
    dataset = read_dataset(table, labelled=False)
    found = {case.id: pool.row_of(next(iter(case.images.values()))) for case in dataset.cases}
    foreign = [name for name, scan in found.items() if scan is None]
    foreign += [each.image for each in dataset.omitted if each.reason == "missing"]
    if foreign:
        raise UserError(
            f"'{table}' names {counted(len(foreign), 'scan')} that DATA does not hold: {listed(foreign)}. "
            "Give as DATA the folder that holds the labelled scans too."
        )
    known = {scan: case for case in dataset.cases if (scan := found[case.id]) is not None}
    labelled = sum(case.labels is not None for case in known.values())
    say(f"'{table}' lists {counted(len(known), 'scan')}, of which {labelled:,} with a label.")
    return known, dataset.task
