"""JPEG, PNG, TIFF and the like. Only a TIFF can hold several frames."""

import io
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageOps, ImageSequence
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from .contents import Contents, Frame, Series, check_size
from .memoize import MemoizedPerFile

EIGHT_BIT_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".bmp", ".webp"})
_SINGLE_SUFFIXES = EIGHT_BIT_SUFFIXES | {".png", ".pgm", ".ppm"}
SUFFIXES = _SINGLE_SUFFIXES | {".tif", ".tiff"}
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM")  # not all of Pillow's: EPS, for one, runs a program


def is_single(path: Path) -> bool:
    """Whether a file's suffix allows only one frame."""
    return path.suffix.lower() in _SINGLE_SUFFIXES


def contents(path: Path) -> Contents:
    """From a file to its one series, with a frame for each page."""
    return Contents((Series(1 if is_single(path) else len(_page_offsets(path))),))


def is_deep(path: Path) -> bool:
    """Whether the first frame has more than 8 bits, by its header."""
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        return _is_deep_grey(image) or _is_deep_colour(image)


def frame(path: Path, number: int) -> Frame:
    """From a file and a page's number to its values, upright, and grey or RGB."""
    # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles it if it is stored on its side.
    file = _StartingAt(path, _page_offsets(path)[number]) if number else path.open("rb")
    with file, Image.open(file, formats=_FORMATS) as image:
        check_size(image.height, image.width)
        deep_colour = _is_deep_colour(image)
        image.load()
        if deep_colour:  # Pillow keeps only the high byte of these
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
            _, pages = cv2.imdecodemulti(np.memmap(path, mode="r"), flags, None, (number, number + 1))
            return Frame(pages[0][..., ::-1])
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("L", "RGB") or _is_deep_grey(image):
            return Frame(np.asarray(image))
        return Frame(np.asarray(image.convert("RGBA"))[..., :3])


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("F", "I"))


def _is_deep_colour(image: ImageFile) -> bool:
    sixteen_bits = any(";16" in str(tile[3]) for tile in image.tile[:1])
    return sixteen_bits and len(image.getbands()) > 1 and image.format in ("PNG", "TIFF")


@MemoizedPerFile
def _page_offsets(path: Path) -> list[int]:
    """Where each page starts. They are counted one by one, to stop at the limit."""
    with Image.open(path, formats=_FORMATS) as image:
        if not isinstance(image, TiffImageFile):
            return [0]
        offsets = []
        for _ in ImageSequence.Iterator(image):
            offsets.append(image.tag_v2.offset or 0)
            check_size(image.height, image.width, len(offsets))
        return offsets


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
