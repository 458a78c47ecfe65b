"""Self-training: a model labels the unlabelled scans that it is surer of, and is fitted again with them.

There is one round. Further rounds gain nothing within a hospital, and drift at another.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import Case
from ..evaluation.calibration import calibrated
from ..evaluation.healthy import is_healthy
from ..models.network import head_logits
from .columns import cached_columns
from .inputs import TrainingInputs
from .trainer import Fit
from .unfrozen import cached_features

_SURER_SHARE = 0.75  # of the scans that get each answer, so that a class that the model finds hard is not starved


def model_labelled(teacher: Fit, cases: Sequence[Case], inputs: TrainingInputs, healthy: str | None) -> list[Case]:
    """From a fit and unlabelled cases, to those that it is surer of, with its answers as their labels."""
    network, task = teacher.network, teacher.network.task
    digests = inputs.audit.digests
    features = cached_features(network, cases, digests, inputs.cache, cached_columns(network, digests, inputs.cache))
    logits = head_logits(network.head, features)
    chosen, confidence = task.decide(calibrated(task, logits, network.temperature), None)
    by_answer = defaultdict(list)
    for row in np.argsort(-confidence, kind="stable"):
        by_answer[task.labels(chosen[row])].append(cases[row])
    return [
        replace(case, labels=labels, healthy=is_healthy(labels, healthy))
        for labels, own in by_answer.items()
        for case in own[: math.ceil(_SURER_SHARE * len(own))]
    ]


def with_teacher_logits(student: Fit, teacher: Fit) -> Fit:
    """A cross-validated student with its teacher's held-out logits, and as much confidence as those.

    Its own would flatter it: each held-out label comes back through the scans that the teacher labelled.
    """
    task = student.network.task
    if not student.cross_validated and not student.outcome:
        return student
    labelled = {case.id for case in teacher.validation}
    own = student.logits[[case.id in labelled for case in student.validation]]
    honest = teacher.logits / teacher.network.temperature
    temperature = float((task.centred(own).std() + 1e-12) / (task.centred(honest).std() + 1e-12))
    network = replace(student.network, temperature=temperature)
    return replace(student, network=network, validation=teacher.validation, logits=honest * temperature)
