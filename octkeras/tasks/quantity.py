"""A number that a model predicts: its name, its unit, and the shape of the values that the model learned from."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Quantity:
    """What a regression predicts. Two of one name are the same, whichever values they were fitted to."""

    name: str = "value"  # its column's
    unit: str = field(default="", compare=False)  # as the table's cells name it, if any do
    mean: float = field(default=0.0, compare=False)
    deviation: float = field(default=1.0, compare=False)
    never_negative: bool = field(default=False, compare=False)
    tail_is_low: bool = field(default=False, compare=False)  # disease lies in the long tail, as of acuity in letters

    def fitted_to(self, values: np.ndarray) -> Self:
        """The quantity with the shape of these values."""
        mean, deviation = float(values.mean()), float(values.std())
        never_negative, is_low = bool(values.min() >= 0), bool(mean < np.median(values) - deviation / 10)
        return replace(self, mean=mean, deviation=deviation or 1.0, never_negative=never_negative, tail_is_low=is_low)

    @property
    def tail(self) -> int:
        """The sign of the direction in which the values' long tail lies."""
        return -1 if self.tail_is_low else 1

    def possible(self, values: np.ndarray) -> np.ndarray:
        """The values, but none below 0 if the model has seen none."""
        return np.maximum(values, 0) if self.never_negative else values

    def place(self, values: np.ndarray | float) -> np.ndarray:
        """How many standard deviations the values lie above the mean, but within 2, past which data is thin."""
        return np.clip((values - self.mean) / self.deviation, -2, 2)

    def text(self, value: float, unit: bool = True) -> str:
        """A value for a reader, to about a hundredth of the values' spread."""
        decimals = max(0, 2 - math.floor(math.log10(self.deviation)))
        return f"{value:z,.{decimals}f} {self.unit if unit else ''}".strip()
