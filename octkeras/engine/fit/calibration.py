"""What a fitted model needs before it can answer: its operating points, and its out-of-distribution detector."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...data.audit.audit import Audit
from ...data.dataset import Case
from ...data.splits.stratify import grouped_folds
from ...evaluation.calibration import calibrated
from ...evaluation.decisions import Policy
from ...evaluation.levels import at_level, with_levels_calibrated
from ...evaluation.operating import fit_policy
from ...evaluation.predictions import Predictions
from ...inference.columns import fit_columns
from ...inference.domain import Domain, domain_of
from ...inference.out_of_distribution import SAMPLE, OutOfDistributionDetector, fit_detector
from ...training.columns import Columns
from ...training.cross_validation import FOLDS
from ...training.trainer import Fit
from ..evaluate.scores import takes_scans
from ..plan.job import Job


def held_out_predictions(fit: Fit) -> Predictions:
    task = fit.network.task
    return Predictions(fit.validation, task, calibrated(task, fit.logits, fit.network.temperature))


def policy_for(job: Job, held_out: Predictions) -> Policy:
    level = job.reporting.level
    aims = with_levels_calibrated(held_out, level, job.reporting.aims(job.dataset.task))
    return fit_policy(at_level(held_out, level, aims), aims)


def detector_for(audit: Audit, cases: Sequence[Case], fit: Fit, columns: Columns | None) -> OutOfDistributionDetector:
    """The out-of-distribution detector for a model that has learned from these cases."""
    cases = [cases[row] for row in np.random.default_rng(0).permutation(len(cases))[:SAMPLE]]
    targets, patients = audit.dataset.targets(cases), [audit.groups[case.id] for case in cases]
    folds = grouped_folds(targets, patients, FOLDS, 0)
    detector = fit_detector(np.concatenate(list(fit.features(cases))), targets, folds)
    typical = fit_columns(columns.of(cases), np.array(patients), folds) if columns else None
    return replace(detector, columns=typical, domain=domain_of(cases) if takes_scans(fit.network) else Domain())
