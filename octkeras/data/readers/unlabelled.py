"""Reading scans that nobody has labelled yet."""

from dataclasses import replace
from pathlib import Path

from ...support.errors import UserError
from ..dataset import Dataset
from .discovery import find_images
from .read import read_dataset


def read_all_scans(source: Path) -> Dataset:
    """Every scan of DATA, labelled or not. A table in a folder adds what it knows, and hides no scan."""
    dataset = read_dataset(source, labelled=False)
    unlisted = {each.image for each in dataset.omitted if each.reason == "unlisted"}
    if not unlisted or not dataset.source.is_dir() or len(dataset.modalities) > 1:
        return dataset
    found, _ = find_images([dataset.source], dataset.modalities[0])
    known = {case.id for case in dataset.cases}
    added = [case for case in found if case.id not in known and {case.id, case.id.rpartition("#")[0]} & unlisted]
    names = {name for case in added for name in (case.id, case.id.rpartition("#")[0])}
    return replace(
        dataset,
        cases=sorted([*dataset.cases, *added], key=lambda case: case.id),
        omitted=[each for each in dataset.omitted if each.image not in names],
    )


def read_with_any_labels(source: Path, label: str | None) -> Dataset:
    """As `read_dataset`, but a folder that gives no labels is read without, and a note says why it gives none."""
    try:
        return read_dataset(source, label)
    except UserError as error:
        if label or not source.expanduser().is_dir():
            raise
        dataset = read_all_scans(source)
        if any(case.labels is not None for case in dataset.cases):
            raise
        notes = "No labels were found; `octkeras label` helps to give them.", f"If the scans do have labels: {error}"
        return replace(dataset, notes=(*dataset.notes, *notes))
