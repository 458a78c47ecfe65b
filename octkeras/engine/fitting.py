"""A job's search and final fit. The test split is scored once, after both."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic

import numpy as np

from ..data.splits.stratify import grouped_folds
from ..evaluation.calibration import calibrated
from ..evaluation.levels import at_level
from ..evaluation.operating import fit_policy
from ..evaluation.predictions import Predictions
from ..inference.familiarity import SAMPLE, Familiarity, fit_familiarity
from ..inference.predictor import predictions_from
from ..models.devices import is_out_of_memory
from ..models.network import load_network
from ..recipe import Recipe
from ..runs.content import RunContent, SeenImages
from ..runs.pseudonyms import naming
from ..runs.record import Status
from ..runs.run import Run
from ..runs.stored_predictions import pooled_folds
from ..runs.writer import write_model, write_results, write_setup, write_status
from ..search.log import Trial
from ..search.search import search
from ..support import deadline
from ..support.arrays import write_arrays
from ..support.console import say
from ..support.errors import UserError
from ..training.checkpoints import discard, folder_of
from ..training.fine_tuning import fine_tune
from ..training.solvers.probe import FOLDS
from ..training.solvers.solver import Diverged
from ..training.trainer import Fit, Trainer
from .executors.executor import Executor
from .job import Job
from .recording import record_of
from .scoring import embed_cached, worst_mistakes


def fit_and_store(job: Job, folder: Path, before: Status, folds: Sequence[Run], executor: Executor) -> None:
    status = Status(command=job.command, request=job.request, extended=before.finished or before.extended)
    write_status(folder, status)
    write_setup(folder, job.setup(job.recipe), job.dataset.synthetic, job.reporting.pseudonymize)
    timings: dict[str, float] = {}
    trials: list[Trial] = []
    recipe, checkpoints = job.recipe, folder / "checkpoints"
    trainer = Trainer(job.inputs, job.split.train, job.split.validation, prefetch=job.split.test)
    if job.space:
        # A trial may take longer than the time limit. Without one, storing its short epochs would only slow it.
        runner = executor.trial_runner(job, trainer, checkpoints if deadline.is_set() else None)
        with _timed(timings, "search"):
            recipe, trials = search(recipe, job.space, job.trials, folder / "trials.csv", runner)
    executor.release_gpus()
    with _timed(timings, "fit"):
        fit = _final_fit(job, trainer, recipe, checkpoints)
    with _timed(timings, "scoring"):
        task, aims = job.dataset.task, job.reporting.aims(job.dataset.task)
        validation = Predictions(fit.validation, task, calibrated(task, fit.logits, fit.network.temperature))
        validation = at_level(validation, job.reporting.level, aims)
        policy, familiarity = fit_policy(validation, aims), _familiarity(job, fit)
        test = _out_of_fold(job, folds) if folds else _tested(job, fit, familiarity)
    write_arrays(folder / "familiarity.npz", asdict(familiarity))
    record = record_of(job, status, fit, policy, trials, folds, write_model(folder, fit.network), timings)
    history = [{**row, "kept": row in fit.kept} for row in fit.history]
    content = RunContent(
        record, job.setup(recipe), test, job.reporting.by, validation, history, trials, seen=_seen(job)
    )
    if job.child:
        write_results(folder, content, report=None)
    else:
        from ..report.page import write_report  # matplotlib takes a second to start

        # After cross-validation the mistakes are the folds' models', which this one cannot explain.
        mistakes = worst_mistakes(test, policy, None if folds else fit.network)
        write_results(folder, replace(content, mistakes=mistakes), write_report)
    discard(checkpoints)


def _final_fit(job: Job, trainer: Trainer, recipe: Recipe, checkpoints: Path) -> Fit:
    """A trial leaves only its score, so the best one is fitted again; the same seed gives the same model."""
    folder = folder_of(checkpoints, recipe)
    try:
        if recipe.stages[-1].refit:
            return fine_tune(job.inputs, job.split, recipe, folder)
        if job.start:
            fit = trainer.fit_last_stage(load_network(job.start, recipe, job.dataset.task), checkpoints=folder)
        else:
            fit = trainer.fit(recipe, checkpoints=folder)
        if job.folds and not fit.cross_validated:
            say("Fitting the final model on all the data, for the same epochs.")
            fit = trainer.refit_on_all_data(fit, checkpoints=folder_of(checkpoints, recipe, on_all_data=True))
    except Diverged:
        raise UserError("Training diverged. Lower the rate, as in --set stages.all.learning_rate=1e-4.") from None
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError("Out of memory. Use a smaller batch, as in --set stages.all.batch_size=8.") from None
        raise
    return fit


def _familiarity(job: Job, fit: Fit) -> Familiarity:
    cases, audit = [*job.split.train, *job.split.validation], job.inputs.audit
    cases = [cases[row] for row in np.random.default_rng(0).permutation(len(cases))[:SAMPLE]]
    folds = grouped_folds(audit.dataset.targets(cases), [audit.groups[case.id] for case in cases], FOLDS, 0)
    return fit_familiarity(np.concatenate(list(fit.features(cases))), folds)


def _tested(job: Job, fit: Fit, familiarity: Familiarity) -> Predictions:
    cases = job.split.test
    return predictions_from(embed_cached(fit.network, fit.features(cases), cases), job.dataset.task, familiarity)


def _out_of_fold(job: Job, folds: Sequence[Run]) -> Predictions:
    name, pooled = naming(job.reporting.pseudonymize), pooled_folds(folds)
    cases = {name(case.id): case for case in job.dataset.cases}
    return replace(pooled, cases=[cases[case.id] for case in pooled.cases])


def _seen(job: Job) -> SeenImages:
    audit, cases = job.inputs.audit, [*job.split.train, *job.split.validation]
    digests = sorted({audit.digests[ref] for case in cases for ref in case.images.values()})
    return SeenImages(digests, audit.signatures_of(cases))


@contextmanager
def _timed(timings: dict[str, float], name: str) -> Iterator[None]:
    started = monotonic()
    yield
    timings[name] = round(monotonic() - started, 1)
