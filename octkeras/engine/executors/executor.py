"""`Executor`: a search's trials or a command's child runs in, their results out."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ...recipe import Recipe
from ...search.space import Point
from ...support import deadline
from ...support.console import say
from ...training.callbacks import logged_as
from ..plan.job import Job

if TYPE_CHECKING:
    from ...search.trials import TrialResult, TrialRunner
    from ...training.trainer import Trainer

Execute = Callable[[Job, Path], None]  # carries out one job in its folder


class Executor:
    """Runs trials and child runs one after another, in this process. `RayExecutor` spreads them over workers."""

    def trial_runner(self, job: Job, trainer: "Trainer", checkpoints: Path | None) -> "TrialRunner":
        """What a search hands the job's trials to."""
        return _LocalTrials(trainer, checkpoints)

    def run_children(self, jobs: Mapping[Path, Job], execute: Execute) -> None:
        """Carry out folds, or the runs of an experiment, each in the folder that is its key."""
        for number, (folder, job) in enumerate(jobs.items(), start=1):
            deadline.check()
            say(f"Run {number} of {len(jobs)}: {folder}")
            with logged_as(f"fold-{folder.name}"):
                execute(job, folder)

    def release_gpus(self) -> None:
        """Free the workers' GPUs, when no trial or child run is to follow. Here there are no workers."""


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
