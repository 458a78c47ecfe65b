"""The disk cache: a file for each entry, named by a hash of what made it. It changes speed, never results."""

import hashlib
import json
import os
import shutil
import zlib
from pathlib import Path

import platformdirs

from .errors import UserError
from .files import atomic_path

_FOLDER = "octkeras-cache-1"  # our own folder inside the one that the user names; the number is the entry format
_RESERVE = 2**30  # bytes of disk that the cache leaves free


def cache_folder(chosen: str | Path | None = None) -> Path:
    """The cache's path: inside the chosen folder, or OCTKERAS_CACHE, or the user's cache."""
    parent = chosen or os.environ.get("OCTKERAS_CACHE") or platformdirs.user_cache_dir("octkeras")
    return Path(parent).expanduser().absolute() / _FOLDER


def key_of(*parts: object) -> str:
    """A hash of values that JSON can hold, as 32 hexadecimal digits."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def made_cache_folder(chosen: str | Path | None = None) -> Path:
    """As `cache_folder`, and the folder is made."""
    folder = cache_folder(chosen)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the cache '{folder}': {error.strerror}. Give another --cache-dir.") from None
    return folder


def has_room(cache: Path, size: int) -> bool:
    """Whether the cache's disk can take `size` more bytes, and keep its reserve."""
    cache.mkdir(parents=True, exist_ok=True)  # it may have been cleared meanwhile
    return size == 0 or size + _RESERVE <= shutil.disk_usage(cache).free


class DiskCache:
    """The entries of one `kind`, such as pixels. `made_by` holds every setting and version that they depend on."""

    def __init__(self, cache: Path, kind: str, *made_by: object) -> None:
        self.name = key_of(*made_by)
        self._folder = str(cache / kind / self.name)  # a Path takes as long to join as a small entry does to read

    def has(self, key: str) -> bool:
        return os.path.exists(self._path(key))  # noqa: PTH110

    def get(self, key: str) -> bytes | None:
        """The entry's content, or None if it is absent or damaged."""
        try:
            with open(self._path(key), "rb", buffering=0) as file:  # noqa: PTH123
                checksum, content = file.read(4), file.read()
        except FileNotFoundError:
            return None
        return content if checksum == self._checksum(key, content) else None

    def put(self, key: str, content: bytes) -> None:
        with atomic_path(Path(self._path(key))) as partial:
            partial.write_bytes(self._checksum(key, content) + content)

    def _path(self, key: str) -> str:
        return f"{self._folder}/{key[:2]}/{key}"

    def _checksum(self, key: str, content: bytes) -> bytes:
        return zlib.crc32(content, zlib.crc32(f"{self.name}{key}".encode())).to_bytes(4)
