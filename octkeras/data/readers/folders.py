"""Class folders, as a manifest's `class_folders` places them, and second copies of a whole tree."""

import filecmp
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...support.grouping import grouped
from ..dataset import Case, Omission
from ..names import eye_named, folded, split_named
from .clues import FOLDER_NAMES
from .discovery import Listing

CONTAINERS = ("images", "scans", "oct", "data")
_COMPARED = 32  # files of a suspected second copy that are compared byte by byte; all are by name and size


class ClassFolder(NamedTuple):
    """The folder of one class, and what its path says."""

    path: str  # with a final slash
    label: str
    split: str | None
    case: str | None  # the folder of one patient or eye, where that lies above it


@lru_cache(maxsize=1024)
def class_folder(folder: str, templates: tuple[str, ...]) -> ClassFolder | None:
    """The class folder that a folder is, or lies in, by the first template such as `{split}/{label}` that fits."""
    names = folder.split("/") if folder else []
    for keys in (template.strip("/").split("/") for template in templates):
        if len(keys) <= len(names) and all(map(_fits, keys, names)):
            own, path = dict(zip(keys, names, strict=False)), "/".join(names[: len(keys)])
            return ClassFolder(f"{path}/", own["{label}"], split_named(own.get("{split}", "")), own.get("{case}"))
    return None


def _fits(key: str, name: str) -> bool:
    return bool(split_named(name)) if key == "{split}" else key in (name, "*", "{label}", "{case}")


def in_class_folder(case: Case, folder: ClassFolder, name: str, numbered_in_each_split: bool) -> Case:
    """The case of the file `name`, with its folder's label and split.

    The first folder inside the class's is a volume, unless it is one like `images` or `OD`, which holds many.
    """
    inner, wrappers = name.removeprefix(folder.path).split("/")[:-1], (folded(folder.label), *CONTAINERS)
    own = next((each for each in inner if folded(each) not in wrappers and not eye_named(each)), None)
    volume = case.id.rsplit("/", len(inner) - inner.index(own))[0] if own and not case.volume else None
    case = case.with_facts(FOLDER_NAMES, labels=(folder.label,), split=folder.split, volume=volume)
    if owner := folder.case or own:  # one patient may have a folder under several classes
        return replace(case, links=(f"{folder.split} {owner}" if numbered_in_each_split else owner,))
    return case


def is_skipped(name: str, skip: Sequence[str]) -> bool:
    """Whether a file lies in a folder of one of these names."""
    return any(f"/{folder}/" in f"/{name}" for folder in skip)


def by_first_folder(names: Iterable[str]) -> dict[str, list[str]]:
    """Paths by their first folder, which is cut off. Files that lie in none are left out."""
    return grouped(name.partition("/")[::2] for name in names if "/" in name)


def unwrapped(prefix: str, names: list[str]) -> tuple[str, list[str]]:
    """The prefix and the paths below it, once single folders are entered for as long as there are folders inside."""
    while len(children := by_first_folder(names)) == 1:
        [(folder, inside)] = children.items()
        if split_named(folder) or not any("/" in name for name in inside):
            break
        prefix, names = f"{prefix}{folder}/", inside
    return prefix, names


def without_second_copies(listing: Listing) -> Listing:
    """The listing, less any tree that repeats another byte for byte, as downloads often hold one."""
    top, names = unwrapped("", listing.scans)
    trees = [unwrapped(f"{top}{name}/", own) for name, own in by_first_folder(names).items() if not split_named(name)]
    holders = {name: [top] for name in names}  # the trees that have each path
    copies: dict[str, str] = {}
    for prefix, inside in sorted(trees, key=lambda tree: (-len(tree[1]), len(tree[0]))):
        if len(by_first_folder(inside)) < 2:
            continue
        for first in holders.get(inside[0], [])[:3]:  # hundreds of volumes' folders may all have the same names
            if _is_copy(listing.root / prefix, listing.root / first, inside):
                copies |= {prefix + name: f"of '{first}{name}'" for name in inside}
                break
        else:
            for name in inside:
                holders.setdefault(name, []).append(prefix)
    omitted = listing.omitted + [Omission(name, "second-copy", detail) for name, detail in copies.items()]
    return replace(listing, scans=[name for name in listing.scans if name not in copies], omitted=omitted)


def _is_copy(copy: Path, original: Path, names: list[str]) -> bool:
    sample = names[:: max(1, len(names) // _COMPARED)]
    same_sizes = ((copy / name).stat().st_size == (original / name).stat().st_size for name in names)
    try:
        return all(filecmp.cmp(copy / name, original / name, shallow=False) for name in sample) and all(same_sizes)
    except OSError:
        return False
