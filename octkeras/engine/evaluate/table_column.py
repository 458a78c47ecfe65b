"""A column of the user's table, matched with a run's test scans by image, or else by patient, eye and visit."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...data.dataset import Case
from ...data.names import eye_named, folded, spellings_of
from ...data.readers.manifest import Manifest, TableEntry
from ...data.readers.tables.headers import known_names, usual_keys
from ...data.readers.tables.locating import Locator
from ...data.readers.tables.sheets import is_image_name, read_sheets
from ...data.readers.tables.table import Table
from ...data.readers.visits import visits_in_cells
from ...runs.pseudonyms import Naming, naming_of
from ...runs.run import Run
from ...support.errors import UserError
from ...support.grouping import grouped
from ...support.spreadsheet import read_csv

Matches = list[list[int]]  # for each row of a table, the scans that it is about


@dataclass(frozen=True)
class Column:
    """What a table says of each of some scans."""

    name: str
    cells: Sequence[str]  # empty where it says nothing
    whole: Sequence[str]  # those of all the table's rows
    level: str  # what one of its rows is about
    matched_by: str  # the columns, in words
    line_of: Callable[[str], str]  # from a cell to the start of a sentence on where it is


def read_column(path: Path, name: str, run: Run, scans: Sequence[Case]) -> Column:
    """From a table and a column's name, to its cell for each of the run's test `scans`."""
    table = _table_with(path, name)
    position, stored = table.position(name), naming_of(run.record)
    by_image = ((_by_image(names, run, scans, stored), n) for names, n in _image_columns(table))
    matches, key = max(by_image, key=lambda pair: sum(map(bool, pair[0])), default=([], 0))
    if any(matches):
        level, keys = "volume" if any(len(rows) > 1 for rows in matches) else "scan", [key]
    else:
        matches, level, keys = _by_patient(table, scans, stored)
    cells = [""] * len(scans)
    for (line, _), cell, rows in zip(table.sheet.rows, table.values(position), matches, strict=True):
        for row in rows if cell else ():
            if cells[row] and folded(cells[row]) != folded(cell):
                raise UserError(
                    f"Line {line} of '{path}' has '{cell}' for the {level} of {scans[row].id}, and an earlier line has "
                    f"'{cells[row]}'. Keep one row for each {level} and visit, with a column for each grader."
                )
            cells[row] = cell
    header = table.sheet.header
    if not any(cells):
        patient = f", of patient {scans[0].patient}" if scans[0].patient else ""
        raise UserError(
            f"No row of '{path}' has a '{header[position]}' for a test case of '{run.path}', such as {scans[0].id}"
            f"{patient}. The table needs a column `image`; or `patient`, with any `eye` and `date`."
        )
    matched_by = ", ".join(header[n] for n in keys)
    return Column(header[position], cells, table.values(position), level, matched_by, partial(table.line_of, position))


def _table_with(path: Path, name: str) -> Table:
    sheets = read_sheets(path, partial(known_names, {"label": name}))
    tables = [Table(sheet, TableEntry(file=path.name), Manifest(), Locator(path.parent)) for sheet in sheets]
    table, *others = [table for table in tables if table.has(name)] or tables[:1]
    if others or table.sheet.fault:
        raise UserError(table.sheet.fault or f"Several sheets of '{path}' have '{name}'. Save the right one by itself.")
    return table


def _image_columns(table: Table) -> Iterator[tuple[list[str], int]]:
    """The cells and the position of each column that may name images, and then of each that may name volumes."""
    usual = {key for role in ("image", "fundus") for key in usual_keys(role, table.keys)}
    for n, key in enumerate(table.keys):
        if key in usual or any(map(is_image_name, table.sheet.column(n)[:20])):
            yield table.values(n), n
    for n in map(table.keys.index, usual_keys("volume", table.keys)):
        yield table.values(n), n
        for owner in map(table.keys.index, usual_keys("patient", table.keys)):  # numbered anew for each patient
            pairs = zip(table.values(owner), table.values(n), strict=True)
            yield [volume and f"{patient}/{volume}" for patient, volume in pairs], n


def _tails(path: str) -> Iterator[str]:
    """A path with fewer and fewer of its folders."""
    parts = path.replace("\\", "/").removeprefix("./").split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _by_image(cells: Sequence[str], run: Run, scans: Sequence[Case], stored: Naming) -> Matches:
    """A cell may have more folders than the run's name, or fewer, or no suffix, if it fits no other image."""
    rows_of = grouped((name, row) for row, scan in enumerate(scans) for name in {scan.id, scan.volume} if name)
    listings = [run.path / name for name in ("split.csv", "left_out.csv")]
    images = {scan.id for scan in scans}
    images |= {row["image"] for path in listings if path.exists() for row in read_csv(path, ["image"])}
    # Only paths are shortened, since only of those are the training data's known, which a cell may mean as well.
    paths = images | {name.rpartition("#")[0] or posixpath.dirname(name) for name in images}
    forms = (
        (form, name) for name in paths for form in {name, posixpath.splitext(name)[0] if "#" not in name else name}
    )
    names = {*rows_of, *images}
    shortened = grouped((folded(tail), name) for form, name in forms for tail in _tails(form))
    shortened |= {folded(name): [name] for name in rows_of.keys() - paths if folded(name) not in shortened}

    def name_in(cell: str) -> str:
        fitting = shortened.get(folded(next(_tails(cell))), [])
        whole = (name for name in map(stored, _tails(cell)) if name in names)
        return next(whole, fitting[0] if len(fitting) == 1 else "")

    return [rows_of.get(name_in(cell), []) if cell else [] for cell in cells]


def _by_patient(table: Table, scans: Sequence[Case], stored: Naming) -> tuple[Matches, str, list[int]]:
    """The matches, their level, and the positions of the columns that made them."""
    options = {role: list(map(table.keys.index, usual_keys(role, table.keys))) for role in ("patient", "eye", "visit")}
    patients, visits = {scan.patient for scan in scans}, {scan.visit for scan in scans} - {None}

    def known(cells: Sequence[str], names: set[str | None]) -> list[str]:
        spelled = {cell: map(stored, (cell, *sorted(spellings_of(cell)))) for cell in set(cells)}
        found = {cell: next((name for name in own if name in names), "?") for cell, own in spelled.items()}
        return [cell and found[cell] for cell in cells]

    readers: dict[str, Callable[[list[str]], list[str]]] = {
        "patient": lambda cells: [name or "?" for name in known(cells, patients)],
        "eye": lambda cells: [cell and (eye_named(cell) or "?") for cell in cells],
        "visit": lambda cells: known(visits_in_cells(cells), visits),
    }
    columns: dict[str, tuple[int, list[str]]] = {}
    for role, positions in options.items():
        if positions and (role != "visit" or visits):
            read = ((n, readers[role](table.values(n))) for n in positions)
            columns[role] = max(read, key=lambda pair: sum(cell not in ("", "?") for cell in pair[1]))
    if "patient" not in columns:
        return [[] for _ in table.sheet.rows], "scan", []
    if "eye" in columns and not any(scan.eye for scan in scans):
        raise UserError(
            f"'{table.sheet.path}' is about eyes, and the run does not know which eye a scan is of. "
            "Name the scans in a column `image`, or take out the column of eyes."
        )
    rows_of = grouped((tuple(getattr(scan, role) or "" for role in columns), row) for row, scan in enumerate(scans))
    matches = [rows_of.get(key, []) for key in zip(*(cells for _, cells in columns.values()), strict=True)]
    if several := next((rows for rows in matches if len({scans[row].visit for row in rows}) > 1), None):
        raise UserError(
            f"Patient {scans[several[0]].patient} has several visits, and '{table.sheet.path}' does not say which it "
            "is about. Add a column `date` or `visit`."
        )
    return matches, "eye" if "eye" in columns else "patient", [position for position, _ in columns.values()]
