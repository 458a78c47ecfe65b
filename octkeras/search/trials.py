"""One trial, and the running of trials in this process."""

import math
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Protocol

from ..models.devices import is_out_of_memory
from ..recipe import Recipe
from ..training.checkpoints import discard, folder_of
from ..training.gradient import Diverged
from ..training.trainer import Trainer
from .space import Point

FAILED_SCORE = 100.0  # finite, for the oracle, and worse than any model that gives numbers


@dataclass(frozen=True)
class Outcome:
    score: float  # validation log-loss
    accuracy: float | None
    epochs: int
    seconds: float
    status: str  # ok, stopped (it could not catch up), diverged or out-of-memory


class Executor(Protocol):
    width: int  # how many trials run at once

    def submit(self, point: Point, recipe: Recipe, to_beat: float | None) -> None: ...

    def collect(self) -> tuple[Point, Outcome]:
        """Wait for any one trial."""


def run_trial(trainer: Trainer, recipe: Recipe, to_beat: float | None, checkpoints: Path | None = None) -> Outcome:
    """A trial that keeps the model that it started from is scored by how near it came, which tells the oracle more."""
    started, rows = monotonic(), []
    try:
        fit = trainer.fit(recipe, to_beat=to_beat, checkpoints=checkpoints and folder_of(checkpoints, recipe))
        status, rows = (
            fit.status,
            [row for row in fit.history if row["stage"] == fit.kept[-1]["stage"] and row["epoch"]],
        )
    except Diverged:
        status = "diverged"
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        status = "out-of-memory"
    if checkpoints:
        discard(checkpoints)
    seconds, usable = (
        round(monotonic() - started, 2),
        [row for row in rows if row.get("score", math.nan) < FAILED_SCORE],
    )
    if not usable:
        return Outcome(FAILED_SCORE, None, len(rows), seconds, "diverged" if rows else status)
    best = fit.kept[-1] if fit.kept[-1]["epoch"] else min(usable, key=lambda row: row["score"])
    return Outcome(max(best["score"], fit.kept[-1]["score"]), best["val_accuracy"], len(rows), seconds, status)


class Here:
    width = 1

    def __init__(self, trainer: Trainer, checkpoints: Path | None) -> None:
        self._trainer, self._checkpoints = trainer, checkpoints

    def submit(self, point: Point, recipe: Recipe, to_beat: float | None) -> None:
        self._waiting = point, recipe, to_beat

    def collect(self) -> tuple[Point, Outcome]:
        point, recipe, to_beat = self._waiting
        return point, run_trial(self._trainer, recipe, to_beat, self._checkpoints)
