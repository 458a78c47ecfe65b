"""`octkeras cache`: see the cache, or clear it."""

import os
import shutil
from pathlib import Path

from ..shelf import cache_folder


def cache(*, clear: bool = False, cache_dir: str | Path | None = None) -> dict[Path, int]:
    """The bytes in each part of the cache, before any clearing. Clearing costs only time."""
    folder = cache_folder(cache_dir)
    parts = sorted(path for path in folder.glob("*") if path.is_dir())
    sizes = {
        part: sum(Path(root, name).stat().st_size for root, _, names in os.walk(part) for name in names)
        for part in parts
    }
    for part in parts if clear else ():
        shutil.rmtree(part)
    return sizes
