"""The order of a volume's slices, where its files show it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..dataset import Case, Origin
from .contents import MAX_SLICES, Series
from .images import contents_of

_SPARSEST = 10  # a volume with less than a tenth of its numbers is numbered by something else
_HEADERS, _NUMBERS = Origin("DICOM headers"), Origin("the numbers in file names")


def with_positions(cases: Sequence[Case]) -> list[Case]:
    """In each volume, either all slices have positions, and different ones, or none has."""
    volumes = defaultdict(list)
    for case in cases:
        if case.volume and "oct" in case.images:
            volumes[case.volume].append(case)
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
