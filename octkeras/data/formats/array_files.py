"""The arrays in NumPy, MATLAB, NIfTI and MetaImage files, each through its library. Nothing is unpickled."""

import importlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...support.errors import UserError
from .arrays import array_header
from .axes import has_a_pictures_shape
from .contents import Refused

MAX_BYTES = 4 * 2**30  # of one array
_DATA_FILE = re.compile(rb"^\s*ElementDataFile\s*[=:]\s*(.*?)\s*$", re.MULTILINE)

Arrays = dict[str, np.ndarray]  # by the variable's name, which is empty where a file holds just one


class Library(NamedTuple):
    """How the arrays of one file format are loaded."""

    arrays: Callable[[Path], Arrays]  # those of a picture's shape
    usual: int  # the axis of slices, by custom
    only_images: bool = False  # else the format also holds tables, weights and the like


def data_file(header: Path) -> Path:
    """From a MetaImage header to the file with its pixels, which must lie beside it: it could name any file."""
    with header.open("rb") as file:
        named = _DATA_FILE.search(file.read(2**16))
    if not named:
        raise ValueError("it is no MetaImage header")
    name = named[1].decode(errors="surrogateescape")
    if name.upper() == "LOCAL":
        return header
    if re.search(r"[/\\:%]|^LIST", name):
        raise Refused("its pixels are not in one file beside it", "Save it as .mha")
    if not header.with_name(name).is_file():
        raise Refused(f"its pixels are in {name}, which is not beside it", "Copy that file too")
    return header.with_name(name)


def _numpy(path: Path) -> Arrays:
    with path.open("rb") as file:
        try:
            shape, _, _ = array_header(file)
        except ValueError:  # objects, text, or no NumPy file
            return {}
    return {"": np.load(path, mmap_mode="r")} if has_a_pictures_shape(shape) else {}


def _matlab(path: Path) -> Arrays:
    with path.open("rb") as file:
        start = file.read(128)
    if start[126:] not in (b"IM", b"MI"):  # other programs use the suffix too
        return {}
    if start[124:126] in (b"\0\2", b"\2\0"):
        return _matlab_hdf5(path)
    io = _library("scipy.io", "scipy")
    with path.open("rb") as file:
        names = []
        for name, shape, kind in io.whosmat(file):
            if kind == "struct" or has_a_pictures_shape(shape):
                _check_bytes(shape, np.dtype(kind).itemsize if kind in np.sctypeDict else 1)
                names.append(name)
        return dict(_fields(io.loadmat(file, variable_names=names, simplify_cells=True)))


def _fields(struct: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and _could_be_a_picture(value):
            yield prefix + name, value


def _matlab_hdf5(path: Path) -> Arrays:
    """Version 7.3, which stores the axes in reverse."""
    h5py = _library("h5py", "h5py")
    found: Arrays = {}

    def take(name: str, item: Any) -> None:
        is_own = isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual
        if is_own and not name.startswith("#") and _could_be_a_picture(item):
            _check_bytes(item.shape, item.dtype.itemsize)
            found[name.replace("/", ".")] = item[()].T

    with h5py.File(path, locking=False) as file:
        file.visititems(take)
    return found


def _nifti(path: Path) -> Arrays:
    values = _library("nibabel", "nibabel").load(path).dataobj
    _check_bytes(values.shape, values.dtype.itemsize)
    array = np.asanyarray(values).T
    return {"": np.stack([array[name] for name in "RGB"], -1) if array.dtype.names else array}


def _metaimage(path: Path) -> Arrays:
    data_file(path)
    try:
        itk = importlib.import_module("SimpleITK")
    except ImportError:
        raise UserError(
            f"Reading '{path}' needs SimpleITK. Install it: pip install 'octkeras[metaimage]', or pip install SimpleITK"
        ) from None
    reader = itk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        one = itk.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents())
        _check_bytes(reader.GetSize(), itk.GetArrayViewFromImage(one).nbytes)
        return {"": itk.GetArrayFromImage(reader.Execute())}
    except RuntimeError:  # its message is about ITK's source code
        raise ValueError("it is cut short or damaged") from None


def _could_be_a_picture(array: Any) -> bool:
    return array.dtype.kind in "biuf" and has_a_pictures_shape(array.shape or ())


def _check_bytes(shape: tuple[int, ...], item_bytes: int) -> None:
    if math.prod(map(int, shape)) * item_bytes > MAX_BYTES:
        raise Refused(f"an array is over the limit of {MAX_BYTES // 2**30} GB", "Save it as several volumes")


def _library(module: str, package: str) -> ModuleType:
    """octkeras has these, and an exported folder may not."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Refused(f"it needs {package}", f"Install it: pip install {package}") from None


LIBRARIES = {
    ".npy": Library(_numpy, 0),
    ".mat": Library(_matlab, -1),
    **dict.fromkeys((".nii", ".nii.gz"), Library(_nifti, 0, only_images=True)),
    **dict.fromkeys((".mha", ".mhd"), Library(_metaimage, 0, only_images=True)),
}
