"""From an image's name, as typed in a table, to its file."""

import os
import posixpath
import re
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from ....support.errors import unknown
from ....support.grouping import grouped
from ...formats.registry import SCAN_SUFFIXES
from ...names import folded, without_zeros
from ..discovery import Listing, list_folder, suffix_of
from ..folders import without_second_copies
from ..manifest import TableEntry
from .headers import known_names
from .sheets import Sheet, read_sheets

FRAME = re.compile(r"(.+)#(\d+)")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Locator:
    """Finds files under `base`, to which all ids are relative. Without a listing, one is made only if it is needed."""

    def __init__(self, base: Path, listing: Listing | None = None) -> None:
        self.base = base
        self._listing = listing
        self.omitted = list(listing.omitted if listing else ())  # what listing the folders left out
        self._places: dict[str, str] = {}
        self.sheets: dict[str, list[Sheet]] = {}  # by id: each table is parsed once

    @cached_property
    def listing(self) -> Listing:
        return self._listing or without_second_copies(list_folder(self.base))

    def listing_of(self, folder: str) -> Listing:
        """What lies in the folder with this id, relative to it."""
        if folder.startswith("..") or _ABSOLUTE.match(folder):
            listing = list_folder(self.base / folder)
            self.omitted += [replace(item, image=f"{folder}/{item.image}") for item in listing.omitted]
            return listing
        start, whole = 0 if folder == "." else len(folder) + 1, self.listing
        scans, others = ([name[start:] for name in _within(names, folder)] for names in (whole.scans, whole.others))
        return Listing(self.base / folder, scans, others)

    def sheets_of(self, entry: TableEntry) -> list[Sheet]:
        """The sheet that an entry names, or else all those of its file."""
        if entry.file not in self.sheets:
            rate = partial(known_names, {**dict(entry.columns), "label": entry.label})
            self.sheets[entry.file] = read_sheets(self.base / entry.file, rate)
        sheets = self.sheets[entry.file]
        if found := [sheet for sheet in sheets if not entry.sheet or sheet.title in (entry.sheet, None)]:
            return found
        raise unknown(f"sheet of '{entry.file}':", entry.sheet, [str(sheet.title) for sheet in sheets])

    def id_of_folder(self, folder: str) -> str:
        """The id of a folder whose path is absolute or relative to `base`."""
        if folder not in self._places:
            place = self.base / folder
            place = place if place.is_relative_to(self.base) else Path(os.path.realpath(place))
            place = Path(os.path.relpath(place, self.base)) if place.drive == self.base.drive else place
            self._places[folder] = place.as_posix()
        return self._places[folder]

    def exact(self, cell: str, folder: str) -> str:
        """The id that a cell spells out, whether or not there is such a file."""
        typed = cell.replace("\\", "/")
        typed = os.path.expanduser(typed) if typed.startswith("~/") else typed  # noqa: PTH111 (text in, text out)
        path = posixpath.normpath(typed if _ABSOLUTE.match(typed) else posixpath.join(folder, typed))
        parent, name = posixpath.split(path)
        return posixpath.normpath(posixpath.join(self.id_of_folder(parent), name))

    def exists(self, name: str) -> bool:
        return os.path.exists(f"{self.base}/{name}")  # noqa: PTH110 (quicker, and false for a name that is too long)

    def find(self, cell: str, folder: str) -> list[str]:
        """The ids of the files that a cell can mean, or of the folders, which end in a slash.

        The cell may differ in letter case, or lack the suffix, the leading folders or a number's leading zeros.
        """
        name = self.exact(cell, folder)
        if self.exists(name):
            return [f"{name}/" if self._is_folder(name) else name]
        typed = posixpath.normpath(cell.replace("\\", "/"))
        if _ABSOLUTE.match(typed):
            return [] if self.exists(posixpath.dirname(name)) else self._moved(typed, folder)
        found = self._by_path.get(folded(name)) or _within(self._by_end.get(folded(typed), []), folder)
        files = [path for path in found if not path.endswith("/")]
        if not found and "/" in typed and not self.exists(posixpath.join(folder, typed.partition("/")[0])):
            return self._moved(typed, folder, kept=2)  # a bare name would fit a namesake in another folder
        if not typed.isdigit() or (files and not self._slices_are_numbered):
            elsewhere = [path for path in found if path.endswith("/") and not any(f.startswith(path) for f in files)]
            return elsewhere + files
        numbered = _within(self._by_number.get(without_zeros(typed), []), folder)
        folders = [path for path in numbered if path.endswith("/")]
        return folders or found or numbered

    def starting_with(self, cell: str, folder: str) -> list[str]:
        """The ids of the files whose names start with a cell, as `3100L_1.png` does with `3100L`."""
        return _within(self._by_start.get(without_zeros(folded(cell)), []), folder)

    def count(self, folder: str) -> int:
        """How many scans lie in a folder."""
        return len(_within(self.listing.scans, folder))

    def _is_folder(self, name: str) -> bool:
        return suffix_of(name) not in SCAN_SUFFIXES and (self.base / name).is_dir()

    def _moved(self, typed: str, folder: str, kept: int = 1) -> list[str]:
        """A path or an address from another computer, which ends as one under the table does, in `kept` parts."""
        parts = typed.split("/")
        ends = (posixpath.normpath("/".join([folder, *parts[start:]])) for start in range(1, len(parts) - kept + 1))
        return next((self._by_path[folded(end)] for end in ends if folded(end) in self._by_path), [])

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        """The scans, and the folders with a final slash, by their folded paths. A scan is also without its suffix."""
        scans = self.listing.scans
        files = ((key, name) for name in scans for key in {folded(name), folded(name).removesuffix(suffix_of(name))})
        folders = {name[: slash.start()] for name in scans for slash in re.finditer("/", name)}
        return grouped([*files, *((folded(name), f"{name}/") for name in sorted(folders))])

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        return self._index(lambda key: (key[slash.end() :] for slash in re.finditer("/", key)))

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        return self._index(lambda key: map(without_zeros, filter(str.isdigit, [posixpath.basename(key)])))

    def _index(self, keys_of: Callable[[str], Iterable[str]]) -> dict[str, list[str]]:
        pairs = sorted((name, key) for key, names in self._by_path.items() for name in names)
        return grouped((own, name) for name, key in pairs for own in keys_of(key))

    @cached_property
    def _by_start(self) -> dict[str, list[str]]:
        keys = ((without_zeros(folded(posixpath.basename(name))), name) for name in self.listing.scans)
        return grouped((key[: gap.start()], name) for key, name in keys for gap in re.finditer(r"[\W_]", key))

    @cached_property
    def _slices_are_numbered(self) -> bool:
        """Then many files are called `1`, and a bare number is more likely a folder's."""
        return any(sum(not path.endswith("/") for path in paths) > 1 for paths in self._by_number.values())

    def unlisted(self, named: set[str], folder: str) -> list[str]:
        """Scans that no row names: all in `folder` of a given listing, or else those that lie beside named ones."""
        if self._listing:
            scans = _within(self._listing.scans, folder)
        else:
            scans = [name for place in set(map(posixpath.dirname, named)) for name in self._beside(place)]
        return [name for name in scans if name not in named]

    def _beside(self, folder: str) -> list[str]:
        _, _, names = next(os.walk(self.base / folder), ("", [], []))
        return [posixpath.join(folder, name) for name in names if suffix_of(name) in SCAN_SUFFIXES and name[0] != "."]


def _within(paths: list[str], folder: str) -> list[str]:
    """Those of the sorted paths that lie in a folder."""
    start = "" if folder == "." else f"{folder}/"
    return paths[bisect_left(paths, start) : bisect_left(paths, start + chr(sys.maxunicode))]
