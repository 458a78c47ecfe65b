"""Heidelberg's XML export: pictures with meaningless names, and one file that says what each of them is."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from .contents import CIRCLE, MAX_SLICES, Refused, person_of, series_of, visit_on
from .heidelberg import kind_examined
from .memoize import MemoizedPerFile

MAX_BYTES = 100 * 2**20
_MODALITIES = {"OCT": "oct", "LOCALIZER": "fundus"}
_ROOT = re.compile(rb"<HEDX|\A[^<]*(?:<[?!][^>]*>\s*)*<Series[\s>]")  # some files hold a series alone
_PERSONAL = ("LastName", "FirstNames", "Birthdate/Date/Year", "Birthdate/Date/Month", "Birthdate/Date/Day")


@dataclass(frozen=True, slots=True)
class Picture:
    """What an export's XML file says of one picture."""

    name: str  # of its file, which lies beside the XML
    modality: str | None  # None for what is neither a B-scan nor its photograph
    patient: str | None
    person: str
    eye: str | None
    series: int
    position: int  # among the pictures of its series and modality
    slices: int  # how many of those the series should have
    visit: str | None
    other_kind: str | None


def is_export(path: Path) -> bool:
    """Whether a path is the XML file of an export, by its name and its first bytes."""
    if path.suffix.lower() == ".xml" and not path.name.startswith("."):
        with suppress(OSError), path.open("rb") as file:
            return bool(_ROOT.search(file.read(4096).replace(b"\0", b"")))  # UTF-16 has a NUL beside each letter
    return False


@MemoizedPerFile
def pictures(path: Path) -> list[Picture]:
    """From an export's XML file to the pictures that it lists."""
    root = _parsed(path)
    every_series = [
        (patient, study, series)
        for patient in root.findall("BODY/Patient")
        for study in patient
        for series in study.iter("Series")
    ] or [(Element("Patient"), series, series) for series in root.iter("Series")]
    found = (picture for number, nodes in enumerate(every_series) for picture in _pictures_of(number, *nodes))
    return [picture for picture in found if picture.name]


def _pictures_of(number: int, patient: Element, study: Element, series: Element) -> Iterator[Picture]:
    person = person_of(*(patient.findtext(tag, "") for tag in _PERSONAL))
    visit = visit_on(*(study.findtext(f".//StudyDate/Date/{part}") for part in ("Year", "Month", "Day")))
    examined = kind_examined(series.findtext("ExaminedStructure", ""))
    images = _with_unlisted(series)
    modalities = [
        _MODALITIES.get(image.findtext("ImageType/Type", "").strip()) if len(image) else "oct" for image in images
    ]
    totals, counts = Counter(modalities), Counter[str | None]()
    for image, modality in zip(images, modalities, strict=True):
        name = PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name
        facts = series_of(1, patient.findtext("ID"), image.findtext("Laterality") or series.findtext("Laterality"))
        kind = examined if image.find("OphthalmicAcquisitionContext/Center") is None else CIRCLE
        yield Picture(
            name, modality, facts.patient, person, facts.eye, number, counts[modality], totals[modality], visit, kind
        )
        counts[modality] += 1


def _with_unlisted(series: Element) -> list[Element]:
    """Its images in order, with an empty one for each B-scan that it counts and does not list."""
    images = sorted(series.iterfind("Image"), key=_number)
    by_number = {_number(image): image for image in images}
    stated = series.findtext("NumImages", "").strip()
    numbers = range(int(stated) if stated.isdecimal() and int(stated) <= MAX_SLICES else 0)
    if 0 not in by_number or len(by_number) < len(images) or not all(number in numbers for number in by_number):
        return images
    return [by_number.get(number, Element("Image")) for number in numbers]


def _number(image: Element) -> int:
    return int(image.findtext("ImageNumber") or 0)


def _parsed(path: Path) -> Element:
    if path.stat().st_size > MAX_BYTES:
        raise Refused(f"it is over the limit of {MAX_BYTES // 2**20} MB", "Export fewer examinations at a time")
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _refuse_entities
    parser.Parse(path.read_bytes(), True)
    return builder.close()


def _refuse_entities(*_: object) -> None:
    """They can name other files, or grow without bound."""
    raise ValueError("it declares XML entities, as no export does")
