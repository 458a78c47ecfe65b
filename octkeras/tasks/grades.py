"""One grade for each case. The classes are in order, from the mildest to the worst."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .classes import Classes
from .metrics import Metric, OfSums, divide
from .task import Task


class Grades(Classes):
    """Ordinal classification: trained as classes are, but pooled and scored by their order."""

    name = "grades"
    wording = replace(
        Classes.wording,
        noun="grade",
        plural="grades",
        order=", from the mildest to the worst,",
        pooling="The true grade of each {level} was that of its worst image. Its probability of each grade or a worse "
        "one was the mean over its most abnormal tenth of images (three at most).",
    )

    @property
    def options(self) -> dict[str, Any]:
        return {"order": list(self.classes)}

    def severity(self, healthy: str | None, positive: Collection[str]) -> np.ndarray:
        """Each grade is a rank of its own, so the worst slices decide."""
        return np.arange(len(self.classes))

    def merged(self, columns: dict[str, list[int]]) -> Task:
        """Grades keep their order only if those that merge are neighbours."""
        neighbours = all(upper == lower + 1 for group in columns.values() for lower, upper in pairwise(group))
        return Grades(tuple(columns)) if neighbours else Classes(tuple(columns))

    def measures(self, probabilities: np.ndarray, healthy: str | None) -> dict[str, np.ndarray]:
        """The mean grade, in steps from the mildest."""
        return {"grade": probabilities @ np.arange(len(self.classes))}

    @property
    def measure_range(self) -> tuple[float, float]:
        return 0, len(self.classes) - 1

    def cutoffs(self) -> dict[str, np.ndarray]:
        steps = np.arange(len(self.classes))
        return {self.classes[step]: steps >= step for step in steps[1:]}

    def metrics(self, targets: np.ndarray, chosen: np.ndarray, probabilities: np.ndarray) -> dict[str, Metric]:
        true, called = targets.argmax(axis=1), chosen.argmax(axis=1)
        terms = [np.ones(len(true)), true, called, true**2, called**2, (true - called) ** 2]
        own = {"quadratic_kappa": OfSums(terms, _quadratic_kappa, "correlation")}
        return super().metrics(targets, chosen, probabilities) | own


def _quadratic_kappa(*sums: np.ndarray) -> np.ndarray:
    """One less the squared distance from call to truth, over that between all pairs of a call and a truth."""
    n, true, called, true_squares, called_squares, errors = sums
    several_grades = n * true_squares > true**2
    return 1 - divide(n * errors, (n * (true_squares + called_squares) - 2 * true * called) * several_grades)
