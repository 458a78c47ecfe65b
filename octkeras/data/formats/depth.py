"""From raw values to grey levels. All slices of a volume go through one `Scale`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_DEPTHS = (8, 10, 12, 14, 16)
# A volume is taken to use a range if its peak would lie above this grey level in it.
_BRIGHT = 200
_NEARLY_WHITE = 240  # for a depth that is only inferred: 0 to 60,000 is not 16 bits, and its white must stay white


@dataclass(frozen=True, slots=True)
class Range:
    """The least and the greatest value of one frame, and the divisor that its values share."""

    low: float
    high: float
    divisor: int  # the greatest that all values share; 1 if they are not whole
    bits: int | None = None  # as the file states them
    shape: tuple[int, ...] = ()

    @property
    def widened(self) -> bool:
        """Whether these are 8-bit values spread over 16 bits, however dark."""
        return self.low >= 0 and self.high < 2**16 and (self.divisor % 256 == 0 or self.divisor % 257 == 0)


@dataclass(frozen=True, slots=True)
class Scale:
    """A linear map from raw values to grey levels."""

    start: float  # the raw value at which grey level 0 begins
    step: float  # raw values in one grey level

    def grey(self, values: np.ndarray) -> np.ndarray:
        """From raw values to uint8."""
        return ((finite(values) - self.start) / self.step).clip(0, 255).astype(np.uint8)


def range_of(values: np.ndarray, bits: int | None = None) -> Range:
    """From a frame's values, and the bit depth that its file states, to its `Range`."""
    numbers = finite(values)
    low, high = float(numbers.min()), float(numbers.max())
    whole = low >= 0 and high < 2**16 and (values.dtype.kind != "f" or not (numbers % 1).any())
    levels = np.flatnonzero(np.bincount(numbers.astype(np.uint16).ravel())) if whole else [1]
    return Range(low, high, math.gcd(*levels), bits, values.shape)


def scale_for(frames: Sequence[Range]) -> Scale:
    """From the ranges of a volume's frames to the `Scale` that they share.

    A file seldom uses all its bits, so the volume's peak is white unless the values show what range they have.
    """
    low, high = min(frame.low for frame in frames), max(frame.high for frame in frames)
    divisor = math.gcd(*(frame.divisor for frame in frames))
    if low < 0:  # decibels, or signed values
        return _between(low, high)
    if Range(low, high, divisor).widened:
        return Scale(0, 256)
    stated = max(frame.bits or 0 for frame in frames)
    if 8 < stated < 16:
        bits, least = stated, _BRIGHT
    else:
        bits, least = next((bits for bits in _DEPTHS if high < 2**bits), 16), _NEARLY_WHITE
    step = 2 ** (bits - 8)
    shifted_up = divisor % step == 0  # from 8 bits, however dark
    if bits > 8 and high < 2**bits and (shifted_up or high / step > least):
        return Scale(0, step)
    for white in (1, 255):
        if high <= white and 255 * high / white > _BRIGHT:
            return _between(0, white)
    on_an_offset = high / 2 < low < high  # such as signed values that were stored with 32,768 added
    return _between(low if on_an_offset else 0, high)


def _between(black: float, white: float) -> Scale:
    step = (white - black) / 255 or 1
    return Scale(black - step / 2, step)


def finite(values: np.ndarray) -> np.ndarray:
    """The values as a new float64 array, with 0 for NaN and the infinities."""
    numbers = np.array(values, np.float64, order="C")
    return np.nan_to_num(numbers, copy=False, posinf=0, neginf=0) if values.dtype.kind == "f" else numbers
