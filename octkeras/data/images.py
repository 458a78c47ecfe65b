"""From an image in any supported form to 8-bit pixels. The same scan in any lossless form gives the same ones."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from ..errors import UserError
from . import volumes
from .dataset import ImageRef

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
PICTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".pgm", ".ppm"})
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM")  # not all of Pillow's: EPS, for one, runs a program
_DEPTHS = (8, 10, 12, 14, 16)


class Unreadable(UserError):
    """A file that gives no image. One such file is left out by name; it does not end a run."""

    @property
    def cause(self) -> str:
        """What is wrong, without the file's path."""
        return _cause(self.__cause__) if self.__cause__ else str(self)


def _cause(error: BaseException) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a supported format"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"it is over the limit of {volumes.MAX_PIXELS:,} pixels"
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Decoders raise errors of every type on a damaged file; each becomes an `Unreadable`."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(f"Cannot read '{path}': {_cause(error)}. Export or copy it again.") from error


def read_image(ref: ImageRef) -> np.ndarray:
    """uint8 pixels, upright: (H, W) when the picture is grey, however it was stored, and else (H, W, 3) in RGB."""
    with reading(ref.path):
        pixels = _decode(ref)
        if pixels.ndim == 3 and (pixels[..., 1:] == pixels[..., :-1]).all():
            pixels = pixels[..., 0]
        return np.require(pixels, requirements=("C", "W"))


def digest(ref: ImageRef) -> str:
    """A hash of the bytes that decide the pixels. It does not depend on the file's name or place."""
    with reading(ref.path):
        if ref.member is not None:
            row = volumes.array_row(ref.path, ref.member, ref.frame or 0)
            return hashlib.sha256(f"{row.shape}{row.dtype.str}".encode() + row.tobytes()).hexdigest()
        if ref.frame is None:
            return volumes.file_hash(ref.path)
        return hashlib.sha256(f"{volumes.volume_hash(ref.path)}#{ref.frame}".encode()).hexdigest()


def series_in(path: Path) -> list[volumes.Series]:
    """What a file holds. One with the suffix of a plain picture is not opened."""
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        return [volumes.Series(1)]
    with reading(path):
        if suffix in volumes.DEVICE_SUFFIXES:
            return volumes.device_series(path)
        if volumes.is_dicom(path):
            return [volumes.dicom_series(path)]
        return [volumes.Series(len(_page_offsets(path)))]


@volumes.PerFile
def _page_offsets(path: Path) -> list[int]:
    """Where each page starts. They are counted one by one, to stop at the limit."""
    with Image.open(path, formats=_FORMATS) as image:
        if not isinstance(image, TiffImageFile):
            return [0]
        offsets = []
        for _ in ImageSequence.Iterator(image):
            offsets.append(image.tag_v2.offset or 0)
            volumes.check_size(image.height, image.width, len(offsets))
        return offsets


def _decode(ref: ImageRef) -> np.ndarray:
    frame = ref.frame or 0
    if ref.member is not None:
        return _to_8_bits(volumes.array_row(ref.path, ref.member, frame))
    if ref.path.suffix.lower() in volumes.DEVICE_SUFFIXES:
        return _to_8_bits(volumes.device_frame(ref.path, frame))
    if volumes.is_dicom(ref.path):
        values, bits, inverted = volumes.dicom_frame(ref.path, frame)
        pixels = _to_8_bits(values, bits if 8 <= bits < 16 else None)
        return 255 - pixels if inverted else pixels
    return _to_8_bits(_picture(ref.path, frame))


class _StartingAt(io.FileIO):
    """A TIFF whose header points to a later page. To seek to a page, Pillow would parse all before it."""

    def __init__(self, path: Path, offset: int) -> None:
        super().__init__(path)
        start = super().read(8)
        order: Literal["little", "big"] = "little" if start.startswith(b"II") else "big"
        size = 8 if b"+" in start[2:4] else 4  # BigTIFF
        self._header = start[:size] + offset.to_bytes(size, order)
        self.seek(0)

    def read(self, size: int | None = -1) -> bytes:
        header, content = self._header[self.tell() :], super().read(size)
        return header[: len(content)] + content[len(header) :]


def _picture(path: Path, frame: int) -> np.ndarray:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles it if it is stored on its side.
    file = _StartingAt(path, _page_offsets(path)[frame]) if frame else path.open("rb")
    with file, Image.open(file, formats=_FORMATS) as image:
        volumes.check_size(image.height, image.width)
        deep_colour = len(image.getbands()) > 1 and any(";16" in str(tile[3]) for tile in image.tile[:1])
        image.load()
        if deep_colour and image.format in ("PNG", "TIFF"):  # Pillow keeps only the high byte of these
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
            return cv2.imdecodemulti(np.memmap(path, mode="r"), flags, None, (frame, frame + 1))[1][0][..., ::-1]
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("L", "RGB", "F") or image.mode.startswith("I"):
            return np.asarray(image)
        return np.asarray(image.convert("RGBA"))[..., :3]


def _to_8_bits(values: np.ndarray, depth: int | None = None) -> np.ndarray:
    """Keep the top 8 of the bits in use. Files seldom say how many those are, so the brightest pixel tells."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.float64)
    low, high = float(values.min()), float(values.max())
    if low < 0 or high >= 2**16:  # decibels or raw counts, with no fixed range
        return np.rint((values - low) * (255 / ((high - low) or 1))).astype(np.uint8)
    if values.dtype.kind in "fb":
        values = np.rint(values * 255.0 if high <= 1 else values).clip(max=2**16 - 1)
    values = values.astype(np.uint16)
    if depth is None:
        widened = not (values % 257).any() or not (values % 256).any()  # from 8 bits, however dark
        depth = 16 if widened else next(bits for bits in _DEPTHS if values.max() < 2**bits)
    return (values >> (depth - 8)).astype(np.uint8)
