"""The .npz files of runs and exports."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from . import files
from .errors import UserError


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz file, by name. We never compress one, so one that is larger inside is refused."""
    try:
        with np.load(path, allow_pickle=False) as stored:
            if sum(member.file_size for member in stored.zip.infolist()) > path.stat().st_size:
                raise ValueError
            return dict(stored)
    except (ValueError, TypeError, EOFError, MemoryError, BadZipFile):  # TypeError: one array, and no archive
        raise damaged(path) from None


def damaged(path: Path) -> UserError:
    """The error for a stored file that cannot be read."""
    return UserError(f"'{path}' is damaged. Copy its folder again, whole.")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write the arrays to an .npz file, atomically."""
    content = io.BytesIO()
    np.savez(content, **arrays)
    files.write(path, content.getvalue())
