"""One trial or child run after another, in this process."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ...recipe import Recipe
from ...search.space import Point
from ...support import deadline
from ...support.console import say
from ..job import Job
from .executor import Execute

if TYPE_CHECKING:
    from ...search.trials import TrialResult
    from ...training.trainer import Trainer


class LocalExecutor:
    def trial_runner(self, job: Job, trainer: "Trainer", checkpoints: Path | None) -> "_LocalTrials":
        return _LocalTrials(trainer, checkpoints)

    def run_children(self, jobs: Mapping[Path, Job], execute: Execute) -> None:
        for number, (folder, job) in enumerate(jobs.items(), start=1):
            deadline.check()
            say(f"Run {number} of {len(jobs)}: {folder}")
            execute(job, folder)

    def release_gpus(self) -> None:
        """There are no workers to hold any."""


class _LocalTrials:
    width = 1

    def __init__(self, trainer: "Trainer", checkpoints: Path | None) -> None:
        self._trainer, self._checkpoints = trainer, checkpoints

    def submit(self, point: Point, recipe: Recipe, to_beat: float | None) -> None:
        self._waiting = point, recipe, to_beat

    def collect(self) -> "tuple[Point, TrialResult]":
        from ...search.trials import run_trial  # it starts Keras

        point, recipe, to_beat = self._waiting
        return point, run_trial(self._trainer, recipe, to_beat, self._checkpoints)
