"""What the slices of a volume say about each other."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..data.dataset import Case
from ..tasks.task import Task

FEWEST_SLICES = 16  # in a sparser volume a lesion may well show in one slice alone


def dense_volumes(cases: Sequence[Case]) -> list[list[int]]:
    """The rows of each volume that has many slices in a known order, in that order."""
    volumes = defaultdict(list)
    for row, case in enumerate(cases):
        if case.volume and case.position is not None:
            volumes[case.volume, case.visit].append((case.position, row))
    return [[row for _, row in sorted(slices)] for slices in volumes.values() if len(slices) >= FEWEST_SLICES]


def with_neighbours_agreement(
    cases: Sequence[Case], probabilities: np.ndarray, task: Task, healthy: str | None
) -> np.ndarray:
    """No slice is more diseased than the worse of its two neighbours: a lesion spans slices, and noise does not."""
    agreed = np.array(probabilities, np.float64)
    diseases = np.array([name != healthy for name in task.classes])
    if task.exclusive and diseases.all():
        return agreed
    for rows in dense_volumes(cases):
        own = agreed[rows]
        # Diseases that exclude each other back each other up, since neighbours often differ in which one they name.
        evidence = own[:, diseases].sum(axis=1, keepdims=True) if task.exclusive else own[:, diseases]
        padded = np.pad(evidence, ((1, 1), (0, 0)))
        backed = np.minimum(evidence, np.maximum(padded[:-2], padded[2:]))
        own[:, diseases] *= backed / np.maximum(evidence, 1e-300)
        if task.exclusive:
            own[:, ~diseases] += evidence - backed
        agreed[rows] = own
    return agreed
