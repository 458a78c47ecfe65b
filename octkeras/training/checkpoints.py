"""Checkpoints: the files in which an unfinished fit keeps its last epoch, so that it can resume."""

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


class Checkpoint:
    """The file of a stage's history and arrays. On a GPU, writing them can take longer than an epoch."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows_written = 0
        self._written_at = self._seconds = 0.0

    def is_due(self) -> bool:
        """Whether training has taken long enough, since the last write, to be worth another."""
        return self._seconds < _NOTICEABLE or monotonic() - self._written_at >= _WORK_A_WRITE * self._seconds

    def write(self, rows: Sequence[Mapping[str, Any]], gather: Callable[[], Arrays]) -> None:
        """Store the rows and what `gather` returns, unless these rows are stored already. Both count as its time."""
        if len(rows) == self._rows_written:
            return
        started = monotonic()
        arrays = {f"{name} {n}": array for name, some in gather().items() for n, array in enumerate(some)}
        write_arrays(self.path, {"rows": json.dumps(rows), **arrays})
        self._rows_written, self._written_at = len(rows), monotonic()
        self._seconds = self._written_at - started

    def read(self) -> tuple[list[dict[str, Any]], Arrays]:
        """The rows and the arrays that were last written."""
        stored, arrays = read_arrays(self.path), defaultdict(list)
        rows = json.loads(stored.pop("rows").item())
        for name, array in stored.items():  # in the order in which they were written
            arrays[name.split()[0]].append(array)
        return rows, arrays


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
