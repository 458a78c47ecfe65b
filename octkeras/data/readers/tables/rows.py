"""From the rows of a label table to cases."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ....support.errors import UserError
from ...dataset import Case, Omission
from ...names import eye_named, folded, split_named, without_side
from ..assembly import commonest_spellings
from ..discovery import cases_in, list_folder
from ..identity import FOLDER_NAMES, FOLDERS_IN_A_TABLE, with_identities
from ..visits import is_same_visit, visits_in_cells
from ..xml_exports import with_xml_facts
from .columns import NoLabels, Table, Target
from .locating import FRAME, Locator


class Ids:
    """Patients and volumes as all the tables of a data set name them."""

    def __init__(self, tables: Sequence[Table]) -> None:
        patients, volumes = ([cell for table in tables for cell in table.ids(role)] for role in ("patient", "volume"))
        sides = {cell: without_side(cell) for cell in set(patients) - {""}}
        of_eyes = {eye for _, eye in sides.values()} == {"OD", "OS"}  # else the letter may be a part of the id
        self._sides = sides if of_eyes else {}
        patients = [self._sides.get(cell, (cell,))[0] for cell in patients]
        self._spelled = commonest_spellings(patients + volumes)
        self._owners = defaultdict(set)
        for patient, volume in zip(patients, volumes, strict=True):
            self._owners[self._spelled[volume]].add(self._spelled[patient])

    def of(self, patient: str, volume: str) -> tuple[str | None, str | None, str | None]:
        """From a row's two cells to its patient, the eye that the patient's id ends in, and its volume."""
        patient, eye = self._sides.get(patient, (patient, None))
        patient, volume = self._spelled[patient], self._spelled[volume]
        if volume and len(self._owners[volume] - {""}) > 1:  # numbered anew for each patient
            volume = f"{patient}/{volume}"
        return patient or None, eye, f"{volume} {eye}" if volume and eye else volume or None


@dataclass
class TableReader:
    """Reads one or more tables, and keeps account of the files that they name and of what is left out."""

    locator: Locator
    omitted: list[Omission]
    ids: Ids
    named: set[str] = field(default_factory=set)
    findings: tuple[str, ...] = ()
    passed_over: set[str] = field(default_factory=set)  # slices of folders, of which a row may mean only some
    _volumes: dict[str, list[Case]] = field(default_factory=dict)

    def read(self, table: Table, modality: str, *, labelled: bool) -> list[Case]:
        """One case for each row or frame."""
        if not table.sheet.rows:
            raise UserError(f"'{table.sheet.path}' has a header and no rows. Add one row for each image.")
        target = _target(table, labelled)
        if self.findings and target.findings != self.findings and len(target.columns) > 1:
            raise UserError(f"'{table.sheet.path}' grades other findings than the tables beside it. Give all the same.")
        self.findings = tuple(sorted({*self.findings, *target.findings}))
        return self._cases_of(table, target, modality)

    def read_facts(self, table: Table, modality: str) -> list[Case]:
        """The same for a table that does not give the labels."""
        return self._cases_of(table, _no_target(table), modality)

    def _cases_of(self, table: Table, target: Target, modality: str) -> list[Case]:
        columns = {
            "fundus" if role == "fundus" else modality: table.roles[role]
            for role in ("image", "fundus")
            if role in table.roles
        }
        cases = []
        for (line, cells), facts in zip(table.sheet.rows, _facts(table, target, self.ids), strict=True):
            typed = {kind: cells[position] for kind, position in columns.items()}
            found = self._images(typed, table, f"line {line} of {table.sheet.name}")
            if len(found) > 1:
                found = self._of_that_eye_and_visit(found, facts, cells)
            cases += [with_row(case, facts) for case in found]
        return cases

    def _of_that_eye_and_visit(self, slices: list[Case], row: Case, cells: list[str]) -> list[Case]:
        """A row that names a patient's folder speaks only for its eye, its visit, and a folder that it names."""
        inside = [set(map(folded, case.id.removeprefix(f"{case.volume}/").split("/")[:-1])) for case in slices]
        named = set(map(folded, cells)) & set().union(*inside) if slices[0].volume else set()
        own = with_identities([replace(case, patient="one") for case in with_xml_facts(slices, [], "oct")])
        eyes = {case.id: case.eye for case in own}
        of_visit = {case.id for case in own if row.visit and is_same_visit(case.visit or "", row.visit)}
        kept = [
            replace(case, volume="/".join([str(case.volume), *sorted(named)]), links=(str(case.volume),))
            if named
            else case
            for case, folders in zip(slices, inside, strict=True)
            if named <= folders
            and (not row.eye or eyes.get(case.id) in (None, row.eye))
            and (not of_visit or case.id in of_visit)
        ]
        self.passed_over.update(case.id for case in slices)
        return kept

    def unnamed_frames(self, cases: list[Case]) -> list[Omission]:
        """The rest of each volume of which rows name single frames."""
        known = {case.id for case in cases} | {item.image for item in self.omitted}
        frames = self.passed_over | {frame.id for volume in self._volumes.values() for frame in volume}
        return [Omission(name, "unlisted", "no row of the table names it") for name in frames if name not in known]

    def _images(self, typed: dict[str, str], table: Table, where: str) -> list[Case]:
        if not any(typed.values()):
            self.omitted.append(Omission(where, "missing", "the row names no image"))
            return []
        first, *second = (self._cases(cell, table, modality, where) if cell else [] for modality, cell in typed.items())
        if not second:
            return first
        [photographs] = second
        if first and len(photographs) == 1:
            return [replace(case, images={**case.images, **photographs[0].images}) for case in first]
        self.omitted += [Omission(case.id, "unpaired", f"{where} gives no pair") for case in first + photographs]
        return []

    def _cases(self, cell: str, table: Table, modality: str, where: str) -> list[Case]:
        """A cell names an image, a volume, one frame of a volume, a folder of slices, or how some names start."""
        folder = table.folder
        if table.names_starts and (names := self.locator.starting_with(cell, folder)):
            return [replace(case, links=(cell,)) for name in names for case in self._file(name, modality)]
        names = self.locator.find(cell, folder)
        if not names and (frame := FRAME.fullmatch(cell)) and len(whole := self.locator.find(frame[1], folder)) == 1:
            frames = self._file(whole[0], modality)
            if int(frame[2]) < len(frames):
                return [frames[int(frame[2])]]
        if not names:
            self.omitted.append(Omission(self.locator.exact(cell, folder), "missing", f"{where} names no such file"))
            return []
        if len(names) > 1:
            line = f"{modality}: {{table: {table.sheet.path.name}, folder: {posixpath.dirname(names[0].rstrip('/'))}}}"
            raise UserError(
                f"'{cell}' in {where} fits both '{names[0]}' and '{names[1]}'. Write its whole path, "
                f"or name the scans' folder in a manifest, as `{line}` does."
            )
        if not names[0].endswith("/"):
            return self._file(names[0], modality)
        name = names[0].removesuffix("/")
        place = (self.locator.base / name).resolve()
        above = (self.locator.base / folder).resolve().is_relative_to(place)  # a cell such as "/" or "." is no volume
        slices = [] if above else [f"{name}/{inner}" for inner in list_folder(place).scans]
        if not slices:
            self.omitted.append(Omission(cell, "missing", f"{where} names no image or folder of slices"))
        cases = (case for inner in slices for case in self._file(inner, modality))
        return [case.with_facts(FOLDERS_IN_A_TABLE, volume=name) for case in cases]

    def _file(self, name: str, modality: str) -> list[Case]:
        self.named.add(name)
        if name in self._volumes and modality == "oct":
            return self._volumes[name]
        cases = cases_in(self.locator.base / name, name, self.omitted, modality)
        if len(cases) > 1 and modality == "oct":
            self._volumes[name] = cases
        return cases


def _target(table: Table, labelled: bool) -> Target:
    try:
        return table.target()
    except NoLabels:
        if labelled:
            raise
        return _no_target(table)


def _no_target(table: Table) -> Target:
    return Target([None] * len(table.sheet.rows), [])


def with_row(case: Case, row: Case) -> Case:
    """What a row says takes the place of what the image's file or folder said."""
    facts = {name: getattr(row, name) for name in row.origins}
    return replace(
        case,
        **facts,
        columns={**case.columns, **row.columns},
        links=case.links + row.links,
        origins={**case.origins, **row.origins},
    )


def _facts(table: Table, target: Target, ids: Ids) -> Iterator[Case]:
    """What each row says besides its images."""
    sheet = table.sheet
    eyes, splits = (table.values(table.roles.get(role)) for role in ("eye", "split"))
    named = map(ids.of, table.ids("patient"), table.ids("volume"))
    visits = visits_in_cells(table.values(table.roles.get("visit")))
    used = {*(position for role, position in table.roles.items() if role != "visit"), *target.columns}  # for --by
    if not all(eye_named(eye) for eye in set(eyes) - {""}):
        used.remove(table.roles["eye"])  # coded in the user's own way, and kept as it is
    others = [(position, name) for position, name in enumerate(sheet.header) if name and position not in used]
    split_of = {text: split_named(text) for text in set(splits)}
    origins = {role: table.origin(position) for role, position in table.roles.items()}
    label_origin = table.origin(*target.columns)
    rows = zip(sheet.rows, target.labels, named, eyes, visits, splits, table.links(), strict=True)
    for (line, cells), labels, (patient, side, volume), eye, visit, split, links in rows:
        if split and not split_of[split]:
            raise UserError(
                f"Line {line} of '{sheet.path}' has the split '{split}'. Write train, validation or test; or, if that "
                "column is no split, give a manifest with `columns: {split: null}`."
            )
        facts = {"patient": patient, "eye": eye_named(eye) or side, "volume": volume, "split": split_of[split]}
        facts["visit"] = visit or None
        stated = {role: origins.get(role) or origins["patient"] for role, value in facts.items() if value}
        if labels is not None:
            stated["labels"] = label_origin
        columns = {name: cells[position] for position, name in others}
        yield Case(
            "", {}, labels, patient, facts["eye"], volume, facts["split"], columns, links, stated, visit=facts["visit"]
        )


def listed_once(cases: list[Case], omitted: list[Omission], *, labelled: bool) -> list[Case]:
    """One case for an image that has several rows, or none if their labels differ."""
    rows = defaultdict(list)
    for case in cases:
        rows[case.id].append(case)
    kept = []
    for name, same in rows.items():
        if len(same) > 1:
            labels = {tuple(map(folded, case.labels)): case.labels for case in same if case.labels is not None}
            if len(labels) > 1 and labelled:
                stated = " and as ".join("+".join(names) or "no finding" for names in labels.values())
                omitted.append(Omission(name, "conflicting-labels", f"it is listed as {stated}"))
                continue
            if len(patients := {case.patient for case in same} - {None}) > 1 and labelled:
                stated = " and for ".join(sorted(map(str, patients)))
                omitted.append(Omission(name, "conflicting-patients", f"it is listed for {stated}"))
                continue
        kept.append(_merged(same) if len(same) > 1 else same[0])
    return kept


def _merged(rows: list[Case]) -> Case:
    """One case with what any of an image's rows says. Other columns, such as `grader`, list their values."""
    case, *others = sorted(rows, key=lambda case: (case.labels is None, case.split != "test", not case.patient))
    for row in others:
        for name, origin in row.origins.items():
            if getattr(case, name) is None:
                case = case.with_facts(origin, **{name: getattr(row, name)})
    cells = {name: {row.columns.get(name) or "" for row in rows} - {""} for row in rows for name in row.columns}
    links = [
        *(link for row in rows for link in row.links),
        *(row.patient for row in rows if row.patient != case.patient),
    ]
    columns = {name: " + ".join(sorted(values)) for name, values in cells.items()}
    return replace(case, columns=columns, links=tuple(dict.fromkeys(filter(None, links))))


def with_split_folders(cases: list[Case]) -> list[Case]:
    """A table with no split column still has a given split if its images lie in train and test folders."""
    if any(case.split for case in cases):
        return cases
    folders = [case.id.rpartition("/")[0] for case in cases]
    split_of = {
        folder: next(filter(None, map(split_named, reversed(folder.split("/")))), None) for folder in set(folders)
    }
    if len(set(split_of.values()) - {None}) < 2:
        return cases
    return [case.with_facts(FOLDER_NAMES, split=split_of[folder]) for case, folder in zip(cases, folders, strict=True)]
