"""What one picture is good for: whether it is a B-scan at all, and the flaws that could hide disease in it."""

from dataclasses import dataclass

import numpy as np

from .find_scan import NO_RETINA, FoundScan, find_scan


@dataclass(frozen=True)
class Quality:
    other_kind: str | None = None  # where it is no B-scan: what it is, in words, like `Case.other_kind`
    flaws: tuple[str, ...] = ()  # a short phrase for each
    remarks: tuple[str, ...] = ()  # those of `find-scan`, where the recipe has that step


def quality_of(picture: np.ndarray, found: FoundScan | None = None) -> Quality:
    """Judge a decoded picture that is meant to be a B-scan. Give `find_scan`'s result if you have it."""
    found = found or find_scan(picture)
    if NO_RETINA not in found.remarks:
        return Quality()
    if picture.ndim == 3 and (np.ptp(picture[::8, ::8], axis=2) > 30).mean() > 0.3:
        return Quality(other_kind="a colour photograph")
    return Quality(flaws=("no clear retina",))
