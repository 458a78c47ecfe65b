"""From probabilities to decisions. This file needs only NumPy, since exported models carry a copy of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

FINDING_SEPARATOR = "|"


@dataclass(frozen=True)
class Policy:
    """The operating points of a model, all fixed on validation data."""

    classes: list[str]
    multilabel: bool
    thresholds: list[float] | None = None  # one for each finding; 0.5 by default
    refer_below: float = 0  # a scan of lower confidence goes to a person
    positive: list[str] = field(default_factory=list)  # the classes that screening looks for
    screening_threshold: float | None = None
    target_sensitivity: float | None = None  # what the screening threshold was chosen for


def decide(policy: Policy, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen classes as an (n, classes) mask, and the probability of each scan's least sure decision."""
    probabilities = np.asarray(probabilities, np.float64)
    if policy.multilabel:
        chosen = probabilities >= np.asarray(policy.thresholds or 0.5)
        return chosen, np.where(chosen, probabilities, 1 - probabilities).min(axis=1)
    return probabilities.argmax(axis=1)[:, None] == np.arange(len(policy.classes)), probabilities.max(axis=1)


def referred(policy: Policy, confidence: np.ndarray, unfamiliar: np.ndarray | None) -> np.ndarray:
    """Which scans the model does not answer for: the uncertain and the unfamiliar."""
    uncertain = ~(confidence >= policy.refer_below)  # so that NaN is referred too
    return uncertain if unfamiliar is None else uncertain | np.asarray(unfamiliar, bool)


def screening_score(policy: Policy, probabilities: np.ndarray) -> np.ndarray:
    """The probability of any positive class, or that of the likeliest positive finding."""
    positive = np.asarray(probabilities, np.float64)[:, [name in policy.positive for name in policy.classes]]
    return positive.max(axis=1) if policy.multilabel else positive.sum(axis=1)


def prediction_columns(policy: Policy) -> list[str]:
    probabilities = [f"p_{name}" for name in policy.classes]
    screening = [] if policy.screening_threshold is None else ["screen_positive"]
    return ["image", "patient", "label", "predicted", "confidence", *probabilities, "refer", "unfamiliar", *screening]


def prediction_rows(
    policy: Policy,
    images: Sequence[str],
    patients: Sequence[str | None],
    labels: Sequence[Sequence[str]],
    probabilities: np.ndarray,
    unfamiliar: np.ndarray | None,
) -> list[dict[str, Any]]:
    """One row of plain Python values for each image, with the keys of `prediction_columns`."""
    chosen, confidence = decide(policy, probabilities)
    classes = np.array(policy.classes, object)
    columns = [
        images,
        patients,
        [FINDING_SEPARATOR.join(names) for names in labels],
        [FINDING_SEPARATOR.join(classes[mask]) for mask in chosen],
        confidence.round(6).tolist(),
        *np.asarray(probabilities, np.float64).round(6).T.tolist(),
        referred(policy, confidence, unfamiliar).tolist(),
        [False] * len(images) if unfamiliar is None else np.asarray(unfamiliar, bool).tolist(),
    ]
    if policy.screening_threshold is not None:
        columns.append((screening_score(policy, probabilities) >= policy.screening_threshold).tolist())
    names = prediction_columns(policy)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
