"""Reading scans that nobody has labelled yet."""

from dataclasses import replace
from pathlib import Path

from ...support.errors import UserError
from ..dataset import Dataset
from .discovery import find_images
from .manifest import MANIFEST_SUFFIXES, load_manifest
from .read import Reading, reading_of


def read_all_scans(source: Path) -> Dataset:
    """Every scan of DATA, labelled or not. A table in a folder adds what it knows, and hides no scan."""
    return _all_scans(source).dataset


def _all_scans(source: Path) -> Reading:
    dataset, manifest, _ = reading = reading_of(source, labelled=False)
    unlisted = {each.image for each in dataset.omitted if each.reason == "unlisted"}
    if not unlisted or len(dataset.modalities) > 1:
        return reading
    found, _ = find_images([Path(manifest.root)], dataset.modalities[0])
    known = {case.id for case in dataset.cases}
    added = [case for case in found if case.id not in known and {case.id, case.id.rpartition("#")[0]} & unlisted]
    names = {name for case in added for name in (case.id, case.id.rpartition("#")[0])}
    cases = sorted([*dataset.cases, *added], key=lambda case: case.id)
    omitted = [each for each in dataset.omitted if each.image not in names]
    return Reading(replace(dataset, cases=cases, omitted=omitted), manifest)


def read_with_any_labels(source: Path, label: str | None, regression: bool = False) -> Reading:
    """As `reading_of`, but a folder, or a manifest that asks for no column, is read without labels if it gives none."""
    try:
        return reading_of(source, label, regression=regression)
    except UserError as error:
        path = source.expanduser()
        is_manifest = path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()
        if label or regression or not (path.is_dir() or (is_manifest and not load_manifest(path).targets)):
            raise
        dataset, manifest, _ = _all_scans(source)
        if any(case.labels is not None for case in dataset.cases):
            raise
        notes = "No labels were found; `octkeras label` helps to give them.", f"If the scans do have labels: {error}"
        return Reading(replace(dataset, notes=(*dataset.notes, *notes)), manifest)
