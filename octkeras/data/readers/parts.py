"""Reading the images of one modality: from the table that is named, from one that lies there, or from folders."""

import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import UserError
from ..dataset import Case, Omission
from ..discovery import Listing, list_folder, suffix_of
from ..manifest import Manifest, Part
from .assembly import is_marked_synthetic, split_named
from .columns import NoLabels, Table, UnclearLabels
from .folders import read_class_folders, top_folder
from .locating import Locator
from .rules import with_pattern
from .sheets import TABLE_SUFFIXES, NoHeader
from .tables import Ids, TableReader, listed_once, with_split_folders


@dataclass
class Found:
    cases: list[Case]
    findings: tuple[str, ...] = ()
    synthetic: bool = False


@dataclass
class PartReader:
    locator: Locator
    root: str  # relative to the locator's base
    manifest: Manifest
    omitted: list[Omission]

    def table_of(self, part: Part) -> Table | None:
        return (
            Table(self.locator.base / self.locator.exact(part.table, self.root), self.manifest) if part.table else None
        )

    def read(self, modality: str, part: Part, table: Table | None, *, labelled: bool) -> Found:
        labelled = labelled and "label" not in re.compile(self.manifest.pattern or "").groupindex
        folder = self.locator.id_of_folder(posixpath.join(self.root, part.folder)) if part.folder else None
        if folder and not (self.locator.base / folder).is_dir():
            raise UserError(f"There is no folder '{self.locator.base / folder}'. Mend `folder` in the manifest.")
        if table:
            found = self._from_tables([table], folder, modality, labelled)
        else:
            found = self._from_folder(folder or self.root, modality, labelled)
        return replace(found, cases=with_pattern(found.cases, self.manifest.pattern))

    def _folder_of(self, table: Table) -> str:
        return self.locator.id_of_folder(table.sheet.path.parent.as_posix())

    def _from_tables(self, tables: list[Table], folder: str | None, modality: str, labelled: bool) -> Found:
        reader = TableReader(self.locator, self.omitted, Ids(tables))
        cases = []
        for table in tables:
            split = _split_in_name(table.sheet.path) if len(tables) > 1 else None
            read = reader.read(table, folder or self._folder_of(table), modality, labelled=labelled)
            cases += [replace(case, split=case.split or split) for case in read] if split else read
        self.omitted += reader.unnamed_frames(cases) + self.locator.unlisted(reader.named, folder or self.root)
        cases = listed_once(cases, self.omitted, multilabel=bool(reader.findings), labelled=labelled)
        return Found(with_split_folders(cases), reader.findings, is_marked_synthetic(tables[0].sheet.path.parent))

    def _from_folder(self, folder: str, modality: str, labelled: bool) -> Found:
        listing = self._listing_of(folder)
        prefix = "" if folder == "." else f"{folder}/"
        top = top_folder(listing)
        tables, refusal = self._tables_in(listing, top)
        try:
            if tables:
                return self._from_tables(tables, None, modality, labelled)
        except UnclearLabels as error:
            raise UserError(f"{error} If the folders are the classes, add a column `label` that says so.") from None
        except NoLabels as error:
            if self.manifest.label or self.manifest.findings:
                raise
            refusal = error
        cases = read_class_folders(listing, prefix, self.omitted, modality, labelled=labelled)
        if labelled and len({case.labels for case in cases}) < 2 and refusal:
            raise refusal
        if column := self.manifest.label or "".join(self.manifest.findings[:1]):
            raise UserError(f"'{listing.root}' holds no label table, so there is no column '{column}'. Leave it out.")
        if tables:  # it has no labels, but it knows the patients
            rows = {case.id: case for case in self._from_tables_quietly(tables, modality)}
            cases = [_with_row(case, rows[case.id]) if case.id in rows else case for case in cases]
        return Found(cases, synthetic=is_marked_synthetic(listing.root, listing.root / top))

    def _from_tables_quietly(self, tables: list[Table], modality: str) -> list[Case]:
        """A scan that no row names keeps its place in its class folder."""
        reader = replace(self, omitted=[])
        cases = reader._from_tables(tables, None, modality, labelled=False).cases
        self.omitted += [item for item in reader.omitted if item.reason == "missing"]
        return cases

    def _listing_of(self, folder: str) -> Listing:
        whole = self.locator.listing
        if folder == ".":
            return whole
        if folder.startswith("..") or posixpath.isabs(folder):
            outside = list_folder(self.locator.base / folder)
            self.omitted += [replace(item, image=f"{folder}/{item.image}") for item in outside.omitted]
            return outside
        scans, others = (
            [name.removeprefix(f"{folder}/") for name in names if name.startswith(f"{folder}/")]
            for names in (whole.scans, whole.others)
        )
        return Listing(whole.root / folder, scans, others)

    def _tables_in(self, listing: Listing, top: str) -> tuple[list[Table], UserError | None]:
        """The label tables beside or above the image folders, and why a file that looks like one is not."""
        tables, refusal = [], None
        for name in listing.others:
            if suffix_of(name) not in TABLE_SUFFIXES or not top.startswith(name[: name.rfind("/") + 1]):
                continue
            try:
                table = Table(listing.root / name, self.manifest)
            except UserError as error:
                if suffix_of(name) == ".txt":  # mostly notes
                    continue
                if not isinstance(error, NoHeader):
                    raise
                refusal = error
                continue
            if not table.has("predicted") and self._names_a_file(table):  # not our own predictions
                tables.append(table)
        if len(tables) > 1 and not all(_split_in_name(table.sheet.path) for table in tables):
            names = ", ".join(table.sheet.path.name for table in tables)
            raise UserError(f"'{listing.root}' holds several label tables ({names}). Give the one that you want.")
        return tables, refusal

    def _names_a_file(self, table: Table) -> bool:
        """A list of classes, say, has a column `name` too."""
        position = table.roles.get("image", table.roles.get("fundus", 0))
        cells = (cell.partition("#")[0] for cell in table.sheet.column(position))
        names = (name for cell in cells if cell for name in self.locator.find(cell, self._folder_of(table)))
        folders_count = table.sheet.header[position].lower() != "name"
        return any(folders_count or (self.locator.base / name).is_file() for name in names)


def _split_in_name(path: Path) -> str | None:
    return next(filter(None, map(split_named, re.split(r"[\W_]+", path.stem))), None)


def _with_row(case: Case, row: Case) -> Case:
    return replace(
        row,
        labels=case.labels,
        patient=row.patient or case.patient,
        volume=row.volume or case.volume,
        split=row.split or case.split,
    )
