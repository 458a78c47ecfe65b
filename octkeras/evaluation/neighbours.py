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
    """The cases' probabilities, where no slice of a dense volume is more diseased than its worse neighbour."""
    agreed, diseases = np.array(probabilities, np.float64), np.array([name != healthy for name in task.classes])
    for rows in dense_volumes(cases):
        agreed[rows] = task.corroborated(agreed[rows], diseases)
    return agreed
