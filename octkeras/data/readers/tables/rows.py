"""From the rows of a label table to cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from posixpath import dirname
from typing import Any

from ....support.errors import UserError
from ....support.grouping import grouped
from ....tasks.task import Labels
from ...dataset import Case, Omission, Origin
from ...names import commonest_spellings, eye_named, folded, split_named, without_side
from ..clues import FOLDER_NAMES, FOLDERS_IN_A_TABLE
from ..discovery import cases_in, list_folder
from ..identity import with_identities
from ..manifest import MISSING
from ..visits import is_same_visit, visits_in_cells
from ..xml_exports import with_xml_facts
from .locating import FRAME, Locator
from .table import Table

_TABLE_NAMES = Origin("the names of the tables")


Ids = dict[tuple[str, str], tuple[str | None, str | None, str | None]]


def ids_in(tables: Sequence[Table]) -> Ids:
    """From a row's cells for patient and volume to its patient, the eye that its id ends in, and its volume.

    All of a data set's tables spell them alike. A side counts only if every id has one, and both sides occur.
    """
    rows = [row for table in tables for row in zip(table.ids("patient"), table.ids("volume"), strict=True)]
    sides = {cell: without_side(cell) for cell, _ in rows}
    if {eye for name, eye in sides.values() if name} != {"OD", "OS"}:
        sides = {cell: (cell, None) for cell in sides}
    spelled = commonest_spellings(name for cell, volume in rows for name in (sides[cell][0], volume))
    owners = grouped({(spelled[volume], spelled[sides[cell][0]]) for cell, volume in rows if cell})
    ids: Ids = {}
    for row in set(rows):
        patient, eye, volume = spelled[sides[row[0]][0]], sides[row[0]][1], spelled[row[1]]
        if volume and len(owners.get(volume, ())) > 1:  # numbered anew for each patient
            volume = f"{patient}/{volume}"
        ids[row] = patient or None, eye, f"{volume} {eye}" if volume and eye else volume or None
    return ids


@dataclass
class TableReader:
    """Reads one or more tables, and keeps account of the files that they name and of what is left out."""

    locator: Locator
    omitted: list[Omission]
    ids: Ids
    modality: str
    findings: Labels = ()
    _files: dict[tuple[str, str], list[Case]] = field(default_factory=dict)  # all that was opened, by id and modality

    def read(self, table: Table) -> list[Case]:
        """One case for each row, or for each frame or file that it names."""
        if not table.sheet.rows:
            raise UserError(f"'{table.sheet.path}' has a header and no rows. Add one row for each image.")
        labels, findings = table.labels()
        if self.findings and findings != self.findings and table.entry.findings:
            raise UserError(f"'{table.sheet.path}' grades other findings than the tables beside it. Give all the same.")
        self.findings = tuple(sorted({*self.findings, *findings}))
        roles = {self.modality: "image"} if "image" in table.roles else {}
        roles |= {"fundus": "fundus"} if "fundus" in table.roles else {}
        cases = []
        for (line, cells), row in zip(table.sheet.rows, _facts(table, labels, self.ids), strict=True):
            where = f"line {line} of {table.sheet.name}"
            typed = {modality: cells[table.roles[role]] for modality, role in roles.items()}
            before = len(self.omitted)
            if not any(typed.values()):
                self.omitted.append(Omission(where, "missing", "the row names no image"))
            found, *second = (self._cases(cell, table, kind, where) if cell else [] for kind, cell in typed.items())
            found = self._paired(found, second[0], where) if second else found
            self.omitted[before:] = [replace(each, row=row) for each in self.omitted[before:]]
            cases += [with_row(case, row) for case in (_meant_by(row, cells, found) if len(found) > 1 else found)]
        return cases

    def unnamed(self, cases: Sequence[Case], folder: str) -> list[Omission]:
        """The scans in a folder, and the slices of named volumes, that gave none of the cases."""
        used = {ref for case in cases for ref in case.images.values()}
        slices = {case.id for own in self._files.values() for case in own if used.isdisjoint(case.images.values())}
        names = slices - {item.image for item in self.omitted}
        names |= set(self.locator.unlisted({name for name, _ in self._files}, folder))
        return [Omission(name, "unlisted", "no row of the table names it") for name in names]

    def _paired(self, scans: list[Case], photographs: list[Case], where: str) -> list[Case]:
        if scans and len(photographs) == 1:
            return [replace(case, images={**case.images, **photographs[0].images}) for case in scans]
        self.omitted += [Omission(case.id, "unpaired", f"{where} gives no pair") for case in scans + photographs]
        return []

    def _cases(self, cell: str, table: Table, modality: str, where: str) -> list[Case]:
        """What a cell names: an image, a volume, a frame, a folder of slices, or the files that start with it."""
        if table.names_starts and (names := self.locator.starting_with(cell, table.folder)):
            return [replace(case, links=(cell,)) for name in names for case in self._file(name, modality)]
        name, *rivals = table.find(cell) or [""]
        if rivals:
            line = f"{modality}: {{table: {table.entry.file}, folder: {dirname(name.rstrip('/'))}}}"
            raise UserError(
                f"'{cell}' in {where} fits both '{name}' and '{rivals[0]}'. Write its whole path, "
                f"or name the scans' folder in a manifest, as `{line}` does."
            )
        if name.endswith("/"):
            place = (self.locator.base / name).resolve()
            above = (self.locator.base / table.folder).resolve().is_relative_to(place)  # "/" or "." is no volume
            if not (slices := [] if above else list_folder(place).scans):
                self.omitted.append(Omission(cell, "missing", f"{where} names no image or folder of slices"))
            cases = (case for inner in slices for case in self._file(name + inner, modality))
            return [case.with_facts(FOLDERS_IN_A_TABLE, volume=name[:-1]) for case in cases]
        if name and self.locator.exists(name):
            return self._file(name, modality)
        if (frame := FRAME.fullmatch(name)) and int(frame[2]) < len(frames := self._file(frame[1], modality)):
            return [frames[int(frame[2])]]
        self.omitted.append(Omission(self.locator.exact(cell, table.folder), "missing", f"{where} names no such file"))
        return []

    def _file(self, name: str, modality: str) -> list[Case]:
        if (name, modality) not in self._files:
            self._files[name, modality] = cases_in(self.locator.base / name, name, self.omitted, modality)
        return self._files[name, modality]


def _meant_by(row: Case, cells: list[str], slices: list[Case]) -> list[Case]:
    """Of the slices in a patient's folder, those of the row's eye and visit, and in any folder that its cells name."""
    inside = [set(map(folded, case.id.removeprefix(f"{case.volume}/").split("/")[:-1])) for case in slices]
    named = set(map(folded, cells)) & set().union(*inside) if slices[0].volume else set()
    own = with_identities([replace(case, patient="one") for case in with_xml_facts(slices, [], "oct")])
    others = {case.id for case in own if row.eye and case.eye not in (None, row.eye)}
    if of_visit := {case.id for case in own if row.visit and is_same_visit(case.visit or "", row.visit)}:
        others |= {case.id for case in slices} - of_visit
    kept = [case for case, folders in zip(slices, inside, strict=True) if named <= folders and case.id not in others]
    volume = "/".join([str(slices[0].volume), *sorted(named)])
    return [replace(case, volume=volume, links=(str(case.volume),)) for case in kept] if named else kept


def with_row(case: Case, row: Case) -> Case:
    """The case, with what a row says in place of what the image's file or folder said."""
    facts = {name: getattr(row, name) for name in row.origins}
    columns, origins = {**case.columns, **row.columns}, {**case.origins, **row.origins}
    return replace(case, **facts, columns=columns, links=case.links + row.links, origins=origins)


def _facts(table: Table, labels: Sequence[Labels | None], ids: Ids) -> Iterator[Case]:
    """What each row says besides its images, as a case without any."""
    eyes, visits, splits = (table.values(table.roles.get(role)) for role in ("eye", "visit", "split"))
    if odd := next((text for text in dict.fromkeys(splits) if text and not split_named(text)), None):
        raise UserError(
            f"{table.line_of(table.roles['split'], odd)} has the split '{odd}'. Write train, validation or test; or, "
            "if that column is no split, give a manifest with `columns: {split: null}`."
        )
    # Other columns are kept for subgroups, and so are visits, and eyes in the user's own code.
    kept = ("visit", "links", "graded", *(() if all(map(eye_named, set(eyes) - {""})) else ["eye"]))
    used = {*(position for role, position in table.roles.items() if role not in kept), *table.targets}
    others = [(position, name) for position, name in enumerate(table.sheet.header) if name and position not in used]
    own_missing = set(table.manifest.missing) - set(MISSING)  # such as 999
    origins = {role: table.origin(position) for role, position in table.roles.items()}
    origins["labels"] = table.origin(*table.targets)
    named = (ids[row] for row in zip(table.ids("patient"), table.ids("volume"), strict=True))
    rows = zip(table.sheet.rows, labels, named, eyes, visits_in_cells(visits), splits, table.links(), strict=True)
    for (_, cells), own, (patient, side, volume), eye, visit, split, links in rows:
        facts: dict[str, Any] = {"labels": own, "patient": patient, "eye": eye_named(eye) or side, "volume": volume}
        facts |= {"visit": visit or None, "split": split_named(split) if split else None}
        stated = {role: origins.get(role) or origins["patient"] for role, value in facts.items() if value is not None}
        columns = {name: "" if cells[n] in own_missing else cells[n] for n, name in others}
        row = Case("", {}, **facts, columns=columns, links=links, origins=stated)
        yield row if split else row.with_facts(_TABLE_NAMES, split=table.entry.split)


def listed_once(cases: list[Case], omitted: list[Omission], *, labelled: bool) -> list[Case]:
    """One case for each image. If the data must be `labelled`, one whose rows disagree goes to `omitted`."""
    kept = []
    for name, same in grouped((case.id, case) for case in cases).items():
        labels = {tuple(map(folded, case.labels)): case.labels for case in same if case.labels is not None}
        if labelled and len(labels) > 1:
            stated = " and as ".join("+".join(names) or "no finding" for names in labels.values())
            omitted.append(Omission(name, "conflicting-labels", f"it is listed as {stated}"))
        elif labelled and len(patients := sorted({case.patient for case in same if case.patient})) > 1:
            omitted.append(Omission(name, "conflicting-patients", f"it is listed for {' and for '.join(patients)}"))
        else:
            kept.append(_merged(same) if len(same) > 1 else same[0])
    return kept


def _merged(rows: list[Case]) -> Case:
    """One case with what any of an image's rows says. Other columns, such as `grader`, list their values."""
    case, *others = sorted(rows, key=lambda case: (case.labels is None, case.split != "test", not case.patient))
    for row in others:
        for name, origin in row.origins.items():
            if getattr(case, name) is None:
                case = case.with_facts(origin, **{name: getattr(row, name)})
    cells = grouped(pair for row in rows for pair in row.columns.items())
    columns = {name: " + ".join(sorted(set(own) - {""})) for name, own in cells.items()}
    links = (name for row in rows for name in (*row.links, row.patient != case.patient and row.patient) if name)
    return replace(case, columns=columns, links=tuple(dict.fromkeys(links)))


def with_split_folders(cases: list[Case]) -> list[Case]:
    """The cases of tables that give no split, with that of their folders, if they lie in those of several splits."""
    folders = {dirname(case.id) for case in cases}
    split_of = {name: next(filter(None, map(split_named, reversed(name.split("/")))), None) for name in folders}
    if any(case.split for case in cases) or len(set(split_of.values()) - {None}) < 2:
        return cases
    return [case.with_facts(FOLDER_NAMES, split=split_of[dirname(case.id)]) for case in cases]
