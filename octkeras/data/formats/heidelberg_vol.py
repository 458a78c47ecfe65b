"""Heidelberg's raw export: a header, a photograph, then each B-scan as 32-bit floats behind a header of its own."""

import struct
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from .contents import CIRCLE, CUT, OPTIC_DISC, Contents, Frame, check_size, read_at, series_of
from .heidelberg import TICKS_A_DAY, grey_levels, visit_at

SUFFIXES = frozenset({".vol"})
_HEADER = struct.Struct("<12s3I24x2I28x4sQiI36x21s39xd")
_HEADER_BYTES = 2048
_PATTERNS = {2: CIRCLE, 6: OPTIC_DISC}  # the second has radial lines and circles
_DAYS_BEFORE_VISITS = 109_205  # from 1601 to 30 December 1899
_FILE_SIGNATURES = (b"HSF-OCT", b"ep-v")  # the second is that of files that eyepy wrote
_SLICE_SIGNATURES = (b"HSF-BS", b"ep-v")


class _Header(NamedTuple):
    version: bytes
    width: int
    slices: int
    height: int
    photograph_width: int
    photograph_height: int
    eye: bytes
    ticks: int
    pattern: int
    slice_header_bytes: int
    patient: bytes
    visit_days: float

    def start_of(self, number: int) -> int:
        first = _HEADER_BYTES + self.photograph_width * self.photograph_height
        return first + number * (self.slice_header_bytes + 4 * self.height * self.width)


def contents(path: Path) -> Contents:
    """From a file to its one series. Only the header is read."""
    with path.open("rb") as file:
        header = _header(file)
    if header.start_of(header.slices) > path.stat().st_size:
        raise ValueError(CUT)
    visit = visit_at(header.ticks, (header.visit_days + _DAYS_BEFORE_VISITS) * TICKS_A_DAY)
    kind = _PATTERNS.get(header.pattern)
    series = series_of(header.slices, header.patient, header.eye, visit=visit, other_kind=kind, slices=header.slices)
    return Contents((series,), "oct", "an OCT scan")


def frame(path: Path, number: int) -> Frame:
    """From a file and a B-scan's number to its grey levels."""
    with path.open("rb") as file:
        header = _header(file)
        start = header.start_of(number)
        if not read_at(file, start, 12).startswith(_SLICE_SIGNATURES):
            raise ValueError("a B-scan is not where the header says")
        content = read_at(file, start + header.slice_header_bytes, 4 * header.height * header.width)
    reflectance = np.frombuffer(content, "<f4").reshape(header.height, header.width)
    empty = ~(np.abs(reflectance) < np.finfo(np.float32).max)  # the largest float, or no number
    return Frame(grey_levels(np.where(empty, 0, reflectance)))


def _header(file: IO[bytes]) -> _Header:
    header = _Header(*_HEADER.unpack(read_at(file, 0, _HEADER.size)))
    if not header.version.startswith(_FILE_SIGNATURES):
        raise ValueError("it does not begin as a Heidelberg .vol file does")
    check_size(header.height, header.width, header.slices)
    return header
