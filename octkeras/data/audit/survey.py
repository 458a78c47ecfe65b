"""Decode each image once, and keep the little that the audit needs of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...support.threads import in_threads
from ..dataset import Case, ImageRef
from ..formats import images
from ..prepare.find_scan import find_scan
from ..prepare.quality import other_kind_of
from .copies import signature
from .look_alikes import thumbnail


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


def survey(cases: Sequence[Case], progress: Callable[[int], None] | None) -> dict[ImageRef, Traits | str]:
    """Each image's traits, or why it cannot be read. `progress` counts a case, paired or not, as one image."""
    found: dict[ImageRef, Traits | str] = {}
    for results in in_threads(lambda case: {ref: _inspect(case, kind) for kind, ref in case.images.items()}, cases):
        found.update(results)
        if progress:
            progress(1)
    return found


def _inspect(case: Case, modality: str) -> Traits | str:
    ref = case.images[modality]
    try:
        pixels, digest = images.read_image(ref), images.digest(ref)
    except images.Unreadable as error:
        return error.cause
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
