"""From DATA, as the user has it, to a `Dataset`. No pixel is decoded here."""

from pathlib import Path

from ...errors import UserError
from ..dataset import Dataset
from ..discovery import list_folder
from .assembly import assemble, is_marked_synthetic
from .folders import read_class_folders, top_folder, without_second_copies


def read_dataset(source: Path, label: str | None = None, *, labelled: bool = True) -> Dataset:
    source = source.expanduser().resolve()
    if not source.is_dir():
        raise UserError(f"There is no folder '{source}'. Check the path.")
    listing = without_second_copies(list_folder(source))
    omitted = list(listing.omitted)
    cases = read_class_folders(listing, omitted)
    return assemble(source, cases, omitted, synthetic=is_marked_synthetic(source, source / top_folder(listing)))
