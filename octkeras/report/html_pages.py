"""What our self-contained HTML pages share: their templates' environment, their pictures, and their mark."""

from base64 import b64encode
from pathlib import Path

import cv2
import jinja2
import numpy as np

from . import numbers, wording

MAX_LISTED = 100


def environment(*folders: Path) -> jinja2.Environment:
    """The Jinja environment of the report's templates and of those in `folders`, with filters that format figures."""
    loader = jinja2.FileSystemLoader([Path(__file__).parent / "templates", *folders])
    found = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    formats = (wording.percent, wording.decimal, wording.span, wording.setting, wording.counted, wording.in_prose)
    found.filters |= {function.__name__: function for function in (*formats, numbers.bounds)}
    found.filters |= {"base64": lambda content: b64encode(content).decode(), "thousands": "{:,}".format}
    found.globals["MAX_LISTED"] = MAX_LISTED
    return found


def is_replaceable(path: Path, command: str) -> bool:
    """Whether `path` is free, or is an empty file or an earlier page of this `command`."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or f'<meta name="generator" content="octkeras {command}">'.encode() in start


def thumbnail(picture: np.ndarray, longest_side: int, quality: int = 80) -> bytes:
    """A JPEG of grey or RGB pixels."""
    small = shrunk(picture, longest_side)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return cv2.imencode(".jpg", small[..., ::-1] if small.ndim == 3 else small, options)[1].tobytes()


def shrunk(picture: np.ndarray, longest_side: int) -> np.ndarray:
    """A picture with no side over `longest_side`. A smaller one is not enlarged."""
    scale = longest_side / max(picture.shape[:2])
    size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
    return picture if scale >= 1 else cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
