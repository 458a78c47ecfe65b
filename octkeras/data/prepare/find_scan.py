"""The step `find-scan`: from a picture as a clinic saved it to an upright B-scan, white on black, and nothing else."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...support.wording import counted
from .panels import Box, panels_of
from .posture import Posture, posture_of, thumbnail, tissue_signal
from .retina import WHITE, as_grey, fill_mask
from .statistics import percentiles

SMALLEST = 64  # pixels a side; a smaller picture shows too little to go by
MOST_OBLONG = 12
_WORKING_SIDE = 400
_RETINA = 0.04  # the least `Posture.evidence` on which a picture is changed
_CLEARLY_RETINA = 0.12
_CLEAR_SKEW = 0.3
_TINT = 30  # more than JPEG's colour noise
_RIM = 12  # rows in which JPEG ripples beside an edge
_CLUTTER = 0.005  # the share of a picture that must be bright, outside the scan, to make it a screenshot
_TURNED = (None, "sideways", "upside-down", "sideways")
_MOST_REMEMBERED = 100_000  # 30 MB
_plain_scans: dict[bytes, Posture] = {}  # by a hash of the picture
NO_RETINA = "no-retina"
REMARKS = {
    "screenshot": ("with more than the B-scan, as a screenshot has", "cuts out the B-scan"),
    "negative": ("in black on white", "inverts each"),
    "sideways": ("lying sideways", "turns each upright"),
    "upside-down": ("lying upside down", "turns each upright"),
    NO_RETINA: ("in which no retina was found", "leaves each as it is. A model's answer for it may mean nothing"),
}


@dataclass(frozen=True)
class FoundScan:
    """The upright B-scan that a picture holds, where it lay, and what was done to it."""

    pixels: np.ndarray  # grey
    box: Box  # where they lay in the picture
    turns: int = 0
    remarks: tuple[str, ...] = ()  # keys of `REMARKS`
    posture: Posture | None = None  # None for a picture that is too small or too oblong to go by
    colour: bool = False
    cut_away: tuple[Box, ...] = ()  # other parts of the picture that show a retina

    def onto_picture(self, heat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """From a map over the upright scan to one of the picture's `shape`, with 0 outside the scan."""
        placed = np.zeros(shape, np.float32)
        placed[self.box.pixels] = np.rot90(heat, -self.turns)
        return placed


def find_scan(picture: np.ndarray) -> FoundScan:
    """From a picture to its upright B-scan. A plain scan, or a picture with no retina, comes back as it is.

    Plain scans are memoized, since the audit, the preparation, the quality check and a heat map each ask.
    """
    picture = np.ascontiguousarray(picture)
    supplied, whole = as_grey(picture), Box(0, picture.shape[0], 0, picture.shape[1])
    key = hashlib.sha256(picture.data).digest() + str(picture.shape).encode()
    if posture := _plain_scans.get(key):
        return FoundScan(supplied, whole, posture=posture)
    found = _searched(picture, supplied, whole)
    is_plain = not found.remarks and np.array_equal(found.pixels, supplied)
    if is_plain and found.posture and len(_plain_scans) < _MOST_REMEMBERED:
        _plain_scans[key] = found.posture
    return found


def _searched(picture: np.ndarray, supplied: np.ndarray, whole: Box) -> FoundScan:
    if min(supplied.shape) < max(SMALLEST, max(supplied.shape) / MOST_OBLONG):
        return FoundScan(supplied, whole)
    grey = _with_white_fill(supplied)
    step = math.ceil(max(grey.shape) / _WORKING_SIDE)
    small = _shrunk(grey, step)
    tinted = _tinted(small if picture.ndim == 2 else _shrunk(picture, step))
    panel, posture, others = _best_panel(small, tinted)
    if _share(tinted[panel.pixels]) > 0.5 and posture.evidence < _CLEARLY_RETINA:  # a colour photograph
        return FoundScan(supplied, whole, remarks=(NO_RETINA,), posture=posture, colour=True)
    if posture.negative:
        grey = 255 - grey
    box = _enlarged(panel, step, whole)
    cleared = _without_overlays(grey[box.pixels], picture[box.pixels])
    if cleared is not None:
        posture = replace(posture_of(cleared), negative=posture.negative)
    if posture.evidence < _RETINA:
        upright = not posture.turns and posture.skew > _CLEAR_SKEW  # disease can leave a retina with no layers
        remarks = () if upright and not posture.negative else (NO_RETINA,)
        return FoundScan(supplied, whole, remarks=remarks, posture=posture)
    screenshot = cleared is not None or (box != whole and _is_cluttered(_shrunk(grey, step), panel, posture.turns))
    box = box if screenshot else whole
    pixels = np.ascontiguousarray(np.rot90(grey[box.pixels] if cleared is None else cleared, posture.turns))
    if screenshot:
        pixels = _with_fill_to_the_edge(pixels)
    changes = ("screenshot" if screenshot else None, "negative" if posture.negative else None, _TURNED[posture.turns])
    cut_away = tuple(_enlarged(other, step, whole) for other in others if box != whole)
    return FoundScan(pixels, box, posture.turns, tuple(filter(None, changes)), posture, cut_away=cut_away)


def about_remarks(remarks: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str, list[str]]]:
    """From each image's remarks: each kind of remark, a sentence on it, and its images."""
    for kind, (what, remedy) in REMARKS.items():
        if images := sorted(name for name, own in remarks.items() if kind in own):
            count = counted(len(images), "image")
            yield kind, f"Found {count} {what}, such as {images[0]}. The preparation step find-scan {remedy}.", images


def _with_white_fill(grey: np.ndarray) -> np.ndarray:
    """Where 8-bit values stop at 100, say, the fill has that value. They are spread out, so that it is white."""
    peak = int(grey.max())
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    if not 0 < peak < WHITE or (border >= peak * WHITE / 255).mean() < 0.02:
        return grey
    return cv2.convertScaleAbs(grey, alpha=255 / peak)


def _with_fill_to_the_edge(scan: np.ndarray) -> np.ndarray:
    """Fill is known by reaching the edge, from which a few rows of the frame may keep it."""
    scan = scan.copy()
    for rim in (scan[:_RIM], scan[-_RIM:]):
        rim[:, rim.max(axis=0) >= WHITE] = 255
    return scan


def _shrunk(image: np.ndarray, step: int) -> np.ndarray:
    height, width = (max(side // step, 1) for side in image.shape[:2])
    return cv2.resize(image[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA)


def _enlarged(box: Box, step: int, whole: Box) -> Box:
    """A pixel at a cut is part frame, and is left out."""
    top, left = (start and (start + 1) * step for start in (box.top, box.left))
    bottom, right = (
        limit if end == limit // step else (end - 1) * step
        for end, limit in ((box.bottom, whole.bottom), (box.right, whole.right))
    )
    return Box(top, bottom, left, right)


def _best_panel(small: np.ndarray, tinted: np.ndarray) -> tuple[Box, Posture, list[Box]]:
    """The panel that is most like a retina, with any that continue it past a line or a blink; and other retinas."""
    panels = list(panels_of(small))
    panels = [box for box in panels if _share(tinted[box.pixels]) < 0.5] or panels
    found = {box: posture_of(small[box.pixels]) for box in panels}
    if not found:
        return Box(0, small.shape[0], 0, small.shape[1]), Posture(False, 0, 0, 0), []
    best = max(found, key=lambda box: found[box].evidence * math.sqrt(math.prod(box.shape)))
    posture = found[best]
    for box, other in sorted(found.items()):
        alike = (other.negative, other.turns) == (posture.negative, posture.turns) and other.evidence > _CLEARLY_RETINA
        if alike and (_continues(box.transposed, best.transposed) if posture.turns % 2 else _continues(box, best)):
            top, bottom, left, right = zip(box, best, strict=True)
            best = Box(min(top), max(bottom), min(left), max(right))
    large = (box for box in found if math.prod(box.shape) > math.prod(best.shape) / 20 and not best.holds(box))
    return best, posture, [box for box in large if found[box].evidence > _RETINA and found[box].skew > _CLEAR_SKEW]


def _continues(box: Box, scan: Box) -> bool:
    shared_rows = min(box.bottom, scan.bottom) - max(box.top, scan.top)
    gap = max(box.left, scan.left) - min(box.right, scan.right)
    return shared_rows > scan.shape[0] / 2 and gap < scan.shape[1] / 4


def _is_cluttered(small: np.ndarray, panel: Box, turns: int) -> bool:
    """Whether anything outside the panel could be taken for tissue. White fill is not: `remove-fill` takes that."""
    dark, bright = percentiles(small[panel.pixels], 25, 95)
    fill = np.rot90(fill_mask(np.ascontiguousarray(np.rot90(small, turns))), -turns)
    clutter = (cv2.blur(small * ~fill, (3, 3)) > int(dark + 0.2 * (bright - dark))) & ~fill
    height, width = panel.shape
    rows, columns = (height // 7, 2) if turns % 2 else (2, width // 7)  # the retina's own ends may have been cut off
    clutter[panel.grown(rows, columns).pixels] = False
    return _share(clutter) > _CLUTTER


def _without_overlays(scan: np.ndarray, picture: np.ndarray) -> np.ndarray | None:
    """The scan without the photographs and coloured lines that lie on it, or None if there are none."""
    small, tinted = thumbnail(scan), _tinted(picture)
    signal, _ = tissue_signal(small)
    bright = cv2.resize((signal > 0.2).view(np.uint8), scan.shape[::-1], interpolation=cv2.INTER_NEAREST)
    insets = [*_compact_parts(tinted), *(box for box in _compact_parts(bright) if _in_a_corner(box, scan.shape))]
    cleared, margin = scan.copy(), max(scan.shape) // 96 + 1
    for inset in insets:
        covered = inset.grown(margin, margin).pixels
        cleared[covered], tinted[covered] = np.percentile(small, 30), 0
    lined = 0 < _share(tinted) < 0.05  # with more colour than that, the scan itself is in false colours
    if lined and max(tinted.any(axis=0).mean(), tinted.any(axis=1).mean()) > 0.5:
        return cv2.inpaint(cleared, cv2.dilate(tinted, np.ones((3, 3), np.uint8)), 2, cv2.INPAINT_TELEA)
    return cleared if insets else None


def _share(mask: np.ndarray) -> float:
    return int(np.count_nonzero(mask)) / mask.size


def _in_a_corner(box: Box, shape: tuple[int, ...]) -> bool:
    height, width = shape
    return max(min(box.top, height - box.bottom), min(box.left, width - box.right)) < 0.12 * min(shape)


def _tinted(picture: np.ndarray) -> np.ndarray:
    if picture.ndim == 2:
        return np.zeros(picture.shape, np.uint8)
    red, green, blue = cv2.split(picture)
    return (np.maximum(cv2.absdiff(red, green), cv2.absdiff(green, blue)) > _TINT).view(np.uint8)


def _compact_parts(mask: np.ndarray) -> Iterator[Box]:
    """The solid squares and discs in a mask that are narrower than a retina, which runs from side to side."""
    if not cv2.hasNonZero(mask):
        return
    solid = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    for outline in cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        sized = 0.15 * min(mask.shape) < min(width, height) and max(width, height) < 0.6 * max(mask.shape)
        if sized and 0.7 < width / height < 1.45:
            box = Box(top, top + height, left, left + width)
            if min(cv2.contourArea(outline) / (width * height), _share(solid[box.pixels])) > 0.72:
                yield box
