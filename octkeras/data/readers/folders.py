"""Class folders, with or without train, validation and test folders, however they were wrapped or unzipped."""

import filecmp
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from ..dataset import Case, Omission
from ..discovery import Listing, cases_in
from ..names import folded, patient_in_name
from .assembly import split_named

_COMPARED = 32  # files of a suspected second copy that are compared byte by byte; all are by name and size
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


def _class_folders(listing: Listing) -> Iterator[tuple[str, str | None, str, list[str]]]:
    """Each class folder's path, split, class and files."""
    top, names = _unwrapped("", listing.scans)
    children = _children(names)
    if any(map(split_named, children)):
        for folder, inside in children.items():
            if split := split_named(folder):
                prefix, inside = _inside_split(f"{top}{folder}/", inside)
                yield from ((f"{prefix}{label}/", split, label, files) for label, files in _children(inside).items())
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
            yield from ((f"{top}{label}/{part}/", split_named(part), label, files) for part, files in parts.items())
        else:
            yield f"{top}{label}/", None, label, inside


def _inside_split(prefix: str, names: list[str]) -> tuple[str, list[str]]:
    """Enter `train/train` and `train/images`. Any other single folder is a class."""
    while len(children := _children(names)) == 1:
        [(folder, inside)] = children.items()
        if not split_named(folder) and folded(folder) not in _CONTAINERS:
            break
        prefix, names = f"{prefix}{folder}/", inside
    return prefix, names


def read_class_folders(
    listing: Listing, prefix: str, omitted: list[Omission], modality: str, *, labelled: bool
) -> list[Case]:
    """The cases, with ids that start with `prefix`. Unless `labelled`, files in no class folder are among them."""
    cases = []
    stray = set(listing.scans)
    for folder, split, label, names in _class_folders(listing):
        place = listing.root / folder
        for name in names:
            stray.remove(folder + name)
            patient, volume = patient_in_name(name, label), _volume_folder(name, label)
            for case in cases_in(place / name, prefix + folder + name, omitted, modality):
                group = prefix + folder + volume if volume else case.volume
                cases.append(Case(case.id, case.images, (label,), case.patient or patient, case.eye, group, split))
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
    """The first folder inside a class folder, but for one like `CNV/images` or `CNV/CNV`, which holds them all."""
    *folders, _ = name.split("/")
    for depth, folder in enumerate(folders, start=1):
        if folded(folder) not in (folded(label), *_CONTAINERS):
            return "/".join(folders[:depth])
    return None
