"""seen.npz: the patients that a run's model has learned from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.audit.seen import SeenPatients
from ..support.arrays import read_arrays, write_arrays
from .migrations import migrated_seen
from .pseudonyms import has_key_of, masked
from .run import Run, altered

_FILE = "seen.npz"
_TEXTS = ("ids", "pseudonyms", "digests")


def write_seen(folder: Path, seen: SeenPatients) -> None:
    """Store the patients in the folder's seen.npz."""
    arrays = {"signatures": seen.signatures, "thumbnails": seen.thumbnails}
    for name in _TEXTS:
        arrays[name] = np.array([text.encode(errors="backslashreplace") for text in sorted(getattr(seen, name))], "S")
    write_arrays(folder / _FILE, arrays)


def read_seen(run: Run) -> SeenPatients:
    """Who the run has learned from. Without the key of a pseudonymized run, only the digests tell."""
    arrays = read_arrays(run.file(_FILE))
    if "ids" in arrays:
        ids, pseudonyms, digests = (frozenset(text.decode() for text in arrays[name]) for name in _TEXTS)
        seen = SeenPatients(ids, pseudonyms, digests, arrays["signatures"], arrays["thumbnails"])
    elif (old := migrated_seen(arrays, run.split, run.record)) is not None:
        seen = old
    else:
        raise altered(run.path / _FILE)
    if not run.record.pseudonymized:
        return seen
    if has_key_of(run.record):
        return masked(seen)
    return replace(seen, signatures=seen.signatures[:0], thumbnails=seen.thumbnails[:0])
