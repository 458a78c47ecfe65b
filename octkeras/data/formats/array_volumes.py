"""Scans and volumes that are stored as bare arrays: which array of a file is the scan, and its frames."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...support.files import suffix_of
from ...support.wording import listed
from ..dataset import Origin
from ..names import DERIVED_PICTURES, names_a_diagnosis
from .array_files import LIBRARIES
from .axes import Axes, axes_of, has_a_pictures_shape, is_mask
from .contents import Contents, Frame, Refused, Series, check_size
from .depth import range_of, scale_for
from .memoize import MemoizedPerFile
from .spool import Place, spool

SUFFIXES = frozenset(LIBRARIES)
NO_PICTURE = Contents((), "neither", "no array of a picture's shape", told_by="content")
_MASK = Contents((), "neither", "a mask or an array of labels", told_by="content")
_NO_SCAN = Contents((), "neither", "no B-scan. If it is one, save it as PNG or TIFF", told_by="content")
_FAR_LARGER = 4  # times: a volume beside its photograph, or beside the heights of its layers


class _Scan(NamedTuple):
    variable: str
    axes: Axes
    mapped: bool  # its frames can be read one by one


def contents(path: Path) -> Contents:
    """From a file to its one series, or to why it holds no scan."""
    return _index(path)[0]


def frame(path: Path, number: int) -> Frame:
    """From a file and a frame's number to that frame's values."""
    found, scan = _index(path)
    if scan is None:
        raise Refused(found.verdict, "Give a scan or a photograph")
    if scan.mapped or found.series[0].frames == 1:
        return Frame(np.array(_frames(path, scan)[number]))
    return Frame(spool.read(_unpacked(path)[number]))


@MemoizedPerFile
def _index(path: Path) -> tuple[Contents, _Scan | None]:
    library = LIBRARIES[suffix_of(path.name)]
    arrays = {
        name: array.squeeze() for name, array in library.arrays(path).items() if has_a_pictures_shape(array.shape)
    }
    if not arrays:
        return _NO_SCAN if library.only_images else NO_PICTURE, None
    named_a_mask = DERIVED_PICTURES.search(path.name) and not names_a_diagnosis(path.stem)
    arrays = {name: array for name, array in arrays.items() if not (DERIVED_PICTURES.search(name) or is_mask(array))}
    if named_a_mask or not arrays:
        return _MASK, None
    largest = max(array.size for array in arrays.values())
    axes = {name: axes_of(array, library.usual) for name, array in arrays.items() if _FAR_LARGER * array.size > largest}
    names = [name for name in axes if axes[name].is_picture or library.only_images or _is_8_bit_stack(arrays[name])]
    if not names:
        return _NO_SCAN, None
    if len(names) > 1:
        raise Refused(f"each of its variables {listed(names)} could be the scan", "Save each in a file of its own")
    [name] = names
    slices, height, width, *_ = axes[name].frames(arrays[name]).shape
    check_size(height, width, slices)
    scan = _Scan(name, axes[name], isinstance(arrays[name], np.memmap))
    return Contents((Series(slices),), origin=_origin(scan)), scan


def _is_8_bit_stack(array: np.ndarray) -> bool:
    return array.ndim > 2 and array.dtype == np.uint8


def _origin(scan: _Scan) -> Origin:
    cut = f"cut along axis {scan.axes.order[0]}, from 0"
    return Origin(f"arrays, {cut}", f"the variable '{scan.variable}', {cut}" if scan.variable else "")


def _frames(path: Path, scan: _Scan) -> np.ndarray:
    return scan.axes.frames(LIBRARIES[suffix_of(path.name)].arrays(path)[scan.variable].squeeze())


@MemoizedPerFile
def _unpacked(path: Path) -> list[Place]:
    """In grey levels, which take an eighth of the room of MATLAB's numbers."""
    scan = _index(path)[1]
    assert scan
    frames = _frames(path, scan)
    if frames.dtype == np.uint8:
        return [spool.add(values) for values in frames]
    scale = scale_for([range_of(values) for values in frames])
    return [spool.add(scale.grey(values)) for values in frames]
