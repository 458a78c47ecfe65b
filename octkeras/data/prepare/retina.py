"""Finding the retina in a B-scan: the fill around the scan, the pigment epithelium's curve and the inner surface."""

from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np

from .statistics import median, percentiles

WHITE = 235  # JPEG leaves the white fill a little under 255
_ROWS, _COLUMNS = 256, 96  # the search grid; lengths below are in its rows
_ON_CURVE = 3.0
_MIN_CONTRAST = 12  # grey levels between tissue and background
_ANCHORS = np.array(list(combinations(range(3, _COLUMNS, 8), 3)))
_POWERS = np.vander(np.arange(_COLUMNS, dtype=np.float64), 3)


@dataclass(frozen=True)
class Retina:
    """Where the retina lies in each column of a scan, measured in rows."""

    base: np.ndarray  # where the pigment epithelium would lie with no lesion
    thickness: np.ndarray  # from there up to the inner surface


def as_grey(picture: np.ndarray) -> np.ndarray:
    """From a picture, grey or RGB, to grey (H, W)."""
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def fill_mask(scan: np.ndarray) -> np.ndarray:
    """From a grey scan to the mask of the white that alignment software leaves when it shifts or rotates one.

    Such a scan is convex, so the fill is a run from the top or the bottom of each column. A saturated
    layer that touches the side of the picture is no such run, and stays.
    """
    if max(scan[:3].max(), scan[-3:].max()) < WHITE:
        return np.zeros(scan.shape, bool)
    white = (scan >= WHITE).view(np.uint8)
    bridged = cv2.dilate(white, np.ones((5, 1), np.uint8)).view(bool)  # over ringing and a thin frame
    bits = np.packbits(bridged, axis=1)
    words = cv2.copyMakeBorder(bits, 0, 0, 0, -bits.shape[1] % 8, cv2.BORDER_CONSTANT).view(np.uint64)  # 64 columns
    from_an_edge = np.bitwise_and.accumulate(words) | np.bitwise_and.accumulate(words[::-1])[::-1]
    fill = np.unpackbits(from_an_edge.view(np.uint8), axis=1, count=scan.shape[1]) & white
    return cv2.dilate(fill, np.ones((7, 7), np.uint8)).view(bool)


def scanned_columns(scan: np.ndarray, fill: np.ndarray) -> slice:
    """The columns between the blank borders at the sides."""
    live = np.flatnonzero((fill[::8].mean(axis=0) < 0.9) & (np.ptp(scan, axis=0) > _MIN_CONTRAST))
    return slice(live[0], live[-1] + 1) if len(live) > scan.shape[1] / 4 else slice(0, scan.shape[1])


def find_retina(scan: np.ndarray, *, dark_vitreous: bool = False) -> Retina | None:
    """The retina in a grey scan, or None. With `dark_vitreous`, the vitreous is assumed to be its darkest part."""
    grid = cv2.resize(scan, (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA).astype(np.float32)
    smooth = cv2.GaussianBlur(grid, (0, 0), sigmaX=0.8, sigmaY=1.5)
    dark, bright = percentiles(smooth, 25, 99)
    if bright - dark < _MIN_CONTRAST:
        return None
    threshold = dark + 0.18 * (bright - dark)
    if not dark_vitreous:  # it can be brighter than the black below the choroid, and is then taken for tissue
        vitreous = min(median(smooth[: _ROWS // 8]), dark + 0.2 * (bright - dark))
        threshold = max(threshold, vitreous + 0.1 * (bright - dark))
    tissue = _large_parts(smooth > threshold)
    seen = np.asarray(tissue.any(axis=0))
    if seen.mean() < 0.5:
        return None
    surface = tissue.argmax(axis=0)
    base = _lower_parabola(_epithelium(smooth - dark, surface), seen)
    if base is None:
        return None
    height, width = scan.shape
    columns = (np.arange(width) + 0.5) * _COLUMNS / width - 0.5
    thickness = np.interp(columns, np.flatnonzero(seen), (np.polyval(base, np.arange(_COLUMNS)) - surface)[seen])
    if median(thickness) < _ON_CURVE:
        return None
    return Retina((np.polyval(base, columns) + 0.5) * height / _ROWS - 0.5, thickness * height / _ROWS)


def _large_parts(mask: np.ndarray) -> np.ndarray:
    """Drops floaters, lettering and the thin line of a detached vitreous."""
    solid = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    joined = cv2.morphologyEx(solid, cv2.MORPH_CLOSE, np.ones((15, 1), np.uint8))
    count, parts, statistics, _ = cv2.connectedComponentsWithStats(joined)
    areas = statistics[:, cv2.CC_STAT_AREA] * (np.arange(count) > 0)
    return (areas > 0.15 * areas.max()).take(parts)


def _epithelium(signal: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """The brightest row of each column, below the nerve fibres, which can be as bright."""
    depth = np.arange(_ROWS, dtype=np.float64)[:, None] - surface
    ridge = signal - 0.5 * cv2.GaussianBlur(signal, (1, 0), sigmaX=0.1, sigmaY=8)
    guess = (ridge * np.clip(depth / 24, 0, 1)).argmax(axis=0)
    typical = max(float(*percentiles(guess - surface, 70)), 4)
    return (ridge * np.clip(depth / (0.8 * typical), 0, 1) ** 2).argmax(axis=0).astype(np.float64)


def _lower_parabola(rows: np.ndarray, seen: np.ndarray) -> np.ndarray | None:
    """The parabola that most of the rows lie on and few lie under.

    Drusen and detachments lift the epithelium. A parabola cannot follow them, and it is drawn along
    their base, so that flattening leaves them standing.
    """
    candidates = np.linalg.solve(_POWERS[_ANCHORS], rows[_ANCHORS][..., None])[..., 0]
    under = (rows - candidates @ _POWERS.T)[:, seen]
    support = np.exp(-((under / _ON_CURVE) ** 2)).sum(axis=1) - 0.7 * (under > 2 * _ON_CURVE).sum(axis=1)
    near = np.abs(under[support.argmax()]) < 1.5 * _ON_CURVE
    if near.mean() < 0.25:
        return None
    return np.polyfit(np.flatnonzero(seen)[near], rows[seen][near], 2)
