"""From probabilities to decisions. Exported models carry a copy of this."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ..tasks.registry import TASKS
from ..tasks.task import Task

COVERAGE = 0.9  # of a number's interval


@dataclass(frozen=True)
class Policy:
    """The operating points of a model, all fixed on validation data."""

    task: Task
    thresholds: list[float] | None = None  # one for each finding; 0.5 by default
    unsure_below: float = 0  # the model is unsure of a scan of lower confidence
    positive: list[str] = field(default_factory=list)  # the classes that screening looks for
    screening_threshold: float | None = None
    target_sensitivity: float | None = None  # what the screening threshold was chosen for
    screening_positives: int | None = None  # how many positive validation cases it was chosen on
    healthy: str | None = None  # the class that means no disease; "" if there is none, and None if nobody knows
    # By level: the slope and the offset that calibrate a unit's log-odds of disease.
    level_calibration: dict[str, list[float]] = field(default_factory=dict)
    # By level: half the width of a number's interval at its mean, and how many scans a unit usually had.
    margins: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    margin_growth: float = 0  # of a margin's logarithm, as the prediction rises by a standard deviation
    margin_patients: int | None = None  # how many those were set on

    @property
    def positive_columns(self) -> np.ndarray:
        return np.array([name in self.positive for name in self.task.outputs], bool)

    def margin(self, value: float, level: str = "scan", scans: int = 1) -> float:
        """Half the width of the interval for a mean of so many scans. A mean of fewer than usual gets a scan's."""
        if not self.task.quantity or not self.margins:
            return 0
        own, usual = self.margins.get(level, self.margins["scan"])
        size = own if scans >= usual else self.margins["scan"][0]
        return size * float(np.exp(self.margin_growth * self.task.quantity.place(value)))

    def screening_score(self, probabilities: np.ndarray) -> np.ndarray:
        return self.task.any_of(probabilities[:, self.positive_columns])

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | self.task.to_json()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Policy":
        task = TASKS[stored["task"]].from_json(stored)
        return cls(task, **{name: value for name, value in stored.items() if name not in task.to_json()})


@dataclass(frozen=True)
class Verdicts:
    """What a policy decides, with a row for each case."""

    chosen: np.ndarray
    confidence: np.ndarray
    uncertain: np.ndarray  # its confidence is too low
    unsure: np.ndarray  # it is uncertain, or there is another reason for a person to look
    screen_positive: np.ndarray


def verdicts(policy: Policy, probabilities: np.ndarray, doubted: np.ndarray | None = None) -> Verdicts:
    """The policy's decisions for rows of probabilities. Cases in the mask `doubted` are unsure in any event."""
    probabilities = np.asarray(probabilities, np.float64)
    chosen, confidence = policy.task.decide(probabilities, policy.thresholds)
    uncertain = ~(confidence >= policy.unsure_below)  # so that NaN is unsure too
    unsure = uncertain.copy() if doubted is None else uncertain | np.asarray(doubted, bool)
    screened = np.zeros(len(chosen), bool)
    if policy.screening_threshold is not None:
        screened = policy.screening_score(probabilities) >= policy.screening_threshold
        screened |= chosen[:, policy.positive_columns].any(axis=1)  # it never finds less than the plain prediction
    return Verdicts(chosen, confidence, uncertain, unsure, screened)


def prediction_columns(policy: Policy, pooled: bool = False) -> list[str]:
    """The header of predictions.csv for a model of this policy. Volumes, eyes and patients are `pooled`."""
    if policy.task.quantity:
        return ["image", "patient", "label", "predicted", "low", "high", "unsure", "unfamiliar", "why"]
    probabilities = [f"p_{name}" for name in policy.task.classes]
    screening = [] if policy.screening_threshold is None else ["screen_positive"]
    decision = ["predicted", "confidence", *probabilities, "unsure", "unfamiliar", *screening, "why"]
    return ["image", "patient", "label", *decision] + ["decided_by"] * pooled
