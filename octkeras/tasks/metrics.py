"""The forms in which a task defines a figure. `evaluation` gives each its interval over patients."""

from collections.abc import Callable, Sequence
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
class OfSums:
    """A figure of several sums over the cases. It takes the sum of each of the `terms`, with a value a draw."""

    terms: Sequence[np.ndarray]  # each has a value for each case, or a row of them
    figure: Callable[..., np.ndarray]
    scale: str = "share"


Metric = Share | Mean | OfSums


def class_counts(targets: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """The terms whose sums are each class's hits, truths and calls, and the number of cases."""
    return [targets & chosen, targets, chosen, np.ones(len(targets))]


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, which is NaN where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """The mean of the rows of `values`, without those that are NaN."""
    return divide(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def macro_f1(hit: np.ndarray, true: np.ndarray, called: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The mean F1 of the classes that occur, from the sums of `class_counts`."""
    return mean_of_defined(divide(2 * hit, (true + called) * (true > 0)))
