"""Arrays of images in an .npz archive. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np

from ...support.errors import UserError
from .contents import Refused, check_size
from .depth import Scale, range_of, scale_for
from .memoize import MemoizedPerFile
from .spool import Place, spool

MAX_ARRAY_BYTES = 32 * 2**30


def array_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and type at the start of an .npy file, checked before anything is unpacked."""
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise Refused("it holds objects or text, not numbers", "Save each array with a numeric type")
    if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise Refused(f"an array is over the limit of {MAX_ARRAY_BYTES // 2**30} GB", "Save fewer or smaller images")
    return shape, fortran, dtype


def row(path: Path, member: str, number: int) -> np.ndarray:
    """From an archive, an array's name and a row's number to that image's raw values."""
    return spool.read(_places(path, member)[number])


@MemoizedPerFile
def scale(path: Path, member: str) -> Scale:
    """From an archive and an array's name to the grey scale that all its rows share."""
    return scale_for([range_of(spool.read(place)) for place in _places(path, member)])


def _places(path: Path, member: str) -> list[Place]:
    places = _unpack(path, member)
    if isinstance(places, str):
        raise ValueError(places)
    return places


@MemoizedPerFile
def _unpack(path: Path, member: str) -> list[Place] | str:
    """Where each row is, or else what is wrong: a damaged array is not unpacked again for each of its rows."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as file:
            (count, *shape), fortran, dtype = array_header(file)
            check_size(*shape[:2])
            size = math.prod(shape) * dtype.itemsize
            rows: Iterable[np.ndarray] = (np.frombuffer(file.read(size), dtype).reshape(shape) for _ in range(count))
            if fortran:
                rows = np.frombuffer(file.read(size * count), dtype).reshape((count, *shape), order="F")
            return [spool.add(values) for values in rows]
    except (UserError, MemoryError):
        raise
    except Exception as error:
        return str(error)
