"""Decode each image once, and keep the little that the audit needs of it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
import PIL

from ...support.cache import DiskCache, has_room, key_of
from ...support.threads import in_threads
from .. import prepare
from ..dataset import Case, ImageRef
from ..formats import images
from ..prepare.find_scan import find_scan
from ..prepare.quality import other_kind_of
from .copies import SIGNATURE_BYTES, signature
from .look_alikes import THUMBNAIL_BYTES, thumbnail

VERSION = 1  # part of the cache's key: raise it with any change to the traits that an image gets
_ARRAYS = ("signature", "thumbnail")


@dataclass(frozen=True, slots=True)
class Traits:
    """What the audit keeps of one decoded image."""

    digest: str
    signature: np.ndarray
    height: int
    width: int
    colour: bool
    blank: bool
    background: int  # the grey level of the darkest tenth
    white: float  # the share of the border that is filled with white
    remarks: tuple[str, ...] = ()  # those of `find-scan`, for a B-scan
    other_kind: str | None = None  # what it is, if it is meant to be a B-scan and is none
    thumbnail: np.ndarray | None = None  # of a B-scan, by which its eye's other slices are found


def survey(
    cases: Sequence[Case], progress: Callable[[int], None] | None, cache: Path | None = None
) -> dict[ImageRef, Traits | str]:
    """Each image's traits, or why it cannot be read. `progress` counts a case, paired or not, as one image.

    With a `cache`, an image that was surveyed before is only hashed.
    """
    disk = traits_cache(cache, len(cases)) if cache else None

    def inspected(case: Case) -> dict[ImageRef, Traits | str]:
        return {ref: inspect(ref, kind, disk) for kind, ref in case.images.items()}

    found: dict[ImageRef, Traits | str] = {}
    for results in in_threads(inspected, cases):
        found.update(results)
        if progress:
            progress(1)
    return found


def traits_cache(cache: Path, count: int) -> DiskCache | None:
    """Where traits are stored, or None if there is no room for those of `count` images."""
    if not has_room(cache, 2 * count * (SIGNATURE_BYTES + THUMBNAIL_BYTES)):
        return None
    return DiskCache(cache, "traits", VERSION, images.VERSION, prepare.VERSION, cv2.__version__, PIL.__version__)


def is_surveyed(case: Case, disk: DiskCache) -> bool:
    """Whether the traits of all the case's images are stored."""
    try:
        return all(disk.has(key_of(images.digest(ref), modality)) for modality, ref in case.images.items())
    except images.Unreadable:
        return False


def inspect(ref: ImageRef, modality: str, disk: DiskCache | None) -> Traits | str:
    """One image's traits, or why it cannot be read."""
    try:
        digest = images.digest(ref)
        key = key_of(digest, modality)
        if disk and (stored := disk.get(key)):
            return _decoded(stored)
        traits = _traits(images.read_image(ref), digest, modality)
        if disk and images.digest(ref) == digest:  # else the file changed meanwhile
            disk.put(key, _encoded(traits))
    except images.Unreadable as error:
        return error.cause
    return traits


def _encoded(traits: Traits) -> bytes:
    return json.dumps(asdict(traits), default=lambda array: array.tobytes().hex()).encode()


def _decoded(stored: bytes) -> Traits:
    values = json.loads(stored)
    values |= {name: np.frombuffer(bytes.fromhex(values[name]), np.uint8) for name in _ARRAYS if values[name]}
    return Traits(**values | {"remarks": tuple(values["remarks"])})


def _traits(pixels: np.ndarray, digest: str, modality: str) -> Traits:
    height, width = pixels.shape[:2]
    sample = np.atleast_3d(pixels)[:: max(1, height // 48), :: max(1, width // 48)]
    grey = sample.max(axis=2)
    scan = find_scan(pixels) if modality == "oct" else None
    colour = _is_colour(pixels[scan.box.pixels] if scan else pixels)
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    blank = bool(pixels.min() == pixels.max())
    return Traits(
        digest=digest,
        signature=signature(scan.pixels if scan and "screenshot" in scan.remarks else pixels),  # frames are all alike
        height=height,
        width=width,
        colour=colour,
        blank=blank,
        background=int(np.partition(grey, grey.size // 10, axis=None)[grey.size // 10]),
        white=round(float((border >= 250).mean()), 2),
        remarks=scan.remarks if scan else (),
        other_kind=other_kind_of(scan) if scan and not blank else None,
        thumbnail=thumbnail(scan.pixels) if scan and not (colour or blank) else None,
    )


def _is_colour(pixels: np.ndarray) -> bool:
    sample = np.atleast_3d(pixels)[:: max(1, pixels.shape[0] // 48), :: max(1, pixels.shape[1] // 48)]
    tinted = np.ptp(sample, axis=2) > 20  # more than JPEG's colour noise
    return bool(tinted.mean() > 0.2)  # a coloured marker line does not make a photograph
