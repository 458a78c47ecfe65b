"""Checkpoints: the files in which an unfinished fit keeps its last state, so that it can resume."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from ..recipe import Recipe
from ..support.arrays import read_arrays, write_arrays

Arrays = Mapping[str, list[np.ndarray]]
_NOTICEABLE = 0.5  # seconds; a quicker checkpoint is written after every epoch
_WORK_A_WRITE = 20  # a slower one waits until training has taken this many times as long
_MOST_LOST = 20  # seconds of training, after which one is written even within an epoch


class Checkpoint:
    """The file of a stage's history and arrays. On a GPU, writing them can take longer than an epoch."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written = 0, 0  # rows, and steps since
        self._written_at, self._seconds = monotonic(), 0.0

    def is_due(self) -> bool:
        """Whether training has taken long enough, since the last write, to be worth another."""
        return self._seconds < _NOTICEABLE or monotonic() - self._written_at >= _WORK_A_WRITE * self._seconds

    def is_overdue(self) -> bool:
        """Whether so much training is unsaved that the next write should not wait for the epoch's end."""
        return monotonic() - self._written_at >= _MOST_LOST

    def write(self, rows: Sequence[Mapping[str, Any]], gather: Callable[[], Arrays], step: int = 0) -> None:
        """Store the rows, the next epoch's `step` and what `gather` returns, unless they are stored already."""
        if (len(rows), step) == self._written:
            return
        started = monotonic()
        arrays = {f"{name} {n}": array for name, some in gather().items() for n, array in enumerate(some)}
        write_arrays(self.path, {"rows": json.dumps(rows), "step": step, **arrays})
        self._written, self._written_at = (len(rows), step), monotonic()
        self._seconds = self._written_at - started

    def read(self) -> tuple[list[dict[str, Any]], Arrays, int]:
        """The rows, the arrays and the step that were last written."""
        stored, arrays = read_arrays(self.path), defaultdict(list)
        rows, step = json.loads(stored.pop("rows").item()), int(stored.pop("step", 0))
        for name, array in stored.items():  # in the order in which they were written
            arrays[name.split()[0]].append(array)
        return rows, arrays, step


def folder_of(checkpoints: Path, recipe: Recipe, on_all_data: bool = False) -> Path:
    """The folder, within a run's `checkpoints`, for one recipe's fit."""
    key = recipe.key()[:12]
    return checkpoints / (f"{key}-all" if on_all_data else key)


def file_of(folder: Path, stage: int) -> Path:
    """The checkpoint of the stage at this position."""
    return folder / f"stage-{stage}.npz"


def discard(checkpoints: Path) -> None:
    """Delete a run's checkpoints, and the folders that this leaves empty."""
    for path in checkpoints.glob("*/stage-*.npz"):
        path.unlink()
    for path in (*checkpoints.glob("*"), checkpoints):
        with suppress(OSError):  # it holds a file that is not ours
            path.rmdir()
