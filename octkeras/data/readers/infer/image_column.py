"""Which column of a table names the images. The cells decide, and the header only settles a tie."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ....support.errors import UserError
from ...names import DERIVED_PICTURES, names_a_diagnosis
from ..tables.sheets import is_image_name
from ..tables.table import Table
from .folders import are_cases

_SAMPLE = 300  # rows, spread over the table
_GLANCE = 12  # rows, in which a column must name something to be looked at further
_FOLDERS, _NUMBERS, _FILES = range(3)  # what cells name, from what fits most easily by chance


class _Evidence(NamedTuple):
    position: int
    found: dict[int, str]  # by row: what its cell names
    kind: int

    def agrees_with(self, other: "_Evidence") -> bool:
        return all(other.found.get(row, name) == name for row, name in self.found.items())


def image_column(table: Table, free: Sequence[int], usual: Sequence[int], of_cases: Sequence[int]) -> int | None:
    """The position of the column among the `free` ones, or None if no cell names an image that is there.

    `usual` are those with a usual header for images, the likeliest first. The columns `of_cases` may name any
    folders; other columns only folders that are plainly cases, and not classes.
    """
    sheet, sample = table.sheet, _spread(table, _SAMPLE)
    first = _cells(table, usual[0], sample) if usual else []
    if first and all(is_image_name(cell) and len(table.find(cell)) == 1 for cell in first):
        return usual[0]  # spares the search for what the other columns might name
    free = [position for position in free if not DERIVED_PICTURES.search(sheet.header[position])]
    spelled_out = [position for position in free if names_images(table, position)]
    likely = [position for position in free if position in (*spelled_out, *usual)]
    # Where the files that are spelled out are absent, no other column may stand in by chance.
    others = [] if spelled_out else [n for n in free if n not in likely and _names_something(table, n)]

    def evidence(positions: Sequence[int], rows: range) -> list[_Evidence]:
        """Less that of ages, counts and row numbers, which fit some files of a numbered set by chance."""
        found = (_evidence(table, position, rows, position in of_cases) for position in positions)
        return [each for each in found if each and not (each.kind == _NUMBERS and by_chance(each.position))]

    def by_chance(position: int) -> bool:
        return bool(spelled_out) or (position not in usual and len(sheet.rows) < table.locator.count(table.folder) / 2)

    rivals = evidence([*likely, *others], sample) or evidence(likely, range(len(sheet.rows)))  # few files may be here
    rivals.sort(key=lambda each: -len(each.found))
    rivals = [each for each in rivals if 2 * len(each.found) >= len(rivals[0].found)]
    rivals = [each for each in rivals if each.kind == max(other.kind for other in rivals)]
    if named := next((each for position in usual for each in rivals if each.position == position), None):
        return max([named, *filter(named.agrees_with, rivals)], key=lambda each: len(each.found)).position
    if not all(each.agrees_with(rivals[0]) for each in rivals):
        names = " and ".join(f"'{sheet.header[each.position]}'" for each in rivals)
        raise UserError(
            f"The columns {names} of '{sheet.path}' name different images. Give each image a row of its own, "
            "and call its column `image`; a photograph that goes with it belongs in a column `fundus`."
        )
    return rivals[0].position if rivals else None


def column_of_starts(table: Table, of_ids: Sequence[int]) -> int | None:
    """The position of a column of ids, most of which start the names of files that have no class folders."""
    for position in of_ids:
        cells = _cells(table, position, _spread(table, _SAMPLE))
        found = [table.locator.starting_with(cell, table.folder) for cell in cells]
        if 2 * sum(map(bool, found)) > len(found) and not any(map(_in_class_folders, found)):
            return position
    return None


def names_images(table: Table, position: int) -> bool:
    """Whether the cells look like the names of image files, be those there or not."""
    return any(is_image_name(cells[position]) for _, cells in table.sheet.rows[:_SAMPLE])


def _spread(table: Table, count: int) -> range:
    return range(0, len(table.sheet.rows), max(1, len(table.sheet.rows) // count))


def _cells(table: Table, position: int, rows: range) -> list[str]:
    return [table.sheet.rows[row][1][position] for row in rows]


def _names_something(table: Table, position: int) -> bool:
    cells = set(_cells(table, position, _spread(table, _GLANCE)))
    return any(table.find(cell) for cell in cells if cell and not re.fullmatch(r"-?\d+[.,]\d+", cell))


def _evidence(table: Table, position: int, rows: range, any_folder: bool) -> _Evidence | None:
    cells = dict(zip(rows, _cells(table, position, rows), strict=True))
    meant = {cell: names[0] for cell in set(cells.values()) if cell and _is_meant(cell, names := table.find(cell))}
    found = {row: meant[cell] for row, cell in cells.items() if cell in meant}
    if files := {row: name for row, name in found.items() if not name.endswith("/")}:
        if not all(cells[row].isdigit() for row in files):
            return _Evidence(position, files, _FILES)
        repeated = len(set(files.values())) <= 0.9 * len(files)  # a count or a 0/1 column
        return None if repeated else _Evidence(position, files, _NUMBERS)
    of_cases = any_folder or are_cases({name.split("/")[-2] for name in found.values()})
    return _Evidence(position, found, _FOLDERS) if found and of_cases else None


def _is_meant(cell: str, names: Sequence[str]) -> bool:
    """Whether a cell means one of the files or folders that it fits. If they are several, the reader asks which."""
    if len(names) < 2 or is_image_name(cell):
        return bool(names)
    return not _in_class_folders(names) and (not cell.isdigit() or any(name.endswith("/") for name in names))


def _in_class_folders(names: Sequence[str]) -> bool:
    return any(names_a_diagnosis(name.rstrip("/").rpartition("/")[0]) for name in names)
