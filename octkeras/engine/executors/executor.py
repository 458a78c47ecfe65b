"""What a job needs of the place where it is computed."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..job import Job

if TYPE_CHECKING:
    from ...search.trials import TrialRunner
    from ...training.trainer import Trainer

Execute = Callable[[Job, Path], None]  # carries out one job in its folder


class Executor(Protocol):
    def trial_runner(self, job: Job, trainer: "Trainer", checkpoints: Path | None) -> "TrialRunner": ...

    def run_children(self, jobs: Mapping[Path, Job], execute: Execute) -> None:
        """Folds, or the runs of an experiment, by their folders."""

    def release_gpus(self) -> None:
        """Called when no trial or child run is to follow."""
