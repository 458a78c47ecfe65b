"""Where each modality's labels are: in the tables that are named, in those that lie there, or in class folders."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from posixpath import basename, dirname, splitext

from ....support.errors import UserError
from ....support.wording import listed
from ...names import folded
from ..discovery import Listing, suffix_of
from ..folders import is_skipped, unwrapped
from ..manifest import Manifest, Part, TableEntry
from ..tables.locating import Locator
from ..tables.sheets import TABLE_SUFFIXES, NotALabelTable, Sheet
from . import folders
from .columns import Candidate

_OTHER_SPREADSHEETS = frozenset({".xls", ".xlsb", ".ods", ".numbers"})
_OTHER_TABLES = _OTHER_SPREADSHEETS | {".json", ".parquet", ".sav", ".dta"}
_OWN_PATTERN = "Or name the classes' level in a manifest, as `pattern: '^(?P<label>[^/]+)/'` names the first."


def infer_parts(manifest: Manifest, locator: Locator, notes: list[str], *, labelled: bool) -> Manifest:
    """The manifest, with the tables and folders of each part stated in full. `notes` gets what was passed over."""
    parts = {modality: _Inference(manifest, part, modality, locator) for modality, part in manifest.parts.items()}
    with_labels = (modality for modality, own in parts.items() if len(parts) == 1 or _label_tables(own.named or []))
    graded = manifest.labels_from if manifest.labels_from and not manifest.targets else next(with_labels, "oct")
    inferred = {modality: own.part(notes, modality == graded, labelled) for modality, own in parts.items()}
    manifest = manifest.changed(**inferred, separator=manifest.separator)
    return manifest.changed(labels_from=graded) if len(parts) > 1 else manifest


class _Inference:
    def __init__(self, manifest: Manifest, stated: Part, modality: str, locator: Locator) -> None:
        self.manifest, self.stated, self.modality, self.locator = manifest, stated, modality, locator
        self.folder = locator.id_of_folder(stated.folder or ".")
        if not (locator.base / self.folder).is_dir():
            raise UserError(f"There is no folder '{locator.base / self.folder}'. Mend `folder` in the manifest.")
        self.others: dict[str, NotALabelTable] = {}  # sheets that name no image, by name
        self.predictions: list[str] = []
        self.unread: list[str] = []
        entries = [TableEntry(file=stated.table)] if stated.table else stated.tables
        self.named = None if entries is None else [table for entry in entries for table in self._named(entry)]

    def part(self, notes: list[str], gives_labels: bool, labelled: bool) -> Part:
        """The part with every key but `names`. A label column comes before class folders."""
        labelled = labelled and gives_labels and not self.manifest.labels_by_pattern
        stated, base, asked = self.stated, self.locator.base, self.manifest.targets if gives_labels else ()
        tables = self._tables_in_folder() if self.named is None else self.named
        no_folders = stated.table or (stated.states("class_folders") and stated.class_folders is None)
        by_table = tables and (no_folders or asked or any(table.label_columns for table in tables))
        part = (not by_table and self._folders(tables, labelled)) or Part(folder=self.folder, class_folders=None)
        if asked and not tables:
            raise UserError(f"'{base}' holds no label table, so there is no column '{asked[0]}'. Leave it out.")
        graded = [] if part.class_folders is not None else _label_tables(tables) or tables[:1]
        facts = [table for table in tables if table not in graded]
        if not stated.tables:
            self._require_one_table_a_part(graded)
        notes += self._notes(tables, facts)
        entries = []
        for table in tables:
            entry = table.completed(gives_labels=table in graded, labelled=labelled)
            notes += table.which_labels(entry) if labelled else ()
            one_of_several = len(graded if table in graded else facts) > 1 and not entry.states("split")
            entries.append(entry.changed(split=table.split_in_name if one_of_several else entry.split))
        return part.changed(tables=tuple(entries), names=stated.names)

    def _folders(self, tables: Sequence[Candidate], labelled: bool) -> Part | None:
        """The part as class folders give it, or None if the labels are to come from tables.

        Class folders come before yes/no columns, and folders of diagnoses before a column such as `grade`.
        """
        stated, listing = self.stated, self.locator.listing_of(self.folder)
        skip = stated.skip if stated.states("skip") else folders.folders_to_skip(listing.scans, self.modality)
        listing = replace(listing, scans=[name for name in listing.scans if not is_skipped(name, skip)])
        templates = folders.class_templates(listing) if stated.class_folders is None else stated.class_folders
        found = folders.class_folders(listing.scans, templates)
        if stated.class_folders is None:
            names = {folded(folder.label) for folder in found}
            objection = folders.why_no_classes(found) if names.isdisjoint(map(folded, self.manifest.classes)) else None
            diagnoses = folders.are_diagnoses({folder.label for folder in found})
            outranked = not diagnoses and any(table.columns_of_diagnoses for table in tables)
            has_classes = len(names) > 1 and not objection and not outranked
            if labelled and tables and not has_classes:
                return None
            if labelled:
                self._require_no_better_labels(listing, objection, has_classes)
            templates = () if objection else templates
        anew = folders.are_numbered_in_each_split(found)
        anew = stated.numbered_in_each_split if stated.states("numbered_in_each_split") else anew
        return Part(folder=self.folder, class_folders=templates, skip=skip, numbered_in_each_split=anew)

    def _require_no_better_labels(self, listing: Listing, objection: str | None, has_classes: bool) -> None:
        if names := [name for name in self.unread if suffix_of(name) in _OTHER_SPREADSHEETS]:
            raise UserError(
                f"'{listing.root}' holds the spreadsheet '{names[0]}', whose format is not read, and which may hold "
                "the labels. Save it as XLSX or CSV; or, if the folders are the classes, move it away."
            )
        refusal = next((str(error) for name, error in self.others.items() if not name.endswith(".txt")), None)
        if objection:
            raise UserError(f"{objection} {refusal or 'Add a table of labels.'} {_OWN_PATTERN}")
        if refusal and not has_classes:
            raise UserError(refusal)

    def _named(self, entry: TableEntry) -> list[Candidate]:
        """The sheets that name images, of a table that the user named. There must be one."""
        file = self.locator.exact(entry.file, ".")
        folder = self.locator.id_of_folder(entry.folder or self.stated.folder or dirname(file))
        if not (tables := list(self._candidates(entry.changed(file=file), folder))):
            raise list(self.others.values())[-1]
        for name in entry.targets:
            tables[0].position(name)  # refuses a misspelt one
        return tables

    def _tables_in_folder(self) -> list[Candidate]:
        """The tables that name images, from their own folders or from the part's, but for runs and predictions."""
        listing = self.locator.listing_of(self.folder)
        runs = tuple(name.removesuffix("run.json") for name in listing.others if name.endswith("/run.json"))
        names = [name for name in listing.others if not name.startswith(runs)]
        files = [name for name in names if suffix_of(name) in TABLE_SUFFIXES]
        stems = {splitext(name)[0] for name in files}
        self.unread = [name for name in names if suffix_of(name) in _OTHER_TABLES and splitext(name)[0] not in stems]
        files = [self.locator.exact(name, self.folder) for name in files]
        tables = [own for file in files for own in self._candidates(TableEntry(file=file), dirname(file), self.folder)]
        self.predictions = [table.sheet.name for table in tables if _holds_predictions(table)]
        tables = [table for table in tables if not _holds_predictions(table)]
        if len(graded := [table for table in tables if table.label_columns]) == 1:
            _require_most_scans(graded[0], listing)
        return tables

    def _candidates(self, entry: TableEntry, *places: str) -> Iterator[Candidate]:
        """Each sheet of a file that names images, with the manifest's own keys in place of the entry's."""
        entry = entry.changed(columns=entry.columns.changed(**self.manifest.columns.model_dump(exclude_unset=True)))
        if self.manifest.targets:
            entry = entry.changed(label=self.manifest.label, findings=self.manifest.findings)
        try:
            sheets = self.locator.sheets_of(entry)
        except NotALabelTable as error:
            if suffix_of(entry.file) != ".txt":
                raise
            sheets, self.others[basename(entry.file)] = [], error
        for sheet in sheets:
            try:
                yield self._candidate(sheet, entry, *dict.fromkeys(place or "." for place in places))
            except NotALabelTable as error:
                self.others[sheet.name] = error

    def _candidate(self, sheet: Sheet, entry: TableEntry, folder: str, *further: str) -> Candidate:
        """With its images in the first of the folders that has any."""
        table = Candidate(sheet, entry.changed(sheet=sheet.title, folder=folder), self.manifest, self.locator)
        try:
            table.infer_roles()
        except UserError:
            if not further:
                raise
            return self._candidate(sheet, entry, *further)
        return table

    def _require_one_table_a_part(self, tables: Sequence[Candidate]) -> None:
        """Several label tables are one data set only if each has a split, or a folder, of its own."""
        if len({table.folder for table in tables}) < len(tables) and not all(table.split_in_name for table in tables):
            names, path = listed([table.sheet.name for table in tables], 8), tables[0].sheet.path
            if all(table.sheet.path == path for table in tables):
                raise UserError(f"'{path}' has several sheets of labels ({names}). Join them, or hide all but one.")
            raise UserError(f"'{self.locator.base}' holds several label tables ({names}). Give the one that you want.")

    def _notes(self, tables: Sequence[Candidate], facts: Sequence[Candidate]) -> Iterator[str]:
        fix = "If its letters come out wrong, save it as CSV UTF-8."
        for sheet in (table.sheet for table in tables if table.sheet.encoding):
            yield f"{sheet.name} is not UTF-8, and was read as {sheet.encoding}. {fix}"
        passed_over = {
            "no column names an image here": [name for name in self.others if suffix_of(name) != ".txt"],
            "it holds predictions; give it as DATA to use its labels": self.predictions,
            "that format is not read": self.unread,
        }
        yield from (f"Not used, as {why}: {listed(names)}." for why, names in passed_over.items() if names)
        if columns := {table.sheet.header[n]: None for table in facts for n in table.spare_columns}:
            names = listed(list(dict.fromkeys(table.sheet.name for table in facts)))
            yield f"Not taken for labels: {listed(list(columns), 8)} in {names}. --label picks a column."


def _label_tables(tables: Sequence[Candidate]) -> list[Candidate]:
    """Those with a label column or, if there is none, those with yes/no columns."""
    return [table for table in tables if table.label_columns] or [table for table in tables if table.flag_columns]


def _holds_predictions(table: Candidate) -> bool:
    return (table.has("predicted") and table.has("label")) or "submission" in table.sheet.name.lower()


def _require_most_scans(table: Candidate, listing: Listing) -> None:
    """Refuse a short table in a folder of its own: it is as likely to be somebody's notes as the labels."""
    count, starting = table.locator.count, table.locator.starting_with
    named = (count(name) or len(starting(cell, table.folder)) or 1 for name, cell in set(table.typed_names()))
    is_above = (listing.root / unwrapped("", listing.scans)[0]).is_relative_to(table.sheet.path.parent)
    if not is_above and sum(named) < len(listing.scans) / 2:
        raise UserError(
            f"'{table.sheet.path}' labels fewer than half of the scans in '{listing.root}'. "
            "Give that table as DATA to use only those, or move it away to use the folders."
        )
