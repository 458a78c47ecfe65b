"""`octkeras cache`: see the cache, or clear it."""

import shutil
from pathlib import Path

from ..support.cache import cache_folder


def cache(*, clear: bool = False, cache_dir: str | Path | None = None) -> dict[Path, int]:
    """Show the cache of prepared scans and features, or clear it, which costs only time.

    Args:
        clear: Delete it.
        cache_dir: Where it is; by default OCTKERAS_CACHE, or the user's cache.

    Returns:
        The bytes in each of its parts, before any clearing.

    Example:
        >>> octkeras.cache(clear=True)
    """
    folder = cache_folder(cache_dir)
    parts = sorted(path for path in folder.glob("*") if path.is_dir())
    sizes = {part: sum(path.stat().st_size for path in part.rglob("*") if path.is_file()) for part in parts}
    if clear:
        for part in parts:
            shutil.rmtree(part)
    return sizes
