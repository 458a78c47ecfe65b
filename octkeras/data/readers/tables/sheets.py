"""From a text table or a workbook to a header and rows of text. No cell is taken for a number."""

import csv
import datetime
import io
import itertools
import json
import re
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....support.encodings import encoding_of
from ....support.errors import UserError
from ....support.files import suffix_of
from ...formats.registry import SCAN_SUFFIXES

MAX_ROWS = 1_000_000
MAX_BYTES = 200_000_000  # of text, or of a workbook once it is unpacked
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".tab", ".txt", ".prn", ".jsonl"}
_ROWS_ABOVE_HEADER = 100
_MAX_COLUMNS = 2000
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # how ids are shielded from a spreadsheet that would drop their zeros
_FORMULA = re.compile(r"=[A-Za-z.]+\(.*\)|=\$?[A-Z]{1,3}\$?\d.*")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c\x1a\0"))

Row = tuple[int, list[str]]  # with its line number
Rating = Callable[[Sequence[str]], int]  # how many of a row's cells are known names of columns


class NotALabelTable(UserError):
    """The file names no image. In a data folder it is passed over, by name."""


class Formula(str):
    """A cell that holds a formula and no value, since no spreadsheet program has computed it."""

    __slots__ = ()


@dataclass(frozen=True)
class Sheet:
    """One table, as a header and rows of text."""

    path: Path
    title: str | None  # in a workbook of several sheets
    header: list[str]
    rows: list[Row]  # none empty, each as long as the header
    encoding: str | None = None  # of text that is not UTF-8
    fault: str | None = None  # why the rows cannot be trusted; it matters only if they name images

    @property
    def name(self) -> str:
        return self.path.name if self.title is None else f"{self.path.name} [{self.title}]"

    def column(self, position: int) -> list[str]:
        return [cells[position] for _, cells in self.rows]


def read_sheets(path: Path, rate: Rating) -> list[Sheet]:
    """The one table of a text file, or each visible sheet of a workbook. A header may have a title above it."""
    try:
        _check_bytes(path, path.stat().st_size)
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _workbook_sheets(path, rate)
        return [_json_lines(path) if path.suffix.lower() == ".jsonl" else _text_sheet(path, rate)]
    except OSError as error:
        raise UserError(f"Cannot open the table '{path}': {error.strerror}. Check the path.") from None


def _header_and_body(path: Path, rows: list[Row], rate: Rating) -> tuple[list[str], list[Row]]:
    """The header has the most known names. Among equals, it is the first row that is as full as the rows below."""
    top = [cells for _, cells in rows[:_ROWS_ABOVE_HEADER]]
    if not top:
        return [], []
    filled = [sum(map(bool, cells)) for cells in top]
    usual = sorted(filled)[len(filled) // 2]
    above_images = list(itertools.takewhile(lambda cells: not any(map(is_image_name, cells)), top)) or top[:1]

    def likelihood(row: int) -> tuple[int, bool]:
        known, nearly_full = rate(top[row]), filled[row] >= usual - 1  # a column of row numbers has no name
        return known if known > 1 or nearly_full else 0, nearly_full and filled[row] >= min(usual, 2)

    position = max(range(len(above_images)), key=likelihood)
    header = top[position]
    body = [(line, cells) for line, cells in rows[position + 1 :] if cells != header]  # pasted tables repeat it
    _check_size(path, header, body)
    if rate(header) > 1 and (line := next((n for n, cells in body if set(cells) == set(header)), None)):
        raise UserError(f"Line {line} of '{path}' repeats the header in another order. Give all rows the same columns.")
    if position:  # a header of two rows may name a column in the upper one only
        upper = itertools.zip_longest(header, top[position - 1], fillvalue="")
        header = [own or (above if rate([above]) else "") for own, above in upper]
    return header[: max(n for n, cell in enumerate(header) if cell) + 1], body


def is_image_name(cell: str) -> bool:
    """Whether a cell ends as a scan's file does, with or without `#frame`."""
    return suffix_of(cell.partition("#")[0]) in SCAN_SUFFIXES or suffix_of(cell) in SCAN_SUFFIXES


def _fitted(rows: list[Row], width: int) -> list[Row]:
    rows = [(line, cells[:width] + [""] * (width - len(cells))) for line, cells in rows]
    return [(line, cells) for line, cells in rows if any(cells)]


def _json_lines(path: Path) -> Sheet:
    """As in the `metadata.jsonl` of a Hugging Face data set."""
    try:
        lines = enumerate(path.read_bytes().splitlines(), 1)
        records = {n: dict(json.loads(line)) for n, line in lines if line.strip()}
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"'{path}' does not hold one JSON object a line ({error}). Save it as CSV.") from None
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    _check_size(path, header, records)
    rows = [(n, ["" if own.get(name) is None else str(own[name]) for name in header]) for n, own in records.items()]
    return Sheet(path, None, header, rows)


def _check_size(path: Path, header: Sequence[str], rows: Sized) -> None:
    if any(header[_MAX_COLUMNS:]):
        raise UserError(f"'{path}' is over the limit of {_MAX_COLUMNS:,} columns. Remove those that you do not need.")
    if len(rows) > MAX_ROWS:
        raise _too_many_rows(path)


def _text_sheet(path: Path, rate: Rating) -> Sheet:
    content = path.read_bytes()
    encoding, is_sure = encoding_of(content)
    if encoding is None:
        raise NotALabelTable(
            f"'{path}' holds binary data or NUL padding, not plain text. Save it as CSV UTF-8 or XLSX."
        )
    text = content.decode(encoding, errors="replace")
    if text.count("\n") > 2 * MAX_ROWS + _ROWS_ABOVE_HEADER:  # before any parsing; empty lines may double them
        raise _too_many_rows(path)
    rows, fault = _parsed(path, text, _separator(text, path, rate))
    if not is_sure:
        fault = f"'{path}' is not UTF-8, and its code page cannot be told without chardet 7. Save it as CSV UTF-8."
    header, body = _header_and_body(path, rows, rate)
    if too_long := next((line for line, cells in body if any(cells[len(header) :])), None):
        fault = fault or (
            f"Line {too_long} of '{path}' has more cells than the header's {len(header)}. "
            "Put quotes around a cell that holds the separator, or name the extra column."
        )
    is_utf8 = encoding.lower() in ("ascii", "utf-8", "utf-8-sig")
    return Sheet(path, None, header, _fitted(body, len(header)), None if is_utf8 else encoding, fault)


def _separator(text: str, path: Path, rate: Rating) -> str:
    """The one that splits several rows alike, and gives a header of known names."""
    top = text[:100_000]

    def merit(separator: str) -> tuple[bool, int, int]:
        reader = csv.reader(io.StringIO(top, newline=""), delimiter=separator, skipinitialspace=True)
        rows = [list(map(_clean, cells)) for cells in itertools.islice(reader, _ROWS_ABOVE_HEADER) if len(cells) > 1]
        alike = max(Counter(map(len, rows)).values(), default=0)
        return alike > 1, max(map(rate, rows), default=0), alike

    best = max(",;\t|", key=merit)
    splits_rows, known_names, _ = merit(best)
    if not known_names and (merit(" ")[1] > 1 or (not splits_rows and path.suffix.lower() in (".txt", ".prn"))):
        return " "
    return best


def _parsed(path: Path, text: str, separator: str) -> tuple[list[Row], str | None]:
    """The rows that are not empty, up to the first fault, and that fault."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cells := [_clean(cell) for cell in cells]):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        return rows, f"Cannot read line {line} of '{path}' ({error}). Check that its quotes are paired."
    return rows, None


def _workbook_sheets(path: Path, rate: Rating) -> list[Sheet]:
    import openpyxl  # slow to import, and most data has no workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(item.file_size for item in archive.infolist()))
            settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it drops
            book = openpyxl.load_workbook(path, keep_links=False)
            cells = (cell for sheet in book.worksheets for cell in sheet._cells.values())
            if formulas := [cell for cell in cells if cell.data_type == "f"]:
                book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"Cannot open the workbook '{path}' ({error}). Save it again, with no password.") from None
    for formula in formulas:  # a script stores no value beside a formula, or a 0
        cell = book[formula.parent.title][formula.coordinate]
        if cell.data_type == "n" and (cell.value is None or (cell.value == 0 and b'fullCalcOnLoad="1"' in settings)):
            cell.value, cell.data_type = str(formula.value), "f"
    visible = {sheet.title: _cells(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    filled = {title: rows for title, rows in visible.items() if rows}
    sheets = []
    for title, rows in filled.items():
        header, body = _header_and_body(path, rows, rate)
        sheets.append(Sheet(path, title if len(filled) > 1 else None, header, _fitted(body, len(header))))
    return sheets or [Sheet(path, None, [], [])]


def _too_many_rows(path: Path) -> UserError:
    return UserError(f"'{path}' is over the limit of {MAX_ROWS:,} rows. Use a part of it.")


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"'{path}' is over the limit of {MAX_BYTES:,} bytes for a table. Is it the right file?")


def _clean(cell: str) -> str:
    cell = (cell if cell.isprintable() else cell.translate(_INVISIBLE)).strip()
    if cell.startswith(("'=", "'+", "'-", "'@", "''")):  # as our own tables keep a spreadsheet from running it
        return cell[1:]
    shielded = cell.startswith("=") and _KEPT_AS_TEXT.fullmatch(cell)
    return shielded[1] if shielded else Formula(cell) if _FORMULA.fullmatch(cell) else cell


def _cells(sheet: Any) -> list[Row]:
    """A merged cell counts in each of its rows: that is how one patient's id is often typed."""
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    for (line, column), cell in sheet._cells.items():  # `iter_rows` would fill in every cell up to a far, styled one
        if cell.value is not None and (shown := _shown(cell)):
            rows[line][column] = shown
    for merged in sheet.merged_cells.ranges:
        value = rows.get(merged.min_row, {}).get(merged.min_col, "")
        for line in range(merged.min_row, merged.max_row + 1):
            if line in rows:
                rows[line][merged.min_col] = value
    return [(line, [row.get(column, "") for column in range(1, max(row) + 1)]) for line, row in sorted(rows.items())]


def _shown(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "f":
        return Formula(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and float(value).is_integer():
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if cell.data_type == "e" else str(_clean(str(value)))  # text is no formula, whatever it looks like
