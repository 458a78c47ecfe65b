"""The linear probe that is fitted to the labels so far."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..data.splits.stratify import grouped_folds
from ..tasks.task import Labels, Task
from ..training.cross_validation import FOLDS, CrossValidation
from ..training.solvers.probe import Ridge, fit_ridge
from .features import Features


@dataclass(frozen=True)
class Probe:
    """A ridge classifier on raw features, fitted to the pool's `rows`. Its task has the classes that vary there."""

    task: Task
    rows: np.ndarray
    ridge: Ridge

    def logits(self, values: np.ndarray) -> np.ndarray:
        return values @ self.ridge.kernel + self.ridge.bias

    def answers(self, values: np.ndarray) -> list[Labels]:
        """The predicted labels for each row of features."""
        chosen, _ = self.task.decide(self.task.probabilities(self.logits(values)), None)
        return list(map(self.task.labels, chosen))


def fit_probe(features: Features, labels: Mapping[int, Labels], task: Task) -> Probe | None:
    """A probe on `labels`, by pool row. None until four labelled scans have features, and two answers differ."""
    rows = np.array([row for row in labels if features.ready[row]], int)
    targets = task.targets(labels[row] for row in rows)
    counts = targets.sum(axis=0)
    varies = (counts > 0) & (counts < len(rows))
    if len(rows) < 4 or not varies.any():
        return None
    task, targets = replace(task, classes=task.labels(varies)), targets[:, varies].astype(np.float32)
    mean, spread = features.scaling()  # once, since more scans may become ready meanwhile
    x = (features.values[rows] - mean) / spread
    groups = features.pool.groups[rows]
    names = groups if len(set(groups)) >= FOLDS else rows  # the first labels may all be of one patient
    folds = grouped_folds(targets, list(map(str, names)), FOLDS, 0)
    cv = CrossValidation(task, targets, task.balancing_weights(targets), folds, names)
    ridge = fit_ridge(lambda some, _: [x[some]], 1, cv)
    kernel = (ridge.kernel / spread[:, None]).astype(np.float32)
    return Probe(task, rows, replace(ridge, kernel=kernel, bias=ridge.bias - mean @ kernel))
