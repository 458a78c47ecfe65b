"""Operating points, fixed on validation data, and the curves that show them: risk and coverage, and net benefit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..support.errors import UserError, unknown
from ..tasks.task import Task
from .decisions import Policy
from .predictions import Predictions

ACCEPTED_RISK = 0.05
LOWEST_CONFIDENCE = 0.7  # a validation set with no errors must not make the model sure of everything


def check_screening(task: Task, positive: Sequence[str], sensitivity: float) -> list[str]:
    """The positive classes as the data spells them. Call it before training, to refuse a mistake early."""
    if not 0 < sensitivity <= 1:
        raise UserError(f"The sensitivity is {sensitivity}. Give a fraction above 0 and up to 1, such as 0.95.")
    classes = task.classes
    spelling = {name.casefold(): name for name in classes}
    for name in positive:
        if name.casefold() not in spelling:
            raise unknown("positive class", name, classes)
    names = list(dict.fromkeys(name if name in classes else spelling[name.casefold()] for name in positive))
    if task.screening_ceiling(names) == 0:
        raise UserError("Every class is positive, so there is nothing to screen out. Leave the healthy class out.")
    return names


def screening_for(policy: Policy, positive: Sequence[str]) -> Policy:
    """A finished run's policy, screening for these classes. No threshold is fitted on the data that is being scored."""
    names = check_screening(policy.task, positive, 1)
    if set(names) == set(policy.positive):
        return policy
    return replace(policy, positive=names, screening_threshold=0.5, target_sensitivity=None, screening_positives=None)


def fit_policy(validation: Predictions, aims: Policy) -> Policy:
    """The policy `aims`, with all its thresholds fitted to the validation predictions."""
    policy = replace(aims, thresholds=aims.task.fit_thresholds(validation.probabilities, validation.targets))
    policy = replace(policy, unsure_below=_unsure_threshold(validation, policy))
    if not (sensitivity := policy.target_sensitivity):
        return policy
    threshold = min(_screening_threshold(validation, policy, sensitivity), aims.task.screening_ceiling(aims.positive))
    positives = int(is_positive(validation, policy).sum())
    return replace(policy, screening_threshold=threshold, screening_positives=positives)


def risk_coverage(predictions: Predictions, policy: Policy) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each confidence, falling: itself, the share of scans at or above it, and the share of errors in those."""
    verdicts = predictions.verdicts(policy)
    chosen, confidence = verdicts.chosen, verdicts.confidence
    thresholds, wrong, answered = counts_above(confidence, (chosen != predictions.targets).any(axis=1))
    return thresholds, answered / len(confidence), wrong / answered


def counts_above(scores: np.ndarray, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct score, falling: itself, and how many marked scans and scans in all reach it."""
    negated, position, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    return -negated, np.bincount(position, marked).cumsum(), counts.cumsum()


def _unsure_threshold(validation: Predictions, policy: Policy) -> float:
    thresholds, coverage, risk = risk_coverage(validation, policy)
    safe = np.flatnonzero(risk <= ACCEPTED_RISK)
    if safe.size and coverage[safe[-1]] == 1:
        return LOWEST_CONFIDENCE
    lowest_safe = thresholds[safe[-1]] if safe.size else 1
    # A calibrated confidence of 1 - ACCEPTED_RISK meets the aim by itself.
    return float(np.clip(lowest_safe, LOWEST_CONFIDENCE, 1 - ACCEPTED_RISK))


def is_positive(predictions: Predictions, policy: Policy) -> np.ndarray:
    """Which scans screening ought to find."""
    return predictions.targets @ policy.positive_columns


def _screening_threshold(validation: Predictions, policy: Policy, sensitivity: float) -> float:
    scores, positive = policy.screening_score(validation.probabilities), is_positive(validation, policy)
    if not positive.any():
        raise UserError(
            f"The validation data has no scan of {' or '.join(policy.positive)} to fix a screening threshold on. "
            "Add such scans, or leave out --positive."
        )
    # A new positive scan falls below the k-th lowest of n with probability k/(n + 1).
    rank = max(1, int((1 - sensitivity) * (positive.sum() + 1) + 1e-9))
    cutoff = np.sort(scores[positive])[min(rank, positive.sum()) - 1]
    # Down to the next negative scan, sensitivity comes at no cost in specificity: go halfway.
    return float((cutoff + scores[~positive & (scores < cutoff)].max(initial=0)) / 2)


def net_benefit(scores: np.ndarray, present: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The decision curve: at each threshold, true positives a case, less false ones weighed by its odds."""
    true, false = (
        len(side) - np.searchsorted(np.sort(side), thresholds) for side in (scores[present], scores[~present])
    )
    return (true - false * thresholds / (1 - thresholds)) / len(scores)
