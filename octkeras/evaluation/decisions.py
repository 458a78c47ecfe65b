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
    unsure_below: float = 0  # the model is unsure of a scan of lower confidence
    positive: list[str] = field(default_factory=list)  # the classes that screening looks for
    screening_threshold: float | None = None
    target_sensitivity: float | None = None  # what the screening threshold was chosen for
    screening_positives: int | None = None  # how many positive validation cases it was chosen on
    healthy: str | None = None  # the class that means no disease; "" if there is none, and None if nobody knows


def decide(policy: Policy, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen classes as an (n, classes) mask, and the probability of each scan's least sure decision."""
    probabilities = np.asarray(probabilities, np.float64)
    if policy.multilabel:
        chosen = probabilities >= np.asarray(policy.thresholds or 0.5)
        return chosen, np.where(chosen, probabilities, 1 - probabilities).min(axis=1)
    return probabilities.argmax(axis=1)[:, None] == np.arange(len(policy.classes)), probabilities.max(axis=1)


def screening_score(policy: Policy, probabilities: np.ndarray) -> np.ndarray:
    """The probability of any positive class, or that of the likeliest positive finding."""
    positive = np.asarray(probabilities, np.float64)[:, [name in policy.positive for name in policy.classes]]
    return positive.max(axis=1) if policy.multilabel else positive.sum(axis=1)


@dataclass(frozen=True)
class Verdicts:
    """For each scan."""

    chosen: np.ndarray
    confidence: np.ndarray
    unsure: np.ndarray  # the model does not stand by its answer for the uncertain and the unfamiliar
    screen_positive: np.ndarray


def verdicts(policy: Policy, probabilities: np.ndarray, unfamiliar: np.ndarray | None) -> Verdicts:
    chosen, confidence = decide(policy, probabilities)
    unsure = ~(confidence >= policy.unsure_below)  # so that NaN is unsure too
    if unfamiliar is not None:
        unsure |= np.asarray(unfamiliar, bool)
    screened = np.zeros(len(chosen), bool)
    if policy.screening_threshold is not None:
        screened = screening_score(policy, probabilities) >= policy.screening_threshold
        # Screening must never find less disease than the plain prediction.
        screened |= chosen[:, [name in policy.positive for name in policy.classes]].any(axis=1)
    return Verdicts(chosen, confidence, unsure, screened)


def prediction_columns(policy: Policy) -> list[str]:
    probabilities = [f"p_{name}" for name in policy.classes]
    screening = [] if policy.screening_threshold is None else ["screen_positive"]
    return ["image", "patient", "label", "predicted", "confidence", *probabilities, "unsure", "unfamiliar", *screening]


def prediction_rows(
    policy: Policy,
    images: Sequence[str],
    patients: Sequence[str | None],
    labels: Sequence[Sequence[str]],
    probabilities: np.ndarray,
    unfamiliar: np.ndarray | None,
    decided: Verdicts | None = None,
) -> list[dict[str, Any]]:
    """One row of plain Python values for each image, with the keys of `prediction_columns`."""
    decided = decided or verdicts(policy, probabilities, unfamiliar)
    classes = np.array(policy.classes, object)
    columns = [
        images,
        patients,
        [FINDING_SEPARATOR.join(names) for names in labels],
        [FINDING_SEPARATOR.join(classes[mask]) for mask in decided.chosen],
        decided.confidence.round(6).tolist(),
        *np.asarray(probabilities, np.float64).round(6).T.tolist(),
        decided.unsure.tolist(),
        [False] * len(images) if unfamiliar is None else np.asarray(unfamiliar, bool).tolist(),
    ]
    if policy.screening_threshold is not None:
        columns.append(decided.screen_positive.tolist())
    names = prediction_columns(policy)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
