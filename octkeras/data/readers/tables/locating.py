"""From an image's name, as typed in a table, to its file."""

import os
import posixpath
import re
import sys
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ...dataset import Omission
from ...formats.registry import SCAN_SUFFIXES
from ...names import folded, without_zeros
from ..discovery import Listing, list_folder, suffix_of
from ..folders import without_second_copies

FRAME = re.compile(r"(.+)#(\d+)")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Locator:
    """Finds files under `base`, to which all ids are relative. Without a listing, one is made only if it is needed."""

    def __init__(self, base: Path, listing: Listing | None = None) -> None:
        self.base = base
        self._listing = listing
        self._places: dict[str, str] = {}

    @cached_property
    def listing(self) -> Listing:
        return self._listing or without_second_copies(list_folder(self.base))

    def id_of_folder(self, folder: str) -> str:
        """For a path that is absolute or relative to `base`."""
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
        inside = "" if folder == "." else f"{folder}/"
        found = self._by_path.get(folded(name)) or _within(self._by_end.get(folded(typed), []), inside)
        files = [path for path in found if not path.endswith("/")]
        if not found and "/" in typed and not self.exists(inside + typed.partition("/")[0]):
            return self._moved(typed, folder, kept=2)  # a bare name would fit a namesake in another folder
        if not typed.isdigit() or (files and not self._slices_are_numbered):
            elsewhere = [path for path in found if path.endswith("/") and not any(f.startswith(path) for f in files)]
            return elsewhere + files
        numbered = _within(self._by_number.get(without_zeros(typed), []), inside)
        folders = [path for path in numbered if path.endswith("/")]
        return folders or found or numbered

    def starting_with(self, cell: str, folder: str) -> list[str]:
        """The ids of the files whose names start with a cell, as `3100L_1.png` does with `3100L`."""
        return _within(self._by_start.get(without_zeros(folded(cell)), []), "" if folder == "." else f"{folder}/")

    def count(self, folder: str) -> int:
        """How many scans lie in a folder."""
        return len(_within(self.listing.scans, "" if folder == "." else f"{folder}/"))

    def _is_folder(self, name: str) -> bool:
        return suffix_of(name) not in SCAN_SUFFIXES and (self.base / name).is_dir()

    def _moved(self, typed: str, folder: str, kept: int = 1) -> list[str]:
        """A path or an address from another computer, which ends as one under the table does, in `kept` parts."""
        parts = typed.split("/")
        ends = (posixpath.normpath("/".join([folder, *parts[start:]])) for start in range(1, len(parts) - kept + 1))
        return next((self._by_path[folded(end)] for end in ends if folded(end) in self._by_path), [])

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        folders = set()
        for name in self.listing.scans:
            for key in {folded(name), folded(name).removesuffix(suffix_of(name))}:
                index[key].append(name)
            while (name := posixpath.dirname(name)) and name not in folders:
                folders.add(name)
                index[folded(name)].append(f"{name}/")
        return index

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for key, names in self._by_path.items():
            while key := key.partition("/")[2]:
                index[key] += names
        return {key: sorted(names) for key, names in index.items()}

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for key, names in self._by_path.items():
            if (number := posixpath.basename(key)).isdigit():
                index[without_zeros(number)] += names
        return {key: sorted(names) for key, names in index.items()}

    @cached_property
    def _by_start(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.listing.scans:
            key = without_zeros(folded(posixpath.basename(name)))
            for gap in re.finditer(r"[\W_]", key):
                index[key[: gap.start()]].append(name)
        return index

    @cached_property
    def _slices_are_numbered(self) -> bool:
        """Then many files are called `1`, and a bare number is more likely a folder's."""
        return any(sum(not path.endswith("/") for path in paths) > 1 for paths in self._by_number.values())

    def unlisted(self, named: set[str], folder: str) -> list[Omission]:
        """Scans that no row names: all in `folder` of a given listing, or else those that lie beside named ones."""
        if self._listing:
            scans = [name for name in self._listing.scans if folder == "." or name.startswith(f"{folder}/")]
        else:
            scans = [name for place in set(map(posixpath.dirname, named)) for name in self._beside(place)]
        return [Omission(name, "unlisted", "no row of the table names it") for name in scans if name not in named]

    def _beside(self, folder: str) -> list[str]:
        _, _, names = next(os.walk(self.base / folder), ("", [], []))
        return [posixpath.join(folder, name) for name in names if suffix_of(name) in SCAN_SUFFIXES and name[0] != "."]


def _within(paths: list[str], folder: str) -> list[str]:
    """Those of the sorted paths that lie in a folder."""
    return paths[bisect_left(paths, folder) : bisect_left(paths, folder + chr(sys.maxunicode))]
