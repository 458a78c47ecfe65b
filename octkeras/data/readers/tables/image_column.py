"""Which column of a table names the images. The cells decide, and the header only settles a tie."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....support.errors import UserError
from ...names import DERIVED_PICTURES, names_a_diagnosis
from ..layout import are_cases
from .sheets import Sheet, is_image_name

_SAMPLE = 300  # rows, spread over the table
_GLANCE = 12  # rows, in which a column must name something to be looked at further

Finder = Callable[[str], list[str]]  # from a cell to the files that it can mean, or the folders, with a final slash


@dataclass(frozen=True)
class _Evidence:
    position: int
    found: dict[int, str]  # by row: what its cell names
    strength: int  # a bare number or a folder's name can fit by chance


def image_column(
    sheet: Sheet,
    find: Finder,
    count_scans: Callable[[], int],
    candidates: Sequence[int],
    by_name: Sequence[int],
    of_cases: Sequence[int],
) -> int | None:
    """The position of the column, or None if no cell names an image that is there.

    `by_name` are the `candidates` with a usual header for images, the likeliest first. The columns `of_cases` may
    name any folders; other columns only folders that are plainly cases, and not classes.
    """
    candidates = [position for position in candidates if not DERIVED_PICTURES.search(sheet.header[position])]
    if (
        by_name
        and sheet.rows
        and all(_spells_out_a_file(sheet.rows[row][1][by_name[0]], find) for row in _spread(sheet))
    ):
        return by_name[0]  # spares the search for what the other columns might name
    spelled_out = [position for position in candidates if names_images(sheet, position)]
    if spelled_out:  # where their files are absent, no other column may stand in by chance
        candidates = [position for position in candidates if position in (*spelled_out, *by_name)]

    def evidence_in(position: int, rows: Sequence[int]) -> _Evidence:
        found = _evidence(sheet, find, position, rows, position in of_cases)
        # Ages, counts and row numbers fit some files of a numbered set by chance.
        by_chance = found.strength == 1 and (
            spelled_out or (position not in by_name and len(sheet.rows) < count_scans() / 2)
        )
        return _Evidence(position, {}, 0) if by_chance else found

    likely = [position for position in candidates if position in (*spelled_out, *by_name)]
    others = [n for n in candidates if n not in likely and _names_something(sheet, find, n)]
    evidence = [evidence_in(position, _spread(sheet)) for position in (*likely, *others)]
    if not any(each.found for each in evidence):  # few of the files may be here
        evidence = [evidence_in(position, range(len(sheet.rows))) for position in likely]
    most = max((len(each.found) for each in evidence), default=0)
    rivals = [each for each in evidence if each.found and 2 * len(each.found) >= most]
    strongest = max((each.strength for each in rivals), default=0)
    rivals = sorted((each for each in rivals if each.strength == strongest), key=lambda each: -len(each.found))
    if usual := [position for position in by_name if any(each.position == position for each in rivals)]:
        chosen = next(each for each in rivals if each.position == usual[0])
        return next((each for each in rivals if _agree(each, chosen) and _finds_more(each, chosen)), chosen).position
    if any(not _agree(each, rivals[0]) for each in rivals):
        names = " and ".join(f"'{sheet.header[each.position]}'" for each in rivals)
        raise UserError(
            f"The columns {names} of '{sheet.path}' name different images. Give each image a row of its own, "
            "and call its column `image`; a photograph that goes with it belongs in a column `fundus`."
        )
    return rivals[0].position if rivals else None


def names_images(sheet: Sheet, position: int) -> bool:
    """Whether the cells look like the names of image files, be those there or not."""
    return any(is_image_name(cells[position]) for _, cells in sheet.rows[:_SAMPLE])


def _spread(sheet: Sheet, count: int = _SAMPLE) -> range:
    return range(0, len(sheet.rows), max(1, len(sheet.rows) // count))


def _names_something(sheet: Sheet, find: Finder, position: int) -> bool:
    cells = {sheet.rows[row][1][position] for row in _spread(sheet, _GLANCE)}
    return any(find(cell) for cell in cells if cell and not re.fullmatch(r"-?\d+[.,]\d+", cell))


def _spells_out_a_file(cell: str, find: Finder) -> bool:
    return is_image_name(cell) and len(find(cell)) == 1


def _evidence(sheet: Sheet, find: Finder, position: int, rows: Sequence[int], any_folder: bool) -> _Evidence:
    cells = {row: sheet.rows[row][1][position] for row in rows}
    meanings = {cell: find(cell) for cell in set(cells.values()) if cell}
    meant = {cell: names[0] for cell, names in meanings.items() if len(names) == 1 or _is_meant(cell, names)}
    found = {row: meant[cell] for row, cell in cells.items() if cell in meant}
    files = {row: name for row, name in found.items() if not name.endswith("/")}
    if files:
        numbers = all(cells[row].isdigit() for row in files)
        if numbers and len(set(files.values())) <= 0.9 * len(files):  # a count or a 0/1 column
            return _Evidence(position, {}, 0)
        return _Evidence(position, files, 1 if numbers else 2)
    if not any_folder and not are_cases({name.split("/")[-2] for name in found.values()}):
        return _Evidence(position, {}, 0)
    return _Evidence(position, found, 0)


def _is_meant(cell: str, names: Sequence[str]) -> bool:
    """Whether a cell that fits several files or folders means one of them. Reading its row then asks which."""
    by_chance = (cell.isdigit() and not any(name.endswith("/") for name in names)) or in_class_folders(names)
    return bool(names) and (is_image_name(cell) or not by_chance)


def in_class_folders(names: Sequence[str]) -> bool:
    return any(names_a_diagnosis(name.rstrip("/").rpartition("/")[0]) for name in names)


def column_of_starts(sheet: Sheet, starting_with: Finder, candidates: Sequence[int]) -> int | None:
    """The position of a column of ids, most of which start the names of files that have no class folders."""
    for position in candidates:
        found = [starting_with(sheet.rows[row][1][position]) for row in _spread(sheet)]
        if 2 * sum(map(bool, found)) > len(found) and not any(map(in_class_folders, found)):
            return position
    return None


def _agree(first: _Evidence, second: _Evidence) -> bool:
    return all(second.found.get(row, name) == name for row, name in first.found.items())


def _finds_more(first: _Evidence, second: _Evidence) -> bool:
    return len(first.found) > len(second.found)
