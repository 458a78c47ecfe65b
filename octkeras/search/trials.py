"""Running one trial: from a recipe to its score."""

import math
from dataclasses import astuple, dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

import numpy as np

from ..models.cost import multiply_accumulates
from ..models.devices import is_out_of_memory
from ..recipe import Recipe
from ..training.checkpoints import discard, folder_of
from ..training.solvers.registry import solver_of
from ..training.solvers.solver import Diverged
from ..training.trainer import Trainer
from .gain import Gain
from .space import Point
from .trial_log import FIGURES, GAINS

FAILED_SCORE = 100.0  # finite, for the oracle, and worse than any model that gives numbers


@dataclass(frozen=True)
class TrialResult:
    """What fitting one trial gave. A failed trial has `FAILED_SCORE` and no accuracy."""

    score: float  # log-loss on the validation split, or out of fold
    accuracy: float | None
    epochs: int
    seconds: float
    status: str  # ok, stopped (it could not catch up), diverged or out-of-memory
    logits: np.ndarray | None = None  # out of fold, if it was cross-validated
    cost: int = 0  # then, the arithmetic of its backbones
    gain: Gain | None = None

    def figures(self) -> dict[str, Any]:
        """Its columns of the trial log."""
        gains = dict(zip(GAINS, astuple(self.gain), strict=True)) if self.gain else dict.fromkeys(GAINS)
        return {name: getattr(self, name) for name in FIGURES} | gains


class TrialRunner(Protocol):
    """Takes recipes and returns their results, from this process or from Ray's workers."""

    width: int  # how many trials run at once

    def submit(self, point: Point, recipe: Recipe, to_beat: float | None) -> None:
        """Start a trial. It may be stopped once it cannot reach the score `to_beat`."""

    def collect(self) -> tuple[Point, TrialResult]:
        """Wait for any one trial, and return its choices and its result."""


def run_trial(trainer: Trainer, recipe: Recipe, to_beat: float | None, checkpoints: Path | None = None) -> TrialResult:
    """Fit a recipe, and return its result. Diverging or running out of memory is a result, not an error.

    A trial that keeps the model that it started from is scored by how near it came, which tells the oracle more.
    """
    started, rows = monotonic(), []
    try:
        fit = trainer.fit(recipe, to_beat=to_beat, checkpoints=checkpoints and folder_of(checkpoints, recipe))
        status = fit.status
        rows = [row for row in fit.history if row["stage"] == fit.kept[-1]["stage"] and row["epoch"]]
    except Diverged:
        status = "diverged"
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        status = "out-of-memory"
    if checkpoints:
        discard(checkpoints)
    seconds = round(monotonic() - started, 2)
    usable = [row for row in rows if row.get("score", math.nan) < FAILED_SCORE]
    if not usable:
        return TrialResult(FAILED_SCORE, None, len(rows), seconds, "diverged" if rows else status)
    if solver_of(recipe.stages[-1]).cross_validates:
        row, cost = fit.kept[-1], sum(map(multiply_accumulates, fit.network.branches))
        return TrialResult(row["score"], row["val_accuracy"], len(rows), seconds, status, fit.logits, cost)
    best = fit.kept[-1] if fit.kept[-1]["epoch"] else min(usable, key=lambda row: row["score"])
    return TrialResult(max(best["score"], fit.kept[-1]["score"]), best["val_accuracy"], len(rows), seconds, status)
