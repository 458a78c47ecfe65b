"""One grade for each case. The classes are in order, from the mildest to the worst."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .classes import Classes
from .metrics import Metric, OfSums, divide
from .task import Labels, Task


class Grades(Classes):
    name, noun, plural, ordered = "grades", "grade", "grades", True

    def pooled_probabilities(self, slices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Each grade is a rank of its own, so the worst slices decide."""
        return super().pooled_probabilities(slices, np.arange(len(self.classes)))

    def pooled_labels(self, labels: Sequence[Labels], ranks: np.ndarray) -> Labels | None:
        return super().pooled_labels(labels, np.arange(len(self.classes)))

    def merged(self, columns: dict[str, list[int]]) -> Task:
        """Grades keep their order only if those that merge are neighbours."""
        neighbours = all(upper == lower + 1 for group in columns.values() for lower, upper in pairwise(group))
        return Grades(tuple(columns)) if neighbours else Classes(tuple(columns))

    def cutoffs(self) -> dict[str, np.ndarray]:
        steps = np.arange(len(self.classes))
        return {self.classes[step]: steps >= step for step in steps[1:]}

    def metrics(self, targets: np.ndarray, chosen: np.ndarray, probabilities: np.ndarray) -> dict[str, Metric]:
        true, called = targets.argmax(axis=1), chosen.argmax(axis=1)
        terms = np.column_stack([np.ones(len(true)), true, called, true**2, called**2, (true - called) ** 2])
        own = {"quadratic_kappa": OfSums(terms, _quadratic_kappa, "correlation")}
        return super().metrics(targets, chosen, probabilities) | own


def _quadratic_kappa(*sums: np.ndarray) -> np.ndarray:
    """One less the squared distance from call to truth, over that between all pairs of a call and a truth."""
    n, true, called, true_squares, called_squares, errors = sums
    several_grades = n * true_squares > true**2
    return 1 - divide(n * errors, (n * (true_squares + called_squares) - 2 * true * called) * several_grades)
