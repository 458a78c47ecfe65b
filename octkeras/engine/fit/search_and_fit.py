"""From a job to its fitted model: the search, if it has one, then the final fit and any self-training."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

import numpy as np

from ...data.splits.splits import Split
from ...search.search import Choice, Search
from ...search.strategies import CrossValidatedSearch, HeldOutSearch
from ...search.trial_log import Trial
from ...support import deadline
from ...training.trainer import Fit, Trainer
from ..executors.executor import Executor
from ..plan.job import Job
from .final_model import final_fit, self_trained, trainer_for
from .records import with_records_joined
from .volume_labels import with_slice_labels

CHECKPOINTS = "checkpoints"  # a folder in the run's


@dataclass(frozen=True)
class Fitted:
    """What `search_and_fit` returns: the final model, and the split and the trials that led to it."""

    fit: Fit
    split: Split  # as it was learned: with the labels that a model changed or gave, and notes on those
    choice: Choice
    trials: list[Trial]
    timings: dict[str, float]  # in seconds
    alone: Mapping[str, np.ndarray]  # with covariates: the held-out logits of the records and of the image


def search_and_fit(job: Job, folder: Path, executor: Executor) -> Fitted:
    """Train the job's model, from any trials and checkpoints that its folder holds. No test label is used."""
    job = replace(job, split=with_slice_labels(job))
    trainer, started = trainer_for(job), monotonic()
    choice, trials = run_search(job, trainer, folder, executor)
    executor.release_gpus()
    searched = monotonic()
    split, fit = job.split, final_fit(job, trainer, choice.recipe, folder / CHECKPOINTS)
    if choice.logits is not None:
        fit = fit.calibrated(trainer.audit, choice.logits)
    if job.unlabelled:
        split, fit = self_trained(job, fit, folder / CHECKPOINTS)
    fit, alone = with_records_joined(job, fit)
    timings = {"search": searched - started} if trials else {}
    return Fitted(fit, split, choice, trials, timings | {"fit": monotonic() - searched}, alone)


def run_search(job: Job, trainer: Trainer, folder: Path, executor: Executor) -> tuple[Choice, list[Trial]]:
    """The recipe to fit and the trials that led to it, by the search that the job's recipe names, if it has a space."""
    if not job.space:
        return Choice(job.recipe), []
    # A trial may take longer than the time limit. Without one, storing its short epochs would only slow it.
    runner = executor.trial_runner(job, trainer, folder / CHECKPOINTS if deadline.is_set() else None)
    search: Search
    if job.space.cross_validates:
        cases = [*job.split.train, *job.split.validation]
        search = CrossValidatedSearch(job.space, runner, folder / "trials.csv", job.inputs, cases, job.request)
    else:
        search = HeldOutSearch(job.space, runner, folder / "trials.csv")
    return search.run(job.trials), search.trials
