"""Every figure as a function of patient weights, so that one definition serves scores and comparisons."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..tasks.metrics import Mean, Metric, Share, divide
from .calibration import BINS, equal_mass_bins
from .decisions import Policy
from .intervals import Statistic, effective_patients, mean, proportion
from .operating import is_positive
from .predictions import Predictions

Key = tuple[str, ...]


@dataclass(frozen=True)
class Sample:
    """Predictions whose scans are assigned to numbered patients."""

    predictions: Predictions
    patient_of: np.ndarray
    patients: int

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum of a value of each scan, by patient. An (n, k) array gives (k, patients)."""
        if values.ndim == 2:
            return np.array([self.total(column) for column in values.T])
        return np.bincount(self.patient_of, values, self.patients)

    def share(self, hits: np.ndarray, among: np.ndarray) -> Statistic:
        """The share of hits among some scans, or among some cells of an (n, k) array."""
        hit, count = (mask.reshape(len(mask), -1).sum(axis=1) for mask in (hits & among, among))
        return proportion(self.total(hit), self.total(count))

    @cached_property
    def scans(self) -> np.ndarray:
        return self.total(np.ones(len(self.patient_of)))

    @cached_property
    def calibration_gaps(self) -> np.ndarray:
        """(bins, patients): outcomes less claims, which cancel in a calibrated model."""
        given = self.predictions
        claims, outcomes = given.task.forecasts(given.probabilities, given.targets)
        cells = equal_mass_bins(claims) * self.patients + self.patient_of[:, None]
        gaps = np.bincount(cells.ravel(), (outcomes - claims.astype(np.float64)).ravel(), BINS * self.patients)
        return gaps.reshape(BINS, self.patients) / claims.shape[1]


def number_patients(*runs: Predictions) -> list[Sample]:
    """Each run as a `Sample`. All share one numbering, by name, so that the order of the scans has no effect."""
    numbers = {name: number for number, name in enumerate(sorted({unit for run in runs for unit in run.units}))}
    return [Sample(run, np.array([numbers[unit] for unit in run.units], int), len(numbers)) for run in runs]


def statistics(sample: Sample, policy: Policy) -> dict[Key, Statistic]:
    """The figures of a score block, by their path in it."""
    given = sample.predictions
    if given.task.quantity:
        return _of_numbers(sample, policy)
    verdicts = given.verdicts(policy)
    truth, chosen, unsure = given.targets, verdicts.chosen, verdicts.unsure
    right, everyone = (chosen == truth).all(axis=1), np.ones(len(truth), bool)
    metrics = given.task.metrics(truth, chosen, given.probabilities.astype(np.float64))
    overall = {
        "accuracy": sample.share(right, everyone),
        **{name: _statistic(sample, metric) for name, metric in metrics.items()},
        "ece": _calibration_error(sample),
        "mean_one_vs_rest_accuracy": sample.share(chosen == truth, np.ones_like(truth)),
    }
    if given.unfamiliar is not None:
        overall["unfamiliar"] = sample.share(np.asarray(given.unfamiliar, bool), everyone)
    found: dict[Key, Statistic] = {(name,): statistic for name, statistic in overall.items()}
    for column, name in enumerate(given.classes):
        figures = _detection(sample, truth[:, column], chosen[:, column], given.probabilities[:, column])
        found |= {("classes", name, figure): statistic for figure, statistic in figures.items()}
    for name, worse in given.task.cutoffs().items():
        figures = _detection(sample, truth @ worse, chosen @ worse, given.task.any_of(given.probabilities[:, worse]))
        found |= {("cutoffs", name, figure): statistic for figure, statistic in figures.items()}
    found["referral", "share"] = sample.share(unsure, everyone)
    found["referral", "accuracy"] = sample.share(right, ~unsure)
    if policy.screening_threshold is not None:
        scores = policy.screening_score(given.probabilities)
        figures = _detection(sample, is_positive(given, policy), verdicts.screen_positive, scores)
        found |= {("screening", figure): statistic for figure, statistic in figures.items()}
    return found


def _of_numbers(sample: Sample, policy: Policy) -> dict[Key, Statistic]:
    given = sample.predictions
    verdicts, (low, high) = given.verdicts(policy), given.intervals(policy)
    truth, everyone, sure = given.targets[:, 0], np.ones(len(low), bool), ~verdicts.unsure
    metrics = given.task.metrics(given.targets, verdicts.chosen, given.probabilities.astype(np.float64))
    metrics["coverage"] = Share((low <= truth) & (truth <= high), everyone)
    metrics["interval_width"] = Mean(high - low, everyone, "positive")
    if given.unfamiliar is not None:
        metrics["unfamiliar"] = Share(np.asarray(given.unfamiliar, bool), everyone)
    return {
        **{(name,): _statistic(sample, metric) for name, metric in metrics.items()},
        ("referral", "share"): sample.share(verdicts.unsure, everyone),
        ("referral", "mae"): _statistic(
            sample, Mean(np.abs(given.probabilities[:, 0] - truth) * sure, sure, "positive")
        ),
    }


def _detection(sample: Sample, present: np.ndarray, called: np.ndarray, scores: np.ndarray) -> dict[str, Statistic]:
    return {
        "sensitivity": sample.share(called, present),
        "specificity": sample.share(~called, ~present),
        "ppv": sample.share(present, called),
        "npv": sample.share(~present, ~called),
        "false_negative_rate": sample.share(~called, present),
        **_ranking(sample, present, scores),
    }


def _ranking(sample: Sample, present: np.ndarray, scores: np.ndarray) -> dict[str, Statistic]:
    """AUROC and average precision. The scans are sorted once; a draw costs only running sums."""
    order = np.argsort(scores, kind="stable")
    positives, negatives = order[present[order]], order[~present[order]]
    below = np.searchsorted(scores[negatives], scores[positives])
    not_above = np.searchsorted(scores[negatives], scores[positives], "right")
    positives_below = np.searchsorted(scores[positives], scores[positives])

    def running(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(rows) + 1, weights.shape[1]))
        np.cumsum(weights[sample.patient_of[rows]], axis=0, out=sums[1:])
        return sums

    def auroc(weights: np.ndarray) -> np.ndarray:
        own, negative = weights[sample.patient_of[positives]], running(weights, negatives)
        return divide((own * (negative[below] + negative[not_above])).sum(axis=0), 2 * own.sum(axis=0) * negative[-1])

    def auprc(weights: np.ndarray) -> np.ndarray:
        positive, negative = running(weights, positives), running(weights, negatives)
        true, false = positive[-1] - positive[positives_below], negative[-1] - negative[below]
        precisions = (np.diff(positive, axis=0) * true / np.maximum(true + false, 1)).sum(axis=0)
        return divide(precisions, positive[-1] * (negative[-1] > 0))

    patients = min(effective_patients(sample.total(side)) for side in (present, ~present))
    # A patient whom the model fails ranks at random, and so costs half of their pairs.
    return {"auroc": Statistic(auroc, 2 * patients), "auprc": Statistic(auprc, patients)}


def _statistic(sample: Sample, metric: Metric) -> Statistic:
    if isinstance(metric, Share):
        return sample.share(metric.hits, metric.among)
    if isinstance(metric, Mean):
        return mean(sample.total(metric.values), sample.total(metric.counts), metric.scale)
    given, patients = sample.predictions, effective_patients(sample.scans)
    if given.classes:  # a figure of classes is no surer than that of the rarer ones
        sizes = np.array([effective_patients(scans) for scans in sample.total(given.targets) if scans.any()])
        patients = min(patients, len(sizes) ** 2 / (1 / sizes).sum() if sizes.size else 1)
    sums = [sample.total(term) for term in metric.terms]
    return Statistic(lambda weights: metric.figure(*(each @ weights for each in sums)), patients, metric.scale)


def _calibration_error(sample: Sample) -> Statistic:
    def error(weights: np.ndarray) -> np.ndarray:
        return divide(np.abs(sample.calibration_gaps @ weights).sum(axis=0), sample.scans @ weights)

    return Statistic(error, effective_patients(sample.scans))
