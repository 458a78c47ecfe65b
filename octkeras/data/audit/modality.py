"""Whether images that nothing describes are scans or photographs, for commands that run no whole audit."""

from collections.abc import Sequence
from dataclasses import replace

from ..dataset import Case, ImageRef
from .survey import Traits, survey

_JUDGED = 16  # about so many cases tell whether all are photographs


def modality_of(cases: Sequence[Case]) -> str:
    """From cases, what `train` would take them for: photographs, if most are in colour."""
    some = cases[:: max(len(cases) // _JUDGED, 1)]
    if "oct" not in some[0].images:
        return "fundus"
    pictures = [case for case in some if not _in_volume(case.images["oct"])]  # a volume is slow to open, and is OCT
    colour = [isinstance(found, Traits) and found.colour for found in survey(pictures, None).values()]
    return "fundus" if 2 * sum(colour) > sum(len(case.images) for case in some) else "oct"


def taken_for(modality: str, cases: Sequence[Case]) -> list[Case]:
    """The cases, with each lone image as one of this modality. A table does not say which it lists."""
    return [
        replace(case, images={modality: next(iter(case.images.values()))}) if len(case.images) == 1 else case
        for case in cases
    ]


def _in_volume(image: ImageRef) -> bool:
    return image.frame is not None and image.member is None  # an array's row has a frame too
