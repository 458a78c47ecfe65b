"""Which way up a B-scan is, and whether it is a negative. Both are read from a thumbnail."""

from dataclasses import dataclass

import cv2
import numpy as np

from .retina import fill_mask
from .statistics import percentiles

SIDE = 96  # of the thumbnail, which is square so that no direction is favoured
_BENEFIT_OF_DOUBT = 1.5  # for a scan as it came: a steep retina is skewed sideways too
_TISSUE = (0.05, 0.4)  # shares of the contrast: below is noise, and above are the layers, whose edges go both ways


@dataclass(frozen=True, slots=True)
class Posture:
    """How a B-scan lies, and how clearly its edges show it."""

    negative: bool
    turns: int  # the quarter turns, counterclockwise, that put the vitreous on top
    skew: float  # from 0 to 1: how clearly the edges say so
    layering: float  # from 0 where edges run every way, as in a photograph, to 1 where all are parallel

    @property
    def evidence(self) -> float:
        """How much the picture looks like a retina that lies this way."""
        return self.skew * self.layering


def posture_of(grey: np.ndarray) -> Posture:
    """From a grey picture to its `Posture`.

    The retina begins with a sharp edge at the vitreous, and fades slowly into the choroid.
    So the slopes are skewed in the direction of the beam, and in no other: their cubes have a large sum.
    """
    small = thumbnail(grey)
    negative = is_negative(small)
    signal, fill = tissue_signal(255 - small if negative else small)
    smooth = cv2.GaussianBlur(signal, (0, 0), 1)
    down, right = (slope * slope * slope for slope in _slopes(smooth.clip(*_TISSUE), fill))
    right *= grey.shape[0] / grey.shape[1]  # the thumbnail makes a wide scan steeper than it is
    by_turns = np.array([down.sum(), -right.sum(), -down.sum(), right.sum()])
    turns = int((by_turns * (_BENEFIT_OF_DOUBT, 1, 1, 1)).argmax())
    skew = float(by_turns[turns]) / max(float(np.abs(down).sum() + np.abs(right).sum()), 1e-6)
    return Posture(negative, turns, skew, _layering(smooth, fill))


def _slopes(image: np.ndarray, fill: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Downwards and to the right, away from fill and from the picture's rim."""
    rim = slice(3, -3)
    down, right = (cv2.Sobel(image, cv2.CV_32F, *order)[rim, rim][~fill[rim, rim]] for order in ((0, 1), (1, 0)))
    return down, right


def _layering(smooth: np.ndarray, fill: np.ndarray) -> float:
    """The coherence of the structure tensor, without the slow shading that photographs have."""
    down, right = _slopes(smooth - cv2.GaussianBlur(smooth, (0, 0), 2), fill)
    return float(np.hypot(down @ down - right @ right, 2 * down @ right) / max(down @ down + right @ right, 1e-6))


def thumbnail(grey: np.ndarray) -> np.ndarray:
    """From a grey picture to a square of `SIDE` pixels."""
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def is_negative(small: np.ndarray) -> bool:
    """Whether a thumbnail is black on white.

    Most of a B-scan is background, and its tissue is the long tail of the grey levels. Flat fill does not count.
    """
    textured = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    if not textured.any():
        return False
    low, middle, high = percentiles(small[textured], 5, 50, 95)
    return bool(middle > 128 and middle - low > high - middle)


def tissue_signal(small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Brightness from 0 for the background to 1 for the brightest layer, and where white fill lies on any side."""
    fill = fill_mask(small) | fill_mask(np.ascontiguousarray(small.T)).T
    if fill.all():
        return np.zeros(small.shape, np.float32), fill
    dark, bright = percentiles(small[~fill], 25, 99)
    signal = cv2.LUT(small, ((np.arange(256) - dark) / max(bright - dark, 12)).astype(np.float32))
    signal[fill] = 0
    return signal, fill
