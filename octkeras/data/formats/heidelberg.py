"""What Heidelberg's formats share: their grey scale, their clock, and their names for what was examined."""

from datetime import datetime, timedelta

import numpy as np

from .contents import ANTERIOR_SEGMENT, OPTIC_DISC, visit_on

TICKS_A_DAY = 86_400 * 10**7
_FIRST_TICK = datetime(1601, 1, 1)
_MOST_TICKS = 1000 * 365 * TICKS_A_DAY
_STRUCTURES = {"onh": OPTIC_DISC, "cornea": ANTERIOR_SEGMENT, "sclera": ANTERIOR_SEGMENT, "angle": ANTERIOR_SEGMENT}


def grey_levels(reflectance: np.ndarray) -> np.ndarray:
    """From reflectance, 0 to 1, to uint8 on the logarithmic scale of Heidelberg's own pictures."""
    brightness = (np.log(reflectance.astype(np.float64).clip(0, 1) + 2.44e-4) + 8.3) / 8.285
    return np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)


def visit_at(ticks: float, visit_ticks: float) -> str | None:
    """The ISO date of a scan, from its time and its visit's, as Windows counts. Midnight does not split a visit."""
    if abs(ticks - visit_ticks) < TICKS_A_DAY or not ticks:
        ticks = visit_ticks
    if not 0 < ticks < _MOST_TICKS:
        return None
    return visit_on(*(_FIRST_TICK + timedelta(days=ticks / TICKS_A_DAY)).timetuple()[:3])


def kind_examined(structure: str) -> str | None:
    """What a series is, if its examined structure is not the macula."""
    return next((kind for word, kind in _STRUCTURES.items() if word in structure.lower()), None)
