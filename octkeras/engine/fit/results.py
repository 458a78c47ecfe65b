"""From a fitted model to a finished run folder. This is the one place where the test split is scored."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic

import numpy as np

from ...data.audit.audit import Audit
from ...data.audit.seen import SeenPatients
from ...data.dataset import Case
from ...data.splits.stratify import grouped_folds
from ...evaluation.ablation import with_alone
from ...evaluation.calibration import calibrated
from ...evaluation.change import noise_of
from ...evaluation.decisions import Policy
from ...evaluation.levels import at_level, with_levels_calibrated
from ...evaluation.operating import fit_policy
from ...evaluation.prediction_intervals import with_margins
from ...evaluation.predictions import Predictions
from ...evaluation.suspects import Suspect, suspects
from ...inference.columns import fit_columns
from ...inference.domain import Domain, domain_of
from ...inference.out_of_distribution import SAMPLE, OutOfDistributionDetector, fit_detector, write_detector
from ...inference.predictor import predictions_from
from ...runs.content import RunContent
from ...runs.pseudonyms import naming
from ...runs.record import Status
from ...runs.run import Run
from ...runs.stored_predictions import pooled_folds
from ...runs.writer import write_model, write_results
from ...support.sampling import sample
from ...training.checkpoints import discard
from ...training.columns import Columns, cached_columns
from ...training.cross_validation import FOLDS
from ...training.trainer import Fit
from ..evaluate.scores import embed_cached, explainer_for, probabilities_alone, takes_scans, worst_mistakes
from ..plan.job import Job
from .record import adaptation_facts, record_of
from .search_and_fit import CHECKPOINTS, Fitted


def score_and_store(job: Job, fitted: Fitted, folder: Path, status: Status, folds: Sequence[Run]) -> None:
    """Set the model's thresholds, score it, and write the run. After cross-validation the figures are the `folds`'."""
    fit, audit, task, started = fitted.fit, job.inputs.audit, job.dataset.task, monotonic()
    learned = [*fitted.split.train, *fitted.split.validation]
    columns = cached_columns(fit.network, audit.digests, job.inputs.cache)
    as_learned = Predictions(fit.validation, task, calibrated(task, fit.logits, fit.network.temperature))
    policy, detector = _policy_for(job, as_learned), _detector_for(audit, learned, fit, columns)
    scored = held_out = _with_given_labels(as_learned, job)
    alone = {name: calibrated(task, logits, fit.network.temperature) for name, logits in fitted.alone.items()}
    policies = {name: _policy_for(job, replace(as_learned, probabilities=own)) for name, own in alone.items()}
    if folds:
        scored = _out_of_fold(job, folds)
    elif job.split.test:
        embedded = embed_cached(fit.network, fit.features(job.split.test), job.split.test, columns)
        scored = predictions_from(embedded, task, detector)
        scored = with_alone(scored, probabilities_alone(fit.network, fit.features, scored.cases), policies)
    else:
        scored = with_alone(scored, alone, policies)
    fitted = replace(fitted, timings=fitted.timings | {"scoring": monotonic() - started})

    write_detector(folder / "familiarity.npz", detector)
    record = record_of(job, fitted, status, policy, folds, write_model(folder, fit.network))
    record = record.model_copy(update={"noise": noise_of(held_out, policy), "alone": policies})
    if job.parent and job.command == "adapt":
        record = record.model_copy(update={"adaptation": adaptation_facts(job.parent, fit, held_out, policy)})
    setup, seen = job.setup(fitted.choice.recipe), SeenPatients.of(audit, learned)
    content = RunContent(
        record,
        replace(setup, omitted=[*setup.omitted, *scored.unscored]),
        scored,
        job.reporting.by,
        validation=at_level(held_out, job.reporting.level, policy),
        history=[{**row, "kept": row in fit.kept} for row in fit.history],
        trials=fitted.trials,
        seen=seen | job.parent.seen if job.parent else seen,
        suspects=_suspects(as_learned, held_out, policy) if task.classes else None,
    )
    if job.child:
        write_results(folder, content, report=None)
    else:
        from ...report.page import write_report  # matplotlib takes a second to start

        # After cross-validation the mistakes are the folds' models', which this one cannot explain.
        mistakes = worst_mistakes(
            scored, policy, explainer_for(fit.network, scored, policy) if job.split.test else None
        )
        write_results(folder, replace(content, mistakes=mistakes), write_report)
    discard(folder / CHECKPOINTS)


def _policy_for(job: Job, held_out: Predictions) -> Policy:
    """The thresholds that meet the job's aims on held-out predictions, at its level."""
    level, aims = job.reporting.level, job.reporting.aims(job.dataset.task)
    if aims.task.quantity:
        return with_margins(held_out, aims, aims.task.quantity)
    aims = with_levels_calibrated(held_out, level, aims)
    return fit_policy(at_level(held_out, level, aims), aims)


def _detector_for(audit: Audit, cases: Sequence[Case], fit: Fit, columns: Columns | None) -> OutOfDistributionDetector:
    """The out-of-distribution detector for a model that has learned from these cases."""
    cases = sample(cases, SAMPLE)
    strata, patients = audit.dataset.strata(cases), [audit.groups[case.id] for case in cases]
    folds = grouped_folds(strata, patients, FOLDS, 0)
    detector = fit_detector(np.concatenate(list(fit.features(cases))), strata, folds)
    typical = fit_columns(columns.of(cases), np.array(patients), folds) if columns else None
    domain = domain_of(audit.dataset.classes_of(cases)) if takes_scans(fit.network) else Domain()
    return replace(detector, columns=typical, domain=domain)


def _with_given_labels(held_out: Predictions, job: Job) -> Predictions:
    """The predictions with the data's own labels, so that no figure is scored against one that a model chose."""
    given = {case.id: case for case in job.dataset.cases}
    return replace(held_out, cases=[given[case.id] for case in held_out.cases])


def _suspects(as_learned: Predictions, as_given: Predictions, policy: Policy) -> Sequence[Suspect]:
    """The labels that may be wrong. A relabelled slice is left out: it is no mistake in its volume's label."""
    rows = [row for row, case in enumerate(as_given.cases) if case.labels == as_learned.cases[row].labels]
    return suspects(as_given.subset(rows), policy)


def _out_of_fold(job: Job, folds: Sequence[Run]) -> Predictions:
    name, pooled = naming(job.reporting.pseudonymize), pooled_folds(folds)
    cases = {name(case.id): case for case in job.dataset.cases}
    return replace(pooled, cases=[cases[case.id] for case in pooled.cases])
