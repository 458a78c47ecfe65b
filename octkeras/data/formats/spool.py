"""Frames of files that can only be decoded whole, kept in a nameless temporary file to be read in any order."""

import math
import tempfile
import threading
from dataclasses import dataclass

import numpy as np

from ...support.errors import UserError

SPOOL_MEMORY = 128 * 2**20


@dataclass(frozen=True, slots=True)
class Place:
    """Where a frame lies in the temporary file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class _Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(SPOOL_MEMORY)  # noqa: SIM115 (lives as long as the process)
        self._lock = threading.Lock()

    def add(self, frame: np.ndarray) -> Place:
        """Store a frame, and return its place."""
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
        return Place(offset, frame.shape, frame.dtype)

    def clear(self) -> None:
        """Drop all frames. Only for a caller that has deleted every file that was read."""
        with self._lock:
            self._file.truncate(0)

    def read(self, place: Place) -> np.ndarray:
        """From a place to a copy of its frame."""
        with self._lock:
            self._file.seek(place.offset)
            content = self._file.read(math.prod(place.shape) * place.dtype.itemsize)
        return np.frombuffer(content, place.dtype).reshape(place.shape).copy()


spool = _Spool()
