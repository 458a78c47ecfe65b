"""Heidelberg's exchange file: a chain of directories that lists the records of any number of patients and series."""

import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from .contents import Contents, Frame, Refused, Series, check_size, read_at, series_of
from .heidelberg_vol import grey_levels
from .per_file import PerFile

SUFFIXES = frozenset({".e2e"})
MAX_RECORDS = 1_000_000
_WRAPPER, _WRAPPER_BYTES = b"E2EMultipleVolumeFile", 64  # offsets count from its end
_FILE_HEADER_BYTES = 36
_DIRECTORY = struct.Struct("<36x3I4x")  # entries, the last directory, the one before this
_ENTRY = struct.Struct("<2I24xH2xI4x")  # its own offset, then its record's offset, subtype and type
_RECORD = struct.Struct("<8s16xI4x3IiH2xI4x")
_SIGNATURE = b"MDbData\0"
_IMAGE_HEADER = struct.Struct("<12x2I")  # height, width
_PATIENT, _IMAGE = 9, 2**30  # types of record
_B_SCAN = 1  # a subtype of image; 0 is a photograph
_EYE_OFFSETS = {3: 4, 11: 14}  # where R or L stands, by the type of record


class _Record(NamedTuple):
    start: int  # of what follows its header
    signature: bytes
    size: int
    patient: int  # a number in the clinic's database, not the patient's id
    study: int
    series: int
    slice: int
    subtype: int
    type: int

    @property
    def is_b_scan(self) -> bool:
        return self.type == _IMAGE and self.subtype == _B_SCAN


class _Slice(NamedTuple):
    start: int
    height: int
    width: int


def contents(path: Path) -> Contents:
    return _index(path)[0]


def frame(path: Path, number: int) -> Frame:
    start, height, width = _index(path)[1][number]
    with path.open("rb") as file:
        codes = np.frombuffer(read_at(file, start, 2 * height * width), "<u2").reshape(height, width)
    # A float with no sign: 6 bits of exponent above 10 of mantissa.
    reflectance = np.ldexp(1 + (codes & 1023) / 1024, (codes >> 10).astype(np.int32) - 63)
    return Frame(grey_levels(np.where(reflectance > 1.99, 0, reflectance)))  # the top codes mark empty regions


@PerFile
def _index(path: Path) -> tuple[Contents, list[_Slice]]:
    with path.open("rb") as file:
        records, loss = _records(file)
        patients, eyes = _patients_and_eyes(file, records)
        scans: dict[tuple[int, int, int], list[_Record]] = defaultdict(list)
        for record in records:
            if record.is_b_scan:
                scans[record.patient, record.study, record.series].append(record)
        series: list[Series] = []
        slices: list[_Slice] = []
        for key, members in scans.items():
            slices += [_slice(file, record, len(members)) for record in sorted(members, key=lambda one: one.slice)]
            series.append(series_of(len(members), patients.get(key[0]), eyes.get(key)))
    if not slices and loss:
        raise ValueError("it is damaged, or no Heidelberg .e2e file")
    if not slices:
        raise Refused("it holds no B-scan", "Export an examination that has an OCT scan")
    return Contents(tuple(series), "oct", "an OCT scan", loss=loss), slices


def _patients_and_eyes(file: IO[bytes], records: list[_Record]) -> tuple[dict[int, bytes], dict[tuple, bytes]]:
    patients: dict[int, bytes] = {}
    eyes: dict[tuple, bytes] = {}
    for record in records:
        if record.type == _PATIENT:
            patients[record.patient] = read_at(file, record.start, min(record.size, 127))[102:]  # behind the names
        elif record.type in _EYE_OFFSETS and record.size > _EYE_OFFSETS[record.type]:
            eye = read_at(file, record.start + _EYE_OFFSETS[record.type], 1)
            if eye in (b"R", b"L"):
                eyes.setdefault((record.patient, record.study, record.series), eye)
    return patients, eyes


def _slice(file: IO[bytes], record: _Record, slices: int) -> _Slice:
    height, width = _IMAGE_HEADER.unpack(read_at(file, record.start, _IMAGE_HEADER.size))
    check_size(height, width, slices)
    size = _IMAGE_HEADER.size + 2 * height * width
    if size > record.size:
        raise ValueError("a B-scan is larger than its record")
    read_at(file, record.start + size - 1, 1)  # a cut is reported once, not for each slice
    return _Slice(record.start + _IMAGE_HEADER.size, height, width)


def _records(file: IO[bytes]) -> tuple[list[_Record], str]:
    """The records that the directories list, or all that can be found if those fail. Also what may be lost."""
    base = _WRAPPER_BYTES if read_at(file, 0, len(_WRAPPER)) == _WRAPPER else 0
    found = {offset: _record(file, offset) for offset in _signatures(file)}
    try:
        listed = dict(_entries(file, base))
    except ValueError:
        return list(found.values()), "its directory is missing or damaged, so it may have held more B-scans"
    for offset, (subtype, kind) in listed.items():
        record = found.get(offset)
        intact = record is not None and record.type == kind and (subtype != _B_SCAN or record.subtype == _B_SCAN)
        if kind in (_IMAGE, _PATIENT) and not intact:
            raise ValueError("it is cut short or damaged: a record that its directory lists is missing")
    unlisted = sum(record.is_b_scan for offset, record in found.items() if offset not in listed)
    loss = f"its directory does not list {unlisted:,} of its B-scans" if unlisted else ""
    return [record for offset, record in found.items() if offset in listed], loss


def _record(file: IO[bytes], offset: int) -> _Record:
    return _Record(offset + _RECORD.size, *_RECORD.unpack(read_at(file, offset, _RECORD.size)))


def _signatures(file: IO[bytes]) -> list[int]:
    offsets: list[int] = []
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        offset = content.find(_SIGNATURE, 0)
        while offset >= 0:
            offsets.append(offset)
            if len(offsets) > MAX_RECORDS:
                raise Refused(f"it is over the limit of {MAX_RECORDS:,} records", "Export fewer patients to a file")
            offset = content.find(_SIGNATURE, offset + _RECORD.size)
    return offsets


def _entries(file: IO[bytes], base: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """The offset of each record that is listed, with its subtype and type."""
    room = file.seek(0, 2)  # directories do not overlap, so together they fit in the file
    _, directory, _ = _DIRECTORY.unpack(read_at(file, base + _FILE_HEADER_BYTES, _DIRECTORY.size))
    entered = set()
    while True:
        count, _, previous = _DIRECTORY.unpack(read_at(file, base + directory, _DIRECTORY.size))
        room -= _DIRECTORY.size + count * _ENTRY.size
        if not directory or directory in entered or room < 0:
            raise ValueError("its directory is damaged")
        entered.add(directory)
        entries = read_at(file, base + directory + _DIRECTORY.size, count * _ENTRY.size)
        for own, start, subtype, kind in _ENTRY.iter_unpack(entries):
            if start > own:  # else the entry is unused
                yield base + start, (subtype, kind)
        if not previous:
            return
        directory = previous
