"""Finding the scans in folders, and the frames in volumes."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...support.errors import UserError
from ...support.files import suffix_of
from ..dataset import SYNTHETIC_MARKER, Case, ImageRef, Omission
from ..formats import array_volumes, pictures
from ..formats.dicom import is_dicom
from ..formats.heidelberg_xml import is_export
from ..formats.images import Unreadable, contents_of
from ..formats.registry import SCAN_SUFFIXES
from ..formats.slices import join_slices, series_name, with_positions
from .identity import with_identities
from .own_identity import with_missing_identities
from .slice_folders import with_folders_as_volumes
from .xml_exports import files_of, with_xml_facts

HEATMAPS_MARKER = ".octkeras-heatmaps"
_ARCHIVES = frozenset({".zip", ".7z", ".rar", ".tar", ".gz", ".tgz"})
_LITTER = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "dicomdir"})


@dataclass
class Listing:
    """What lies under `root`, as sorted relative paths with forward slashes."""

    root: Path
    scans: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    omitted: list[Omission] = field(default_factory=list)


def list_folder(root: Path) -> Listing:
    """From a folder to every file in it but hidden ones and litter. Links come last; no folder is entered twice."""
    listing = Listing(root)
    entered: dict[str, str] = {}
    pending = deque([""])
    while pending:
        folder = pending.pop()
        real = os.path.realpath(root / folder)
        if real in entered:
            listing.omitted.append(Omission(folder, "second-copy", f"a link to the folder '{entered[real] or '.'}'"))
            continue
        entered[real] = folder
        try:
            with os.scandir(real) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            listing.omitted.append(Omission(folder or ".", "unreadable", str(error.strerror)))
            continue
        if folder and any(entry.name == HEATMAPS_MARKER for entry in entries):
            continue  # our own pictures of the scans around it
        for entry in entries:
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _LITTER:
                _sort_entry(entry, folder + entry.name, listing, pending)
    listing.scans.sort()
    listing.others.sort()
    return listing


def _sort_entry(entry: os.DirEntry[str], name: str, listing: Listing, pending: deque[str]) -> None:
    try:
        if entry.is_dir():
            if not entry.is_symlink():
                pending.append(f"{name}/")
            elif not listing.root.resolve().is_relative_to(Path(entry).resolve()):  # above lies all the rest
                pending.appendleft(f"{name}/")
        elif entry.is_file():
            _sort_file(entry, name, listing)
        elif entry.is_symlink():
            listing.omitted.append(Omission(name, "missing", "a link to nothing"))
    except OSError as error:
        listing.omitted.append(Omission(name, "unreadable", str(error.strerror)))


def _sort_file(entry: os.DirEntry[str], name: str, listing: Listing) -> None:
    suffix = suffix_of(entry.name)
    nameless = not suffix or suffix[1:].isdigit()  # as on a DICOM disc, or named by UID
    if suffix in array_volumes.SUFFIXES:
        _sort_array(Path(entry), name, listing)
    elif suffix in SCAN_SUFFIXES or (nameless and is_dicom(Path(entry))):
        listing.scans.append(name)
    elif not (suffix in (".raw", ".zraw") and Path(entry).with_suffix(".mhd").exists()):  # else that file's pixels
        listing.others.append(name)


def _sort_array(path: Path, name: str, listing: Listing) -> None:
    """By its content, so that a folder of masks or of features never becomes a class."""
    try:
        contents = contents_of(path)
    except Unreadable as error:
        listing.omitted.append(Omission(name, "unreadable", error.cause))
        return
    twins = (path.with_suffix(suffix) for suffix in sorted(pictures.SUFFIXES))
    if contents == array_volumes.NO_PICTURE:
        listing.others.append(name)
    elif not contents.series:
        listing.omitted.append(Omission(name, "not-oct", contents.verdict))
    elif contents.series[0].frames == 1 and (twin := next(filter(Path.exists, twins), None)):
        listing.omitted.append(Omission(name, "second-copy", f"an array beside the picture '{twin.name}'"))
    else:
        listing.scans.append(name)


def cases_in(path: Path, name: str, omitted: list[Omission], modality: str = "oct") -> list[Case]:
    """One unlabelled case for each frame of a file. A file that gives none is added to `omitted`."""
    try:
        contents = contents_of(path)
    except Unreadable as error:
        omitted.append(Omission(name, "unreadable", error.cause))
        return []
    if contents.modality not in (modality, "any"):
        omitted.append(Omission(name, f"not-{modality}", contents.verdict))
        return []
    if contents.loss:
        omitted.append(Omission(f"the rest of {name}", "unreadable", f"{contents.loss}. Export or copy it again"))
    cases: list[Case] = []
    for series in contents.series:
        case = Case(name, {modality: ImageRef(path)}, None, series.patient, series.eye, person=series.person)
        if series.visit or series.other_kind:
            case = replace(case, visit=series.visit, other_kind=series.other_kind)
        if len(contents.series) == series.frames == 1:
            volume = series_name(series) if modality == "oct" else None
            if (series.slices or 1) > 1:  # all that the file holds of a volume
                return [replace(case, volume=volume or name, position=(*series.positions, 0)[0], slices=series.slices)]
            return [replace(case, volume=volume) if volume else case]
        case = replace(case, volume=name if len(contents.series) == 1 else f"{name}#{len(cases)}", slices=series.slices)
        if contents.origin:
            case = case.with_facts(contents.origin, volume=case.volume)
        cases += [
            replace(case, id=f"{name}#{frame}", images={modality: ImageRef(path, frame)}, position=position)
            for frame, position in enumerate(series.positions or range(series.frames), len(cases))
        ]
    return cases


def _why_not_read(name: str) -> str:
    suffix = suffix_of(name)
    if suffix in _ARCHIVES:
        return "it is an archive. Unpack it"
    if suffix in array_volumes.SUFFIXES:
        return array_volumes.NO_PICTURE.verdict
    if not suffix:
        return "its name has no suffix. If it is a picture, add one, such as .png"
    return f"{suffix} files are not read as scans. If it holds one, export that as PNG, TIFF or DICOM"


def find_images(
    paths: Sequence[Path], modality: str = "oct", *, folders_as_volumes: bool = False
) -> tuple[list[Case], list[Omission]]:
    """The scans in files and folders, and the files that give none.

    Ids are relative to the folder if only one is given, else paths as given.
    A folder of pictures may hold one eye or many, so it is taken for a volume only where the user asked for volumes.
    """
    if absent := [path for path in paths if not path.exists()]:
        raise UserError(f"There is no file or folder '{absent[0]}'. Check the path.")
    files: dict[Path, str] = {}  # a file that is given twice counts once
    omitted: list[Omission] = []
    for path in paths:
        place = Path(os.path.abspath(path))  # noqa: PTH100 (unlike `resolve`, it keeps a link's own name)
        if is_export(path):
            files |= {place.with_name(name): path.with_name(name).as_posix() for name in files_of(place)}
            continue
        if not path.is_dir():
            files.setdefault(place, path.as_posix())
            continue
        prefix = "" if len(paths) == 1 or not path.parts else f"{path.as_posix()}/"
        listing = list_folder(place)
        omitted += [replace(item, image=prefix + item.image) for item in listing.omitted]
        for name in listing.scans:
            files.setdefault(place / name, prefix + name)
        others = (
            name for name in listing.others if not name.endswith(SYNTHETIC_MARKER) and not is_export(place / name)
        )
        omitted += [Omission(prefix + name, "not-read", _why_not_read(name)) for name in others]
    cases = [case for path, name in files.items() for case in cases_in(path, name, omitted, modality)]
    cases = with_missing_identities(with_identities(with_xml_facts(cases, omitted, modality)))
    cases = join_slices(cases, omitted)
    if folders_as_volumes:  # after the grey scales, which no guess may change
        cases = with_folders_as_volumes(cases)
    return with_positions(cases), omitted
