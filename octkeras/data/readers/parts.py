"""The plain reader: from a part of a manifest, with its tables and folders stated in full, to its cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...support.wording import counted
from ...tasks.task import Labels
from ..dataset import Case, Omission
from .discovery import cases_in
from .folders import class_folder, in_class_folder, is_skipped
from .manifest import Manifest, Part
from .rules import with_pattern
from .slice_folders import with_inner_volumes
from .tables.locating import Locator
from .tables.rows import TableReader, ids_in, listed_once, with_row, with_split_folders
from .tables.table import Table
from .xml_exports import with_xml_facts

_NO_CLASSES = "give each class a folder, or add a label table"


@dataclass
class PartReader:
    """Reads a manifest's parts into cases, and keeps account of the tables and of what is left out."""

    manifest: Manifest
    locator: Locator
    notes: list[str]
    omitted: list[Omission] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)  # all that were read

    def read(self, modality: str, part: Part, *, labelled: bool) -> tuple[list[Case], Labels]:
        """The cases and any findings: of the class folders, or else of the tables with labels. Others add facts."""
        labelled = labelled and not self.manifest.labels_by_pattern
        tables = [Table(self.locator.sheets_of(own)[0], own, self.manifest, self.locator) for own in part.tables or ()]
        self.tables += tables
        reader = TableReader(self.locator, self.omitted, ids_in(tables), modality)
        if part.class_folders is None:
            cases = self._from_tables([table for table in tables if table.targets] or tables, reader, part, labelled)
            facts = [table for table in tables if not table.targets and any(other.targets for other in tables)]
            cases = with_split_folders(self._with_facts_from(facts, reader, cases))
        else:
            cases = self._with_facts_from(tables, reader, list(self._from_folders(modality, part, labelled)))
        cases = with_inner_volumes(with_xml_facts(cases, self.omitted, modality))
        return with_pattern(cases, self.manifest.pattern), reader.findings

    def _from_folders(self, modality: str, part: Part, labelled: bool) -> Iterator[Case]:
        """Each scan in a class folder and, unless the data must be `labelled`, each other."""
        listing = self.locator.listing_of(part.folder or ".")
        prefix = "" if part.folder in (None, ".") else f"{part.folder}/"
        for name in listing.scans:
            folder = class_folder(name.rpartition("/")[0], part.class_folders)
            if is_skipped(name, part.skip):
                self.omitted.append(Omission(prefix + name, f"not-{modality}", "its folder's name says so"))
            elif folder or not labelled:
                for case in cases_in(listing.root / name, prefix + name, self.omitted, modality):
                    yield in_class_folder(case, folder, name, part.numbered_in_each_split) if folder else case
            elif part.class_folders:
                self.omitted.append(Omission(prefix + name, "unlisted", "it lies in no class folder"))
            else:
                self.omitted.append(Omission(prefix + name, "unlabelled", _NO_CLASSES))

    def _from_tables(self, tables: Sequence[Table], reader: TableReader, part: Part, labelled: bool) -> list[Case]:
        rows = [case for table in tables for case in reader.read(table)]
        self.omitted += reader.unnamed(rows, part.folder or ".")
        cases, counts = listed_once(rows, self.omitted, labelled=labelled), Counter(case.id for case in rows)
        if merged := sum(counts[case.id] > 1 for case in cases):
            self.notes.append(f"Rows that name the same image were merged, for {counted(merged, 'image')}.")
        return cases

    def _with_facts_from(self, tables: Sequence[Table], reader: TableReader, cases: list[Case]) -> list[Case]:
        """The cases, with what tables without labels say of them. A scan that they do not name stays."""
        reader = TableReader(self.locator, [], reader.ids, reader.modality)
        by_id = {case.id: case for case in cases}
        for table in tables:
            rows = listed_once(reader.read(table), reader.omitted, labelled=True)
            by_id |= {row.id: with_row(by_id[row.id], row) for row in rows if row.id in by_id}
        for item in reader.omitted:
            if item.reason in ("missing", "conflicting-patients"):
                self.omitted.append(item)
                by_id.pop(item.image, None)
        return list(by_id.values())
