"""What every format says of a file, and the limits that they share."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from hashlib import sha256
from typing import IO, Any, Literal

import numpy as np

from ..dataset import Origin
from ..names import eye_named, folded

MAX_PIXELS = 50_000_000
MAX_SLICES = 4096
CUT = "it is cut short"
CIRCLE = "a circle around the optic disc"
OPTIC_DISC = "a scan of the optic disc"
ANTERIOR_SEGMENT = "a scan of the front of the eye"
_NO_PATIENT = frozenset({"", "unknown", "anon", "anonymous", "anonymized", "anonymised"})


@dataclass(frozen=True, slots=True)
class Series:
    """Consecutive frames of a file that show one eye."""

    frames: int
    patient: str | None = None
    eye: str | None = None
    uid: str | None = None  # shared with the other files of its volume
    point: tuple[float, ...] = ()  # where its first frame lies in the eye
    instance: tuple[float, ...] = ()  # the file's number in its series, if it has one
    visit: str | None = None  # the ISO date of the examination
    other_kind: str | None = None  # what it is, if it is no macular scan
    slices: int | None = None  # how many its volume should have, if the file says
    positions: tuple[int, ...] = ()  # of its frames among those, if they are not simply the first
    person: str | None = None  # from `person_of`, if the file has a name


@dataclass(frozen=True, slots=True)
class Contents:
    """What a file holds: its series, and what kind of image they are."""

    series: tuple[Series, ...]
    modality: Literal["oct", "fundus", "any", "neither"] = "any"
    kind: str = ""  # the same in words, such as "a thickness map"
    captured: bool = False  # a secondary capture: a scan converted from a picture, or a screenshot
    loss: str = ""  # why the file may have held more frames than these
    told_by: str = "header"  # what says which kind it is
    origin: Origin | None = None  # how its frames were found, where no header says

    @property
    def verdict(self) -> str:
        return f"its {self.told_by} says that it is {self.kind}"


@dataclass(frozen=True, slots=True)
class Frame:
    """The raw values of one 2-D image."""

    values: np.ndarray
    bits: int | None = None  # how many hold a value, if the file says
    inverted: bool = False  # zero is white


class Refused(ValueError):
    """A file that a fresh copy would not mend, so it comes with advice of its own."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause}. {advice}")


def check_size(height: int, width: int, slices: int = 1) -> None:
    """Raise if an image is empty, or is over the limits on pixels or slices."""
    if height * width > MAX_PIXELS:
        raise Refused(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels", "Save it at a smaller size")
    if slices > MAX_SLICES:
        raise Refused(f"{slices:,} slices are over the limit of {MAX_SLICES:,}", "Save it as several volumes")
    if min(height, width, slices) < 1:
        raise ValueError("it holds an image with no pixels")


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    """Exactly `size` bytes from `offset`, or a ValueError. A size from a damaged header is never allocated."""
    if offset + size > file.seek(0, 2):
        raise ValueError(CUT)
    file.seek(offset)
    return file.read(size)


def unpadded(value: object) -> str:
    """From a header's value to its text, up to the first NUL: devices leave junk behind it."""
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return text.partition("\0")[0].strip()


def series_of(frames: int, patient: object, eye: object, uid: object = None, **facts: Any) -> Series:
    """From values as a header holds them, and any other fields, to a `Series`."""
    name = unpadded(patient)
    known = name.lower() not in _NO_PATIENT
    return Series(frames, name if known else None, eye_named(unpadded(eye)), unpadded(uid) or None, **facts)


def person_of(*facts: str) -> str:
    """A short hash that differs by name and date of birth; these go no further."""
    return sha256(repr(list(map(folded, facts))).encode()).hexdigest()[:6]


def visit_on(year: Any, month: Any, day: Any) -> str | None:
    """The ISO date, or None for what is no date, or an anonymizer's filler from before there was OCT."""
    with suppress(TypeError, ValueError, OverflowError):
        if int(year) >= 1990:
            return date(int(year), int(month), int(day)).isoformat()
    return None
