"""One trial, and the running of trials in this process."""

from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from ..models.devices import is_out_of_memory
from ..recipe import Recipe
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


def run_trial(trainer: Trainer, recipe: Recipe, to_beat: float | None) -> Outcome:
    started = monotonic()
    try:
        fit = trainer.fit(recipe, to_beat=to_beat)
    except Exception as error:
        if not isinstance(error, Diverged) and not is_out_of_memory(error):
            raise
        status = "diverged" if isinstance(error, Diverged) else "out-of-memory"
        return Outcome(FAILED_SCORE, None, 0, round(monotonic() - started, 2), status)
    kept, epochs = fit.kept[-1], fit.history[-1]["epoch"]
    return Outcome(kept["score"], kept["val_accuracy"], epochs, round(monotonic() - started, 2), fit.status)


class Here:
    width = 1

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def submit(self, point: Point, recipe: Recipe, to_beat: float | None) -> None:
        self._waiting = point, recipe, to_beat

    def collect(self) -> tuple[Point, Outcome]:
        point, recipe, to_beat = self._waiting
        return point, run_trial(self._trainer, recipe, to_beat)
