"""A job's search and final fit. The test split is scored once, after both."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import deadline
from ..console import say
from ..data.splits import grouped_folds
from ..errors import UserError
from ..evaluation.calibration import probabilities
from ..evaluation.levels import at_level
from ..evaluation.operating import fit_policy
from ..evaluation.predictions import Predictions
from ..inference.familiarity import SAMPLE, Familiarity, fit_familiarity
from ..models.devices import device, is_out_of_memory
from ..models.network import load_network
from ..recipe import Recipe
from ..run import INFO, Run, write_json
from ..search.log import Trial
from ..search.search import search
from ..search.trials import Here
from ..training.checkpoints import discard, folder_of
from ..training.gradient import Diverged
from ..training.trainer import FOLDS, Fit, Trainer
from .job import Job
from .records import Result, describe, store_plan, store_result
from .scoring import predict_cases
from .stored import ROUNDED, pooled_folds

if TYPE_CHECKING:
    from .cluster import Cluster


def announce_device() -> None:
    say(f"Device: {device().name}")


def fit_and_store(
    job: Job, folder: Path, before: Mapping[str, Any], folds: Sequence[Run], cluster: "Cluster | None"
) -> None:
    if before.get("finished") or before.get("extended"):
        job = replace(job, notes=(*job.notes, "The search was extended after the test split had been scored once."))
    if any(fold.migrated for fold in folds):
        say(ROUNDED)
        job = replace(job, notes=(*job.notes, ROUNDED))
    info = {**describe(job), "extended": bool(before.get("finished") or before.get("extended"))}
    write_json(folder / INFO, info)
    store_plan(job, folder)
    timings: dict[str, float] = {}
    recipe = job.recipe
    trials: list[Trial] = []
    trainer = Trainer(job.material, job.split.train, job.split.validation, ahead=job.split.test)
    checkpoints = folder / "checkpoints"
    if job.space:
        # A trial may take longer than the time limit. Without one, storing its short epochs would only slow it.
        executor = cluster.executor(job) if cluster else Here(trainer, checkpoints if deadline.is_set() else None)
        with _timed(timings, "search"):
            recipe, trials = search(recipe, job.space, job.trials, folder / "trials.csv", executor)
    if cluster:
        cluster.free_local_gpus()
    with _timed(timings, "fit"):
        fit = _final_fit(job, trainer, recipe, checkpoints)
    with _timed(timings, "scoring"):
        dataset, reporting = job.material.audit.dataset, job.reporting
        calibrated = probabilities(fit.logits, dataset.multilabel, fit.network.temperature)
        validation = Predictions(fit.validation, dataset.classes, dataset.multilabel, calibrated)
        validation, _ = at_level(validation, reporting.level, reporting.positive, reporting.healthy)
        policy = replace(fit_policy(validation, reporting.positive, reporting.sensitivity), healthy=reporting.healthy)
        familiarity = _familiarity(job, fit)
        if folds:
            test = pooled_folds(folds, job)
        else:
            test = predict_cases(fit.network, fit.rear, job.split.test, dataset.classes, familiarity)
    store_result(job, folder, {**info, "timings": timings}, Result(fit, trials, policy, familiarity, validation, test))
    discard(checkpoints)


def _final_fit(job: Job, trainer: Trainer, recipe: Recipe, checkpoints: Path) -> Fit:
    """A trial leaves only its score, so the best one is fitted again; the same seed gives the same model."""
    start = load_network(job.start, recipe, job.material.audit.dataset.multilabel) if job.start else None
    try:
        fit = trainer.fit(recipe, checkpoints=folder_of(checkpoints, recipe), start=start)
        if job.folds and recipe.stages[-1].solver != "probe":
            say("Fitting the final model on all the data, for the same epochs.")
            fit = trainer.fit(recipe, checkpoints=folder_of(checkpoints, recipe, on_all_data=True), repeat=fit)
    except Diverged:
        raise UserError("Training diverged. Lower the rate, as in --set stages.all.learning_rate=1e-4.") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError("Out of memory. Use a smaller batch, as in --set stages.all.batch_size=8.") from None
        raise
    return fit


def _familiarity(job: Job, fit: Fit) -> Familiarity:
    cases, audit = [*job.split.train, *job.split.validation], job.material.audit
    cases = [cases[row] for row in np.random.default_rng(0).permutation(len(cases))[:SAMPLE]]
    folds = grouped_folds(audit.dataset.targets(cases), [audit.groups[case.id] for case in cases], FOLDS, 0)
    return fit_familiarity(np.concatenate(list(fit.rear.features(cases))), folds)


@contextmanager
def _timed(timings: dict[str, float], name: str) -> Iterator[None]:
    started = monotonic()
    yield
    timings[name] = round(monotonic() - started, 1)
