"""What each level of folders stands for: a split, classes, cases, or only the way in which the scans were filed."""

import re
from collections.abc import Collection, Mapping, Sequence

from ....support.errors import UserError
from ....support.grouping import grouped
from ....support.wording import listed
from ...names import (
    DERIVED_PICTURES,
    PATIENT_WORDS,
    SHORT_PATIENT_WORDS,
    folded,
    names_a_batch,
    names_a_diagnosis,
    split_named,
    words_in,
)
from ..discovery import Listing
from ..folders import CONTAINERS, ClassFolder, by_first_folder, class_folder, unwrapped

_MOST_UNKNOWN_CLASSES = 8  # of which none names a diagnosis or a grade
_MOST_CLASSES_OF_ONE = 5  # folders that hold a single file each
_CASE_NAME = re.compile(
    rf"(?<![^\W_])(?:{PATIENT_WORDS}|{SHORT_PATIENT_WORDS}|eye|vol|volume)[\W_]*(?:id)?[\W_]*\d|^\d{{3,}}$"
)
_CLASS_WORDS = frozenset({"class", "label", "category", "grade", "stage", "level", "type"})


def are_cases(names: Collection[str]) -> bool:
    """Whether folders with these names each hold one patient, eye or visit."""
    if any(_CLASS_WORDS.intersection(words_in(name)) for name in names):
        return False
    if 2 * sum(bool(_CASE_NAME.search(folded(name))) for name in names) > len(names):
        return True
    differ_by_number = 2 * len({tuple(words_in(name)) for name in names}) <= len(names)  # AMD1, AMD2, AMD3
    return len(names) > _MOST_UNKNOWN_CLASSES and (differ_by_number or not any(map(names_a_diagnosis, names)))


def are_diagnoses(names: Collection[str]) -> bool:
    """Whether folders with these names are diagnoses, and not cases."""
    return any(map(names_a_diagnosis, names)) and not are_cases(names)


def _are_batches(names: Collection[str]) -> bool:
    """Whether these folders are sites, visits, eyes and the like."""
    return bool(names) and not any(map(names_a_diagnosis, names)) and all(map(names_a_batch, names))


def folders_to_skip(scans: Sequence[str], modality: str) -> tuple[str, ...]:
    """The names of the folders of masks, or of photographs, that lie beside those of the scans."""
    folders = [set(folder.split("/")) for folder in {name.rpartition("/")[0] for name in scans}]
    skipped = {
        name
        for name in set().union(*folders)
        if (DERIVED_PICTURES.search(name) or (modality == "oct" and "fundus" in words_in(name)))
        and not names_a_diagnosis(name)
    }
    return () if all(skipped & names for names in folders) else tuple(sorted(skipped))


def class_folders(scans: Sequence[str], templates: Sequence[str]) -> dict[ClassFolder, list[str]]:
    """Each class folder that the templates give, and the paths inside it."""
    places = ((class_folder(name.rpartition("/")[0], tuple(templates)), name) for name in scans)
    return grouped((folder, name.removeprefix(folder.path)) for folder, name in places if folder)


def class_templates(listing: Listing) -> tuple[str, ...]:
    """Where the class folders are: at the first level, unless that holds cases or sites, with diagnoses below."""
    first = _first_level(listing)
    names = {folder.label for folder in class_folders(listing.scans, first)}
    if are_cases(names) or _are_batches(names):
        level = [f"{each.replace('{label}', '{case}' if are_cases(names) else '*')}/{{label}}" for each in first]
        while labels := {folded(folder.label) for folder in class_folders(listing.scans, level)}:
            if len(labels) > 1 and are_diagnoses(labels):
                return tuple(level)
            level = [f"{each.replace('{label}', '*')}/{{label}}" for each in level]
    return first


def _first_level(listing: Listing) -> tuple[str, ...]:
    """Templates for the first folders that are no wrapper and no split, the longest first."""
    top, names = unwrapped("", listing.scans)
    children = by_first_folder(names)
    templates = {f"{{split}}/{_containers(inside)}{{label}}" for name, inside in children.items() if split_named(name)}
    for label, inside in () if templates else children.items():
        parts = by_first_folder(unwrapped("", inside)[1])
        if any(split_named(name) and by_first_folder(files) for name, files in parts.items()):
            raise UserError(
                f"'{listing.root}' holds several data sets: '{top}{label}' has split folders of its own. "
                "Give the folder of the one that you want."
            )
        parts = by_first_folder(inside)
        templates.add("{label}/{split}" if parts and all(map(split_named, parts)) else "{label}")
    return tuple(top + each for each in sorted(templates, key=lambda each: (-each.count("/"), each)))


def _containers(names: list[str]) -> str:
    """The way down inside a split folder, as in `train/train` and `train/images`. Any other lone folder is a class."""
    (folder, inside), *others = by_first_folder(names).items() or [("", [])]
    is_container = not others and (split_named(folder) or folded(folder) in CONTAINERS)
    return f"{folder}/{_containers(inside)}" if is_container else ""


def why_no_classes(folders: Mapping[ClassFolder, list[str]]) -> str | None:
    """What the folders seem to be, if they are not classes."""
    names = sorted({folder.label for folder in folders})
    one_file_each = len(names) > _MOST_CLASSES_OF_ONE and all(len(files) == 1 for files in folders.values())
    if are_cases(names) or (one_file_each and not are_diagnoses(names)):
        return f"The folders {listed(names)} seem to hold one patient or case each, so they are not classes."
    if _are_batches(names):
        return f"The folders {listed(names)} only file the scans, by eye, visit, site or kind, so they are not classes."
    below = {frozenset(by_first_folder(files)) for files in folders.values()}
    inner = sorted(below.pop()) if len(below) == 1 else []
    could_be_classes = len(inner) > 1 and not any(names_a_batch(name) or re.search(r"\d", name) for name in inner)
    if len(names) > 1 and could_be_classes and not are_diagnoses(names):
        return f"Each of the folders {listed(names)} holds {listed(inner)}, so either level may be the classes."
    return None


def are_numbered_in_each_split(folders: Mapping[ClassFolder, list[str]]) -> bool:
    """Whether several splits have a first case. Then `train/CNV/1` and `test/CNV/1` are not one patient."""
    inner = ((folder.split, name) for folder, files in folders.items() for name in by_first_folder(files))
    return len({split for split, name in inner if re.fullmatch(r"\D*0*[01]", name)}) > 1
