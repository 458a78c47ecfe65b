"""From a decoded picture to a model's input. Training, prediction and exported models all use this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from .find_scan import find_scan
from .quality import Quality, quality_of
from .retina import Retina, as_grey, fill_mask, find_retina, scanned_columns
from .statistics import median, percentiles

VERSION = 2  # part of every cache key: raise it with any change to the pixels that come out
_ABOVE, _BELOW = 1.6, 0.6  # the crop about the epithelium, in typical thicknesses of the retina
_REMAP_LIMIT = 2**15 - 1  # cv2.remap refuses a side of this length
_MOST_WIDENED = 2**30  # pixels


@dataclass(frozen=True)
class Input:
    """One input of a model: its modality, its size, and the steps that prepare a picture for it."""

    modality: str
    size: tuple[int, int]  # height, width
    steps: Sequence[str] = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.size, 1 if self.modality == "oct" else 3)


@dataclass(frozen=True)
class _Window:
    """The part of a scan that the model sees: `height` rows from `top`, which differs by column."""

    columns: slice
    top: np.ndarray
    height: int


def prepare(picture: np.ndarray, spec: Input) -> np.ndarray:
    """From a uint8 picture, grey or RGB, to uint8 pixels of `spec.shape`."""
    if spec.modality != "oct":
        return _resized(picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB), spec.size)
    return _prepared_scan(find_scan(picture).pixels if "find-scan" in spec.steps else picture, spec)


def prepare_and_judge(picture: np.ndarray, spec: Input) -> tuple[np.ndarray, Quality]:
    """The pixels of `prepare`, and the picture's quality. That is judged for OCT alone, whatever the steps."""
    if spec.modality != "oct":
        return prepare(picture, spec), Quality()
    found = find_scan(picture)
    quality = quality_of(picture, found)
    if "find-scan" not in spec.steps:
        return _prepared_scan(picture, spec), quality
    return _prepared_scan(found.pixels, spec), replace(quality, remarks=found.remarks)


def _prepared_scan(picture: np.ndarray, spec: Input) -> np.ndarray:
    if not spec.steps:
        return _resized(as_grey(picture), spec.size)[..., None]
    scan, window, background = _framed(picture, spec.steps)
    pixels = _resized(_shifted(scan[:, window.columns], window.top, window.height, background), spec.size)
    if "normalize" in spec.steps:
        pixels = _normalized(pixels, background)
    return pixels[..., None]


def onto_picture(heat: np.ndarray, picture: np.ndarray, spec: Input) -> np.ndarray:
    """Carry a map over the prepared pixels back to the picture as supplied. What the model did not see is 0."""
    height, width = picture.shape[:2]
    if spec.modality != "oct" or not spec.steps:
        return cv2.resize(heat, (width, height))
    if "find-scan" in spec.steps:
        found = find_scan(picture)
        return found.onto_picture(_onto_scan(heat, found.pixels, spec.steps), (height, width))
    return _onto_scan(heat, picture, spec.steps)


def _onto_scan(heat: np.ndarray, picture: np.ndarray, steps: Sequence[str]) -> np.ndarray:
    scan, window, _ = _framed(picture, steps)
    placed = np.zeros(scan.shape, np.float32)
    placed[:, window.columns] = _shifted(cv2.resize(heat, (len(window.top), window.height)), -window.top, len(scan), 0)
    return placed


def _framed(picture: np.ndarray, steps: Sequence[str]) -> tuple[np.ndarray, _Window, float]:
    """The grey scan, the window on it, and its background level."""
    scan = as_grey(picture)
    fill = fill_mask(scan)
    background = _background(scan, fill)
    cleaned = scan.copy()
    cleaned[fill] = background
    columns = scanned_columns(cleaned, fill) if "remove-fill" in steps else slice(0, scan.shape[1])
    retina = None
    if {"flatten", "crop"} & set(steps):
        retina = find_retina(cleaned[:, columns], dark_vitreous="dark-vitreous" in steps)
    top, height = _rows(retina, steps, len(scan)) if retina else (np.zeros(1), len(scan))
    window = _Window(columns, np.broadcast_to(top, columns.stop - columns.start), height)
    return cleaned if "remove-fill" in steps else scan, window, background


def _rows(retina: Retina, steps: Sequence[str], rows: int) -> tuple[np.ndarray, int]:
    """The window's first row in each column, and its height."""
    level = retina.base if "flatten" in steps else retina.base.mean(keepdims=True)
    if "crop" not in steps:
        return level - level.mean(), rows
    # Measured in the retina's own thickness, so that scanners with other pixel sizes give the same picture.
    typical = max(float(*percentiles(retina.thickness, 30)), 0.5 * float(median(retina.thickness)))
    (highest,) = percentiles(level - retina.base + retina.thickness, 99)
    above = max(_ABOVE * typical, highest + 0.15 * typical)
    below = np.max(retina.base - level) + _BELOW * typical
    return level - above, min(round(above + below), 2 * rows)


def _background(scan: np.ndarray, fill: np.ndarray) -> float:
    """The level of the vitreous, taken as that of the scan's darker parts once speckle is averaged out."""
    step = max(min(scan.shape) // 64, 1)
    filled = cv2.dilate(fill.view(np.uint8), np.ones((step, step), np.uint8))
    coarse = cv2.blur(scan, (step, step))[::step, ::step][filled[::step, ::step] == 0]
    return float(*percentiles(coarse, 30)) if coarse.size else 0.0


def _normalized(pixels: np.ndarray, background: float) -> np.ndarray:
    span = max(float(*percentiles(pixels, 99.5)) - background, 32)  # never blow noise up into tissue
    levels = (np.arange(256, dtype=np.float32) - np.float32(background)) * (255 / span)
    return cv2.LUT(pixels, levels.clip(0, 255).round().astype(np.uint8))


def _shifted(image: np.ndarray, top: np.ndarray, height: int, outside: float) -> np.ndarray:
    rows = (np.arange(height, dtype=np.float64)[:, None] + top).astype(np.float32)
    if max(*image.shape, height) >= _REMAP_LIMIT:
        nearest = rows.round().astype(np.int32)
        taken = np.take_along_axis(image, nearest.clip(0, len(image) - 1), axis=0)
        return np.where((nearest >= 0) & (nearest < len(image)), taken, image.dtype.type(outside))
    columns = np.tile(np.arange(len(top), dtype=np.float32), (height, 1))
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_CONSTANT, borderValue=(outside,))


def _resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """One axis at a time: OpenCV averages only when both shrink, and speckle would alias."""
    height, width = size
    if len(image) * width > _MOST_WIDENED:  # a thread of a picture would fill the memory if it were widened first
        image = cv2.resize(image, (image.shape[1], height), interpolation=cv2.INTER_AREA)
    for target, shrinks in (((width, len(image)), width < image.shape[1]), ((width, height), height < len(image))):
        image = cv2.resize(image, target, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return image
