"""Doubtful labels: those that a model contradicts which was not fitted on them."""

from dataclasses import dataclass, fields

import numpy as np

from ..tasks.task import joined_labels
from .decisions import Policy
from .predictions import Predictions


@dataclass(frozen=True)
class Suspect:
    """A row of suspects.csv."""

    image: str
    label: str
    predicted: str
    doubt: float  # the probability that the label is wrong, by the model; of findings, that of the most doubtful


SUSPECT_COLUMNS = tuple(field.name for field in fields(Suspect))


def suspects(held_out: Predictions, policy: Policy) -> list[Suspect]:
    """The cases whose label the predictions contradict, the most doubtful first.

    Never pass test scans: correcting their labels toward a model flatters it.
    """
    chosen, targets = held_out.verdicts(policy).chosen, held_out.targets
    wrong = chosen != targets
    doubt = (np.abs(held_out.probabilities - targets) * wrong).max(axis=1)
    rows = np.flatnonzero(wrong.any(axis=1))
    return [
        Suspect(
            held_out.cases[row].id,
            joined_labels(held_out.cases[row].labels),
            joined_labels(held_out.task.labels(chosen[row])),
            round(float(doubt[row]), 6),
        )
        for row in rows[np.argsort(-doubt[rows], kind="stable")]
    ]
