"""Which column of a table plays which role, and which holds the labels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ....support.errors import UserError
from ....support.wording import listed
from ...gradings import NAMES, REMOVED, SLICE, Layout, is_bookkeeping, is_from_the_page, names_in, which_labels
from ...names import folded, split_named, words_in
from ..manifest import Columns, TableEntry
from ..tables.headers import ID_WORDS, key_of, known_names, usual_keys
from ..tables.sheets import NotALabelTable, is_image_name
from ..tables.table import FLAGS, UNFINISHED, NoLabels, Table
from ..visits import visits_in_cells
from .folders import are_diagnoses
from .image_column import column_of_starts, image_column, names_images

_RECORD = re.compile(rf"(record|medicalrecord|chart|eye)({ID_WORDS})|record")
_MAYBE_PATIENT = re.compile(rf"{_RECORD.pattern}|(study|case)({ID_WORDS})|case|id")
_MEASURED = re.compile(r"\d\d?[.,]\d+( ?mm.{1,2})?")
_CUBIC = re.compile(r"mm\^?[3³]|\b[nuµμ]l\b")
_MOST_STUDIES = 8  # a `study_id` with more values numbers people
_FORM_STATUS = re.compile(r".*complete|(is)?(graded|reviewed|annotated|labell?ed|done)")
_NO_FINDING = re.compile(
    rf"{_FORM_STATUS.pattern}|(grader|reader|rater|annotator|observer|expert)(\w?|id)|(is)?(train|test|val|valid)"
)
_NO_TARGET = frozenset({"", "sex", "gender", "male", "female", key_of(SLICE)})
_LIKE_A_LABEL = frozenset({"label", "class", "diagnosis", "dx", "disease", "grade", "stage"})
_FILE_PROPERTY = re.compile(  # a checksum, a media type, a size, the start of a line of `ls -l`, or a time
    r"\b[0-9a-fA-F]{32,}\b|\(?\b(?:image|application)/[\w+-]+(?![\w./+-])\)?|(?<!\S)\d[\d,.]* ?(?:bytes|[kKMG]i?B)\b\.?"
    r"|^-[-rwx]{9}.*\d\d:\d\d|(?<!\S)[\d./-]{8,10}[ T]\d\d:\d\d\S*"
)


class Candidate(Table):
    """A table whose entry may be incomplete. `infer_roles` fills in `roles`, and `completed` gives the whole entry."""

    def infer_roles(self) -> None:
        """Find the columns that the entry does not state. Raises `NotALabelTable` if none names images."""
        self._require_header()
        try:
            roles = self.roles
        except NoLabels as error:  # a column that is stated is absent
            raise (error if self._names_images else NotALabelTable(str(error))) from None
        for role in ("fundus", "patient", "eye", "volume", "visit", "split", "image"):
            if not self.entry.columns.states(role) and (position := self._column_for(role)) is not None:
                roles[role] = position
        if roles.keys().isdisjoint(("image", "fundus")):
            raise self._names_no_image()
        if self.sheet.fault:
            raise UserError(self.sheet.fault)

    def completed(self, *, gives_labels: bool, labelled: bool) -> TableEntry:
        """The entry with its columns and labels stated. Unless the data must be `labelled`, unclear labels are none."""
        try:
            targets, findings = self._targets() if gives_labels else ([], False)
            inferred = {"links": self._links_column(), "graded": self._status_column(targets)}
            roles = {role: n for role, n in inferred.items() if not self.entry.columns.states(role)} | self.roles
            columns = Columns(**{role: self._name(roles.get(role)) for role in Columns.model_fields})
            names = tuple(map(self._name, sorted(targets)))
            label = names[0] if names and not findings else None
            entry = self.entry.changed(columns=columns, label=label, findings=names if findings else ())
            replace(self, entry=entry).labels()
        except NoLabels:
            if labelled:
                raise
            return self.completed(gives_labels=False, labelled=True)
        may_be_joined = not (self._is_from_the_page or self.manifest.states("separator") or self.manifest.regression)
        if labelled and label and may_be_joined:
            self._require_unjoined(targets[0])
        return entry

    @cached_property
    def _is_from_the_page(self) -> bool:
        """Whether `label` wrote the table. It writes one class a cell, or a 0/1 column for each finding."""
        return is_from_the_page(self.sheet.header)

    @cached_property
    def _page_findings(self) -> list[int]:
        """The positions of the page's findings, whatever they are called: those it states, or those before `split`."""
        if self.has("label") or not (self._is_from_the_page or self.has(NAMES)):
            return []
        if self.has(NAMES) and (names := names_in(self.values(self.position(NAMES)))):
            return [self.position(name) for name in names if self.has(name)]
        return list(filter(self._holds_flags, range(self.position("split") if self.has("split") else 0)))

    @cached_property
    def _page_bookkeeping(self) -> list[int]:
        return [n for n, name in enumerate(self.sheet.header) if self._is_from_the_page and is_bookkeeping(name)]

    @cached_property
    def _keys_of_facts(self) -> list[str]:
        """The keys, with none for the page's findings and bookkeeping, which play no role whatever they are called."""
        return [
            "" if n in self._page_findings or n in self._page_bookkeeping else key for n, key in enumerate(self.keys)
        ]

    def which_labels(self, entry: TableEntry) -> Iterator[str]:
        """Sentences on which answers are learned, if the table and the completed entry's labels are the page's."""
        keys, targets = list(map(folded, self.sheet.header)), list(map(folded, entry.targets))
        if self._is_from_the_page and set(targets) == ({keys[n] for n in self._page_findings} or {"label"}):
            layout = Layout(targets, [f"{REMOVED}label"], set(map(folded, self.manifest.missing)))
            yield from which_labels([layout.read(dict(zip(keys, cells, strict=True))) for _, cells in self.sheet.rows])

    def _name(self, position: int | None) -> str | None:
        """A column's header, or its number if that is empty or is an earlier column's too."""
        if position is None:
            return None
        name, earlier = self.sheet.header[position], map(folded, self.sheet.header[:position])
        return name if name and folded(name) not in earlier else f"#{position + 1}"

    @property
    def split_in_name(self) -> str | None:
        return next(filter(None, map(split_named, re.split(r"[\W_]+", self.sheet.title or self.sheet.path.stem))), None)

    @property
    def _names_images(self) -> bool:
        return any(names_images(self, position) for position in range(len(self.keys)))

    def _known_names(self) -> int:
        return known_names({**dict(self.entry.columns), "label": self.entry.label}, self.sheet.header)

    def _require_header(self) -> None:
        header, top = self.sheet.header, [cells for _, cells in self.sheet.rows[:20]]
        nameless = not self._known_names() and not self.split_in_name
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
        files = [self.locator.base / name for cell in filter(is_image_name, cells) for name in self.find(cell)]
        return len(cells) == 2 and any(file.is_file() and str(file.stat().st_size) in cells for file in files)

    def _names_no_image(self) -> UserError:
        """The reason to give. A table of labels whose images are all absent was still meant to be used."""
        sheet = self.sheet
        if sheet.fault and self._known_names() > 1:
            return UserError(sheet.fault)
        if not sheet.rows:
            lack = "a header and no rows" if sheet.header else "no header row"
            return NotALabelTable(f"'{sheet.path}' has {lack}. It needs one row for each image, under a header.")
        usual = set(usual_keys("image", self.keys)) - {"name", "images"}
        for position, key in enumerate(self.keys):
            if names_images(self, position) or (key in usual and self.label_columns):
                return (NotALabelTable if self._is_from_the_page else UserError)(  # its few scans may be deleted
                    f"No image that '{sheet.path}' names can be found, such as "
                    f"'{next(filter(None, self.values(position)), ''):.200}'. Write the paths relative to the table, "
                    "with the suffix that the files have."
                )
        return NotALabelTable(
            f"No column of '{sheet.path}' names an image that can be found. Its header is: "
            f"{' | '.join(sheet.header):.200}. Add a column `image`, with paths relative to the table."
        )

    def _column_for(self, role: str) -> int | None:
        if role in ("image", "split"):
            return self._image_column() if role == "image" else self._split_column()
        if role == "visit":  # the one that tells most visits apart: `follow-up` may stand beside many dates
            filled = [n for n in map(self.keys.index, usual_keys(role, self._keys_of_facts)) if any(self.values(n))]
            return max(filled, key=self._count_visits, default=None)
        for position in map(self.position, usual_keys(role, self._keys_of_facts)):
            cells = set(self.values(position)) - {""}
            if role == "volume" and self._measures_a_volume(position, cells):
                continue
            if cells and not (role == "patient" and all(cell.isalpha() and cell.lower() in FLAGS for cell in cells)):
                return position
        return None

    def _measures_a_volume(self, position: int, cells: set[str]) -> bool:
        """Whether a column `volume` holds sizes, as a device reports the macula's, and so names no stack of slices."""
        is_asked_for = self.keys[position] in map(key_of, self.entry.targets)
        has_decimals = 2 * sum(bool(_MEASURED.fullmatch(cell)) for cell in cells) > len(cells)
        has_a_unit = bool(_CUBIC.search(folded(self.sheet.header[position])))
        return self.keys[position] == "volume" and (is_asked_for or has_decimals or has_a_unit)

    def _count_visits(self, position: int) -> int:
        pairs = zip(self.values(self.roles.get("patient")), visits_in_cells(self.values(position)), strict=True)
        return len({pair for pair in pairs if pair[1]})

    def _split_column(self) -> int | None:
        """The column `split`; or else the one whose cells are mostly the names of splits, under any header."""
        if self.has("split") and any(self.values(self.position("split"))):
            return self.position("split")
        found = {}
        for position, key in enumerate(self.keys):
            if (
                position not in self._page_bookkeeping
                and key not in map(key_of, self.label_columns)
                and any(map(split_named, self.sheet.column(position)[:1000]))
            ):
                splits = [split_named(cell) for cell in self.values(position) if cell]
                usual, several = usual_keys("split", [key]), len(set(splits) - {None}) > 1
                if 2 * splits.count(None) < len(splits) and (several or (usual and None not in splits)):
                    if usual:
                        return position
                    found[position] = tuple(splits)
        if len(set(found.values())) > 1 and self._names_images:
            names = [self.sheet.header[position] for position in found]
            raise UserError(
                f"The columns {listed(names)} of '{self.sheet.path}' give different splits. Pick one in a manifest, "
                f"with `columns: {{split: {names[0]}}}`, or none, with `columns: {{split: null}}`."
            )
        return next(iter(found), None)

    def _image_column(self) -> int | None:
        if all(map(self.has, ("image", "predicted", "file"))):
            return self.position("file")  # in a table of `predict`, only this is relative to the table
        labels = {*usual_keys("label", self.keys), *map(key_of, self.entry.targets)}
        taken = {position for role, position in self.roles.items() if role in ("fundus", "eye", "split")}
        taken |= {*self._page_findings, *self._page_bookkeeping}
        free = [n for n, key in enumerate(self.keys) if n not in taken and key not in labels]
        usual = [position for position in map(self.position, usual_keys("image", self.keys)) if position in free]
        plain = [position for position in usual if self.keys[position] != "name"]  # a list of classes has a `name`
        if "fundus" in self.roles:  # a column of patients may name the folders of the photographs
            free = [n for n in free if n in plain or names_images(self, n)]
        of_cases = [*plain, *(self.roles[role] for role in ("patient", "volume") if role in self.roles)]
        position = image_column(self, free, usual, of_cases)
        if position is not None or "fundus" in self.roles or any(names_images(self, n) for n in free):
            return position
        ids = [position for position, key in enumerate(self.keys) if _MAYBE_PATIENT.fullmatch(key)]
        return column_of_starts(self, of_cases + ids)

    def _links_column(self) -> int | None:
        """Where no column has patients: one such as `record_id`, unless it names a few studies or numbers the rows."""
        keys = [] if any(self.ids("patient")) else filter(_MAYBE_PATIENT.fullmatch, self._keys_of_facts)
        for key in sorted(keys, key=lambda key: key == "id"):
            cells = list(filter(None, self.values(self.keys.index(key))))
            many = len(set(cells)) > _MOST_STUDIES and (key != "id" or len(set(cells)) < len(cells))
            if many or (cells and _RECORD.fullmatch(key)):
                return self.keys.index(key)
        return None

    def _status_column(self, targets: Sequence[int]) -> int | None:
        """The first after the labels that says whether their form was filled in, if anybody uses it."""
        after = range(max(targets, default=len(self.keys)) + 1, len(self.keys))
        position = next((n for n in after if _FORM_STATUS.fullmatch(self._keys_of_facts[n])), None)
        return None if UNFINISHED.issuperset(map(folded, self.values(position))) else position

    @property
    def _states_labels(self) -> bool:
        return self.entry.states("label") or bool(self.entry.findings)

    @cached_property
    def label_columns(self) -> Sequence[str]:
        """The columns that the entry, or their own header, says are the target."""
        if self._states_labels:
            return self.entry.targets if any(map(self.has, self.entry.targets)) else []
        return ["label"] if self.has("label") else usual_keys("label", self._keys_of_facts)

    @cached_property
    def spare_columns(self) -> list[int]:
        used = {position for role, position in self.roles.items() if role not in ("links", "graded")}
        used.update(self._page_bookkeeping)
        return [n for n, key in enumerate(self.keys) if n not in used and key not in _NO_TARGET]

    @cached_property
    def flag_columns(self) -> list[int]:
        """The spare columns of yes and no. There are none if the entry says that it has no labels."""
        spare = [] if self._states_labels and not self.entry.targets else self.spare_columns
        named = [n for n in spare if not _NO_FINDING.fullmatch(self.keys[n]) or n in self._page_findings]
        return list(filter(self._holds_flags, named))

    @cached_property
    def columns_of_diagnoses(self) -> list[int]:
        """The spare columns that look like a label, by their header or their cells."""
        others = {n: set(self.values(n)) - {""} for n in self.spare_columns if n not in self.flag_columns}
        by_header = {n for n in others if _LIKE_A_LABEL.intersection(words_in(self.sheet.header[n]))}
        return [n for n, cells in others.items() if len(cells) > 1 and (n in by_header or are_diagnoses(cells))]

    def _holds_flags(self, position: int) -> bool:
        """Whether a column is of yes and no. A few other values are typing errors, which the reader refuses."""
        flags = [FLAGS.get(cell.lower()) for cell in self.values(position) if cell]
        if len(flags) == len(self.sheet.rows) >= 10 and all(flags):  # such as consent
            return False
        others = flags.count(None)
        return bool(flags) and (not others or (False in flags and others <= max(1, len(flags) // 20) < len(flags) / 2))

    def _targets(self) -> tuple[list[int], bool]:
        """The positions of the columns to learn, and whether they are findings."""
        if self.entry.targets:
            return self.targets, bool(self.entry.findings)
        if not self._states_labels and self.has(NAMES) and self._page_findings:
            return list(map(self.position, names_in(self.values(self.position(NAMES))))) or self._page_findings, True
        if len(self.label_columns) == 1:
            return [self.position(self.label_columns[0])], False
        spare, flags = self.spare_columns, self.flag_columns
        several = len(flags) > 1 and not self.label_columns and not self.columns_of_diagnoses
        if several or len(flags) == len(spare) == 1:
            return [self.position(self.sheet.header[position]) for position in flags], several
        choices = ", ".join(self.sheet.header[position] for position in spare)
        raise NoLabels(
            f"'{self.sheet.path}' has no column named `label`. Add one, or a 0/1 column for each finding"
            + (f", or pick the target with --label from: {choices}." if spare else ".")
        )

    def _require_unjoined(self, position: int) -> None:
        """Refuse `fluid;drusen` beside `fluid` and `drusen`: it may be two findings, or a third class."""
        cells = set(self.values(position)) - {""}
        known, stated = set(map(folded, cells)), set(map(folded, [*self.manifest.classes, *self.manifest.order]))
        for cell, separator in ((cell, each) for cell in sorted(cells) for each in "|;," if each in cell):
            if folded(cell) not in stated and known.issuperset(map(folded, cell.split(separator))):
                raise UserError(
                    f"The label '{cell}' in {self.origin(position)} joins other labels. If they are findings, give a "
                    f"manifest with `separator: '{separator}'`; if it is a class, one with `separator: null`."
                )
