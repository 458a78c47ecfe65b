"""A sheet, read as its entry in a manifest says: the cells of each role, and the labels."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from ....support.errors import UserError, unknown
from ....support.wording import listed
from ....tasks.regression import as_label
from ....tasks.task import Labels
from ...dataset import Origin
from ...names import commonest_spellings, folded
from ...typed_numbers import NotANumber, read_numbers
from ..manifest import Manifest, TableEntry
from .headers import key_of
from .locating import FRAME, Locator
from .sheets import Formula, Sheet

FLAGS = dict.fromkeys(("1", "true", "yes", "y", "checked", "wahr", "vrai", "verdadero"), True)
FLAGS |= dict.fromkeys(("0", "false", "no", "n", "unchecked", "falsch", "faux", "falso"), False)
UNFINISHED = frozenset({"", "0", "incomplete", "false", "no", "n"})
_DITTO = frozenset({"ditto", "same", '"', "''", "〃"})
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?-[A-Z][a-z]{2}")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0{1,2}")  # as a column of numbers with a gap in it is often saved
_SHORTENED = re.compile(r"\d[.,]\d+E\+\d\d", re.IGNORECASE)  # a long number that a spreadsheet saved as it showed it


class NoLabels(UserError):
    """The table lacks a column that is asked for, or gives no labels that can be used."""


@dataclass(eq=False)
class Table:
    """A sheet with its entry in a manifest, which says what its columns mean."""

    sheet: Sheet
    entry: TableEntry
    manifest: Manifest
    locator: Locator

    @cached_property
    def keys(self) -> list[str]:
        return list(map(key_of, self.sheet.header))

    @cached_property
    def roles(self) -> dict[str, int]:
        """The position of each column that the entry names."""
        return {role: self.position(name) for role, name in self.entry.columns if name}

    @property
    def folder(self) -> str:
        return self.entry.folder or "."

    def has(self, name: str) -> bool:
        """Whether there is a column of this name, or of this number, as in `#3`."""
        return key_of(name) in self.keys or name in (f"#{n + 1}" for n in range(len(self.keys)))

    def position(self, name: str) -> int:
        """From a column's name, or its number as in `#3`, to its position."""
        header, path = self.sheet.header, self.sheet.path
        if not self.has(name):
            raise NoLabels(str(unknown(f"column of '{path}':", name, filter(None, header))))
        if re.fullmatch(r"#\d+", name) and name not in header:
            return int(name[1:]) - 1
        positions = [position for position, key in enumerate(self.keys) if key == key_of(name)]
        positions = [position for position in positions if folded(header[position]) == folded(name)] or positions
        if any(self.sheet.column(other) != self.sheet.column(positions[0]) for other in positions[1:]):
            raise UserError(f"'{path}' has {len(positions)} columns named '{name}'. Rename all but one.")
        return positions[0]

    def origin(self, *positions: int) -> Origin:
        """From columns' positions to the `Origin` of their facts."""
        names = listed([f"'{self.sheet.header[position]}'" for position in positions], 12)
        return Origin("a table", f"the column{'s' if len(positions) > 1 else ''} {names} of {self.sheet.name}")

    def line_of(self, position: int, cell: str) -> str:
        """The start of a message about the first row with this cell."""
        return f"Line {self.sheet.rows[self.sheet.column(position).index(cell)][0]} of '{self.sheet.path}'"

    def find(self, cell: str) -> list[str]:
        """The ids of the files, frames or folders that a cell can mean."""
        if found := self.locator.find(cell, self.folder):
            return found
        frame = FRAME.fullmatch(cell)
        return [f"{name}#{frame[2]}" for name in self.locator.find(frame[1], self.folder)] if frame else []

    @property
    def image_position(self) -> int:
        return self.roles["image" if "image" in self.roles else "fundus"]

    @cached_property
    def names_starts(self) -> bool:
        """Whether no cell names an image outright, so that each stands for the files whose names start with it."""
        return not any(map(self.find, filter(None, self.sheet.column(self.image_position))))

    def typed_names(self) -> Iterator[tuple[str, str]]:
        """For each row: the id of each file or folder that it can mean, and its cell as it is typed."""
        for cell in filter(None, self.sheet.column(self.image_position)):
            for name in self.locator.find(cell, self.folder) or [self.locator.exact(cell, self.folder)]:
                yield name.removesuffix("/"), cell

    def values(self, position: int | None) -> list[str]:
        """A column's cells: empty for a missing value, and 7.0 as 7. With no position, all are empty."""
        if position is None:
            return [""] * len(self.sheet.rows)
        cells, missing = self.sheet.column(position), set(map(folded, self.manifest.missing))
        plain = {}
        for cell in dict.fromkeys(cells):
            if isinstance(cell, Formula):
                raise UserError(
                    f"{self.line_of(position, cell)} has the formula {cell:.80} for '{self.sheet.header[position]}', "
                    "and no value for it. Open the table in a spreadsheet program, and save it again."
                )
            whole = _WHOLE_NUMBER.fullmatch(cell)
            plain[cell] = "" if folded(cell) in missing else whole[1] if whole else cell
        return [plain[cell] for cell in cells]

    def ids(self, role: str) -> list[str]:
        """The cells of `patient` or `volume`, once it is sure that no spreadsheet has changed them."""
        cells = self.values(self.roles.get(role))
        if cut := next(filter(_SHORTENED.fullmatch, cells), None):
            raise UserError(
                f"{self.line_of(self.roles[role], cut)} has the {role} '{cut}': a spreadsheet cut off its digits. "
                "Save the original as XLSX, or with that column formatted as text."
            )
        if role == "patient" and 0 < len(dates := list(filter(_DATE.fullmatch, cells))) < sum(map(bool, cells)):
            raise UserError(
                f"'{self.sheet.path}' has the patient '{dates[0]}': a spreadsheet took an id for a date. "
                "Type the ids again, in a column that is formatted as text."
            )
        return ["" if folded(cell) in _DITTO else cell for cell in cells]

    def links(self) -> list[tuple[str, ...]]:
        """For each row, names that may be its patient's: from `links`, or from above if each id is typed only once."""
        patients = self.ids("patient")
        typed = list(filter(None, patients))
        for row in range(1, len(patients)) if len(typed) == len(set(typed)) else ():
            patients[row] = patients[row] or patients[row - 1]
        rows = zip(patients, self.values(self.roles.get("links")), strict=True)
        return [tuple(filter(None, names)) for names in rows]

    @cached_property
    def targets(self) -> list[int]:
        """The positions of the label or of the findings, in order of name."""
        return sorted(map(self.position, self.entry.targets), key=self.sheet.header.__getitem__)

    def labels(self) -> tuple[list[Labels | None], Labels]:
        """Each row's labels, or None; and the findings, if a row may have several. A form left as zeros gives None."""
        if not self.targets:
            return [None] * len(self.sheet.rows), ()
        labels, findings = self._findings() if self.entry.findings else self._listed(self.targets[0])
        for row, state in enumerate(self.values(self.roles["graded"]) if "graded" in self.roles else ()):
            if folded(state) in UNFINISHED and all(FLAGS.get(folded(name)) is False for name in labels[row] or ()):
                labels[row] = None
        return labels, findings

    @cached_property
    def numbers(self) -> tuple[dict[str, float], str]:
        """The value of each cell of the label's column, and their unit."""
        position = self.targets[0]
        cells = self.values(position)
        try:
            return read_numbers(cells)
        except NotANumber as error:
            raise NoLabels(
                f"Line {self.sheet.rows[cells.index(error.cell)][0]} of '{self.sheet.path}' has '{error.cell:.80}' for "
                f"'{self.sheet.header[position]}', which {error}. --regression needs a number, or an empty cell."
            ) from None

    def _listed(self, position: int) -> tuple[list[Labels | None], Labels]:
        cells = self.values(position)
        if self.manifest.regression:
            numbers, _ = self.numbers
            return [(as_label(numbers[cell]),) if cell else None for cell in cells], ()
        spellings = {cell.lower() for cell in cells if cell}
        if len(spellings) > 2 and spellings <= FLAGS.keys():  # as 1 in one row and TRUE in the next
            cells = [cell and str(int(FLAGS[cell.lower()])) for cell in cells]
        lists = {cell: self._labels_in(cell, position) for cell in set(cells) - {""}}
        if not self.manifest.separator and all(len(names) == 1 for names in lists.values()):
            return [lists.get(cell) for cell in cells], ()
        spelled = commonest_spellings(name for cell in cells for name in lists.get(cell, ()))
        lists = {cell: tuple(sorted({spelled[name] for name in names})) for cell, names in lists.items()}
        return [lists.get(cell) for cell in cells], tuple(sorted(set(spelled.values())))

    def _labels_in(self, cell: str, position: int) -> Labels:
        """Those of a list in brackets, as labelling tools export them, or those between the `separator`s."""
        for parse in (json.loads, ast.literal_eval) if cell[0] + cell[-1] in ("[]", "{}") else ():
            try:
                value = parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
            value = value.get("choices") if isinstance(value, dict) else value
            if isinstance(value, list | set) and all(isinstance(name, str | int) for name in value):
                return tuple(str(name).strip() for name in value)
            raise UserError(
                f"{self.line_of(position, cell)} has no list of choices in '{cell:.80}'. Export the labels."
            )
        separator = self.manifest.separator
        return tuple(filter(None, map(str.strip, cell.split(separator)))) if separator else (cell,)

    def _findings(self) -> tuple[list[Labels | None], Labels]:
        names = tuple(self.sheet.header[position] for position in self.targets)
        rows = zip(*map(self._flags, self.targets), strict=True)
        return [None if None in row else tuple(compress(names, row)) for row in rows], names

    def _flags(self, position: int) -> list[bool | None]:
        cells, name, path = self.values(position), self.sheet.header[position], self.sheet.path
        for (line, _), cell in zip(self.sheet.rows, cells, strict=True):
            if cell and cell.lower() not in FLAGS:
                raise NoLabels(
                    f"Line {line} of '{path}' has '{cell}' for the finding '{name}'. Write 0 or 1, "
                    "or pick one label column with --label, or list the `findings` in a manifest."
                )
        flags = [FLAGS.get(cell.lower()) for cell in cells]
        if None in flags and False not in flags:
            raise NoLabels(
                f"The label column '{name}' of '{path}' has empty cells and no 0. "
                "An empty cell means not graded: write 0 where the finding is absent."
            )
        return flags
