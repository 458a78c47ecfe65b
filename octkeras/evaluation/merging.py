"""A model's classes as another data set has them: renamed, merged, or fewer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..support.errors import unknown
from .decisions import Policy
from .predictions import Predictions


def _merged_columns(classes: Sequence[str], mapping: Mapping[str, str]) -> dict[str, list[int]]:
    for name in mapping:
        if name not in classes:
            raise unknown("class of the model", name, classes)
    columns = defaultdict(list)
    for column, name in enumerate(classes):
        columns[mapping.get(name, name)].append(column)
    return columns


def merge_classes(predictions: Predictions, mapping: Mapping[str, str]) -> Predictions:
    """Rename the model's classes. Those that share a name add their probabilities; findings take the largest."""
    if not mapping:
        return predictions
    columns = _merged_columns(predictions.classes, mapping)
    merged = [predictions.task.any_of(predictions.probabilities[:, group]) for group in columns.values()]
    task = predictions.task.merged(columns)
    return replace(predictions, task=task, probabilities=np.stack(merged, axis=1).clip(0, 1))


def merge_policy(policy: Policy, mapping: Mapping[str, str]) -> Policy:
    """The policy for `merge_classes`' result. Screening ends if a positive class merges with a negative one."""
    columns = _merged_columns(policy.task.classes, mapping)
    thresholds = policy.thresholds and [min(policy.thresholds[i] for i in group) for group in columns.values()]
    positive = list(dict.fromkeys(mapping.get(name, name) for name in policy.positive))
    healthy = policy.healthy and mapping.get(policy.healthy, policy.healthy)
    task = policy.task.merged(columns)
    merged = replace(policy, task=task, thresholds=thresholds, positive=positive, healthy=healthy)
    return _without_screening(merged) if sum(len(columns[name]) for name in positive) > len(policy.positive) else merged


def _without_screening(policy: Policy) -> Policy:
    return replace(policy, positive=[], screening_threshold=None, target_sensitivity=None, screening_positives=None)


def only_classes(predictions: Predictions, policy: Policy, names: Sequence[str]) -> tuple[Predictions, Policy]:
    """The predictions and their policy, cut down to the classes of these `names`."""
    if tuple(names) == predictions.classes:
        return predictions, policy
    columns = [predictions.classes.index(name) for name in names]
    task = replace(policy.task, classes=tuple(names))
    policy = replace(policy, task=task, thresholds=policy.thresholds and [policy.thresholds[n] for n in columns])
    if not set(policy.positive) <= set(names):
        policy = _without_screening(policy)
    return replace(predictions, task=task, probabilities=predictions.probabilities[:, columns]), policy
