"""Reading the images of one modality: from the table that is named, from those that lie there, or from folders."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...support.errors import UserError
from ...support.wording import counted, listed
from ..dataset import Case, Omission, Origin
from ..names import folded
from .assembly import is_marked_synthetic
from .discovery import Listing, list_folder
from .folders import ClassFolder, class_folders, only_scans, read_class_folders, top_folder, why_no_classes
from .identity import with_identities
from .layout import are_diagnoses
from .manifest import Manifest, Part
from .rules import with_pattern
from .slice_folders import with_inner_volumes
from .tables.columns import Table
from .tables.label_tables import Tables, label_tables, open_table, require_one_table_a_part, tables_in
from .tables.locating import Locator
from .tables.rows import Ids, TableReader, listed_once, with_row, with_split_folders
from .xml_exports import with_xml_facts

_TABLE_NAMES = Origin("the names of the tables")
_OWN_PATTERN = "Or name the classes' level in a manifest, as `pattern: '^(?P<label>[^/]+)/'` names the first."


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
    notes: list[str]

    def tables_of(self, part: Part) -> Tables | None:
        if not part.table:
            return None
        path = self.locator.base / self.locator.exact(part.table, self.root)
        folder = self._folder_of(part) or self.locator.id_of_folder(path.parent.as_posix())
        return open_table(path, folder, self.manifest, self.locator)

    def read(self, modality: str, part: Part, tables: Tables | None, *, labelled: bool) -> Found:
        labelled = labelled and "label" not in re.compile(self.manifest.pattern or "").groupindex
        folder = self._folder_of(part) or self.root
        if tables:
            self.notes += tables.notes()
            found = self._from_tables(tables, folder, modality, labelled)
        else:
            found = self._from_folder(folder, modality, labelled)
        cases = with_inner_volumes(with_xml_facts(found.cases, self.omitted, modality))
        return replace(found, cases=with_identities(with_pattern(cases, self.manifest.pattern)))

    def _folder_of(self, part: Part) -> str | None:
        folder = self.locator.id_of_folder(posixpath.join(self.root, part.folder)) if part.folder else None
        if folder and not (self.locator.base / folder).is_dir():
            raise UserError(f"There is no folder '{self.locator.base / folder}'. Mend `folder` in the manifest.")
        return folder

    def _from_folder(self, folder: str, modality: str, labelled: bool) -> Found:
        """A label column comes before class folders, and class folders before yes/no columns."""
        listing = self._listing_of(folder)
        tables = tables_in(listing, folder, self.manifest, self.locator)
        self.notes += tables.notes()
        if graded := [table for table in tables.naming_images if table.label_columns]:
            found = self._from_tables(tables, folder, modality, labelled)
            if len(found.cases) < len(listing.scans) / 2:
                _require_above_the_scans(graded, listing)
            return found
        listing = only_scans(listing, modality)
        folders = class_folders(listing)
        objection = None if self._names_as_classes(folders) else why_no_classes(folders)
        has_classes = not objection and len({folded(each.label) for each in folders}) > 1
        if has_classes and not are_diagnoses({each.label for each in folders}):
            has_classes = not any(table.columns_of_diagnoses for table in tables.naming_images)
        column = self.manifest.label or next(iter(self.manifest.findings), None)
        if tables.naming_images and (column or (labelled and not has_classes)):
            return self._from_tables(tables, folder, modality, labelled)
        if labelled:
            tables.require_none_unread(listing.root)
            refusals = [str(error) for name, error in tables.others.items() if not name.endswith(".txt")][:1]
            if objection:
                raise UserError(" ".join([objection, *(refusals or ["Add a table of labels."]), _OWN_PATTERN]))
            if refusals and not has_classes:
                raise UserError(refusals[0])
        if column:
            raise UserError(f"'{listing.root}' holds no label table, so there is no column '{column}'. Leave it out.")
        prefix = "" if folder == "." else f"{folder}/"
        self.omitted += [replace(item, image=prefix + item.image) for item in listing.omitted]
        cases = read_class_folders(listing, [] if objection else folders, prefix, self.omitted, modality, labelled)
        cases = self._with_facts_from(tables.naming_images, cases, Ids(tables.naming_images), modality)
        return Found(cases, synthetic=is_marked_synthetic(listing.root, listing.root / top_folder(listing)))

    def _names_as_classes(self, folders: Sequence[ClassFolder]) -> bool:
        stated = set(map(folded, self.manifest.classes))
        return any(folded(folder.label) in stated for folder in folders)

    def _from_tables(self, tables: Tables, folder: str, modality: str, labelled: bool) -> Found:
        graded = label_tables(tables) or tables.naming_images[:1]
        require_one_table_a_part(graded, graded[0].sheet.path if graded[0].sheet.title else self.locator.base)
        reader = TableReader(self.locator, self.omitted, Ids(tables.naming_images))
        cases = []
        for table in graded:
            cases += _in_its_split(reader.read(table, modality, labelled=labelled), table, graded)
        self.omitted += reader.unnamed_frames(cases) + self.locator.unlisted(reader.named, folder)
        rows, cases = Counter(case.id for case in cases), listed_once(cases, self.omitted, labelled=labelled)
        if merged := sum(rows[case.id] > 1 for case in cases):
            self.notes.append(f"Rows that name the same image were merged, for {counted(merged, 'image')}.")
        others = [table for table in tables.naming_images if table not in graded]
        cases = self._with_facts_from(others, cases, reader.ids, modality)
        return Found(with_split_folders(cases), reader.findings, is_marked_synthetic(graded[0].sheet.path.parent))

    def _with_facts_from(self, tables: Sequence[Table], cases: list[Case], ids: Ids, modality: str) -> list[Case]:
        """Tables that give no labels still know patients, eyes and splits. A scan that they do not name stays."""
        reader = TableReader(self.locator, [], ids)
        by_id = {case.id: case for case in cases}
        for table in tables:
            rows = listed_once(reader.read_facts(table, modality), reader.omitted, labelled=True)
            for row in _in_its_split(rows, table, tables):
                if row.id in by_id:
                    by_id[row.id] = with_row(by_id[row.id], row)
        for item in reader.omitted:
            if item.reason in ("missing", "conflicting-patients"):
                self.omitted.append(item)
                by_id.pop(item.image, None)
        if columns := {table.sheet.header[n]: None for table in tables for n in table.spare_columns}:
            names = listed(list(dict.fromkeys(table.sheet.name for table in tables)))
            self.notes.append(f"Not taken for labels: {listed(list(columns), 8)} in {names}. --label picks a column.")
        return list(by_id.values())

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


def _require_above_the_scans(tables: Sequence[Table], listing: Listing) -> None:
    """A short table in a folder of its own is as likely to be somebody's notes as the labels."""
    top = listing.root / top_folder(listing)
    if not top.is_relative_to(tables[0].sheet.path.parent) and len(tables) == 1:
        raise UserError(
            f"'{tables[0].sheet.path}' labels fewer than half of the scans in '{listing.root}'. "
            "Give that table as DATA to use only those, or move it away to use the folders."
        )


def _in_its_split(cases: list[Case], table: Table, among: Sequence[Table]) -> list[Case]:
    """One of several tables, such as `train.csv` and `test.csv`, gives its split to the rows that state none."""
    if len(among) < 2 or not (split := table.split_in_name):
        return cases
    return [case if case.split else case.with_facts(_TABLE_NAMES, split=split) for case in cases]
