"""Volumes that are stored as several files: which belong together, in what order, and on what grey scale."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...support.grouping import grouped
from ...support.threads import in_threads
from ...support.wording import counted
from ..dataset import Case, Omission, Origin
from . import pictures
from .contents import MAX_SLICES, Contents, Series
from .depth import Range, Scale, scale_for
from .images import SliceRef, Unreadable, contents_of, deep_ranges, reading
from .registry import format_of

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_SPARSEST = 10  # a volume with less than a tenth of its numbers is numbered by something else
_HEADERS, _NUMBERS = Origin("DICOM headers"), Origin("the numbers in file names")


def series_name(series: Series) -> str | None:
    """From a series to its volume's name, or None. It has patient and eye, as anonymizers may repeat a UID."""
    return series.uid and "/".join(filter(None, (series.patient, series.eye, series.uid)))


def unnumbered(path: Path) -> str:
    """A file's name with `#` for its last number."""
    return _LAST_NUMBER.sub("#", path.stem) + path.suffix


def join_slices(cases: Sequence[Case], omitted: list[Omission]) -> list[Case]:
    """From cases to the same, with the volume, grey scale and position that their files give together.

    The last step in listing a data set. Screenshots among its scans are added to `omitted`.
    """
    cases = _without_screenshots(cases, "oct", omitted)
    cases = _without_screenshots(cases, "fundus", omitted)
    files = _files(cases, "oct")
    series = _shared_series(files)
    scales = _shared_scales(cases, files, series)
    return with_positions([_joined(case, series, scales) for case in cases])


def about_lone_slices(cases: Sequence[Case]) -> Iterator[str]:
    """From cases to a note on any slices of over 8 bits that came alone, and were scaled by their own peak."""
    files = _files(cases, "oct")
    volumes, _ = _volumes(cases, files, _shared_series(files))
    alone = [path for paths in volumes.values() if len(paths) == 1 for path in paths]
    ranges = zip(alone, in_threads(_ranges, alone), strict=True)
    if by_peak := [path for path, own in ranges if own and scale_for(own).start]:
        yield (
            f"Scaled {counted(len(by_peak), 'image')} of over 8 bits, such as {by_peak[0].name}, each by its own "
            "brightest value. A slice can come out brighter than in its volume: give the whole volume if you have it."
        )


def _files(cases: Sequence[Case], modality: str) -> dict[Path, Contents]:
    """What each file holds, but for archives and for pictures that can only have 8 bits."""
    refs = (case.images[modality] for case in cases if modality in case.images)
    paths = (ref.path for ref in refs if not ref.member and ref.path.suffix.lower() not in pictures.EIGHT_BIT_SUFFIXES)
    return {path: contents_of(path) for path in dict.fromkeys(paths)}


def _path(case: Case, modality: str) -> Path | None:
    return case.images[modality].path if modality in case.images else None


def _without_screenshots(cases: Sequence[Case], modality: str, omitted: list[Omission]) -> Sequence[Case]:
    """Leave out secondary captures if the data also has native DICOM images: they are then likely screenshots."""
    files = _files(cases, modality)
    captures = {path for path, found in files.items() if found.captured}
    if not captures or not any(found.modality == modality and not found.captured for found in files.values()):
        return cases
    detail = "a secondary capture beside a device's own images is taken for a screenshot. If it is none, save it as PNG"
    omitted += [Omission(case.id, f"not-{modality}", detail) for case in cases if _path(case, modality) in captures]
    return [case for case in cases if _path(case, modality) not in captures]


def _shared_series(files: dict[Path, Contents]) -> dict[Path, str]:
    """The name of each file's series, if other files have it too."""
    members = grouped((series_name(found.series[0]), path) for path, found in files.items() if found.series)
    return {path: name for name, paths in members.items() if name and len(paths) > 1 for path in paths}


def _volumes(
    cases: Sequence[Case], files: dict[Path, Contents], series: dict[Path, str]
) -> tuple[dict[Hashable, set[Path]], set[Path]]:
    """The files that are scaled together, and those of them that only their names put together."""
    volumes: dict[Hashable, set[Path]] = defaultdict(set)
    guessed = set()
    for case in cases:
        path = _path(case, "oct")
        if path is None or path not in files:
            continue
        if path in series:
            volumes[series[path]].add(path)
        elif case.images["oct"].frame is not None:
            continue  # the file is a volume
        elif case.volume:
            volumes[case.volume].add(path)
        else:
            volumes[path.parent, unnumbered(path)].add(path)
            guessed.add(path)
    return volumes, guessed


def _shared_scales(cases: Sequence[Case], files: dict[Path, Contents], series: dict[Path, str]) -> dict[Path, Scale]:
    """The scale of each file that would have another one by itself."""
    volumes, guessed = _volumes(cases, files, series)
    members = [(volume, path) for volume, paths in volumes.items() if len(paths) > 1 for path in paths]
    stacks: dict[Hashable, dict[Path, list[Range]]] = defaultdict(dict)
    for (volume, path), ranges in zip(members, in_threads(_ranges, [path for _, path in members]), strict=True):
        if ranges and not (path in guessed and ranges[0].widened):  # such a file proves its own scale
            stacks[volume, None if path in series else ranges[0].shape][path] = ranges
    scales: dict[Path, Scale] = {}
    for stack in stacks.values():
        scale = scale_for([one for ranges in stack.values() for one in ranges])
        scales |= {path: scale for path, ranges in stack.items() if scale_for(ranges) != scale}
    return scales


def _ranges(path: Path) -> list[Range]:
    with suppress(Unreadable), reading(path):  # it is reported when its pixels are read
        if format_of(path) is not pictures or pictures.is_deep(path):
            return deep_ranges(path)
    return []


def _joined(case: Case, series: dict[Path, str], scales: dict[Path, Scale]) -> Case:
    ref = case.images.get("oct")
    if ref is None:
        return case
    if ref.path in series and case.id.startswith(f"{case.volume}#"):  # the file is only a part of its volume
        case = replace(case, volume=series[ref.path])
    if ref.path in scales:
        case = replace(case, images={**case.images, "oct": SliceRef(ref.path, ref.frame, scale=scales[ref.path])})
    return case


def with_positions(cases: Sequence[Case]) -> list[Case]:
    """The cases, with their slices' positions. In a volume all have one, and a different one, or none has."""
    volumes = grouped((case.volume, case) for case in cases if case.volume and "oct" in case.images)
    ordered = {case.id: case for slices in volumes.values() for case in _ordered(slices)}
    return [ordered.get(case.id, case) for case in cases]


def numbers_in(paths: Sequence[Path]) -> list[int] | None:
    """The one number in which the names of some files in a folder differ, if they differ in nothing else."""
    if len({(path.parent, re.sub(r"[0-9]+", "#", path.name).lower()) for path in paths}) > 1:
        return None
    columns = zip(*(map(int, re.findall(r"[0-9]+", path.name)) for path in paths), strict=False)
    varying = [list(column) for column in columns if len(set(column)) > 1]
    return varying[0] if len(varying) == 1 and len(set(varying[0])) == len(paths) else None


def _ordered(slices: list[Case]) -> list[Case]:
    known = {case.position for case in slices}
    if None not in known and len(known) == len(slices):
        most = max(case.slices or 0 for case in slices)  # the parts of a concatenation know only so much
        return [replace(case, slices=most) if most and case.slices != most else case for case in slices]
    refs = [case.images["oct"] for case in slices]
    paths = list(dict.fromkeys(ref.path for ref in refs))
    places: Sequence[float] | None = None
    origin = _NUMBERS
    if len(paths) > 1 and not any(ref.member for ref in refs):
        headers = [contents_of(path).series[0] for path in paths]
        if len({series.uid for series in headers} - {None}) == 1:
            places, origin = _places(headers), _HEADERS
        elif known == {None}:
            places = numbers_in(paths)
    if places is None:
        return [case if case.position is None else replace(case, position=None, slices=None) for case in slices]
    place_of = dict(zip(paths, places, strict=True))
    rows = sorted(range(len(refs)), key=lambda row: (place_of[refs[row].path], refs[row].frame or 0))
    positions = _with_gaps(sorted(places)) if len(paths) == len(refs) else range(len(refs))
    total = positions[-1] + 1 if positions[-1] >= len(refs) else None
    return [
        replace(slices[row], slices=total).with_facts(origin, position=position)
        for position, row in zip(positions, rows, strict=True)
    ]


def _with_gaps(places: Sequence[float]) -> Sequence[int]:
    """The position of each of some ascending places. Where most are evenly spaced, a longer step is a gap."""
    steps = np.diff(np.array(places, float))
    steps = steps / (np.median(steps) or 1)
    evenly = np.mean(np.abs(steps - 1) < 0.1) > 0.5 and steps.min() > 0.5
    if not evenly or steps.sum() > min(MAX_SLICES, _SPARSEST * len(places)):
        return range(len(places))
    return [0, *np.rint(steps).astype(int).cumsum().tolist()]


def _places(headers: Sequence[Series]) -> Sequence[float] | None:
    """Where the files of a series lie along the axis that they spread over, or else their instance numbers."""
    for points in ([series.point for series in headers], [series.instance for series in headers]):
        if all(points) and len(set(map(len, points))) == 1:
            places = np.array(points)[:, np.ptp(points, axis=0).argmax()].tolist()
            if len(set(places)) == len(headers):
                return places
    return None
