"""Which column of a label table is which, and what its label columns say."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

from ....support.errors import UserError, unknown
from ....support.wording import listed
from ...dataset import Origin
from ...names import PATIENT_WORDS, folded, split_named, words_in
from ..layout import are_diagnoses
from ..manifest import Manifest
from ..visits import visits_in_cells
from .image_column import column_of_starts, image_column, names_images
from .lists import lists_in
from .locating import FRAME, Locator
from .sheets import Formula, NotALabelTable, Sheet, is_image_name

# In order of preference, without case, spaces or punctuation.
_NAMES = {
    "image": "image imagepath imagefile imagename imagefilename filepath filename file path oct octimage octpath "
    "images img scan bscan imageid name",
    "fundus": "fundus fundusimage funduspath fundusfile",
    "eye": "eye laterality side odos osod rl lr",
    "volume": "volume volumeid",
    "split": "split set subset partition",
    "label": "label labels class diagnosis disease",
}
_USUAL = {role: names.split() for role, names in _NAMES.items()}
_PATIENT_ENDING = "id|no|nr|num|number|code|key|identifier|hash"
_PATIENT = (  # in order of preference
    re.compile(rf"({PATIENT_WORDS})({_PATIENT_ENDING})?|pid"),
    re.compile(rf".*({PATIENT_WORDS}|patienten|subj)({_PATIENT_ENDING})|(pat|pt|nhs|hospital)({_PATIENT_ENDING})"),
    re.compile(rf"id({PATIENT_WORDS})|patientname"),
)
_OCCASION = "visit|exam|examination|scan|study|acquisition|image|imaging|oct|capture|session|encounter|appointment"
_VISIT = (  # names before dates
    re.compile(
        r"(a?visit[ea]?|vis|session|timepoint|followup|encounter|event)(id|no|nr|num|number|name|code|label)?"
        r"|redcapeventname|week|month"
    ),
    re.compile(rf"({_OCCASION})?(date|datetime|datum|fecha)|date(of)?({_OCCASION})|untersuchungsdatum"),
)
_RECORD = re.compile(rf"(record|medicalrecord|chart|eye)({_PATIENT_ENDING})|record")
_MAYBE_PATIENT = re.compile(rf"{_RECORD.pattern}|(study|case)({_PATIENT_ENDING})|case|id")
_FORM_STATUS = re.compile(r".*complete|(is)?(graded|reviewed|annotated|labell?ed|done)")
_UNFINISHED = frozenset({"", "0", "incomplete", "false", "no", "n"})
_GRADER_OR_SIDE = re.compile(r"(grader|reader|rater|annotator|observer|expert)(\w?|id)|(is)?(train|test|val|valid)")
_LIKE_A_LABEL = frozenset({"label", "class", "diagnosis", "dx", "disease", "grade", "stage"})
_MOST_STUDIES = 8  # a `study_id` with more values numbers people
_DITTO = frozenset({"ditto", "same", '"', "''", "〃"})
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?-[A-Z][a-z]{2}")
_NO_FINDINGS = frozenset({"", "sex", "gender", "male", "female"})
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "checked", "wahr", "vrai", "verdadero"), True) | dict.fromkeys(
    ("0", "false", "no", "n", "unchecked", "falsch", "faux", "falso"), False
)
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0{1,2}")  # as a column of numbers with a gap in it is often saved
_FILE_PROPERTY = re.compile(
    r"\b[0-9a-fA-F]{32,}\b|\(?\b(?:image|application)/[\w+-]+(?![\w./+-])\)?|(?<!\S)\d[\d,.]* ?(?:bytes|[kKMG]i?B)\b\.?"
    r"|^-[-rwx]{9}.*\d\d:\d\d|(?<!\S)[\d./-]{8,10}[ T]\d\d:\d\d\S*"
)
_SHORTENED = re.compile(r"\d[.,]\d+E\+\d\d", re.IGNORECASE)  # a long number that a spreadsheet saved as it showed it


class NoLabels(UserError):
    """The table does not say which column is the target."""


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    """A remark in brackets does not count, as in `Eye (OD/OS)`."""
    return "".join(filter(str.isalnum, folded(re.sub(r"(?<=\w)\s*[(\[].*[)\]]$", "", name)))) or name


def known_names(manifest: Manifest, cells: Sequence[str]) -> int:
    """How many roles the cells of a row would fill, were it the header."""
    keys = set(map(_key, filter(None, cells)))
    given = {**manifest.columns.model_dump(), "label": manifest.label}
    return sum(_key(name) in keys if name else bool(_usual_names(role, keys)) for role, name in given.items())


def _usual_names(role: str, keys: Collection[str]) -> list[str]:
    """Those of a header's names that are usual for a role, the likeliest first."""
    if role == "patient":
        return [key for pattern in _PATIENT for key in keys if pattern.fullmatch(key)]
    if role == "visit":
        return [key for pattern in _VISIT for key in keys if pattern.fullmatch(key)]
    return [name for name in _USUAL[role] if name in keys]


@dataclass(frozen=True)
class Target:
    labels: list[tuple[str, ...] | None]  # for each row; None where it has no label
    columns: list[int]
    findings: tuple[str, ...] = ()


class Table:
    """A sheet that names images, and the position of each column that has a meaning."""

    def __init__(self, sheet: Sheet, manifest: Manifest, folder: str, locator: Locator) -> None:
        """`folder` is where its images are looked for."""
        self.sheet, self.folder, self._locator = sheet, folder, locator
        self._manifest = manifest
        self._keys = [_key(name) for name in sheet.header]
        self._missing = set(map(folded, manifest.missing))
        self._require_header()
        given = {role: name for role, name in manifest.columns.model_dump().items() if name}
        if not all(map(self.has, given.values())) and not any(names_images(sheet, n) for n in range(len(self._keys))):
            raise NotALabelTable(str(self._unknown(next(name for name in given.values() if not self.has(name)))))
        self.roles = {role: self._position(name) for role, name in given.items()}
        stated = manifest.columns.model_fields_set
        for role in ("fundus", "patient", "eye", "volume"):
            if role not in stated and (
                name := next((n for n in _usual_names(role, self._keys) if self._serves(role, n)), None)
            ):
                self.roles[role] = self._position(name)
        if "visit" not in stated and (position := self._visit_column()) is not None:
            self.roles["visit"] = position
        splits = [] if "split" in stated else self._split_columns()
        if splits:
            self.roles["split"] = splits[0]
        if "image" not in self.roles and all(map(self.has, ("image", "predicted", "file"))):
            self.roles["image"] = self._position("file")  # in a table of `predict`, only this is relative to the table
        if "image" not in self.roles and (position := self._image_column()) is not None:
            self.roles["image"] = position
        if self.roles.keys().isdisjoint(("image", "fundus")):
            raise self._names_no_image()
        if self._fault:
            raise UserError(self._fault)
        if len({tuple(map(split_named, self.values(position))) for position in splits}) > 1:
            names = [sheet.header[position] for position in splits]
            raise UserError(
                f"The columns {listed(names)} of '{sheet.path}' give different splits. Pick one in a manifest, with "
                f"`columns: {{split: {names[0]}}}`, or none, with `columns: {{split: null}}`."
            )

    def find(self, cell: str) -> list[str]:
        """The ids of the files, frames or folders that a cell can mean."""
        if found := self._locator.find(cell, self.folder):
            return found
        frame = FRAME.fullmatch(cell)
        return [f"{name}#{frame[2]}" for name in self._locator.find(frame[1], self.folder)] if frame else []

    @cached_property
    def names_starts(self) -> bool:
        """Whether the cells that name the images are only the starts of their names."""
        return "image" in self.roles and not any(map(self.find, filter(None, self.sheet.column(self.roles["image"]))))

    @cached_property
    def _fault(self) -> str | None:
        """Why the rows cannot be trusted. A formula without a value does no harm in a column that is not needed."""
        for line, cells in self.sheet.rows:
            for position in (n for n, cell in enumerate(cells) if isinstance(cell, Formula)):
                name, key = self.sheet.header[position], self._keys[position]
                known = known_names(self._manifest, [name]) or _MAYBE_PATIENT.fullmatch(key)
                if known or name in self._manifest.findings or not self.label_columns:
                    return (
                        f"Line {line} of '{self.sheet.path}' has the formula {cells[position]:.80} for '{name}', and "
                        "no value for it. Open the table in a spreadsheet program, and save it again."
                    )
        return self.sheet.fault

    def _split_columns(self) -> list[int]:
        """The column `split`; or else each whose cells are mostly the names of splits, under any header."""
        if self.has("split") and any(self.values(self._position("split"))):
            return [self._position("split")]
        found = []
        for position, key in enumerate(self._keys):
            if key in map(_key, self.label_columns) or not any(map(split_named, self.sheet.column(position)[:1000])):
                continue
            splits = [split_named(cell) for cell in self.values(position) if cell]
            several = len(set(splits) - {None}) > 1 or (key in _USUAL["split"] and None not in splits)
            if several and 2 * splits.count(None) < len(splits):
                found.append(position)
        return [position for position in found if self._keys[position] in _USUAL["split"]][:1] or found

    def _visit_column(self) -> int | None:
        """Of several, the one that tells most visits apart: `follow-up` may stand beside many dates."""
        patients = self.values(self.roles.get("patient"))
        positions = [self._keys.index(name) for name in _usual_names("visit", self._keys)]
        return max(
            (position for position in positions if any(self.values(position))),
            key=lambda n: len(
                {pair for pair in zip(patients, visits_in_cells(self.values(n)), strict=True) if pair[1]}
            ),
            default=None,
        )

    def _require_header(self) -> None:
        header, top = self.sheet.header, [cells for _, cells in self.sheet.rows[:20]]
        nameless = not known_names(self._manifest, header) and not self.split_in_name
        if nameless and 2 * sum(map(self._only_describes_a_file, [header, *top])) > len(top) + 1:
            raise NotALabelTable(f"'{self.sheet.path}' only lists files. Give a table with a header and labels.")
        listing = sum(any(map(is_image_name, cells)) for cells in top) >= len(top) / 2
        if listing and any(is_image_name(cell) and self.find(cell) for cell in header):
            raise UserError(
                f"'{self.sheet.path}' names images, and has no header row. It starts: {' | '.join(header):.200}. "
                "Add a row that names the columns, such as `image`, `label` and `patient`."
            )

    def _only_describes_a_file(self, cells: Sequence[str]) -> bool:
        """Whether a row has a file's name, and else only its checksum, type, size or time."""
        line = " ".join(cells)
        rest = _FILE_PROPERTY.sub("", line).strip()
        if is_image_name(rest):
            return " " not in rest or rest != line.strip() or bool(self.find(rest))
        files = [self._locator.base / name for cell in filter(is_image_name, cells) for name in self.find(cell)]
        return len(cells) == 2 and any(file.is_file() and str(file.stat().st_size) in cells for file in files)

    def _image_column(self) -> int | None:
        by_name = [self._position(name) for name in _USUAL["image"] if self.has(name)]
        labels = {*_USUAL["label"], *map(_key, (self._manifest.label or "", *self._manifest.findings))} - {""}
        taken = {position for role, position in self.roles.items() if role not in ("patient", "visit", "volume")}
        candidates = [n for n, key in enumerate(self._keys) if n not in taken and key not in labels]
        by_name = [position for position in by_name if position in candidates]
        plain_names = [position for position in by_name if self._keys[position] != "name"]  # a list of classes has one
        if "fundus" in self.roles:  # a column of patients may name the folders of the photographs
            candidates = [n for n in candidates if n in plain_names or names_images(self.sheet, n)]
        of_cases = [*plain_names, *(self.roles[role] for role in ("patient", "volume") if role in self.roles)]
        count_scans = partial(self._locator.count, self.folder)
        position = image_column(self.sheet, self.find, count_scans, candidates, by_name, of_cases)
        if position is not None or "fundus" in self.roles or any(names_images(self.sheet, n) for n in candidates):
            return position
        ids = [*of_cases, *(n for n, key in enumerate(self._keys) if _MAYBE_PATIENT.fullmatch(key))]
        return column_of_starts(self.sheet, partial(self._locator.starting_with, folder=self.folder), ids)

    def _names_no_image(self) -> UserError:
        """A table of labels whose images are all absent was still meant to be used."""
        sheet = self.sheet
        if self._fault and known_names(self._manifest, sheet.header) > 1:
            return UserError(self._fault)
        if not sheet.rows:
            lack = "a header and no rows" if sheet.header else "no header row"
            return NotALabelTable(f"'{sheet.path}' has {lack}. It needs one row for each image, under a header.")
        for position, key in enumerate(self._keys):
            is_usual = key in _USUAL["image"] and key not in ("name", "images")
            if names_images(sheet, position) or (is_usual and self.label_columns):
                return UserError(
                    f"No image that '{sheet.path}' names can be found, such as "
                    f"'{next(filter(None, sheet.column(position)), ''):.200}'. Write the paths relative to the table, "
                    "with the suffix that the files have."
                )
        return NotALabelTable(
            f"No column of '{sheet.path}' names an image that can be found. Its header is: "
            f"{' | '.join(sheet.header):.200}. Add a column `image`, with paths relative to the table."
        )

    def _unknown(self, name: str) -> UserError:
        return unknown(f"column of '{self.sheet.path}':", name, filter(None, self.sheet.header))

    @property
    def split_in_name(self) -> str | None:
        words = re.split(r"[\W_]+", self.sheet.title or self.sheet.path.stem)
        return next(filter(None, map(split_named, words)), None)

    def origin(self, *positions: int) -> Origin:
        names = listed([f"'{self.sheet.header[position]}'" for position in positions], 12)
        return Origin("a table", f"the column{'s' if len(positions) > 1 else ''} {names} of {self.sheet.name}")

    def has(self, name: str) -> bool:
        return _key(name) in self._keys

    def _serves(self, role: str, name: str) -> bool:
        """Some usual names are common words, which count only where the cells bear them out."""
        cells = [cell for cell in self.values(self._position(name)) if cell]
        return bool(cells) and not (
            role == "patient" and all(cell.isalpha() and cell.lower() in _FLAGS for cell in cells)
        )

    def _position(self, name: str) -> int:
        header, path = self.sheet.header, self.sheet.path
        positions = [position for position, key in enumerate(self._keys) if key == _key(name)]
        positions = [position for position in positions if folded(header[position]) == folded(name)] or positions
        if not positions:
            raise self._unknown(name)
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
        if 0 < sum(bool(_DATE.fullmatch(cell)) for cell in cells) < sum(map(bool, cells)) and role == "patient":
            raise UserError(
                f"'{self.sheet.path}' has the patient '{next(filter(_DATE.fullmatch, cells))}': a spreadsheet took "
                "an id for a date. Type the ids again, in a column that is formatted as text."
            )
        return ["" if folded(cell) in _DITTO else cell for cell in cells]

    def links(self) -> list[tuple[str, ...]]:
        """For each row, names that may be its patient's.

        They come from a column such as `record_id`, or from the row above where each id is typed only once.
        """
        patients = self.ids("patient")
        typed = list(filter(None, patients))
        if not typed:
            keys = sorted(filter(_MAYBE_PATIENT.fullmatch, self._keys), key=lambda key: key == "id")
            patients = next(filter(None, map(self._people_in, keys)), patients)
        elif len(typed) == len(set(typed)):
            for row in range(1, len(patients)):
                patients[row] = patients[row] or patients[row - 1]
        return [(name,) if name else () for name in patients]

    def _people_in(self, key: str) -> list[str]:
        """A column's cells, unless they name a few studies or number the rows."""
        cells = self.values(self._keys.index(key))
        count = len(set(cells) - {""})
        if _RECORD.fullmatch(key):
            return cells if count else []
        return cells if count > _MOST_STUDIES and (key != "id" or count < sum(map(bool, cells))) else []

    @cached_property
    def columns_of_diagnoses(self) -> list[int]:
        """Spare columns that look like a label, by their header or their cells."""
        return [
            position
            for position in self.spare_columns
            if position not in self.flag_columns
            and len(values := set(self.values(position)) - {""}) > 1
            and (_LIKE_A_LABEL.intersection(words_in(self.sheet.header[position])) or are_diagnoses(values))
        ]

    @cached_property
    def label_columns(self) -> list[str]:
        """The columns that the user, or their own header, says are the target."""
        if asked := [name for name in (self._manifest.label, *self._manifest.findings) if name]:
            return asked if any(map(self.has, asked)) else []
        return ["label"] if self.has("label") else [name for name in _USUAL["label"] if self.has(name)]

    @cached_property
    def spare_columns(self) -> list[int]:
        return [n for n, key in enumerate(self._keys) if n not in self.roles.values() and key not in _NO_FINDINGS]

    @cached_property
    def flag_columns(self) -> list[int]:
        others = (_FORM_STATUS, _GRADER_OR_SIDE)
        spare = (n for n in self.spare_columns if not any(kind.fullmatch(self._keys[n]) for kind in others))
        return [position for position in spare if self._holds_flags(position)]

    def target(self) -> Target:
        """The rows' labels. A form that nobody has filled in is exported as zeros, and gives none."""
        target = self._target()
        after = range(max(target.columns) + 1, len(self._keys))
        status = self.values(next((n for n in after if _FORM_STATUS.fullmatch(self._keys[n])), None))
        if _UNFINISHED.issuperset(map(folded, status)):  # then nobody uses that column
            return target
        labels = [
            None
            if folded(state) in _UNFINISHED and all(_FLAGS.get(folded(name)) is False for name in own or ())
            else own
            for state, own in zip(status, target.labels, strict=True)
        ]
        return replace(target, labels=labels)

    def _target(self) -> Target:
        for name in filter(None, (self._manifest.label, *self._manifest.findings)):
            if not self.has(name):
                raise NoLabels(str(self._unknown(name)))
        if self._manifest.findings:
            return self._findings([self._position(name) for name in self._manifest.findings])
        if not self._manifest.label and not self.has("label") and self.has("labelled_among"):  # as `label` writes
            cells = set(self.values(self._position("labelled_among"))) - {""}
            if positions := {self._position(name) for cell in cells for name in cell.split("|")}:
                return self._findings(list(positions))
        named, spare, flags = self.label_columns, self.spare_columns, self.flag_columns
        if len(named) == 1:
            return self._single(self._position(named[0]))
        if len(flags) > 1 and not named and not self.columns_of_diagnoses:
            return self._findings([self._position(self.sheet.header[position]) for position in flags])
        if len(flags) == len(spare) == 1:
            return self._single(flags[0])
        choices = ", ".join(self.sheet.header[position] for position in spare)
        raise NoLabels(
            f"'{self.sheet.path}' has no column named `label`. Add one, or a 0/1 column for each finding"
            + (f", or pick the target with --label from: {choices}." if spare else ".")
        )

    def _holds_flags(self, position: int) -> bool:
        """A few other values do not make it another kind of column: they are typing errors, and are refused."""
        flags = [_FLAGS.get(cell.lower()) for cell in self.values(position) if cell]
        if len(flags) == len(self.sheet.rows) >= 10 and all(flags):  # such as consent
            return False
        others = flags.count(None)
        return bool(flags) and (not others or (False in flags and others <= max(1, len(flags) // 20) < len(flags) / 2))

    def _single(self, position: int) -> Target:
        cells = self.values(position)
        spellings = {cell.lower() for cell in cells if cell}
        if len(spellings) > 2 and spellings <= _FLAGS.keys():  # as 1 in one row and TRUE in the next
            cells = [cell and str(int(_FLAGS[cell.lower()])) for cell in cells]
        lists = lists_in(list(filter(None, cells)), self._manifest, self.origin(position))
        several = any(len(names) != 1 for names in lists.values()) or self._manifest.separator
        findings = tuple(sorted({name for names in lists.values() for name in names})) if several else ()
        return Target([lists.get(cell) for cell in cells], [position], findings)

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
                raise NoLabels(
                    f"Line {line} of '{path}' has '{cell}' for the finding '{name}'. Write 0 or 1, "
                    "or pick one label column with --label, or list the `findings` in a manifest."
                )
        flags = [_FLAGS.get(cell.lower()) for cell in cells]
        if None in flags and False not in flags:
            raise NoLabels(
                f"The label column '{name}' of '{path}' has empty cells and no 0. "
                "An empty cell means not graded: write 0 where the finding is absent."
            )
        return flags
