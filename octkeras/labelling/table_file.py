"""A label table's file, which is also the user's: a write changes the cells that it is given, and nothing else."""

import codecs
import csv
import hashlib
import io
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock, Timeout

from ..data.gradings import Row, is_from_the_page
from ..data.names import folded
from ..support import files
from ..support.console import say
from ..support.encodings import encoding_of
from ..support.errors import UserError
from ..support.spreadsheet import safe_cell

_CODE_PAGES = ("cp1252", "mac_roman", "cp1250", "cp1254", "cp1257", "cp1251", "cp1253")  # in which Excel saves


@contextmanager
def locked(table: Path) -> Iterator[None]:
    """Hold the lock on a table, by whichever link it is named. A table that is locked or read-only is refused."""
    real = table.resolve()
    if real.exists() and not os.access(real, os.W_OK):
        raise UserError(f"'{table}' is read-only. Allow writing to it, or name another table.")
    real.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(real.with_name(f".{real.name}.lock"), mode=0o666)  # the next grader may have another account
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another `octkeras label` or `suggest` is writing '{table}'. Let it end first, or name another table. "
            "A second grader can open its page, and press Change grader."
        ) from None
    with held:
        yield


class TableFile:
    """The CSV file at `path`, which need not exist yet. `rows` has each line's cells by their `folded` column name.

    If it is not UTF-8, the `names` that it is likely to hold tell its code page.
    """

    def __init__(self, path: Path, names: Sequence[str] = ()) -> None:
        self.path = path
        self._content = self._read()
        self._has_written = False
        self._is_recoded = False  # the first write changes the encoding
        text, self._encoding = self._decoded(names)
        self._newline = "\n" if text and "\r\n" not in text else "\r\n"
        self._separator, self._header, self._lines = self._parsed(text.lstrip("\r\n"))
        keys = _keys(self._header)
        self.rows = [_row(keys, cells) for cells in self._lines]

    @property
    def columns(self) -> list[str]:
        """The columns' names as the file spells them."""
        return [_unescaped(name) for name in self._header]

    def has(self, column: str) -> bool:
        return folded(column) in _keys(self._header)

    def require_unchanged(self) -> None:
        """Refuse a file that another program has saved. It may have undone our writes, so a copy keeps those."""
        if self._read() == self._content:
            return
        fault = f"Another program has changed '{self.path}'. Run the command again, to read it."
        if not self._has_written:
            raise UserError(fault)
        copy = self._copy()
        raise UserError(f"{fault} If it lacks any of your answers, '{copy.name}' has the table as the page left it.")

    def write(
        self,
        rows: Mapping[int, Row],
        columns: Sequence[str] = (),
        without: str | None = None,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """Replace these rows, by number; a number past the end adds one. If that fails, nothing changes.

        The file gains the `columns` that it lacks, then those that the rows name, and loses the column `without`.
        Last, the `renamed` columns get their new names.
        """
        self.require_unchanged()
        named = [*self._header, *map(safe_cell, dict.fromkeys(chain(columns, *rows.values())))]
        added = [named[position] for position in _keys(named).values() if position >= len(self._header)]
        header = self._header + added
        keys = _keys(header)
        lines = [cells and cells + [""] * len(added) for cells in self._lines]
        lines += [[] for _ in range(len(lines), max(rows, default=-1) + 1)]
        for number, row in rows.items():
            cells = lines[number] = lines[number] or [""] * len(header)
            given = {folded(name): value for name, value in row.items()}
            for key, position in keys.items():
                if (value := given.get(key, "")) != _unescaped(cells[position]):
                    cells[position] = safe_cell(value)
        for old, new in (renamed or {}).items():
            header[keys[folded(old)]] = safe_cell(new)
        if without is not None and without in keys:
            header, *lines = (cells[: keys[without]] + cells[keys[without] + 1 :] for cells in [header, *lines])
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator, lineterminator=self._newline).writerows([header, *lines])
        # With no byte order mark, Excel garbles the accents of names and notes, and saves them so.
        marked = is_from_the_page(keys) and not text.getvalue().isascii()
        content = text.getvalue().encode("utf-8-sig" if marked else self._encoding, errors="backslashreplace")
        if self._is_recoded and not self._has_written:  # a wrong guess could not be undone
            say(f"'{self.path}' is now saved as UTF-8. '{self._copy().name}' has it as it was.")
        _replace(self.path.resolve(), content, like=self.path)
        self._content, self._header, self._lines, self._has_written = content, header, lines, True
        keys = _keys(header)
        self.rows = [_row(keys, cells) if renamed or n in rows else self.rows[n] for n, cells in enumerate(lines)]

    def _read(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _copy(self) -> Path:
        copy = self.path.with_name(f"{self.path.name}.{hashlib.sha256(self._content).hexdigest()[:8]}.bak")
        _replace(copy, self._content, like=self.path)
        return copy

    def _decoded(self, names: Sequence[str]) -> tuple[str, str]:
        """The text, and the encoding to write it in. A spreadsheet's own code page might not hold the next note."""
        with suppress(UnicodeError):
            return self._content.decode("utf-8-sig"), "utf-8-sig" if self._content[:3] == codecs.BOM_UTF8 else "utf-8"
        encoding, is_sure = encoding_of(self._content)
        accented = [folded(name) for name in names if not name.isascii()]

        def names_read(codec: str) -> int:
            return sum(map(folded(self._content.decode(codec, "replace")).__contains__, accented))

        if encoding and accented and names_read(best := max((encoding, *_CODE_PAGES), key=names_read)):
            encoding, is_sure = best, True  # a few accents among much ASCII are too little to guess from
        with suppress(UnicodeError):
            if encoding and is_sure and (text := self._content.decode(encoding)):
                self._is_recoded = True
                say(f"'{self.path}' was read as {encoding}. If its letters come out wrong, save it as CSV UTF-8 first.")
                return text, "utf-8-sig"
        raise UserError(f"Cannot tell the encoding of '{self.path}'. Save it as CSV UTF-8, or name a new table.")

    def _parsed(self, text: str) -> tuple[str, list[str], list[list[str]]]:
        """The separator, the header and the lines. A line is blank, or as long as the header."""
        if not text:
            return ",", [], []
        for separator in ",;\t":
            spaced = f"{separator} " in text.partition("\n")[0]
            source = io.StringIO(text, newline="")
            with suppress(csv.Error):
                lines = list(csv.reader(source, delimiter=separator, skipinitialspace=spaced, strict=True))
                if "image" in _keys(lines[0]):
                    width = max(map(len, lines))
                    header, *lines = (cells and cells + [""] * (width - len(cells)) for cells in lines)
                    return separator, header, lines
        raise UserError(
            f"Cannot add to '{self.path}'. Save it as CSV UTF-8, with its quotes paired and a column `image` "
            "named in the first row, or name a new table."
        )


def _keys(header: Sequence[str]) -> dict[str, int]:
    """The position of each column by its folded name. Of two with one name, the first counts."""
    keys: dict[str, int] = {}
    for position, name in enumerate(header):
        keys.setdefault(folded(_unescaped(name)), position)
    return keys


def _row(keys: Mapping[str, int], cells: Sequence[str]) -> Row:
    return {key: _unescaped(cells[position]) for key, position in keys.items()} if cells else {}


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'")


def _replace(path: Path, content: bytes, like: Path) -> None:
    """Give a file new content, through to the disk, and the mode and owner of `like`. It keeps its hard links."""
    state = like.stat() if like.exists() else None
    linked = path.exists() and path.stat().st_nlink > 1  # a rename would part it from its other names
    spare = path.with_name(f".{path.name}.new")  # whole, in case writing in place is cut short
    with files.atomic_path(spare if linked else path, durable=True) as partial:
        if state:
            partial.touch(0o600)
            for owner in ((-1, state.st_gid), (state.st_uid, -1)):
                with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no chown
                    os.chown(partial, *owner)
            with suppress(OSError):  # some shares have no modes
                shutil.copystat(like, partial)
        partial.write_bytes(content)
    if linked:
        with path.open("r+b") as file:
            file.write(content)
            file.truncate()
            os.fsync(file.fileno())
        spare.unlink()
