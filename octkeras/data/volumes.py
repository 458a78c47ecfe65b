"""Files that hold many images: DICOM, device exports and arrays in an .npz. A bad file raises its library's error."""

import hashlib
import importlib
import io
import math
import tempfile
import threading
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import IO, Any, Generic, TypeVar

import numpy as np

from ..errors import UserError

MAX_PIXELS = 50_000_000
MAX_SLICES = 4096
MAX_ARRAY_BYTES = 32 * 2**30
MAX_DEVICE_BYTES = 2**30
SPOOL_MEMORY = 128 * 2**20
DEVICE_SUFFIXES = frozenset({".e2e", ".vol", ".fda", ".fds"})
_EYES = dict.fromkeys(("od", "r", "re", "right", "righteye"), "OD") | dict.fromkeys(
    ("os", "oi", "oe", "og", "l", "le", "left", "lefteye"), "OS"
)
_NO_PATIENT = frozenset({"", "unknown", "anon", "anonymous", "anonymized", "anonymised"})

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Series:
    """Consecutive frames of a file that show one eye."""

    frames: int
    patient: str | None = None
    eye: str | None = None
    photograph: bool = False  # the header says that it is no OCT


class PerFile(Generic[Value]):
    """Computes a small value once for each state of a file, however many threads ask at once."""

    def __init__(self, compute: Callable[..., Value]) -> None:
        self._compute = compute
        self._locks: dict[tuple[Any, ...], threading.Lock] = {}
        self._values: dict[tuple[Any, ...], Value] = {}

    def __call__(self, path: Path, *arguments: str) -> Value:
        state = path.stat()
        key = (path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns, *arguments)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = self._compute(path, *arguments)
            return self._values[key]


@dataclass(frozen=True, slots=True)
class _Place:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class _Spool:
    """Frames of files that can only be decoded whole, kept in a nameless temporary file to be read in any order."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(SPOOL_MEMORY)  # noqa: SIM115 (lives as long as the process)
        self._lock = threading.Lock()

    def add(self, frame: np.ndarray) -> _Place:
        with self._lock:
            try:
                offset = self._file.seek(0, 2)
                self._file.write(frame.tobytes())
                self._file.flush()
            except OSError as error:
                raise UserError(
                    f"Cannot unpack scans into '{tempfile.gettempdir()}': {error.strerror}. "
                    "Free some space there, or set TMPDIR to a larger disk."
                ) from None
        return _Place(offset, frame.shape, frame.dtype)

    def read(self, place: _Place) -> np.ndarray:
        with self._lock:
            self._file.seek(place.offset)
            content = self._file.read(math.prod(place.shape) * place.dtype.itemsize)
        return np.frombuffer(content, place.dtype).reshape(place.shape).copy()


_spool = _Spool()
_one_export = threading.Lock()  # each is decoded whole, in memory


def check_size(height: int, width: int, slices: int = 1) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")
    if slices > MAX_SLICES:
        raise ValueError(f"{slices:,} slices are over the limit of {MAX_SLICES:,}")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


volume_hash = PerFile(file_hash)


def _extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"Reading '{path}' needs the extra '{extra}' ({error}). Install it: pip install 'octkeras[{extra}]'"
        ) from None


def eye_named(text: str) -> str | None:
    """OD or OS, from any of the usual spellings."""
    return _EYES.get("".join(filter(str.isalnum, unicodedata.normalize("NFKC", text))).lower())


def _series(frames: int, patient: object, eye: object, photograph: bool = False) -> Series:
    name = str(patient or "").strip("\0 ")
    return Series(frames, None if name.lower() in _NO_PATIENT else name, eye_named(str(eye)), photograph)


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _dicom_header(path: Path) -> tuple[Any, int]:
    """The header, and where it ends."""
    with path.open("rb") as file:
        header = _extra("pydicom", "dicom", path).dcmread(file, stop_before_pixels=True)
        if "Rows" not in header:
            raise ValueError("this DICOM file holds no image")
        check_size(header.Rows, header.Columns, int(header.get("NumberOfFrames") or 1))
        return header, file.tell()


def dicom_series(path: Path) -> Series:
    header, _ = _dicom_header(path)
    frames = int(header.get("NumberOfFrames") or 1)
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    anatomy = (shared.get("FrameAnatomySequence") or [{}])[0]
    eye = header.get("ImageLaterality") or header.get("Laterality") or anatomy.get("FrameLaterality")
    return _series(frames, header.get("PatientID"), eye, photograph=header.get("Modality") == "OP")


def dicom_frame(path: Path, frame: int) -> tuple[np.ndarray, int, bool]:
    """One frame's values, how many bits they use, and whether zero is white."""
    pixels = _extra("pydicom", "dicom", path).pixels
    syntax, start, options = _dicom_layout(path)
    if syntax.is_deflated:
        values = _spool.read(_unpack_dicom(path)[frame])
    else:
        decoder = pixels.get_decoder(syntax)
        if not decoder.is_available:
            raise ValueError(f"{syntax.name} needs one of: {'; '.join(decoder.missing_dependencies)}")
        with path.open("rb") as file:
            file.seek(start)
            values, _ = decoder.as_array(file, index=frame, **options)
    photometric = options["photometric_interpretation"]
    if photometric == "PALETTE COLOR":
        return pixels.apply_color_lut(values, _dicom_header(path)[0])[..., :3], 16, False
    return values, options["bits_stored"], photometric == "MONOCHROME1"


@PerFile
def _dicom_layout(path: Path) -> tuple[Any, int, dict[str, Any]]:
    """What the decoder needs. The header grows with the frames, so it is not parsed again for each."""
    header, end = _dicom_header(path)
    syntax = header.file_meta.TransferSyntaxUID
    options = _extra("pydicom", "dicom", path).pixels.as_pixel_options(header, pixel_keyword="PixelData")
    return syntax, end + (8 if syntax.is_implicit_VR else 12), options  # past the tag and length of the pixel data


@PerFile
def _unpack_dicom(path: Path) -> list[_Place]:
    pydicom = _extra("pydicom", "dicom", path)
    return [_spool.add(frame) for frame in pydicom.pixels.iter_pixels(pydicom.dcmread(path))]


def _device_volumes(path: Path) -> list[tuple[list[np.ndarray], object, object]]:
    """The B-scans, patient and eye of each volume in an export. Heidelberg's raw values are put on a log scale."""
    suffix = path.suffix.lower()
    if suffix == ".vol":
        export = _extra("eyepy.io.he.vol_reader", "devices", path).HeVolReader(path).parsed_file
        brighten = _extra("eyepy.core.utils", "devices", path).from_vol_intensity
        return [([brighten(np.array(scan.data)) for scan in export.bscans], export.patient_id, export.scan_position)]
    module: Any = _extra(f"oct_converter.readers{suffix}", "devices", path)
    if suffix == ".e2e":
        warnings.filterwarnings("error", "Could not reshape")  # or a cut file would lose slices unseen
        export = module.E2E(path)
        # oct-converter's own transform turns empty regions white, where a .vol of the same scan has them black.
        export.vol_intensity_transform = _extra("eyepy.core.utils", "devices", path).from_e2e_intensity
        return [(volume.volume, volume.patient_id, volume.laterality) for volume in export.read_oct_volume()]
    # oct-converter 0.7 reads Topcon files with the binary mode of `fromstring`, which NumPy 2.3 removed.
    module.np = SimpleNamespace(**{**vars(np), "fromstring": np.frombuffer})
    volume = getattr(module, suffix[1:].upper())(path).read_oct_volume()
    return [(volume.volume, volume.patient_id, volume.laterality)]


@PerFile
def _unpack_device(path: Path) -> tuple[list[Series], list[_Place]]:
    if path.stat().st_size > MAX_DEVICE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_DEVICE_BYTES // 2**30} GB for a device export")
    found: list[Series] = []
    places: list[_Place] = []
    with _one_export, redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):  # the readers print
        for frames, patient, eye in _device_volumes(path):
            for frame in frames:
                check_size(frame.shape[0], frame.shape[1], len(frames))
                places.append(_spool.add(frame))
            found.append(_series(len(frames), patient, eye))
    if not places:
        raise ValueError("it holds no B-scan")
    return found, places


def device_series(path: Path) -> list[Series]:
    return _unpack_device(path)[0]


def device_frame(path: Path, frame: int) -> np.ndarray:
    return _spool.read(_unpack_device(path)[1][frame])


def array_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and type at the start of an .npy file, checked before anything is unpacked."""
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
        file
    )
    if dtype.kind not in "biuf":
        raise ValueError("it holds objects or text, not numbers")
    if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise ValueError(f"an array is over the limit of {MAX_ARRAY_BYTES // 2**30} GB")
    return shape, fortran, dtype


@PerFile
def _unpack_array(path: Path, member: str) -> list[_Place] | str:
    """Where each row is, or else what is wrong: a damaged array is not unpacked again for each of its rows."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as file:
            (count, *shape), fortran, dtype = array_header(file)
            check_size(*shape[:2])
            size = math.prod(shape) * dtype.itemsize
            rows: Iterable[np.ndarray] = (np.frombuffer(file.read(size), dtype).reshape(shape) for _ in range(count))
            if fortran:
                rows = np.frombuffer(file.read(size * count), dtype).reshape((count, *shape), order="F")
            return [_spool.add(row) for row in rows]
    except (UserError, MemoryError):
        raise
    except Exception as error:
        return str(error)


def array_row(path: Path, member: str, row: int) -> np.ndarray:
    places = _unpack_array(path, member)
    if isinstance(places, str):
        raise ValueError(places)
    return _spool.read(places[row])
