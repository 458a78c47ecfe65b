"""What one picture is good for: whether it is a B-scan at all, and the flaws that could hide disease in it."""

from dataclasses import dataclass

import cv2
import numpy as np

from .a_scans import AScans, sharpest_seam
from .find_scan import MOST_OBLONG, NO_RETINA, SMALLEST, FoundScan, find_scan
from .panels import Box
from .retina import WHITE

GAP = "a blink or shadow"
DIM = "a weak signal"
OVEREXPOSED = "overexposure"
NOISY = "heavy noise"
BLURRED = "blur"
TILTED = "a steep tilt"
CUT_OFF = "the retina is cut off or folded at the edge"
BROKEN = "a jump of the eye or B-scans side by side"
SEVERAL = "several B-scans in one picture"
TWO_BANDS = "stacked B-scans or a detached retina"
UNCLEAR = "no clear retina"
OBLONG = "a picture too long for a B-scan"
_SLIVER = 32  # pixels a side, of what is cut from a picture
_GAPS = ((0.4, 0.13), (0.25, 0.07), (0.12, 0.03))  # a share of the contrast, and of the width that may lie under it


@dataclass(frozen=True)
class Quality:
    """Whether a picture is a B-scan, and its flaws."""

    other_kind: str | None = None  # where it is no B-scan: what it is, in words, like `Case.other_kind`
    flaws: tuple[str, ...] = ()  # a short phrase for each
    remarks: tuple[str, ...] = ()  # those of `find-scan`, where the recipe has that step


def quality_of(picture: np.ndarray, found: FoundScan | None = None) -> Quality:
    """From a picture that is meant to be a B-scan to its `Quality`. Give `find_scan`'s result if you have it.

    A thumbnail shows too little, and is not judged.
    """
    found = found or find_scan(picture)
    if found.posture is None:
        short, long = sorted(picture.shape[:2])
        return Quality(flaws=(OBLONG,) if long > max(SMALLEST, MOST_OBLONG * short) else ())
    if kind := other_kind_of(found):
        return Quality(other_kind=kind)
    if min(found.pixels.shape) < _SLIVER:
        return Quality(flaws=(UNCLEAR,))
    scan = AScans(found.pixels)
    noise = scan.noise()
    dim = scan.contrast < (55 if noise > 0.055 else 42)  # low grey levels alone are a matter of scale
    lost = _cut_away(picture, found, scan)
    shown = {
        GAP: lost == GAP or scan.longest_gap(0.3)[1] > 0.15 or any(scan.longest_gap(a)[0] > b for a, b in _GAPS),
        DIM: dim,
        OVEREXPOSED: scan.saturated > 0.04,
        NOISY: noise > 0.155 and not dim,
        BLURRED: scan.sharpness() < 0.15,
        TILTED: scan.course()[0] > 16,
        CUT_OFF: scan.at_edge() > max(0.4, 1.8 * scan.tissue),  # a tight crop ends within the choroid
        SEVERAL: lost == SEVERAL,
        TWO_BANDS: scan.valley() > 0.17,
    }
    coarse = found.pixels.shape[1] < 256  # then tissue too can change between two A-scans
    shown[BROKEN] = not shown[GAP] and sharpest_seam(found.pixels) > (3.5 if coarse else 2.25)
    flaws = tuple(flaw for flaw, present in shown.items() if present)
    return Quality(flaws=flaws or ((UNCLEAR,) if NO_RETINA in found.remarks else ()))


def other_kind_of(found: FoundScan) -> str | None:
    """From `find_scan`'s result to what the picture is, in words, or None for a B-scan. A clear retina costs nothing.

    Disease can take a retina's layers, so a second sign is needed, such as that no band runs across the picture.
    """
    posture = found.posture
    if posture is None or posture.evidence > 0.16 or min(found.pixels.shape) < _SLIVER:
        return None
    scan = AScans(found.pixels)
    likeness, breadth, noise = scan.course()[1], scan.breadth(), scan.noise()
    if posture.skew > 0.27 and scan.background < 0.45 and noise > 0.025 and not (found.colour or posture.negative):
        return None  # speckled tissue that begins sharply under darkness, however deformed
    on_paper = NO_RETINA in found.remarks and (posture.negative or not posture.evidence)
    no_band = likeness < (0.62 if posture.skew < 0.2 else 0.52)
    # The floor of a weak scan is high too, but it is noise. That of a washed-out scan lies around a narrow band.
    lit = scan.background > (0.2 if found.colour or breadth > 0.32 else 0.4) and noise < 0.02 + 0.04 * scan.background
    unlike_a_scan = found.colour or posture.skew < 0.27 or noise < 0.02
    if on_paper or no_band or (lit and (breadth > likeness - 0.4 or (likeness < 0.8 and unlike_a_scan))):
        return "a colour photograph" if found.colour else "a picture with no retinal layers"
    return None


def _cut_away(picture: np.ndarray, found: FoundScan, scan: AScans) -> str | None:
    """The flaw, if `find_scan` took a blink or a second B-scan for a screenshot's frame."""
    height, width = picture.shape[:2]
    whole, box, others = Box(0, height, 0, width), found.box, found.cut_away
    if found.turns % 2:
        whole, box, others = whole.transposed, box.transposed, tuple(other.transposed for other in others)
    for other in others:
        apart = max(other.left, box.left) - min(other.right, box.right)
        return GAP if apart > whole.right / 16 else SEVERAL
    # A small or diseased piece is not known for a retina. But a strip with no photograph beside it is part of a scan.
    (rows, columns), (all_rows, all_columns) = box.shape, whole.shape
    beside = rows > 0.9 * all_rows and columns < 0.9 * all_columns
    if not beside and not (columns > 0.9 * all_columns and rows < 0.6 * all_rows):
        return None
    outside = np.ones((height, width), bool)
    outside[found.box.pixels] = False
    grey = cv2.blur(picture if picture.ndim == 2 else picture.max(axis=2), (5, 5))[outside]
    levels = 255 - grey if "negative" in found.remarks else grey
    midtones = ((levels > (scan.background + 0.3) * scan.contrast) & (levels < WHITE)).mean()
    if midtones > 0.45:
        return None
    return GAP if beside else SEVERAL if midtones > 0.08 else None
