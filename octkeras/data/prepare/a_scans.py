"""A B-scan as a row of A-scans on a small grid, and the measurements of them by which its quality is judged."""

import cv2
import numpy as np

from .retina import fill_mask
from .statistics import median, runs

_ROWS, _COLUMNS = 256, 160  # at most: a picture is never enlarged, since that would pass for blur
_WEAK = 0.4  # of the contrast: an A-scan with less shows no retina
_TISSUE = 0.3


class AScans:
    """The measurements of an upright grey scan of 32 pixels a side or more. Lengths are shares of its sides."""

    def __init__(self, scan: np.ndarray) -> None:
        rows, columns = min(len(scan), _ROWS), min(scan.shape[1], _COLUMNS)
        self._aspect = (len(scan) / rows) / (scan.shape[1] / columns)
        narrow = cv2.resize(scan, (columns, len(scan)), interpolation=cv2.INTER_AREA)
        inner = np.s_[:, 2:-2]  # the outermost columns hold frames
        fill = fill_mask(narrow).view(np.uint8)
        self._fill = cv2.resize(fill, (columns, rows), interpolation=cv2.INTER_NEAREST)[inner]
        grid = cv2.resize(narrow, (columns, rows), interpolation=cv2.INTER_AREA)[inner].astype(np.float32)
        if self._fill.any():
            grid[self._fill > 0] = _quantile(grid[self._fill == 0][::7], 0.25)
        self.saturated = np.count_nonzero(grid > 245) / grid.size
        smooth = cv2.GaussianBlur(grid, (0, 0), 1, sigmaY=rows / 128)
        dark = np.sort(smooth[::3], axis=0)[rows // 15]
        peaks = smooth.max(axis=0) - dark
        self.contrast = max(_quantile(peaks, 0.75), 1)  # grey levels from the background to the brightest layer
        self.background = _quantile(dark, 0.5) / self.contrast
        self.strength = peaks / self.contrast  # of each A-scan
        self._seen = self.strength >= _WEAK
        self._grid, self._signal = ((each - dark) / self.contrast for each in (grid, smooth))
        self.tissue = np.count_nonzero(self._signal > _TISSUE) / grid.size  # its share of the picture

    def longest_gap(self, level: float) -> tuple[float, float]:
        """The longest stretch in which the signal is under `level`: within the retina, and at either of its ends."""
        count = len(self.strength)
        gaps = runs(self.strength < level)
        within = max((end - start for start, end in gaps if start > 0 and end < count), default=0)
        at_an_end = max((end - start for start, end in gaps if start == 0 or end == count), default=0)
        return within / count, at_an_end / count

    def breadth(self) -> float:
        """How much of a typical A-scan is over half its peak."""
        return _quantile((self._signal > 0.5 * self.strength).mean(axis=0), 0.5)

    def noise(self) -> float:
        """The grain within the tissue, against the contrast."""
        return _quantile(np.abs(np.diff(np.diff(self._grid), axis=0))[self._signal[1:, 1:] > _TISSUE], 0.5)

    def sharpness(self) -> float:
        """The steepest step of a typical A-scan, against its peak."""
        steps = np.abs(np.diff(cv2.GaussianBlur(self._grid, (3, 3), 0.6), axis=0))
        steps[cv2.dilate(self._fill, np.ones((9, 3), np.uint8))[1:] > 0] = 0
        return _quantile(steps.max(axis=0)[self._seen] / self.strength[self._seen], 0.5)

    def course(self) -> tuple[float, float]:
        """The retina's slope in degrees, and the correlation of A-scans a tenth of the width apart, once aligned."""
        rows, apart = len(self._grid), len(self.strength) // 10
        spectra = cv2.dft(_profiles(self._grid), flags=cv2.DFT_ROWS)
        products = cv2.mulSpectrums(spectra[apart:], spectra[:-apart], cv2.DFT_ROWS, conjB=True)
        by_shift = cv2.idft(products, flags=cv2.DFT_ROWS | cv2.DFT_SCALE)[self._seen[apart:] & self._seen[:-apart]]
        shift = _quantile((by_shift.argmax(axis=1) + rows // 2) % rows - rows // 2, 0.5)
        return abs(float(np.degrees(np.arctan(shift * self._aspect / apart)))), _quantile(by_shift.max(axis=1), 0.5)

    def valley(self) -> float:
        """The height of the darkness that lies between two bright bands, in most A-scans."""
        coarse = cv2.blur(self._signal, (5, len(self._signal) // 32 | 1))[:, ::2].copy()
        coarse /= np.maximum(coarse.max(axis=0), 0.2)
        walls = np.minimum(np.maximum.accumulate(coarse), np.maximum.accumulate(coarse[::-1])[::-1])
        between = ((walls > 0.35) & (coarse < 0.4 * walls)).sum(axis=0)
        return _quantile(between, 0.35) / len(coarse)

    def at_edge(self) -> float:
        """The signal along the top or the bottom of what was scanned, away from the sides."""
        scanned = self._fill == 0
        across = np.arange(len(self.strength))[len(self.strength) // 8 : -len(self.strength) // 8]
        edges = [
            signal[np.minimum(kept.argmax(axis=0) + 1, len(kept) - 1)[across], across]
            for signal, kept in ((self._signal, scanned), (self._signal[::-1], scanned[::-1]))
        ]
        return max(_quantile(edge, 0.8) for edge in edges)


def sharpest_seam(scan: np.ndarray) -> float:
    """How many times more two neighbouring A-scans differ than those around them, at most, away from the sides.

    Tissue changes over several A-scans. A jump of the eye, or the border of another picture, lies between two.
    """
    bands = cv2.resize(scan, (scan.shape[1], 48), interpolation=cv2.INTER_AREA)[3:-3]
    distinct = np.append(True, (bands[:, 1:] != bands[:, :-1]).any(axis=0))  # an enlarged picture may repeat A-scans
    bands = bands[:, distinct] if 32 <= distinct.sum() < len(distinct) else bands
    plain: np.ndarray = bands
    for removal in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE):  # of lettering and drawn lines, and of the vessels' shadows
        plain = cv2.morphologyEx(plain, removal, np.ones((1, 9), np.uint8))
    lasting = cv2.copyMakeBorder(cv2.absdiff(plain[:, 9:], plain[:, :-9]), 0, 0, 4, 4, cv2.BORDER_CONSTANT)
    steps = np.minimum(cv2.absdiff(bands[:, 1:], bands[:, :-1]), lasting)
    change = np.linalg.norm(steps.astype(np.float32), axis=0)
    usual = np.sort(np.lib.stride_tricks.sliding_window_view(change, 15))[:, 11]
    side = len(usual) // 10
    return float((change[7:-7] / (usual + 0.25 * median(change) + 3))[side:-side].max())


def _profiles(grid: np.ndarray) -> np.ndarray:
    """A row for each A-scan, without its noise floor and slow shading. The product of two is their correlation."""
    rows = len(grid)
    profiles = np.maximum(cv2.GaussianBlur(grid, (1, 0), 0.01, sigmaY=rows / 128), 0.1)
    profiles -= cv2.blur(profiles, (1, rows // 4 | 1))
    return np.ascontiguousarray((profiles / (np.linalg.norm(profiles, axis=0) + 1e-4)).T)


def _quantile(values: np.ndarray, share: float) -> float:
    """0 of no values."""
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank]) if len(values) else 0
