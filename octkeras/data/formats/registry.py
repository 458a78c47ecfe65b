"""Which module reads a file. A new format is a module with the three names of `Format`, and an entry in `FORMATS`."""

from pathlib import Path
from typing import Protocol

from ...support.files import suffix_of
from . import array_volumes, dicom, heidelberg_e2e, heidelberg_vol, pictures, topcon
from .contents import Contents, Frame


class Format(Protocol):
    """What a module must have to read a file format."""

    SUFFIXES: frozenset[str]

    def contents(self, path: Path) -> Contents: ...

    def frame(self, path: Path, number: int) -> Frame: ...


FORMATS: tuple[Format, ...] = (pictures, dicom, heidelberg_e2e, heidelberg_vol, topcon, array_volumes)
_BY_SUFFIX = {suffix: module for module in FORMATS for suffix in module.SUFFIXES}
# Scans that cannot be read are listed all the same, so that they are reported and do not vanish.
_UNSUPPORTED = frozenset({".gif", ".heic", ".avif", ".jp2", ".j2k", ".img", ".oct", ".avi", ".mp4"})
SCAN_SUFFIXES = _UNSUPPORTED.union(_BY_SUFFIX) - {".npy", ".mat"}  # most of these files are no scans


def format_of(path: Path) -> Format:
    """From a file to the module that reads it: a device's export by its suffix, DICOM and pictures by content."""
    named = _BY_SUFFIX.get(suffix_of(path.name), pictures)
    if named is dicom or named is pictures:
        return dicom if dicom.is_dicom(path) else pictures
    return named
