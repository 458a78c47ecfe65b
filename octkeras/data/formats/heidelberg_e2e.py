"""Heidelberg's exchange file: a chain of directories that lists the records of any number of patients and series."""

import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ...support.grouping import grouped
from .contents import CIRCLE, MAX_SLICES, Contents, Frame, Refused, Series, check_size, read_at, series_of
from .heidelberg import grey_levels, kind_examined, visit_at
from .memoize import MemoizedPerFile

SUFFIXES = frozenset({".e2e"})
MAX_RECORDS = 1_000_000
_WRAPPER, _WRAPPER_BYTES = b"E2EMultipleVolumeFile", 64  # offsets count from its end
_FILE_HEADER_BYTES = 36
_DIRECTORY = struct.Struct("<36x3I4x")  # entries, the last directory, the one before this
_ENTRY = struct.Struct("<2I8x3IiH2xI4x")  # its own offset, its record's offset, and its record's `_Address`
_RECORD = struct.Struct("<24xI4x3IiH2xI4x")  # its size and its `_Address`
_SIGNATURE = b"MDbData\0"
_IMAGE_HEADER = struct.Struct("<12x2I")  # height, width
_SLICE_FACTS = struct.Struct("<64xI4xI12xQ")  # the slices of its series, its type of scan, its time
_CIRCULAR = 2  # a type of scan
_PATIENT, _STRUCTURE, _ABOUT_A_SLICE, _IMAGE = 9, 9005, 10004, 2**30  # types of record
_B_SCAN = 1  # a subtype of image; 0 is a photograph
_EYE_OFFSETS = {3: 4, 11: 14}  # where R or L stands, by the type of record


class _Address(NamedTuple):
    patient: int  # a number in the clinic's database, not the patient's id
    study: int
    series: int
    slice: int  # twice its position
    subtype: int
    type: int

    @property
    def is_b_scan(self) -> bool:
        return self.type == _IMAGE and self.subtype == _B_SCAN


class _Record(NamedTuple):
    start: int  # of what follows its header
    size: int
    address: _Address


class _SliceFacts(NamedTuple):
    slices: int = 0
    scan_type: int = 0
    ticks: int = 0


class _Facts:
    """What a file's records say of its patients, studies, series and slices, by the first parts of their address."""

    def __init__(self, file: IO[bytes], records: list[_Record]) -> None:
        self.patients: dict[int, bytes] = {}
        self.study_ticks: dict[tuple, int] = {}
        self.eyes: dict[tuple, bytes] = {}
        self.kinds: dict[tuple, str | None] = {}
        self.slices: dict[tuple, _SliceFacts] = defaultdict(_SliceFacts)
        for start, size, address in records:
            if address.type == _PATIENT:
                self.patients[address.patient] = read_at(file, start, min(size, 127))[102:]  # behind the names
            elif address.type in _EYE_OFFSETS and size > _EYE_OFFSETS[address.type]:
                if (eye := read_at(file, start + _EYE_OFFSETS[address.type], 1)) in (b"R", b"L"):
                    self.eyes.setdefault(address[:3], eye)
            elif address.type == _STRUCTURE:
                text = read_at(file, start, min(size, 72))[8:].decode("utf-16-le", "replace")
                self.kinds[address[:3]] = kind_examined(text.partition("\0")[0])
            elif address.type == _ABOUT_A_SLICE and size >= _SLICE_FACTS.size:
                own = _SliceFacts(*_SLICE_FACTS.unpack(read_at(file, start, _SLICE_FACTS.size)))
                self.slices[address[:4]] = own
                self.study_ticks[address[:2]] = min(own.ticks, self.study_ticks.get(address[:2], own.ticks))

    def kind_of(self, address: _Address) -> str | None:
        return CIRCLE if self.slices[address[:4]].scan_type == _CIRCULAR else self.kinds.get(address[:3])

    def series(self, present: list[_Address], lost: list[_Address]) -> Iterator[Series]:
        """From the B-scans of one series, in order. Circles among its lines are a series of their own."""
        first = present[0]
        stated, _, ticks = self.slices[first[:4]]
        runs = [(kind, list(run)) for kind, run in groupby(present, self.kind_of)]
        slices = max(stated, len(present) + len(lost))
        places = tuple(address.slice // 2 for address in present)
        numbered = len(runs) == 1 and len(present) == len(set(places) & set(range(min(slices, MAX_SLICES))))
        for kind, run in runs:
            yield series_of(
                len(run),
                self.patients.get(first.patient),
                self.eyes.get(first[:3]),
                visit=visit_at(ticks, self.study_ticks.get(first[:2], 0)),
                other_kind=kind,
                slices=slices if len(runs) == 1 and slices <= MAX_SLICES else len(run),
                positions=places if numbered else (),
            )


class _Slice(NamedTuple):
    start: int
    height: int
    width: int


def contents(path: Path) -> Contents:
    """From a file to all its series of B-scans."""
    return _index(path)[0]


def frame(path: Path, number: int) -> Frame:
    """From a file and a B-scan's number, counted through all series, to its grey levels."""
    start, height, width = _index(path)[1][number]
    with path.open("rb") as file:
        codes = np.frombuffer(read_at(file, start, 2 * height * width), "<u2").reshape(height, width)
    # A float with no sign: 6 bits of exponent above 10 of mantissa.
    reflectance = np.ldexp(1 + (codes & 1023) / 1024, (codes >> 10).astype(np.int32) - 63)
    return Frame(grey_levels(np.where(reflectance > 1.99, 0, reflectance)))  # the top codes mark empty regions


@MemoizedPerFile
def _index(path: Path) -> tuple[Contents, list[_Slice]]:
    with path.open("rb") as file:
        records, lost, loss = _records(file)
        facts = _Facts(file, records)
        scans = grouped((record.address[:3], record) for record in records if record.address.is_b_scan)
        lost_scans = grouped((address[:3], address) for address in lost)
        series: list[Series] = []
        slices: list[_Slice] = []
        for key, members in scans.items():
            members.sort(key=lambda record: record.address.slice)
            slices += [_slice(file, record, len(members)) for record in members]
            series += facts.series([record.address for record in members], lost_scans.get(key, []))
    if not slices and loss:
        raise ValueError("it is damaged, or no Heidelberg .e2e file")
    if not slices:
        raise Refused("it holds no B-scan", "Export an examination that has an OCT scan")
    return Contents(tuple(series), "oct", "an OCT scan", loss=loss), slices


def _slice(file: IO[bytes], record: _Record, slices: int) -> _Slice:
    height, width = _IMAGE_HEADER.unpack(read_at(file, record.start, _IMAGE_HEADER.size))
    check_size(height, width, slices)
    size = _IMAGE_HEADER.size + 2 * height * width
    if size > record.size:
        raise ValueError("a B-scan is larger than its record")
    read_at(file, record.start + size - 1, 1)  # a cut is reported once, not for each slice
    return _Slice(record.start + _IMAGE_HEADER.size, height, width)


def _records(file: IO[bytes]) -> tuple[list[_Record], list[_Address], str]:
    """The records that the directories list, the listed B-scans that are gone, and what may be lost, in words.

    If the directories fail, all records that can be found. Heidelberg's anonymizer leaves entries without a record.
    """
    base = _WRAPPER_BYTES if read_at(file, 0, len(_WRAPPER)) == _WRAPPER else 0
    found = {offset: _record(file, offset) for offset in _signatures(file)}
    try:
        listed = dict(_entries(file, base))
    except ValueError:
        return list(found.values()), [], "its directory is missing or damaged, so it may have held more B-scans"
    records = [record for offset, record in found.items() if offset in listed]
    gone = {
        address
        for offset, address in listed.items()
        if offset not in found
        or found[offset].address.type != address.type
        or (address.is_b_scan and not found[offset].address.is_b_scan)
    } - {record.address for record in records}
    lost = [address for address in gone if address.is_b_scan]
    unlisted = sum(record.address.is_b_scan for offset, record in found.items() if offset not in listed)
    loss = ""
    if lost:
        loss = f"it is cut short or damaged: {len(lost):,} of the B-scans that its directory lists are missing"
    elif unlisted:
        loss = f"its directory does not list {unlisted:,} of its B-scans"
    elif any(address.type == _PATIENT for address in gone):
        loss = "it was anonymized or cut short: its B-scans are all there, but a patient's id is not"
    return records, lost, loss


def _record(file: IO[bytes], offset: int) -> _Record:
    size, *address = _RECORD.unpack(read_at(file, offset, _RECORD.size))
    return _Record(offset + _RECORD.size, size, _Address(*address))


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


def _entries(file: IO[bytes], base: int) -> Iterator[tuple[int, _Address]]:
    """The offset and address of each record that is listed."""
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
        for own, start, *address in _ENTRY.iter_unpack(entries):
            if start > own:  # else the entry is unused
                yield base + start, _Address(*address)
        if not previous:
            return
        directory = previous
