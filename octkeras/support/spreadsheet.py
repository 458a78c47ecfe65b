"""The CSV files that we write: UTF-8, and safe to open in a spreadsheet."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import files
from .errors import UserError

# A spreadsheet runs a cell that starts with one of these. The apostrophe is escaped too, so that reading is exact.
_ACTIVE = ("=", "+", "-", "@", "\t", "\r", "'")
_NEGATIVE_NUMBER = re.compile(r"-(0|[1-9][0-9]*)(\.[0-9]+)?(e-[0-9]+)?")  # which no spreadsheet runs


def safe_cell(value: Any) -> Any:
    """A value as our tables write it, so that no spreadsheet runs it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and value.startswith(_ACTIVE) and not _NEGATIVE_NUMBER.fullmatch(value):
        return "'" + value
    return value


def to_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    """The rows as CSV text. A missing value or None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(safe_cell, columns))
    writer.writerows([safe_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] | None = None) -> None:
    """Write the rows as a CSV file, atomically. The columns are by default those of the first row."""
    files.write(path, to_csv(rows, columns or list(rows[0])))


def read_csv(path: Path, needed: Sequence[str] = ()) -> list[dict[str, str]]:
    """The rows of a file that holds `to_csv`'s text."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *rows = ([cell.removeprefix("'") for cell in row] for row in csv.reader(file) if row)
        if set(needed) <= set(header):
            return [dict(zip(header, row, strict=True)) for row in rows]
    except (ValueError, csv.Error):
        pass
    raise UserError(f"'{path}' is no longer as octkeras wrote it. Restore it, and make your changes in a copy.")


def print_csv(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print the rows as bytes, so that no platform's text mode changes the encoding or doubles the line ends."""
    sys.stdout.buffer.write(to_csv(rows, list(rows[0])).encode(errors="backslashreplace"))
