"""Opening a data set's tables, and telling those that give the labels from those that only add facts."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ....support.errors import UserError
from ....support.wording import listed
from ..discovery import Listing, suffix_of
from ..manifest import Manifest
from .columns import Table, known_names
from .locating import Locator
from .sheets import TABLE_SUFFIXES, NotALabelTable, Sheet, read_sheets

_OTHER_SPREADSHEETS = frozenset({".xls", ".xlsb", ".ods", ".numbers"})
_OTHER_TABLES = frozenset({".json", ".parquet", ".sav", ".dta"})


@dataclass
class Tables:
    """Every table of some files is in one of these lists."""

    naming_images: list[Table] = field(default_factory=list)
    others: dict[str, NotALabelTable] = field(default_factory=dict)  # by name, with why it is none
    predictions: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # in a format that is not read

    def notes(self) -> list[str]:
        notes = [
            f"{table.sheet.name} is not UTF-8, and was read as {table.sheet.encoding}. If its letters come out wrong, "
            "save it as CSV UTF-8."
            for table in self.naming_images
            if table.sheet.encoding
        ]
        passed_over = {
            "no column names an image here": [name for name in self.others if suffix_of(name) != ".txt"],
            "it holds predictions; give it as DATA to use its labels": self.predictions,
            "that format is not read": self.unread,
        }
        return notes + [f"Not used, as {why}: {listed(names)}." for why, names in passed_over.items() if names]

    def require_none_unread(self, folder: Path) -> None:
        """For data that would otherwise get its labels from folders."""
        if names := [name for name in self.unread if suffix_of(name) in _OTHER_SPREADSHEETS]:
            raise UserError(
                f"'{folder}' holds the spreadsheet '{names[0]}', whose format is not read, and which may hold the "
                "labels. Save it as XLSX or CSV; or, if the folders are the classes, move it away."
            )


def open_table(path: Path, folder: str, manifest: Manifest, locator: Locator) -> Tables:
    """A table that the user named, whose images lie in `folder`."""
    tables = Tables()
    _add_sheets(tables, path, [folder], manifest, locator)
    if not tables.naming_images:
        raise list(tables.others.values())[-1]
    return tables


def tables_in(listing: Listing, root: str, manifest: Manifest, locator: Locator) -> Tables:
    """The tables anywhere in a data folder. Each may name images from its own folder, or from `root`."""
    tables = Tables()
    runs = tuple(name.removesuffix("run.json") for name in listing.others if name.endswith("/run.json"))
    names = [name for name in listing.others if not name.startswith(runs)]
    stems = {posixpath.splitext(name)[0] for name in names if suffix_of(name) in TABLE_SUFFIXES}
    for name in names:
        if suffix_of(name) in TABLE_SUFFIXES:
            beside = locator.id_of_folder((listing.root / name).parent.as_posix())
            _add_sheets(tables, listing.root / name, list(dict.fromkeys([beside, root])), manifest, locator)
        elif suffix_of(name) in _OTHER_SPREADSHEETS | _OTHER_TABLES and posixpath.splitext(name)[0] not in stems:
            tables.unread.append(name)
    tables.predictions = [table.sheet.name for table in tables.naming_images if _holds_predictions(table)]
    tables.naming_images = [table for table in tables.naming_images if not _holds_predictions(table)]
    return tables


def _holds_predictions(table: Table) -> bool:
    return (table.has("predicted") and table.has("label")) or "submission" in table.sheet.name.lower()


def _add_sheets(tables: Tables, path: Path, folders: Sequence[str], manifest: Manifest, locator: Locator) -> None:
    try:
        sheets = read_sheets(path, partial(known_names, manifest))
    except NotALabelTable as error:
        if path.suffix.lower() != ".txt":
            raise
        tables.others[path.name] = error
        return
    for sheet in sheets:
        try:
            tables.naming_images.append(_table(sheet, folders, manifest, locator))
        except NotALabelTable as error:
            tables.others[sheet.name] = error


def _table(sheet: Sheet, folders: Sequence[str], manifest: Manifest, locator: Locator) -> Table:
    """With its images in the first of the folders that has any."""
    folder, *further = folders
    try:
        return Table(sheet, manifest, folder, locator)
    except UserError:
        if not further:
            raise
        return _table(sheet, further, manifest, locator)


def label_tables(tables: Tables | None) -> list[Table]:
    """Those with a label column or, if there is none, those with yes/no columns."""
    naming = tables.naming_images if tables else []
    return [table for table in naming if table.label_columns] or [table for table in naming if table.flag_columns]


def require_one_table_a_part(tables: Sequence[Table], where: Path) -> None:
    """Several label tables are one data set only if each has a split, or a folder, of its own."""
    splits = {table.split_in_name for table in tables}
    folders = {table.folder for table in tables}
    if len(tables) > 1 and None in splits and len(folders) < len(tables):
        names = listed([table.sheet.name for table in tables], 8)
        if len({table.sheet.path for table in tables}) == 1:
            raise UserError(f"'{where}' has several sheets of labels ({names}). Join them, or hide all but one.")
        raise UserError(f"'{where}' holds several label tables ({names}). Give the one that you want.")
