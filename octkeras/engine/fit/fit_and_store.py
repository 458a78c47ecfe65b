"""A job's search and final fit. The test split is scored once, after both."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic

from ...data.audit.seen import SeenPatients
from ...evaluation.decisions import Policy
from ...evaluation.levels import at_level
from ...evaluation.predictions import Predictions
from ...evaluation.suspects import Suspect, suspects
from ...inference.familiarity import write_familiarity
from ...inference.predictor import predictions_from
from ...runs.content import RunContent
from ...runs.pseudonyms import naming
from ...runs.record import Status
from ...runs.run import Run
from ...runs.stored_predictions import pooled_folds
from ...runs.writer import write_model, write_results, write_setup, write_status
from ...search.ensembling import Choice, ensembling_for
from ...search.log import Trial
from ...search.search import search
from ...support import deadline
from ...training.checkpoints import discard
from ...training.columns import cached_columns
from ...training.trainer import Trainer
from ..evaluate.scores import embed_cached, worst_mistakes
from ..executors.executor import Executor
from ..plan.job import Job
from .adaptation_facts import adaptation_facts
from .calibration import familiarity_for, held_out_predictions, policy_for
from .final_model import final_fit, self_trained, trainer_for
from .record import record_of
from .volume_labels import with_slice_labels


def fit_and_store(asked: Job, folder: Path, before: Status, folds: Sequence[Run], executor: Executor) -> None:
    status = Status(command=asked.command, request=asked.request, extended=before.finished or before.extended)
    write_status(folder, status)
    write_setup(folder, asked.setup(asked.recipe), asked.dataset.synthetic, asked.reporting.pseudonymize)
    job = with_slice_labels(asked)  # from here on, its split has the labels that are learned
    timings: dict[str, float] = {}
    checkpoints, trainer = folder / "checkpoints", trainer_for(job)
    choice, trials = _searched(job, trainer, folder, executor, timings)
    executor.release_gpus()
    with _timed(timings, "fit"):
        fit = final_fit(job, trainer, choice.recipe, checkpoints)
        if choice.logits is not None:
            fit = trainer.calibrated_on(fit, choice.logits)
        if job.unlabelled:
            job, fit = self_trained(job, fit, checkpoints)
    with _timed(timings, "scoring"):
        columns = cached_columns(fit.network, job.inputs.audit.digests, job.inputs.cache)
        as_learned = held_out_predictions(fit)
        policy, familiarity = policy_for(job, as_learned), familiarity_for(job, fit, columns)
        scored = held_out = _with_given_labels(as_learned, job)
        if folds:
            scored = _out_of_fold(job, folds)
        elif job.split.test:
            embedded = embed_cached(fit.network, fit.features(job.split.test), job.split.test, columns)
            scored = predictions_from(embedded, job.dataset.task, familiarity)
    write_familiarity(folder / "familiarity.npz", familiarity)
    record = record_of(job, status, fit, policy, trials, folds, write_model(folder, fit.network), timings, choice)
    if job.adapting:
        record = record.model_copy(update={"adaptation": adaptation_facts(job.adapting, fit, held_out, policy)})
    setup = asked.setup(choice.recipe)
    content = RunContent(
        record,
        replace(setup, omitted=[*setup.omitted, *scored.unscored]),
        scored,
        job.reporting.by,
        validation=at_level(held_out, job.reporting.level, policy),
        history=[{**row, "kept": row in fit.kept} for row in fit.history],
        trials=trials,
        seen=_seen(job),
        suspects=_suspects(as_learned, held_out, policy),
    )
    if job.child:
        write_results(folder, content, report=None)
    else:
        from ...report.page import write_report  # matplotlib takes a second to start

        # After cross-validation the mistakes are the folds' models', which this one cannot explain.
        mistakes = worst_mistakes(scored, policy, fit.network if job.split.test else None)
        write_results(folder, replace(content, mistakes=mistakes), write_report)
    discard(checkpoints)


def _searched(
    job: Job, trainer: Trainer, folder: Path, executor: Executor, timings: dict[str, float]
) -> tuple[Choice, list[Trial]]:
    if not job.space:
        return Choice(job.recipe), []
    # A trial may take longer than the time limit. Without one, storing its short epochs would only slow it.
    runner = executor.trial_runner(job, trainer, folder / "checkpoints" if deadline.is_set() else None)
    ensembling = ensembling_for(job.space, job.inputs, [*job.split.train, *job.split.validation], job.request)
    with _timed(timings, "search"):
        return search(job.space, job.trials, folder / "trials.csv", runner, ensembling)


def _with_given_labels(held_out: Predictions, job: Job) -> Predictions:
    """No figure is scored against a label that a model chose."""
    given = {case.id: case for case in job.dataset.cases}
    return replace(held_out, cases=[given[case.id] for case in held_out.cases])


def _suspects(as_learned: Predictions, as_given: Predictions, policy: Policy) -> Sequence[Suspect]:
    """A slice with no lesion is no mistake in its volume's label."""
    rows = [row for row, case in enumerate(as_given.cases) if case.labels == as_learned.cases[row].labels]
    return suspects(as_given.subset(rows), policy)


def _out_of_fold(job: Job, folds: Sequence[Run]) -> Predictions:
    name, pooled = naming(job.reporting.pseudonymize), pooled_folds(folds)
    cases = {name(case.id): case for case in job.dataset.cases}
    return replace(pooled, cases=[cases[case.id] for case in pooled.cases])


def _seen(job: Job) -> SeenPatients:
    own = SeenPatients.of(job.inputs.audit, [*job.split.train, *job.split.validation])
    return own | job.seen_before if job.seen_before else own


@contextmanager
def _timed(timings: dict[str, float], name: str) -> Iterator[None]:
    started = monotonic()
    yield
    timings[name] = round(monotonic() - started, 1)
