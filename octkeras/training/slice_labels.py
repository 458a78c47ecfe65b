"""Learning from one label a volume: finding the slices of a diseased volume that show no disease."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..data.dataset import Case
from ..support.linear_algebra import principal_axes, standardizer
from ..tasks.task import Task
from .cross_validation import CrossValidation
from .solvers.probe import fit_ridge

_ROUNDS = 4
_HEALTHY_QUANTILE = 0.97  # a slice shows disease if it scores above this share of the healthy volumes' slices
_AXES = 512  # of the features are kept, so that all slices fit in memory


def has_one_label_a_volume(cases: Sequence[Case]) -> bool:
    """Whether the cases include volumes of several slices, and each volume's slices all have the same labels."""
    labels = defaultdict(list)
    for case in cases:
        if case.volume:
            labels[case.volume].append(case.labels)
    return any(len(own) > 1 for own in labels.values()) and all(len(set(own)) == 1 for own in labels.values())


def look_healthy(
    cases: Sequence[Case], features: np.ndarray, folds: np.ndarray, task: Task, healthy: str
) -> np.ndarray:
    """A mask of the slices that have their volume's disease as their label, and look like a healthy volume's.

    Each round scores every slice with a probe that has not seen its patient, and that learned from the last round's
    labels. The most abnormal slice of a volume always keeps its label.
    """
    given, normal = task.targets(case.labels for case in cases), task.classes.index(healthy)
    groups, volumes = np.array([case.volume or case.id for case in cases]), defaultdict(list)
    for row, volume in enumerate(groups):
        volumes[volume].append(row)
    found = np.zeros(len(cases), bool)
    for _ in range(_ROUNDS):
        targets = np.where(found[:, None], task.targets([(healthy,)]), given).astype(np.float32)
        cv = CrossValidation(task, targets, task.balancing_weights(targets), folds, groups)
        logits = fit_ridge(lambda rows, _: [features[rows]], 1, cv).held_out
        margins = logits - logits[:, [normal]]
        limits = np.quantile(margins[given[:, normal]], _HEALTHY_QUANTILE, axis=0)
        excess = (margins - limits)[given]
        found = (excess <= 0) & ~given[:, normal]
        found[[rows[excess[rows].argmax()] for rows in volumes.values()]] = False
    return found


def compact_features(features: Callable[[Sequence[Case]], Iterable[np.ndarray]], cases: Sequence[Case]) -> np.ndarray:
    """The standardized features within the span of some of the cases, scaled to a mean square of 1."""
    some = [cases[row] for row in np.random.default_rng(0).permutation(len(cases))[:_AXES]]
    sample = np.vstack(list(features(some)))
    mean, scale = standardizer(sample)
    axes, _ = principal_axes((sample - mean) / scale)
    x = np.vstack([(chunk - mean) / scale @ axes for chunk in features(cases)])
    return x / (x.std() + 1e-12)
