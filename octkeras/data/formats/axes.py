"""What a bare array shows, and which of its axes counts the slices. No header says, so its shape and values must."""

from dataclasses import dataclass

import cv2
import numpy as np

from .contents import Refused
from .depth import finite

SHORTEST_SIDE = 32
_MOST_LABELS = 24  # different values in a mask
_THUMBNAIL = 48
_COHERENT = 0.7  # the correlation of neighbouring rows, and columns, in a picture
_SMOOTHEST = 0.01  # fine detail over contrast: B-scans have 0.03 or more, and computed maps next to none
_LAYERED = 2  # 99% of B-scans change over so many times more with depth than along the retina


@dataclass(frozen=True, slots=True)
class Axes:
    """Which axes of an array are its slices, rows, columns and colours."""

    order: tuple[int, ...]  # of the array's axes, as slices, rows, columns and any colours
    stacked: bool  # else it is one picture, with no axis of slices
    is_picture: bool  # and no table of numbers, or smooth map

    def frames(self, array: np.ndarray) -> np.ndarray:
        """From the array to a view of it with the slices first."""
        return array.transpose(self.order) if self.stacked else array.transpose(self.order)[None]


def has_a_pictures_shape(shape: tuple[int, ...]) -> bool:
    """Whether at least two axes are long enough to be a picture's sides."""
    return sum(side >= SHORTEST_SIDE for side in shape) > 1


def is_mask(array: np.ndarray) -> bool:
    """Whether it holds only a few different values, by a sample of about 100 along each axis."""
    sample = array[tuple(slice(None, None, -(-side // 100)) for side in array.shape)]
    return len(np.unique(sample)) <= _MOST_LABELS


def axes_of(array: np.ndarray, usual: int) -> Axes:
    """From an array with no axis of length 1 to its `Axes`. `usual` is its format's axis of slices, 0 or -1."""
    axes = list(range(array.ndim))
    colours = [axis for axis in axes if array.ndim > 2 and _holds_colours(array, axis)][-1:]
    axes = [axis for axis in axes if axis not in colours]
    grey = array[tuple(1 if axis in colours else slice(None) for axis in range(array.ndim))]
    if grey.ndim > 3:
        raise Refused(f"it has the shape {array.shape}, with too many axes", "Save each volume in a file of its own")
    stacked = grey.ndim == 3
    if stacked:
        cut = _axis_of_slices(grey, usual % 3)
        axes.insert(0, axes.pop(cut))
    layering = _layering_along(grey, cut) if stacked else _layering(grey)
    if 0 < layering < 1 / _LAYERED and not colours:  # stored one A-scan after the other
        axes[-2:] = axes[-1], axes[-2]
    return Axes((*axes, *colours), stacked, layering > 0)


def _holds_colours(array: np.ndarray, axis: int) -> bool:
    """Three colours have the same fine detail, while each of three slices has its own speckle."""
    if array.shape[axis] != 3:
        return False
    red, green, _ = np.moveaxis(array, axis, 0)
    while red.ndim > 2:
        shortest = int(np.argmin(red.shape))
        red, green = _middle(red, shortest), _middle(green, shortest)
    return _correlation(np.diff(finite(red), 2), np.diff(finite(green), 2)) > 0.6


def _axis_of_slices(volume: np.ndarray, usual: int) -> int:
    """One that is far shorter than the others, or the only one that gives B-scans, or else the usual one."""
    shortest, second, _ = np.argsort(volume.shape, kind="stable").tolist()
    far_shorter = 2 * volume.shape[shortest] <= volume.shape[second]
    if volume.shape[shortest] < SHORTEST_SIDE or (far_shorter and volume.shape[shortest] < 2 * SHORTEST_SIDE):
        return shortest
    fitting = [axis for axis in range(3) if _is_layered(_layering_along(volume, axis))]
    if far_shorter and (shortest in fitting or not fitting):
        return shortest
    if len(fitting) < 2:
        return (*fitting, usual)[0]
    if usual in fitting and volume.shape[usual] == min(volume.shape[axis] for axis in fitting):
        return usual
    raise Refused(
        f"it has the shape {volume.shape}, and more than one of these axes could count the slices",
        "Save it as a TIFF with a page for each slice",
    )


def _middle(volume: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(volume, axis, 0)[volume.shape[axis] // 2]


def _layering_along(volume: np.ndarray, axis: int) -> float:
    """That of the slices along an axis, by three of them, since one may show a blink."""
    slices = np.moveaxis(volume, axis, 0)
    found = sorted(filter(None, (_layering(slices[len(slices) * quarter // 4]) for quarter in (1, 2, 3))))
    return found[len(found) // 2] if found else 0


def _layering(plane: np.ndarray) -> float:
    """How much more a picture changes downwards than across. 0 for what is no picture, such as a table of numbers."""
    values = finite(plane)
    for lines in (values, values.T):
        pooled = cv2.resize(np.ascontiguousarray(lines), (_THUMBNAIL, len(lines)), interpolation=cv2.INTER_AREA)
        if _correlation(pooled[1:], pooled[:-1]) < _COHERENT:
            return 0
    small = cv2.resize(values, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)
    if max(np.abs(np.diff(values, 2, axis)).mean() for axis in (0, 1)) < _SMOOTHEST * small.std():
        return 0
    return float(small.mean(1).std() / (small.mean(0).std() or 1e-20))


def _is_layered(layering: float) -> bool:
    return layering > _LAYERED or 0 < layering < 1 / _LAYERED


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float((first * second).mean() / (first.std() * second.std() or np.inf))
