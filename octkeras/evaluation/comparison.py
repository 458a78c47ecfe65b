"""Runs compared over seeds on the same test scans, or on the eyes that they share, by a bootstrap over patients."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import Case
from ..data.names import folded, loose_id
from ..support.errors import UserError, unknown
from ..tasks.task import Task
from .decisions import Policy
from .intervals import Interval, Statistic, bootstrap, interval, value_of
from .levels import at_level, needs_healthy
from .predictions import Predictions
from .statistics import Sample, number_patients, statistics

Scored = tuple[Predictions, Policy]  # one seed's test predictions
DRAWS = 2000


def mean_interval(runs: Sequence[Scored], metric: str) -> Interval:
    """The mean of a figure over seeds. A patient who is in several test sets is drawn once for all of them."""
    figures, values, draws = _resample(runs, metric)
    pooled = replace(figures[0], patients=float(np.mean([figure.patients for figure in figures])), size=None)
    return interval(pooled, float(values.mean()), draws.mean(axis=0))


def paired_difference(a: Sequence[Scored], b: Sequence[Scored], metric: str) -> Interval:
    """The mean over seeds of a's figure less b's, with its percentile interval and two-sided `p`."""
    if len(a) != len(b):
        raise UserError(f"One side has {len(a)} runs and the other {len(b)}. Compare the same seeds.")
    for (first, _), (second, _) in zip(a, b, strict=True):
        if _truth(first) != _truth(second):
            raise UserError("The runs' test sets differ in scans or labels. Train with --split-from to share one.")
    _, values, draws = _resample([*a, *b], metric)
    value, differences = ((side[: len(a)] - side[len(a) :]).mean(axis=0) for side in (values, draws))
    differences = differences[np.isfinite(differences)].round(12)  # so that a tie is exactly 0
    if np.isnan(value) or not differences.size:
        return dict.fromkeys(("value", "low", "high", "p"))
    low, high = np.quantile(differences, [0.025, 0.975])
    tail = (min((differences <= 0).sum(), (differences >= 0).sum()) + 1) / (len(differences) + 1)
    return {"value": float(value), "low": float(low), "high": float(high), "p": min(1.0, 2 * float(tail))}


def paired_t_test(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Two-sided p of the figures of two recipes, seed by seed. None for one seed, or differences that never vary."""
    from scipy.special import stdtr

    differences = np.subtract(a, b)
    if len(differences) < 2 or not differences.std() > 1e-12:
        return None
    t = differences.mean() / differences.std(ddof=1) * len(differences) ** 0.5
    return float(2 * stdtr(len(differences) - 1, -abs(t)))


def check_metric(metric: str, task: Task) -> None:
    """Refuse a `metric` that no run of this task would have, before the runs that it is to score."""
    cases = [Case(name, {}, (name,)) for name in task.outputs]
    (sample,) = number_patients(Predictions(cases, task, np.eye(len(cases)), np.zeros(len(cases))))
    _named(sample, Policy(task), metric)


def over_shared_eyes(runs: Sequence[Scored]) -> tuple[list[Scored], int]:
    """From predictions for single images: one for each shared eye, and how many eyes the runs label differently.

    Those eyes are left out, since a paired test needs one truth.
    """
    if len({frozenset(map(folded, predictions.classes)) for predictions, _ in runs}) > 1:
        raise UserError("These runs have different classes. Compare runs that predict the same label.")
    by_visit = all(any(case.visit for case in predictions.cases) for predictions, _ in runs)
    by_eye = [_by_eye(*run, by_visit) for run in runs]
    truths = defaultdict(list)
    for predictions, _ in by_eye:
        for eye, labels in _truth(predictions).items():
            truths[eye].append(labels)
    shared = [eye for eye, labels in truths.items() if len(labels) == len(runs)]
    agreed = {eye for eye in shared if len(set(truths[eye])) == 1}
    if not agreed:
        raise UserError(
            "These runs were tested on no common eye with the same label. Train each with --folds, which tests every "
            "eye, on data with the same `patient` and `eye` ids."
        )
    kept = [
        (predictions.subset([row for row, case in enumerate(predictions.cases) if case.id in agreed]), policy)
        for predictions, policy in by_eye
    ]
    return kept, len(shared) - len(agreed)


def _by_eye(predictions: Predictions, policy: Policy, by_visit: bool) -> Scored:
    known = predictions.subset([row for row, case in enumerate(predictions.cases) if case.patient and case.eye])
    if not known.cases:
        raise UserError(
            "Scans and photographs are compared eye by eye, and the predictions.csv of one run names no eyes. "
            "Train it again on data with `patient` and `eye` ids."
        )
    cases = [replace(c, patient=loose_id(str(c.patient)), visit=c.visit if by_visit else None) for c in known.cases]
    known = replace(known, cases=cases)
    if policy.healthy is None and needs_healthy(known.cases, "eye", policy):
        raise UserError(
            "To decide an eye from several images, a run must know its healthy class. "
            "Train it again with --healthy CLASS, or with --order."
        )
    eyes = at_level(known, "eye", policy)
    # The ids must be alike in all runs.
    named = [replace(c, id=" ".join(filter(None, (c.patient, c.eye, c.visit)))) for c in eyes.cases]
    return replace(eyes, cases=named), policy


def _truth(predictions: Predictions) -> dict[str, frozenset[str]]:
    return {case.id: frozenset(map(folded, case.labels or ())) for case in predictions.cases}


def _resample(runs: Sequence[Scored], metric: str) -> tuple[list[Statistic], np.ndarray, np.ndarray]:
    """Each run's statistic, its value, and its (runs, draws) values under resamplings that all runs share."""
    samples = number_patients(*(predictions for predictions, _ in runs))
    figures = [_named(sample, policy, metric) for sample, (_, policy) in zip(samples, runs, strict=True)]
    patients = samples[0].patients
    scans = max(patients, *(len(sample.patient_of) for sample in samples))
    values = np.array([value_of(figure, patients) for figure in figures])
    return figures, values, bootstrap(figures, patients, scans, DRAWS)


def _named(sample: Sample, policy: Policy, metric: str) -> Statistic:
    figures = {".".join(key): figure for key, figure in statistics(sample, policy).items()}
    if metric not in figures:
        raise unknown("metric", metric, figures)
    return figures[metric]
