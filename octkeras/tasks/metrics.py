"""The forms in which a task defines a figure. `evaluation` gives each its interval over patients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Share:
    """The share of hits among some cases, or among some cells of a mask."""

    hits: np.ndarray
    among: np.ndarray


@dataclass(frozen=True)
class Mean:
    """The sum of a value of each case, over that of its count."""

    values: np.ndarray
    counts: np.ndarray
    scale: str = "share"  # its range, by a name in `evaluation.intervals`


@dataclass(frozen=True)
class Agreement:
    """A figure that weighs the classes alike. It takes the (classes, draws) counts of hits, truths and calls."""

    figure: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # and last, the number of cases
    scale: str = "share"


@dataclass(frozen=True)
class OfSums:
    """A figure of several sums over the cases. It takes one sum for each column of `terms`, with a value a draw."""

    terms: np.ndarray
    figure: Callable[..., np.ndarray]
    scale: str = "share"


Metric = Share | Mean | Agreement | OfSums


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, which is NaN where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """The mean of the rows of `values`, without those that are NaN."""
    return divide(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def macro_f1(hit: np.ndarray, true: np.ndarray, called: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The mean F1 of the classes that occur, from the counts of an `Agreement`."""
    return mean_of_defined(divide(2 * hit, (true + called) * (true > 0)))
