"""Heidelberg's XML export: pictures with meaningless names, and one file that says what each of them is."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ..names import folded
from .contents import Refused, series_of
from .per_file import PerFile

MAX_BYTES = 100 * 2**20
_MODALITIES = {"OCT": "oct", "LOCALIZER": "fundus"}
_PERSONAL = ("LastName", "FirstNames", "Birthdate/Date/Year", "Birthdate/Date/Month", "Birthdate/Date/Day")


@dataclass(frozen=True, slots=True)
class Picture:
    name: str  # of its file, which lies beside the XML
    modality: str | None  # None for what is neither a B-scan nor its photograph
    patient: str | None
    person: str  # a short hash that differs by name and date of birth; these go no further
    eye: str | None
    series: int
    position: int  # among the pictures of its series and modality


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<HEDX" in file.read(4096).replace(b"\0", b"")  # UTF-16 has a NUL beside each of these letters


@PerFile
def pictures(path: Path) -> list[Picture]:
    found: list[Picture] = []
    every_series = [
        (patient, series) for patient in _parsed(path).iterfind("BODY/Patient") for series in patient.iter("Series")
    ]
    for number, (patient, series) in enumerate(every_series):
        person = sha256(repr([folded(patient.findtext(tag, "")) for tag in _PERSONAL]).encode()).hexdigest()[:6]
        counts = dict.fromkeys((*_MODALITIES.values(), None), 0)
        for image in sorted(series.iterfind("Image"), key=lambda image: int(image.findtext("ImageNumber") or 0)):
            name = PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name
            modality = _MODALITIES.get(image.findtext("ImageType/Type", "").strip())
            facts = series_of(1, patient.findtext("ID"), image.findtext("Laterality") or series.findtext("Laterality"))
            found.append(Picture(name, modality, facts.patient, person, facts.eye, number, counts[modality]))
            counts[modality] += 1
    return [picture for picture in found if picture.name]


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
