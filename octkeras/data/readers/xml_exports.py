"""What the Heidelberg XML files that lie beside pictures say of them: patient, eye, visit, volume and order."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from ...support.grouping import grouped
from ..dataset import Case, Omission, Origin
from ..formats import heidelberg_xml
from ..formats.heidelberg_xml import Picture, is_export
from ..formats.images import Unreadable, reading
from .clues import FOLDER_NAMES, FOLDERS_IN_A_TABLE

_XML = Origin("Heidelberg XML files")
_XML_AND_NAMES = Origin("Heidelberg XML files, where one id with other names is other people")
_MOST_NAMES = 2  # that one person may have had. An id with more is an anonymizer's filler.
_KINDS = {"oct": "a B-scan", "fundus": "a photograph", None: "neither a B-scan nor a photograph"}
_RENAMED = re.compile(r".*\[(.+)\]\.\w+")  # such as OCT R 10 [5E5686E0.jpg].jpg

_Named = dict[str, tuple[Picture, str]]  # by case id: the picture, and the name of its volume


def with_xml_facts(cases: Sequence[Case], omitted: list[Omission], modality: str) -> list[Case]:
    """The cases, less the pictures of another modality. What a table's columns gave stays."""
    by_folder = grouped((case.images[modality].path.parent, case) for case in cases if modality in case.images)
    named: _Named = {}
    left_out: list[Omission] = []
    for folder, members in by_folder.items():
        named |= _named_in(folder, members, modality, left_out)
    omitted += left_out
    people = grouped({(picture.patient, picture.person) for picture, _ in named.values()})
    gone = {item.image for item in left_out}
    return [
        _with_facts(case, *named[case.id], people) if case.id in named else case
        for case in cases
        if case.id not in gone
    ]


def files_of(export: Path) -> list[str]:
    """The names of the files beside an export's XML file that it lists."""
    with reading(export):
        listed = {picture_key(picture.name) for picture in heidelberg_xml.pictures(export)}
    return sorted(path.name for path in export.parent.iterdir() if picture_key(path.name) in listed and path != export)


def picture_key(name: str) -> str:
    """A picture may have been converted to another format, or have its name in brackets inside a longer one."""
    return PurePath(renamed[1] if (renamed := _RENAMED.fullmatch(name)) else name).stem.lower()


def _named_in(folder: Path, cases: Sequence[Case], modality: str, left_out: list[Omission]) -> _Named:
    if not (exports := sorted(filter(is_export, folder.glob("*.[xX][mM][lL]")))):
        return {}
    place, present = posixpath.dirname(cases[0].id), {picture_key(path.name) for path in folder.iterdir()}
    given = {picture_key(case.images[modality].path.name) for case in cases}
    listed: _Named = {}
    damage = None
    for export in exports:
        try:
            own = list(_volumes_in(export, posixpath.join(place, export.name)))
        except Unreadable as error:
            damage = f"{export.name}, which says what these pictures are, cannot be read: {error.cause}"
            continue
        listed |= {picture_key(picture.name): (picture, volume) for picture, volume in own}
        if any(picture_key(picture.name) in given for picture, _ in own):
            left_out += [
                Omission(posixpath.join(place, picture.name), "missing", f"{export.name} lists it")
                for picture, _ in own
                if picture.modality == modality and picture_key(picture.name) not in present
            ]
    named = {}
    for case in cases:
        entry = listed.get(picture_key(case.images[modality].path.name))
        if entry and entry[0].modality == modality:
            named[case.id] = entry
        elif entry:
            kind = _KINDS[entry[0].modality]
            left_out.append(Omission(case.id, f"not-{modality}", f"its XML says that it is {kind}"))
        elif damage:
            left_out.append(Omission(case.id, "unreadable", f"{damage}, or move it away"))
    return named


def _volumes_in(export: Path, name: str) -> Iterator[tuple[Picture, str]]:
    with reading(export):
        pictures = heidelberg_xml.pictures(export)
    several = len({picture.series for picture in pictures}) > 1
    for picture in pictures:
        yield picture, f"{name}#{picture.series}" if several else name


def _with_facts(case: Case, picture: Picture, volume: str, people: dict[str | None, list[str]]) -> Case:
    if picture.patient and not case.patient:
        case, names = replace(case, person=picture.person), len(people[picture.patient])
        if names == 1:
            case = case.with_facts(_XML, patient=picture.patient)
        else:
            case = case.with_facts(_XML_AND_NAMES, patient=f"{picture.patient}-{picture.person}")
        if 1 < names <= _MOST_NAMES:
            case = replace(case, links=(*case.links, picture.patient))
    if not case.eye:
        case = case.with_facts(_XML, eye=picture.eye)
    if not case.visit:
        case = case.with_facts(_XML, visit=picture.visit)
    if picture.modality != "oct":
        return case
    if case.origins.get("volume") == FOLDERS_IN_A_TABLE:  # the row's folder stays on one side of the split
        case = replace(case, links=(*case.links, str(case.volume)))
    if not case.volume or case.origins.get("volume") in (FOLDER_NAMES, FOLDERS_IN_A_TABLE):
        case = case.with_facts(_XML, volume=volume)
    return case.with_facts(_XML, position=picture.position, slices=picture.slices, other_kind=picture.other_kind)
