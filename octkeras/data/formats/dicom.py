"""DICOM files, through pydicom."""

import importlib
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np

from ...support.errors import UserError
from .contents import (
    CUT,
    MAX_SLICES,
    Contents,
    Frame,
    Refused,
    Series,
    check_size,
    person_of,
    read_at,
    series_of,
    unpadded,
    visit_on,
)
from .dicom_kinds import RAW_DATA, kind_of, other_kind_of
from .memoize import MemoizedPerFile
from .spool import Place, spool

SUFFIXES = frozenset({".dcm", ".dicom"})
MAX_INFLATED_BYTES = 2**30
_DATES = ("StudyDate", "AcquisitionDateTime", "AcquisitionDate", "SeriesDate")
_TEXTS = (
    *("SOPClassUID", "SeriesInstanceUID", "Modality", "ImageType", "Manufacturer", "BurnedInAnnotation"),
    *_DATES,
    *("PatientID", "Laterality", "ImageLaterality", "NumberOfFrames", "PhotometricInterpretation"),
)
_ITEM = b"\xfe\xff\x00\xe0"
_JP2_SIGNATURE = b"\x00\x00\x00\x0cjP  "
_JPEG_2000_STARTS = (_JP2_SIGNATURE, b"\xff\x4f\xff\x51")
_ZEISS_ADVICE = "Export the B-scans from the Zeiss software as pictures (PNG, TIFF or BMP), or as uncompressed DICOM"


@dataclass(frozen=True, slots=True)
class _Layout:
    """What the decoder needs. The header grows with the frames, so it is not parsed again for each."""

    syntax: Any
    start: int
    options: dict[str, Any]


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, by its first bytes."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def contents(path: Path) -> Contents:
    """From a file to its kind and its one series. Only the header is read."""
    return _index(path)[0]


def frame(path: Path, number: int) -> Frame:
    """From a file and a frame's number to that frame's values."""
    pixels = _pydicom(path).pixels
    found, layout = _index(path)
    if layout is None:
        raise Refused(found.verdict, "Give a scan or a photograph")
    if layout.syntax.is_deflated:
        values = spool.read(_inflated_frames(path)[number])
    else:
        with path.open("rb") as file:
            file.seek(layout.start)
            values, _ = pixels.get_decoder(layout.syntax).as_array(file, index=number, **layout.options)
    photometric = layout.options["photometric_interpretation"]
    if photometric == "PALETTE COLOR":
        colours = pixels.apply_color_lut(values, _header(path)[0])[..., :3]
        return Frame(colours if colours.dtype == np.uint8 else (colours >> 8).astype(np.uint8))
    return Frame(values, layout.options["bits_stored"], inverted=photometric == "MONOCHROME1")


def _pydicom(path: Path) -> ModuleType:
    try:
        return importlib.import_module("pydicom")
    except ImportError as error:
        raise UserError(
            f"Reading '{path}' needs the extra 'dicom' ({error}). Install it: pip install 'octkeras[dicom]'"
        ) from None


@MemoizedPerFile
def _index(path: Path) -> tuple[Contents, _Layout | None]:
    header, end = _header(path)
    kind = _kind(header)
    zeiss = "zeiss" in unpadded(header.get("Manufacturer")).lower()
    no_pixels = "Rows" not in header or (end >= path.stat().st_size and not _syntax(header).is_deflated)
    if zeiss and (kind == RAW_DATA or (no_pixels and kind.modality == "oct")):
        raise Refused("it holds no standard image: Zeiss Cirrus keeps its scans in a private format", _ZEISS_ADVICE)
    if kind.modality == "neither":
        return kind, None
    if no_pixels:
        raise ValueError(f"{CUT}, or was saved without its pixels")
    frames = int(header.get("NumberOfFrames") or 1)
    check_size(header.Rows, header.Columns, frames)
    series = series_of(frames, header.get("PatientID"), _eye(header), header.get("SeriesInstanceUID"))
    other_kind = other_kind_of(_codes(header)) if kind.modality == "oct" else None
    raw = filter(None, map(header.get_item, ("PatientName", "PatientBirthDate")))  # a name's encoding may be wrong
    personal = [unpadded(element.value).strip("^") for element in raw]
    person = person_of(*personal) if series.patient and any(personal) else None
    series = _placed(replace(series, visit=_visit(header), other_kind=other_kind, person=person), header)
    return replace(kind, series=(series,)), _layout(path, header, end, zeiss=zeiss)


def _header(path: Path) -> tuple[Any, int]:
    """The header, with its texts freed of padding, and where it ends."""
    pydicom = _pydicom(path)
    _check_inflated_size(path)
    with path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True)
        end = file.tell()
    for keyword in _TEXTS:
        element = header.get_item(keyword)
        if element is not None and element.is_raw and element.value:
            text = element.value.partition(b"\0")[0]
            header[keyword] = element._replace(value=text, length=len(text))
    return header, end


def _syntax(header: Any) -> Any:
    return header.file_meta.TransferSyntaxUID


def _kind(header: Any) -> Contents:
    image_type = header.get("ImageType") or []
    return kind_of(
        unpadded(header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")),
        unpadded(header.get("Modality")).upper(),
        [image_type] if isinstance(image_type, str) else image_type,
        grey=unpadded(header.get("PhotometricInterpretation")).startswith("MONOCHROME"),
        annotated=header.get("BurnedInAnnotation") == "YES",
    )


def _anatomy(header: Any) -> Any:
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    return (shared.get("FrameAnatomySequence") or [{}])[0]


def _eye(header: Any) -> object:
    return header.get("ImageLaterality") or header.get("Laterality") or _anatomy(header).get("FrameLaterality")


def _visit(header: Any) -> str | None:
    texts = (unpadded(header.get(keyword)).replace(".", "").replace("-", "") for keyword in _DATES)
    return next(filter(None, (visit_on(text[:4], text[4:6], text[6:8]) for text in texts)), None)


def _codes(header: Any) -> set[str]:
    """The codes and names of the region that was scanned, and of the scan's pattern."""
    items = [
        item
        for holder in (header, _anatomy(header))
        for keyword in ("AnatomicRegionSequence", "PrimaryAnatomicStructureSequence", "ScanPatternTypeCodeSequence")
        for item in holder.get(keyword) or ()
    ]
    return {unpadded(item.get(keyword)).lower() for item in items for keyword in ("CodeValue", "CodeMeaning")}


def _placed(series: Series, header: Any) -> Series:
    """With where the file's frames lie in their volume. The parts of a concatenation share an instance number."""
    if not (part := _numbers(header, "InConcatenationNumber")):
        return replace(series, point=_point(header), instance=_numbers(header, "InstanceNumber"), slices=series.frames)
    series = replace(series, instance=part)
    offset, parts = _numbers(header, "ConcatenationFrameOffsetNumber"), _numbers(header, "InConcatenationTotalNumber")
    if not offset or not 0 <= offset[0] < MAX_SLICES:
        return series
    positions = range(int(offset[0]), int(offset[0]) + series.frames)
    later = max(0, int((parts or part)[0] - part[0]))  # each of these parts has a frame at least
    return replace(series, positions=tuple(positions), slices=positions.stop + later)


def _point(header: Any) -> tuple[float, ...]:
    first = (header.get("PerFrameFunctionalGroupsSequence") or [{}])[0]
    plane = (first.get("PlanePositionSequence") or [header])[0]
    return _numbers(plane, "ImagePositionPatient") or _numbers(header, "SliceLocation")


def _numbers(header: Any, keyword: str) -> tuple[float, ...]:
    """Empty if the value is absent or damaged: the scan is of use without it."""
    with suppress(ValueError, TypeError):
        values = np.array(header.get(keyword), float).ravel()
        if np.isfinite(values).all():
            return tuple(values.tolist())
    return ()


def _layout(path: Path, header: Any, end: int, *, zeiss: bool) -> _Layout:
    pydicom, syntax = _pydicom(path), _syntax(header)
    if syntax not in pydicom.uid.AllTransferSyntaxes or syntax in pydicom.uid.MPEGTransferSyntaxes:
        raise Refused(f"its compression, {syntax.name}, is not supported", "Export it without compression")
    start = end + (8 if syntax.is_implicit_VR else 12)  # past the tag and length of the pixel data
    if syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        with path.open("rb") as file:
            first = _first_fragment(file, start)
        if not first.startswith(_JPEG_2000_STARTS) and (zeiss or _is_scrambled(first)):
            raise Refused("its JPEG 2000 pixels are scrambled, as Zeiss Cirrus stores them", _ZEISS_ADVICE)
    decoder = pydicom.pixels.get_decoder(syntax)
    twelve_bits = syntax == pydicom.uid.JPEGExtended12Bit and int(header.get("BitsStored") or 0) > 8
    if not decoder.is_available or (twelve_bits and "pylibjpeg" not in decoder.available_plugins):
        raise Refused(
            f"{syntax.name} needs a decoder", "Install one (pip install 'pylibjpeg[all]'), or export it uncompressed"
        )
    return _Layout(syntax, start, pydicom.pixels.as_pixel_options(header, pixel_keyword="PixelData"))


def _first_fragment(file: IO[bytes], start: int) -> bytes:
    """It follows the table of offsets. Cirrus stores a lone frame with neither table nor item around it."""
    tag, table_size = struct.unpack("<4sI", read_at(file, start, 8))
    if tag != _ITEM:
        return read_at(file, start, file.seek(0, 2) - start)
    item = start + 8 + table_size
    return read_at(file, item + 8, int.from_bytes(read_at(file, item + 4, 4), "little"))


def _is_scrambled(fragment: bytes) -> bool:
    """Cirrus flips bits in every seventh byte, and moves the start of the image into the middle."""
    restored = np.frombuffer(fragment, np.uint8).copy()
    restored[::7] ^= 0x5A
    return _JP2_SIGNATURE in restored.tobytes()


def _check_inflated_size(path: Path) -> None:
    """pydicom inflates a deflated file whole, even to read its header."""
    reader = _pydicom(path).filereader
    with path.open("rb") as file:
        reader.read_preamble(file, force=False)
        meta = reader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") != _pydicom(path).uid.DeflatedExplicitVRLittleEndian:
            return
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while block := file.read(2**16):
            size += len(inflater.decompress(block))
            if size > MAX_INFLATED_BYTES:
                limit = f"it inflates to over the limit of {MAX_INFLATED_BYTES // 2**30} GB"
                raise Refused(limit, "Export it without compression")


@MemoizedPerFile
def _inflated_frames(path: Path) -> list[Place]:
    pydicom = _pydicom(path)
    return [spool.add(values) for values in pydicom.pixels.iter_pixels(pydicom.dcmread(path))]
