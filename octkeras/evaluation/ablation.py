"""What the records add: a model beside its image alone and its records alone, paired on the same cases."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .comparison import mean_interval, paired_difference
from .decisions import Policy
from .levels import at_level
from .predictions import Predictions
from .statistics import number_patients, statistics

_METRICS = ("accuracy", "balanced_accuracy", "quadratic_kappa", "log_loss", "mae", "rmse", "r2")


def with_alone(
    scans: Predictions, probabilities: Mapping[str, np.ndarray], policies: Mapping[str, Policy]
) -> Predictions:
    """The predictions, with those of each input alone, from their probabilities and their policies by name."""
    alone = {
        name: Predictions(scans.cases, scans.task, probabilities[name], policies=[policy] * len(scans.cases))
        for name, policy in policies.items()
    }
    return replace(scans, alone=alone)


def ablation(scans: Predictions, policy: Policy, level: str) -> dict[str, Any]:
    """From the scans' predictions, with those of each input `alone`, to the block `inputs` of metrics.json.

    For each metric it has the three figures, and the model's figure less each of the others, as `over_<name>`.
    """
    parts = {name: replace(own, cases=scans.cases) for name, own in scans.alone.items()} | {"both": scans}
    scored = {name: [(at_level(own, level, policy), policy)] for name, own in parts.items()}
    [(predictions, _)] = scored["both"]
    known = {".".join(key) for key in statistics(number_patients(predictions)[0], policy)}
    metrics = [name for name in _METRICS if name in known]
    if predictions.task.is_binary:
        metrics.append(f"classes.{predictions.classes[-1]}.auroc")
    return {
        metric.rpartition(".")[2]: {
            **{name: mean_interval(own, metric) for name, own in scored.items()},
            **{f"over_{name}": paired_difference(scored["both"], scored[name], metric) for name in scans.alone},
        }
        for metric in metrics
    }
