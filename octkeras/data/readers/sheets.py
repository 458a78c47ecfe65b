"""From a text table or a workbook to a header and rows of text. No cell is taken for a number."""

import csv
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer

from ...errors import UserError

MAX_ROWS = 1_000_000
MAX_BYTES = 200_000_000  # of text, or of a workbook once it is unpacked
WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".tab", ".txt", ".prn"}
_ROWS_ABOVE_HEADER = 100
_MAX_COLUMNS = 2000
_IMAGE_AND_MORE = 3  # the rating of a header with an image column and another that has a meaning
# A table has too few words to choose among all code pages: half of the Western ones would be read as Chinese or Korean.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251"]
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # how ids are shielded from a spreadsheet that would drop their zeros
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c\x1a\0"))

Row = tuple[int, list[str]]  # with its line number
Rating = Callable[[Sequence[str]], int]  # how much a row looks like the header; 0 if it cannot be


class NoHeader(UserError):
    """The file is not a label table."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[Row]  # none empty, each as long as the header

    def column(self, position: int) -> list[str]:
        return [cells[position] for _, cells in self.rows]


def read_sheet(path: Path, rate: Rating) -> Sheet:
    """The header may have a title above it. It also tells the separator, or which sheet of a workbook is meant."""
    try:
        _check_bytes(path, path.stat().st_size)
        rows = _workbook_rows(path, rate) if path.suffix.lower() in WORKBOOK_SUFFIXES else _text_rows(path, rate)
    except OSError as error:
        raise UserError(f"Cannot open the table '{path}': {error.strerror}. Check the path.") from None
    top = list(itertools.islice(rows, _ROWS_ABOVE_HEADER))
    if not any(rate(cells) for _, cells in top):
        first = next((f" Its first row is: {' | '.join(cells):.200}." for _, cells in top if any(cells)), "")
        raise NoHeader(
            f"'{path}' has no header row with an image column.{first} "
            "Name the columns `image`, `label` and `patient`, or give their names in a manifest."
        )
    position = max(range(len(top)), key=lambda position: rate(top[position][1]))
    header = top[position][1]
    while not header[-1]:
        header.pop()
    if len(header) > _MAX_COLUMNS:
        raise UserError(f"'{path}' is over the limit of {_MAX_COLUMNS:,} columns. Remove those that you do not need.")
    return Sheet(path, header, list(_body(path, header, itertools.chain(top[position + 1 :], rows))))


def _body(path: Path, header: list[str], rows: Iterator[Row]) -> Iterator[Row]:
    width = len(header)
    count = 0
    for line, cells in rows:
        if any(cells[width:]) and path.suffix.lower() not in WORKBOOK_SUFFIXES:
            raise UserError(
                f"Line {line} of '{path}' has more cells than the header's {width}. "
                "Put quotes around a cell that holds the separator, or name the extra column."
            )
        cells = cells[:width] + [""] * (width - len(cells))
        if any(cells) and cells != header:  # tables pasted together repeat their header
            if (count := count + 1) > MAX_ROWS:
                raise _too_many_rows(path)
            yield line, cells


def _too_many_rows(path: Path) -> UserError:
    return UserError(f"'{path}' is over the limit of {MAX_ROWS:,} rows. Use a part of it.")


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"'{path}' is over the limit of {MAX_BYTES:,} bytes for a table. Is it the right file?")


def _clean(cell: str) -> str:
    cell = (cell if cell.isprintable() else cell.translate(_INVISIBLE)).strip()
    shielded = cell.startswith("=") and _KEPT_AS_TEXT.fullmatch(cell)
    return shielded[1] if shielded else cell


def _text_rows(path: Path, rate: Rating) -> Iterator[Row]:
    readings = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1)
    decoded = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)  # valid UTF-8 is no accident
    if decoded is None:
        raise NoHeader(f"'{path}' is not a text table. Save it as CSV or XLSX.")
    text = str(decoded).lstrip("\ufeff")
    if text.count("\n") > 2 * MAX_ROWS + _ROWS_ABOVE_HEADER:  # before any parsing; empty lines may double them
        raise _too_many_rows(path)
    top = text[:100_000].splitlines()[:_ROWS_ABOVE_HEADER]

    def rating(separator: str) -> int:
        rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in top)
        return max((rate([_clean(cell) for cell in row]) for row in rows), default=0)

    separator = max(",;\t|", key=rating)
    if not rating(separator) and path.suffix.lower() in (".prn", ".csv", ".txt") and rating(" ") > 1:
        separator = " "
    return _parsed(path, text, separator)


def _parsed(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [_clean(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"Cannot read line {line} of '{path}' ({error}). Check that its quotes are paired.") from None


def _workbook_rows(path: Path, rate: Rating) -> Iterator[Row]:
    import openpyxl  # slow to import, and most data has no workbook

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(item.file_size for item in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it drops
            book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"Cannot open the workbook '{path}' ({error}). Save it again, with no password.") from None
    sheets = {sheet.title: _cells(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    headers = {
        name: max((cells for _, cells in rows[:_ROWS_ABOVE_HEADER]), key=rate, default=[])
        for name, rows in sheets.items()
    }
    best = max(headers, key=lambda name: rate(headers[name]), default=None)
    if best is None:
        return iter([])
    rivals = [name for name, header in headers.items() if _is_alike(header, headers[best], rate)]
    if len(rivals) > 1:
        raise UserError(f"'{path}' has several sheets of images ({', '.join(rivals)}). Join them, or hide all but one.")
    return iter(sheets[best])


def _is_alike(header: list[str], best: list[str], rate: Rating) -> bool:
    """Whether a sheet may hold more of the data, rather than notes on some images."""
    shared = {cell.casefold() for cell in header if cell} & {cell.casefold() for cell in best}
    return bool(rate(header)) and (rate(header) >= min(rate(best), _IMAGE_AND_MORE) or len(shared) > 1)


def _cells(sheet: Any) -> list[Row]:
    """A merged cell counts in each of its rows: that is how one patient's id is often typed."""
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    for (line, column), cell in sheet._cells.items():  # `iter_rows` would fill in every cell up to a far, styled one
        if cell.value is not None:
            rows[line][column] = _shown(cell)
    for merged in sheet.merged_cells.ranges:
        value = rows.get(merged.min_row, {}).get(merged.min_col, "")
        for line in range(merged.min_row, merged.max_row + 1):
            if line in rows:
                rows[line][merged.min_col] = value
    return [(line, [row.get(column, "") for column in range(1, max(row) + 1)]) for line, row in sorted(rows.items())]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and float(value).is_integer():
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if cell.data_type == "e" else _clean(str(value))
