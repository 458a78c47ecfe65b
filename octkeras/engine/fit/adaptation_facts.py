"""What `adapt` gained."""

import numpy as np

from ...evaluation.decisions import Policy, verdicts
from ...evaluation.merging import merge_classes, merge_policy
from ...evaluation.predictions import Predictions
from ...models.builders import EARLIER
from ...models.network import head_logits
from ...runs.record import AdaptationFacts
from ...tasks.metrics import OfSums
from ...tasks.task import Task
from ...training.trainer import Fit
from ..plan.job import Parent


def adaptation_facts(earlier_run: Parent, fit: Fit, held_out: Predictions, policy: Policy) -> AdaptationFacts:
    """The earlier model's answers and the cross-validated ones, on the same scans."""
    parent, task, head = earlier_run.run.record, held_out.task, fit.network.head.get_layer(EARLIER)
    mapping = earlier_run.mapping or {}
    logits = head_logits(head, fit.features(held_out.cases))
    own = Predictions(held_out.cases, parent.task, parent.task.probabilities(logits / parent.temperature))
    earlier = merge_classes(own, mapping)
    chosen = verdicts(merge_policy(parent.policy, mapping), earlier.probabilities).chosen
    return AdaptationFacts(
        method=fit.kept[-1]["method"],
        before=_balanced_accuracy(task, held_out.targets, task.targets(map(earlier.task.labels, chosen))),
        after=_balanced_accuracy(task, held_out.targets, held_out.verdicts(policy).chosen),
        new_classes=[name for name in task.classes if name not in earlier.classes],
    )


def _balanced_accuracy(task: Task, targets: np.ndarray, chosen: np.ndarray) -> float:
    """Of the `chosen` classes against the true ones, as metrics.json defines it."""
    metric = task.metrics(targets, chosen, chosen.astype(float))["balanced_accuracy"]
    assert isinstance(metric, OfSums)
    return float(metric.figure(*(term.sum(axis=0) for term in metric.terms)))
