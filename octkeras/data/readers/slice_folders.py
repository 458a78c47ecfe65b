"""Which loose pictures are the slices of one volume, by the folders that they lie in."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from ...support.grouping import grouped
from ..dataset import Case, Origin
from ..formats.slices import numbers_in, unnumbered, with_positions
from ..names import names_a_diagnosis
from .clues import FOLDER_NAMES

_FEWEST_SLICES = 5  # fewer numbered pictures are as likely to be repeated scans
_EACH_FOLDER = Origin("folders, each taken for one volume")
_NUMBERED = Origin("file names that differ only in a running number")


def with_folders_as_volumes(cases: Sequence[Case]) -> list[Case]:
    """The cases, with a volume for each folder of loose pictures. For data with no classes or table."""
    loose = (case for case in cases if not case.volume and "oct" in case.images)
    found = {case.id: case for members in _by_folder(loose) for case in _volumes_in(members)}
    return [found.get(case.id, case) for case in cases]


def with_eyes_as_volumes(cases: Sequence[Case]) -> list[Case]:
    """The cases, with a volume for each run of numbered pictures of one known eye, whatever else its folder holds."""
    loose = (case for case in cases if case.patient and case.eye and not case.volume and "oct" in case.images)
    paths = ((case, case.images["oct"].path) for case in loose)
    runs = grouped(((path.parent, unnumbered(path), case.patient, case.eye, case.visit), case) for case, path in paths)
    found = {
        case.id: case.with_facts(_NUMBERED, volume=posixpath.join(posixpath.dirname(case.id), name))
        for (_, name, *_), members in runs.items()
        if _is_a_run(members)
        for case in members
    }
    return with_positions([found.get(case.id, case) for case in cases])


def with_inner_volumes(cases: Sequence[Case]) -> list[Case]:
    """The cases, with a volume for each folder of numbered slices where a patient's folder has several."""
    found: dict[str, Case] = {}
    in_folders = (case for case in cases if case.origins.get("volume") == FOLDER_NAMES and "oct" in case.images)
    for members in grouped((case.volume, case) for case in in_folders).values():
        inner = _by_folder(members)
        if len(inner) > 1 and all(map(_is_a_run, inner)):
            found |= {case.id: case.with_facts(FOLDER_NAMES, volume=posixpath.dirname(case.id)) for case in members}
    return [found.get(case.id, case) for case in cases]


def _volumes_in(cases: list[Case]) -> list[Case]:
    place = posixpath.dirname(cases[0].id)
    runs = grouped((unnumbered(case.images["oct"].path), case) for case in cases)
    numbered = all(map(_is_a_run, runs.values()))
    if numbered and len(runs) > 1:
        return [case.with_facts(_NUMBERED, volume=posixpath.join(place, name)) for name in runs for case in runs[name]]
    name = cases[0].images["oct"].path.parent.name
    of_a_class = names_a_diagnosis(name) and not re.search(r"\d", name) and not numbered
    if len(cases) < 2 or of_a_class or len({case.patient for case in cases}) > 1:
        return []
    volume, both_eyes = place or name, len({case.eye for case in cases}) > 1
    return [
        case.with_facts(_EACH_FOLDER, volume=f"{volume} {case.eye}" if both_eyes and case.eye else volume)
        for case in cases
    ]


def _is_a_run(cases: Sequence[Case]) -> bool:
    """Whether the files are numbered with few gaps or none, and show one eye."""
    if len(cases) < _FEWEST_SLICES or len({(case.patient, case.eye) for case in cases}) > 1:
        return False
    numbers = numbers_in([case.images["oct"].path for case in cases])
    return numbers is not None and max(numbers) - min(numbers) < 1.2 * len(numbers)


def _by_folder(cases: Iterable[Case]) -> list[list[Case]]:
    return list(grouped((case.images["oct"].path.parent, case) for case in cases).values())
