"""Cutting a screenshot into its panels, along the frame between them and along straight seams."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from .statistics import percentiles, runs

_SMALLEST = 16  # pixels a side; lettering is cut into smaller pieces than this
_REACH = 3  # rows on each side by which an edge is known
_SEAM, _BAR = 0.45, 0.8  # the share of its length along which an edge must show, across the layers and along them


class Box(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` lie just outside it."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def pixels(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def transposed(self) -> "Box":
        return Box(self.left, self.right, self.top, self.bottom)

    def holds(self, other: "Box") -> bool:
        """Whether the other's centre lies in this box."""
        row, column = (other.top + other.bottom) / 2, (other.left + other.right) / 2
        return self.top < row < self.bottom and self.left < column < self.right

    def grown(self, rows: int, columns: int) -> "Box":
        """The box, with a margin of so many rows and columns on each side."""
        return Box(max(self.top - rows, 0), self.bottom + rows, max(self.left - columns, 0), self.right + columns)


def panels_of(grey: np.ndarray) -> Iterator[Box]:
    """From a grey picture to the box of each of its panels.

    `grey` should be a few hundred pixels wide, so that speckle is averaged and an edge is one pixel sharp.
    """
    pending = [Box(0, grey.shape[0], 0, grey.shape[1])]
    while pending:
        box = pending.pop()
        for cut in (_between_rows, _between_columns, _beside_a_photograph, _at_seams, _at_bars):
            if (pieces := cut(grey, box)) != [box]:
                pending += [piece for piece in pieces if min(piece.shape) >= _SMALLEST]
                break
        else:
            yield _with_margins(grey.T, _with_margins(grey, box).transposed).transposed


def _between_rows(grey: np.ndarray, box: Box) -> list[Box]:
    return _runs(_unevenness(grey[box.pixels]) > 1, box)


def _between_columns(grey: np.ndarray, box: Box) -> list[Box]:
    return [piece.transposed for piece in _between_rows(grey.T, box.transposed)]


def _unevenness(rows: np.ndarray) -> np.ndarray:
    """The range of each row, where 1 is what JPEG leaves in a flat frame beside a dark scan."""
    low, high = rows.min(axis=1), rows.max(axis=1)
    return (high - low) / (5 + 0.08 * low)


def _beside_a_photograph(grey: np.ndarray, box: Box) -> list[Box]:
    """A round photograph on black shows no seam. But it takes a square at one end, and is bright all over."""
    side, width = box.shape
    if width < 1.5 * side:
        return [box]
    first, last = box._replace(right=box.left + side), box._replace(left=box.right - side)
    for square, rest in ((first, box._replace(left=first.right)), (last, box._replace(right=last.left))):
        if percentiles(grey[square.pixels][_disc(side)], 3)[0] > percentiles(grey[rest.pixels][::2, ::2], 40)[0] + 15:
            return [square, rest]
    return [box]


@lru_cache
def _disc(side: int) -> np.ndarray:
    return np.hypot(*(np.indices((side, side)) / side - 0.5)) < 0.45


def _runs(kept: np.ndarray, box: Box) -> list[Box]:
    return [Box(box.top + start, box.top + end, box.left, box.right) for start, end in runs(kept)]


def _at_seams(grey: np.ndarray, box: Box) -> list[Box]:
    """Only across the retina's layers, which can be as straight as a seam."""
    smooth = cv2.blur(grey[box.pixels], (5, 5))
    slopes = cv2.absdiff(smooth[2:], smooth[:-2]), cv2.absdiff(smooth[:, 2:], smooth[:, :-2])
    down, right = (cv2.sumElems(cv2.threshold(each, 12, 0, cv2.THRESH_TRUNC)[1])[0] / each.size for each in slopes)
    if down < right:
        return _between_seams(grey, box)
    return [piece.transposed for piece in _between_seams(grey.T, box.transposed)]


def _between_seams(grey: np.ndarray, box: Box) -> list[Box]:
    """A seam is long: in a retina whose flat background has been cut away, a vessel's shadow would pass for one."""
    share = _SEAM * max(1, 0.8 * grey.shape[1] / box.shape[1])
    return _runs(~_edge_rows(grey[box.pixels], share), box)


def _at_bars(grey: np.ndarray, box: Box) -> list[Box]:
    """A header or a footer whose lettering leaves no row of it flat. A flattened retina lies nearer the middle."""
    part, edges = grey[box.pixels], np.zeros(box.shape[0], bool)
    header, footer = len(part) // 6, -len(part) // 5
    edges[: header + _REACH] = _edge_rows(part[: header + _REACH], _BAR)
    edges[footer - _REACH :] |= _edge_rows(part[footer - _REACH :], _BAR)
    return _runs(~edges, box)


def _edge_rows(grey: np.ndarray, share: float) -> np.ndarray:
    """The rows at which the grey level steps far more than just before and after."""
    smooth = cv2.blur(grey.astype(np.float32, order="C"), (9, 1))
    steps = cv2.absdiff(smooth[2:], smooth[:-2])
    sharp = steps[2:-2] > 3 + 2.5 * np.minimum(steps[:-4], steps[4:]) + np.maximum(steps[:-4], steps[4:])
    edges = np.zeros(len(grey), bool)
    edges[_REACH:-_REACH] = sharp.sum(axis=1, dtype=np.int32) / grey.shape[1] > share
    return edges


def _with_margins(grey: np.ndarray, box: Box) -> Box:
    """A scan's own background can be as flat as a frame. It is given back where no edge sets it apart."""
    if box.shape[0] == len(grey):
        return box
    rows = grey[:, box.left : box.right]
    levels, flat = rows.mean(axis=1), _unevenness(rows) <= 2
    top, bottom = box.top, box.bottom
    while top > 0 and flat[top - 1] and abs(levels[top - 1] - levels[box.top : box.top + 5].mean()) <= 2:
        top -= 1
    while bottom < len(rows) and flat[bottom] and abs(levels[bottom] - levels[box.bottom - 5 : box.bottom].mean()) <= 2:
        bottom += 1
    return box._replace(top=top, bottom=bottom)
