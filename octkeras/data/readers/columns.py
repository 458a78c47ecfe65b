"""Which column of a label table is which, and what its label columns say."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...errors import UserError, unknown
from ..manifest import Manifest
from ..names import folded
from .assembly import split_named
from .sheets import Sheet, read_sheet

# In order of preference, without case, spaces or punctuation.
_NAMES = {
    "image": "image imagepath imagefile imagename imagefilename filepath filename file path oct octimage octpath "
    "images img scan bscan imageid name",
    "fundus": "fundus fundusimage funduspath fundusfile",
    "patient": "patient patientid patientno patientnr patientnumber subject subjectid participant participantid "
    "patientcode patid pid mrn",
    "eye": "eye laterality side",
    "volume": "volume volumeid",
    "split": "split set subset partition",
    "label": "label labels class diagnosis disease",
}
_USUAL = {role: names.split() for role, names in _NAMES.items()}
_NO_FINDINGS = frozenset({"", "sex", "gender", "male", "female"})
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "wahr", "vrai", "verdadero"), True) | dict.fromkeys(
    ("0", "false", "no", "n", "falsch", "faux", "falso"), False
)
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0{1,2}")  # as a column of numbers with a gap in it is often saved
_SHORTENED = re.compile(r"\d[.,]\d+E\+\d\d", re.IGNORECASE)  # a long number that a spreadsheet saved as it showed it


class NoLabels(UserError):
    """The table does not say which column is the target."""


class UnclearLabels(NoLabels):
    """The table seems to hold labels, so its images' folders cannot be taken for the classes."""


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, folded(name))) or name


def _rating(manifest: Manifest, cells: Sequence[str]) -> int:
    keys = set(map(_key, filter(None, cells)))
    given = {**manifest.columns.model_dump(), "label": manifest.label}
    roles = {role for role, name in given.items() if not keys.isdisjoint([_key(name)] if name else _USUAL[role])}
    if roles.isdisjoint(("image", "fundus")):
        return 0
    return len(roles) + (len(keys) > 1)


@dataclass(frozen=True)
class Target:
    labels: list[tuple[str, ...] | None]  # for each row; None where it has no label
    columns: list[int]
    findings: tuple[str, ...] = ()


class Table:
    """A sheet, and the position of each column that has a meaning."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.sheet: Sheet = read_sheet(path, partial(_rating, manifest))
        self._manifest = manifest
        self._keys = [_key(name) for name in self.sheet.header]
        self._missing = set(map(folded, manifest.missing))
        self.roles: dict[str, int] = {}
        for role, given in manifest.columns.model_dump().items():
            if name := given or next((name for name in _USUAL[role] if self._serves(role, name)), None):
                self.roles[role] = self._position(name)

    def has(self, name: str) -> bool:
        return _key(name) in self._keys

    def _serves(self, role: str, name: str) -> bool:
        """Some usual names are common words, which count only where the cells bear them out."""
        if not self.has(name):
            return False
        cells = [cell for cell in self.values(self._position(name)) if cell]
        if role == "split" and name != "split":
            return bool(cells) and all(map(split_named, cells))
        if name == "name":
            return not any(map(self.has, _USUAL["fundus"]))
        return bool(cells) or role != "fundus" or "image" not in self.roles

    def _position(self, name: str) -> int:
        header, path = self.sheet.header, self.sheet.path
        positions = [position for position, key in enumerate(self._keys) if key == _key(name)]
        positions = [position for position in positions if folded(header[position]) == folded(name)] or positions
        if not positions:
            raise unknown(f"column of '{path}':", name, filter(None, header))
        if any(self.sheet.column(other) != self.sheet.column(positions[0]) for other in positions[1:]):
            raise UserError(f"'{path}' has {len(positions)} columns named '{name}'. Rename all but one.")
        return positions[0]

    def values(self, position: int | None) -> list[str]:
        """A column's cells: empty for a missing value, and 7.0 as 7."""
        if position is None:
            return [""] * len(self.sheet.rows)
        cells = self.sheet.column(position)
        plain = {}
        for cell in set(cells):
            whole = _WHOLE_NUMBER.fullmatch(cell)
            plain[cell] = "" if folded(cell) in self._missing else whole[1] if whole else cell
        return [plain[cell] for cell in cells]

    def ids(self, role: str) -> list[str]:
        cells = self.values(self.roles.get(role))
        for (line, _), cell in zip(self.sheet.rows, cells, strict=True):
            if _SHORTENED.fullmatch(cell):
                raise UserError(
                    f"Line {line} of '{self.sheet.path}' has the {role} '{cell}': a spreadsheet cut off its digits. "
                    "Save the original as XLSX, or with that column formatted as text."
                )
        return cells

    def has_target(self) -> bool:
        try:
            self.target()
        except NoLabels:
            return False
        return True

    def target(self) -> Target:
        for name in filter(None, (self._manifest.label, *self._manifest.findings)):
            if not self.has(name):
                raise NoLabels(str(unknown(f"column of '{self.sheet.path}':", name, filter(None, self.sheet.header))))
        if self._manifest.findings:
            return self._findings([self._position(name) for name in self._manifest.findings])
        if self._manifest.label:
            return self._single(self._position(self._manifest.label))
        named = ["label"] if self.has("label") else [name for name in _USUAL["label"] if self.has(name)]
        if len(named) == 1:
            return self._single(self._position(named[0]))
        spare = [n for n, key in enumerate(self._keys) if n not in self.roles.values() and key not in _NO_FINDINGS]
        flags = [position for position in spare if self._holds_flags(position)]
        if len(flags) > 1 and not named:
            return self._findings([self._position(self.sheet.header[position]) for position in flags])
        if len(flags) == len(spare) == 1:
            return self._single(flags[0])
        choices = ", ".join(self.sheet.header[position] for position in spare)
        raise (UnclearLabels if named else NoLabels)(
            f"'{self.sheet.path}' has no column named `label`. Add one, or a 0/1 column for each finding"
            + (f", or pick the target with --label from: {choices}." if spare else ".")
        )

    def _holds_flags(self, position: int) -> bool:
        """A few other values do not make it another kind of column: they are typing errors, and are refused."""
        flags = [_FLAGS.get(cell.lower()) for cell in self.values(position) if cell]
        others = flags.count(None)
        return bool(flags) and (not others or (False in flags and others <= max(1, len(flags) // 20) < len(flags) / 2))

    def _single(self, position: int) -> Target:
        return Target([(cell,) if cell else None for cell in self.values(position)], [position])

    def _findings(self, positions: list[int]) -> Target:
        positions = sorted(positions, key=self.sheet.header.__getitem__)
        names = tuple(self.sheet.header[position] for position in positions)
        labels = [
            None if None in row else tuple(name for name, present in zip(names, row, strict=True) if present)
            for row in zip(*map(self._flags, positions), strict=True)
        ]
        return Target(labels, positions, names)

    def _flags(self, position: int) -> list[bool | None]:
        cells, name, path = self.values(position), self.sheet.header[position], self.sheet.path
        for (line, _), cell in zip(self.sheet.rows, cells, strict=True):
            if cell and cell.lower() not in _FLAGS:
                raise UnclearLabels(
                    f"Line {line} of '{path}' has '{cell}' for the finding '{name}'. Write 0 or 1, "
                    "or pick one label column with --label, or list the `findings` in a manifest."
                )
        flags = [_FLAGS.get(cell.lower()) for cell in cells]
        if None in flags and False not in flags:
            raise UnclearLabels(
                f"The label column '{name}' of '{path}' has empty cells and no 0. "
                "An empty cell means not graded: write 0 where the finding is absent."
            )
        return flags
