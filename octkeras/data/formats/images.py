"""From an image in any supported form to 8-bit pixels."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from ...support import files
from ...support.errors import UserError
from ..dataset import ImageRef
from . import arrays, pictures
from .array_files import data_file
from .contents import MAX_PIXELS, Contents, Frame, Refused
from .depth import Range, Scale, range_of, scale_for
from .memoize import MemoizedPerFile
from .registry import format_of

VERSION = 2  # part of every cache key: raise it with any change to the pixels that a file gives


@dataclass(frozen=True, slots=True)
class SliceRef(ImageRef):
    """An image whose volume spans several files, with their scale, so that it can be read without them."""

    scale: Scale = field(kw_only=True)


class Unreadable(UserError):
    """A file that gives no image. One such file is left out by name; it does not end a run."""

    @property
    def cause(self) -> str:
        """What is wrong and what to do, without the file's path."""
        return _explained(self.__cause__) if self.__cause__ else str(self)


def _explained(error: BaseException) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a supported format. Export it as PNG, TIFF or DICOM"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it is over the limit of {MAX_PIXELS:,} pixels. Save it at a smaller size"
    cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")
    if isinstance(error, Refused):
        return cause
    if isinstance(error, PermissionError):
        return f"{cause}. Ask for the right to read it"
    if isinstance(error, FileNotFoundError | IsADirectoryError):
        return f"{cause}. Check the path"
    return f"{cause}. Export or copy it again"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A context that turns any error in reading `path` into `Unreadable`: decoders raise every type."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(f"Cannot read '{path}': {_explained(error)}.") from error


def contents_of(path: Path) -> Contents:
    """What a file holds. One with the suffix of a plain picture is not opened."""
    with reading(path):
        return (pictures if pictures.is_single(path) else format_of(path)).contents(path)


def read_image(ref: ImageRef) -> np.ndarray:
    """uint8 pixels, upright: (H, W) when the picture is grey, however it was stored, and else (H, W, 3) in RGB."""
    with reading(ref.path):
        frame = _frame(ref)
        pixels = frame.values if frame.values.dtype == np.uint8 else _scale(ref, frame).grey(frame.values)
        if frame.inverted:
            pixels = 255 - pixels
        if pixels.ndim == 3:
            first, *others = cv2.split(pixels)
            pixels = first if all(np.array_equal(first, other) for other in others) else pixels
        return np.require(pixels, requirements=("C", "W"))


def digest(ref: ImageRef) -> str:
    """A hash of all that decides the pixels. It does not depend on the file's name or place."""
    with reading(ref.path):
        if ref.member is not None:
            row = arrays.row(ref.path, ref.member, ref.frame or 0)
            scale = "" if row.dtype == np.uint8 else arrays.scale(ref.path, ref.member)
            return hashlib.sha256(f"{row.shape}{row.dtype.str}{scale}".encode() + row.tobytes()).hexdigest()
        own = _file_hash(ref.path) if ref.frame is None else _text_hash(f"{_volume_hash(ref.path)}#{ref.frame}")
        return _text_hash(f"{own}{ref.scale}") if isinstance(ref, SliceRef) else own


def fault_of(ref: ImageRef) -> str | None:
    """Why an image cannot be read, or None if it can."""
    try:
        read_image(ref)
    except Unreadable as error:
        return error.cause
    return None


@MemoizedPerFile
def deep_ranges(path: Path) -> list[Range]:
    """The range of each frame of a file that has more than 8 bits."""
    ranges = []
    for number in range(sum(series.frames for series in contents_of(path).series)):
        with suppress(Unreadable), reading(path):  # a damaged frame is reported when its turn comes
            frame = format_of(path).frame(path, number)
            if frame.values.dtype != np.uint8:
                ranges.append(range_of(frame.values, frame.bits))
    return ranges


def _frame(ref: ImageRef) -> Frame:
    if ref.member is not None:
        return Frame(arrays.row(ref.path, ref.member, ref.frame or 0))
    return format_of(ref.path).frame(ref.path, ref.frame or 0)


def _scale(ref: ImageRef, frame: Frame) -> Scale:
    if isinstance(ref, SliceRef):
        return ref.scale
    if ref.member is not None:
        return arrays.scale(ref.path, ref.member)
    if sum(series.frames for series in contents_of(ref.path).series) == 1:
        return scale_for([range_of(frame.values, frame.bits)])
    return _volume_scale(ref.path)


@MemoizedPerFile
def _volume_scale(path: Path) -> Scale:
    return scale_for(deep_ranges(path))


def _text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _file_hash(path: Path) -> str:
    if path.suffix.lower() == ".mhd":  # a header, which many volumes may have alike
        return _text_hash(files.sha256(path) + files.sha256(data_file(path)))
    return files.sha256(path)


_volume_hash = MemoizedPerFile(_file_hash)
