"""Class folders, with or without train, validation and test folders, however they were wrapped or unzipped."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ...support.errors import UserError
from ...support.wording import listed
from ..dataset import Case, Omission
from ..names import DERIVED_PICTURES, eye_named, folded, names_a_batch, names_a_diagnosis, split_named, words_in
from .discovery import Listing, cases_in
from .identity import FOLDER_NAMES
from .layout import are_batches, are_cases, are_diagnoses

_COMPARED = 32  # files of a suspected second copy that are compared byte by byte; all are by name and size
_MOST_CLASSES_OF_ONE = 5  # folders that hold a single file each
_CONTAINERS = ("images", "scans", "oct", "data")


def _children(names: Iterable[str]) -> dict[str, list[str]]:
    """Paths by their first folder, which is cut off. Files that lie in none are left out."""
    children = defaultdict(list)
    for name in names:
        folder, slash, rest = name.partition("/")
        if slash:
            children[folder].append(rest)
    return children


def _unwrapped(prefix: str, names: list[str]) -> tuple[str, list[str]]:
    """Enter single folders as long as there are folders inside."""
    while len(children := _children(names)) == 1:
        [(folder, inside)] = children.items()
        if split_named(folder) or not any("/" in name for name in inside):
            break
        prefix, names = f"{prefix}{folder}/", inside
    return prefix, names


def _is_copy(copy: Path, original: Path, names: list[str]) -> bool:
    sample = names[:: max(1, len(names) // _COMPARED)]
    try:
        return all(filecmp.cmp(copy / name, original / name, shallow=False) for name in sample) and all(
            (copy / name).stat().st_size == (original / name).stat().st_size for name in names
        )
    except OSError:
        return False


def without_second_copies(listing: Listing) -> Listing:
    """Downloads often hold the whole tree again, in a folder beside the first or inside it."""
    top, names = _unwrapped("", listing.scans)
    trees = [
        _unwrapped(f"{top}{folder}/", inside) for folder, inside in _children(names).items() if not split_named(folder)
    ]
    trees = sorted(
        (tree for tree in trees if len(_children(tree[1])) > 1), key=lambda tree: (-len(tree[1]), len(tree[0]))
    )
    holders = defaultdict(list, {name: [top] for name in names})
    copies = {}
    for prefix, inside in trees:
        # Only a few are tried: among hundreds of volume folders, all may hold the same file names.
        candidates = holders[inside[0]][:3]
        original = next(
            (first for first in candidates if _is_copy(listing.root / prefix, listing.root / first, inside)), None
        )
        for name in inside:
            if original is None:
                holders[name].append(prefix)
            else:
                copies[prefix + name] = Omission(prefix + name, "second-copy", f"of '{original}{name}'")
    scans = [name for name in listing.scans if name not in copies]
    return replace(listing, scans=scans, omitted=[*listing.omitted, *copies.values()])


def top_folder(listing: Listing) -> str:
    """The folder that holds the class folders or the split folders."""
    return _unwrapped("", listing.scans)[0]


@dataclass(frozen=True)
class ClassFolder:
    path: str  # with a final slash
    split: str | None
    label: str
    files: list[str]
    case: str | None = None  # the folder of one patient or eye, where that lies above it


def class_folders(listing: Listing) -> list[ClassFolder]:
    """The first level of folders, unless it holds cases or sites and the diagnoses lie below it."""
    first = list(_first_folders(listing))
    names = {folder.label for folder in first}
    of_cases = are_cases(names)
    if not of_cases and not are_batches(names):
        return first
    level = [replace(folder, case=folder.label if of_cases else None) for folder in first]
    while level := [inner for folder in level for inner in _subfolders(folder)]:
        labels = {folded(folder.label) for folder in level}
        if len(labels) > 1 and are_diagnoses(labels):
            return level
    return first


def only_scans(listing: Listing, modality: str) -> Listing:
    """Without the folders of masks, or of photographs, that lie beside those of the scans."""

    @cache
    def holds_others(folder: str) -> bool:
        photographs = modality == "oct" and "fundus" in words_in(folder)
        return (photographs or bool(DERIVED_PICTURES.search(folder))) and not names_a_diagnosis(folder)

    others = {name for name in listing.scans if any(map(holds_others, name.split("/")[:-1]))}
    if len(others) == len(listing.scans):
        return replace(listing, omitted=[])
    omitted = [Omission(name, f"not-{modality}", "its folder's name says so") for name in others]
    return replace(listing, scans=[name for name in listing.scans if name not in others], omitted=omitted)


def _subfolders(folder: ClassFolder) -> Iterator[ClassFolder]:
    for label, files in _children(folder.files).items():
        yield replace(folder, path=f"{folder.path}{label}/", label=label, files=files)


def why_no_classes(folders: Sequence[ClassFolder]) -> str | None:
    """What the folders seem to be, if they are not classes."""
    names = sorted({folder.label for folder in folders})
    one_file_each = len(names) > _MOST_CLASSES_OF_ONE and all(len(folder.files) == 1 for folder in folders)
    if are_cases(names) or (one_file_each and not are_diagnoses(names)):
        return f"The folders {listed(names)} seem to hold one patient or case each, so they are not classes."
    if names and are_batches(names):
        return f"The folders {listed(names)} only file the scans, by eye, visit, site or kind, so they are not classes."
    below = {frozenset(_children(folder.files)) for folder in folders}
    inner = sorted(below.pop()) if len(below) == 1 else []
    if len(names) > 1 and len(inner) > 1 and not are_diagnoses(names) and all(map(_could_be_a_class, inner)):
        return f"Each of the folders {listed(names)} holds {listed(inner)}, so either level may be the classes."
    return None


def _could_be_a_class(name: str) -> bool:
    return not names_a_batch(name) and not re.search(r"\d", name)


def _first_folders(listing: Listing) -> Iterator[ClassFolder]:
    top, names = _unwrapped("", listing.scans)
    children = _children(names)
    if any(map(split_named, children)):
        for folder, inside in children.items():
            if split := split_named(folder):
                prefix, inside = _inside_split(f"{top}{folder}/", inside)
                yield from _subfolders(ClassFolder(prefix, split, "", inside))
        return
    for label, inside in children.items():
        parts = _children(_unwrapped("", inside)[1])
        if any(split_named(part) and _children(files) for part, files in parts.items()):
            raise UserError(
                f"'{listing.root}' holds several data sets: '{top}{label}' has split folders of its own. "
                "Give the folder of the one that you want."
            )
        parts = _children(inside)
        if parts and all(map(split_named, parts)):
            for part, files in parts.items():
                yield ClassFolder(f"{top}{label}/{part}/", split_named(part), label, files)
        else:
            yield ClassFolder(f"{top}{label}/", None, label, inside)


def _inside_split(prefix: str, names: list[str]) -> tuple[str, list[str]]:
    """Enter `train/train` and `train/images`. Any other single folder is a class."""
    while len(children := _children(names)) == 1:
        [(folder, inside)] = children.items()
        if not split_named(folder) and folded(folder) not in _CONTAINERS:
            break
        prefix, names = f"{prefix}{folder}/", inside
    return prefix, names


def read_class_folders(
    listing: Listing,
    folders: Sequence[ClassFolder],
    prefix: str,
    omitted: list[Omission],
    modality: str,
    labelled: bool,
) -> list[Case]:
    """The cases, with ids that start with `prefix`. Unless `labelled`, files in no class folder are among them."""
    cases = []
    stray = set(listing.scans)
    numbered_anew = _numbered_anew_in_each_split(folders)
    for folder in folders:
        place = listing.root / folder.path
        for name in folder.files:
            stray.remove(folder.path + name)
            inner = _volume_folder(name, folder.label)
            volume = inner and prefix + folder.path + inner
            # One patient may have a folder under several classes.
            owner = folder.case or (inner and inner.rpartition("/")[2])
            if owner and numbered_anew:
                owner = f"{folder.split} {owner}"
            for case in cases_in(place / name, prefix + folder.path + name, omitted, modality):
                own_volume = None if case.volume else volume
                case = case.with_facts(FOLDER_NAMES, labels=(folder.label,), split=folder.split, volume=own_volume)
                cases.append(replace(case, links=(owner,)) if owner else case)
    if labelled and len(stray) == len(listing.scans):
        omitted += [
            Omission(prefix + name, "unlabelled", "give each class a folder, or add a label table") for name in stray
        ]
    elif labelled:
        omitted += [Omission(prefix + name, "unlisted", "it lies in no class folder") for name in stray]
    else:
        cases += [
            case for name in sorted(stray) for case in cases_in(listing.root / name, prefix + name, omitted, modality)
        ]
    return cases


def _volume_folder(name: str, label: str) -> str | None:
    """The first folder inside a class folder, but for one like `CNV/images` or `CNV/OD`, which holds many."""
    *folders, _ = name.split("/")
    for depth, folder in enumerate(folders, start=1):
        if folded(folder) not in (folded(label), *_CONTAINERS) and not eye_named(folder):
            return "/".join(folders[:depth])
    return None


def _numbered_anew_in_each_split(folders: Sequence[ClassFolder]) -> bool:
    """Then `train/CNV/1` and `test/CNV/1` are not one patient."""
    with_a_first = {
        folder.split for folder in folders if any(re.fullmatch(r"\D*0*[01]", name) for name in _children(folder.files))
    }
    return len(with_a_first) > 1
