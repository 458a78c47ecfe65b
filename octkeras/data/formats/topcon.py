"""Topcon's .fda and .fds: named chunks, one of which holds the B-scans, compressed or as 16-bit values."""

import io
import struct
from collections import defaultdict
from hashlib import sha256
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from .contents import CIRCLE, Contents, Frame, Refused, check_size, read_at, series_of, unpadded, visit_on
from .memoize import MemoizedPerFile

SUFFIXES = frozenset({".fda", ".fds"})
MAX_CHUNKS = 10_000
_HEADER_BYTES = 15
_COMPRESSED = b"@IMG_JPEG"
_SCAN_CHUNKS = (b"@IMG_SCAN_03", _COMPRESSED, b"@IMG_MOT_COMP_03")  # the first of these that a file has is read
_COMPRESSED_HEADER = struct.Struct("<9x3I4x")  # width, height, slices
_RAW_HEADER = struct.Struct("<x2I4xI5x")  # likewise
_EYES = {b"\0": "OD", b"\1": "OS"}
_DATE_OFFSETS = {b"@CAPTURE_INFO_02": 106, b"@CAPTURE_INFO": 1}
_DATE = struct.Struct("<3H")
_CIRCULAR = b"\1"  # the first byte of the scans' chunk
_ID_MASK = bytes.fromhex("e1227112042e36670b8e3f5390fee641ccab389c0c8a0233ae11d019c10e4cdc")  # of newer files, by XOR


class _Chunk(NamedTuple):
    start: int
    size: int


class _Slice(NamedTuple):
    start: int
    size: int
    shape: tuple[int, int]
    compressed: bool


def contents(path: Path) -> Contents:
    """From a file to its series of B-scans."""
    return _index(path)[0]


def frame(path: Path, number: int) -> Frame:
    """From a file and a B-scan's number, counted through all series, to its values."""
    start, size, shape, compressed = _index(path)[1][number]
    with path.open("rb") as file:
        content = read_at(file, start, size)
    if not compressed:
        return Frame(np.frombuffer(content, "<u2").reshape(shape))
    try:
        image = Image.open(io.BytesIO(content), formats=("JPEG2000", "JPEG"))
    except UnidentifiedImageError:
        raise ValueError("a B-scan is damaged") from None
    check_size(image.height, image.width)
    return Frame(np.asarray(image))


@MemoizedPerFile
def _index(path: Path) -> tuple[Contents, list[_Slice]]:
    with path.open("rb") as file:
        chunks = _chunks(file)
        name = next((name for name in _SCAN_CHUNKS if name in chunks), None)
        if name is None:
            raise Refused("it holds no B-scan in a known form", "Export the B-scans as DICOM, PNG or TIFF")
        volumes = [_slices(file, chunk, compressed=name == _COMPRESSED) for chunk in chunks[name]]
        kinds = [CIRCLE if _start_of(file, [chunk], 1) == _CIRCULAR else None for chunk in chunks[name]]
        patient, visit = _patient(file, chunks), _visit(file, chunks)
        eye = _EYES.get(_start_of(file, chunks[b"@CAPTURE_INFO_02"] or chunks[b"@CAPTURE_INFO"], 1))
    series = tuple(
        series_of(len(slices), patient, eye, visit=visit, other_kind=kind, slices=len(slices))
        for slices, kind in zip(volumes, kinds, strict=True)
    )
    return Contents(series, "oct", "an OCT scan"), [one for slices in volumes for one in slices]


def _patient(file: IO[bytes], chunks: dict[bytes, list[_Chunk]]) -> bytes | str:
    """The id. If it is masked in an unknown way, a hash that is still the same in each of the patient's files."""
    if not chunks[b"@PATIENT_INFO_03"]:
        return _start_of(file, chunks[b"@PATIENT_INFO_02"], 32)
    masked = _start_of(file, chunks[b"@PATIENT_INFO_03"], 32)
    name = unpadded(bytes(byte ^ mask for byte, mask in zip(masked, _ID_MASK, strict=False)))
    if name.isascii() and name.isprintable():
        return name
    return f"topcon-{sha256(masked).hexdigest()[:10]}" if any(masked) else ""


def _visit(file: IO[bytes], chunks: dict[bytes, list[_Chunk]]) -> str | None:
    for name, offset in _DATE_OFFSETS.items():
        if len(content := _start_of(file, chunks[name], offset + _DATE.size)[offset:]) == _DATE.size:
            return visit_on(*_DATE.unpack(content))
    return None


def _chunks(file: IO[bytes]) -> dict[bytes, list[_Chunk]]:
    """Each has the length of its name, the name, its size and its content. An empty name ends the file."""
    if read_at(file, 0, 4) != b"FOCT":
        raise ValueError("it does not begin as a Topcon file does")
    chunks: dict[bytes, list[_Chunk]] = defaultdict(list)
    offset = _HEADER_BYTES
    for _ in range(MAX_CHUNKS):
        [length] = read_at(file, offset, 1)
        if not length:
            return chunks
        name, size = struct.unpack(f"<{length}sI", read_at(file, offset + 1, length + 4))
        start = offset + 1 + length + 4
        chunks[name].append(_Chunk(start, size))
        offset = start + size
    raise ValueError(f"it has over {MAX_CHUNKS:,} chunks, so it is damaged")


def _start_of(file: IO[bytes], chunks: list[_Chunk], size: int) -> bytes:
    return read_at(file, chunks[0].start, min(size, chunks[0].size)) if chunks else b""


def _slices(file: IO[bytes], chunk: _Chunk, *, compressed: bool) -> list[_Slice]:
    header = _COMPRESSED_HEADER if compressed else _RAW_HEADER
    width, height, count = header.unpack(read_at(file, chunk.start, header.size))
    check_size(height, width, count)
    slices = []
    offset, end = chunk.start + header.size, chunk.start + chunk.size
    for _ in range(count):
        size = 2 * height * width
        if compressed:
            size = int.from_bytes(read_at(file, offset, 4), "little")
            offset += 4
        slices.append(_Slice(offset, size, (height, width), compressed))
        offset += size
    if offset > end or end - offset >= min(one.size for one in slices):
        raise ValueError(f"it does not hold the {count:,} B-scans that its header counts")
    return slices
