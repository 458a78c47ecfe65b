"""Atomic writes, and hashes of files."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from time import sleep
from typing import Any

PARTIAL = ".octkeras-partial-"


@contextmanager
def atomic_path(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` by rename, so that no reader sees half a file.

    A durable file also outlasts a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{path.suffix[:16]}")
    try:
        yield partial
        if durable:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        rename(partial, path)
    except OSError as error:
        if str(error.filename) == str(partial):  # a name that the user has never seen
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def rename(source: Path, target: Path) -> None:
    """Put `source` in the place of `target`. Windows refuses for a moment while a virus scanner holds either."""
    for pause in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1):
        with suppress(PermissionError):
            source.replace(target)
            return
        sleep(pause)
    source.replace(target)


def write(path: Path, content: str | bytes) -> None:
    """Write a whole file atomically, and through to the disk."""
    with atomic_path(path, durable=True) as partial:
        partial.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a mapping as JSON, atomically. NaN is refused."""
    write(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def suffix_of(name: str) -> str:
    """A file name's suffix in lower case, at a tenth of `Path`'s cost. `.nii.gz` is one suffix."""
    stem, dot, suffix = name.rpartition("/")[2].lower().rpartition(".")
    return ".nii.gz" if suffix == "gz" and stem.endswith(".nii") else dot and dot + suffix


def sha256(path: Path) -> str:
    """The hash of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
