"""What every kind of target must define. The rest of the package asks a `Task`, and never which kind it is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .metrics import Metric

Labels = tuple[str, ...]
LABEL_SEPARATOR = "|"  # between a case's labels in one cell of a table
SMALLEST_PROBABILITY = 1e-15  # in a log-loss


@dataclass(frozen=True)
class Task(ABC):
    """Arrays have a row for each case and a column for each class. `targets` are the true labels as such a mask."""

    classes: tuple[str, ...]

    name: ClassVar[str]  # as stored in a run
    exclusive: ClassVar[bool]  # each case has exactly one label
    ordered: ClassVar[bool] = False  # the classes run from the mildest to the worst
    activation: ClassVar[str]  # from logits to probabilities, as Keras names it
    noun: ClassVar[str]  # what a report calls one class
    plural: ClassVar[str]
    accuracy_name: ClassVar[str]  # what it calls the share of cases that are wholly right
    is_right_on: ClassVar[str]  # the same as a verb, for the report's headline
    forecast_names: ClassVar[tuple[str, str]]  # of the two arrays of `forecasts`, for the axes of a figure
    labelling: ClassVar[str]  # how the data must be labelled

    # Labels

    def targets(self, labels: Iterable[Labels | None]) -> np.ndarray:
        rows = [[name in (own or ()) for name in self.classes] for own in labels]
        return np.array(rows, bool).reshape(len(rows), len(self.classes))

    def labels(self, mask: np.ndarray) -> Labels:
        """The inverse of `targets`, for one case."""
        return tuple(name for name, present in zip(self.classes, mask, strict=True) if present)

    @abstractmethod
    def labels_in(self, cell: str) -> Labels:
        """The inverse of `joined_labels`, for a cell of a table that we wrote."""

    def merged(self, columns: dict[str, list[int]]) -> "Task":
        """The task whose classes are these groups of its own."""
        return replace(self, classes=tuple(columns))

    # Training

    @abstractmethod
    def balancing_weights(self, targets: np.ndarray) -> np.ndarray:
        """A weight for each case, with a mean of 1, so that rare classes count as much as common ones."""

    @abstractmethod
    def loss(self, ops: Any, targets: Any, logits: Any, penalty: Callable[[Any], Any], class_weights: Any) -> Any:
        """Each case's training loss, in `keras.ops`. `penalty` turns the log-probability of a truth into its loss."""

    @abstractmethod
    def probe_scale(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and offset of each class that bring a ridge regression's held-out scores near to logits."""

    # Calibration

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def log_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each case's cross-entropy."""

    def centred(self, logits: Any) -> Any:
        """The logits, as an array or a tensor, less any part that changes no probability."""
        return logits

    @abstractmethod
    def rivals(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The probabilities that the model would give if it knew that the labels were wrong."""

    @abstractmethod
    def forecasts(self, probabilities: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The claims that calibration is judged on, and their outcomes, with a row for each case."""

    # Decisions

    def fit_thresholds(self, probabilities: np.ndarray, targets: np.ndarray) -> list[float] | None:
        """The thresholds that `decide` needs, fitted on validation data; by default none."""
        return None

    @abstractmethod
    def decide(self, probabilities: np.ndarray, thresholds: Sequence[float] | None) -> tuple[np.ndarray, np.ndarray]:
        """The chosen classes as a mask, and the probability of each case's least sure decision."""

    @abstractmethod
    def any_of(self, probabilities: np.ndarray) -> np.ndarray:
        """From some classes' columns to the probability that any of them is present."""

    @abstractmethod
    def pooled_probabilities(self, slices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """One row for a volume, an eye or a patient. A class's rank is 0 if it is healthy, and higher if worse."""

    @abstractmethod
    def pooled_labels(self, labels: Sequence[Labels], ranks: np.ndarray) -> Labels | None:
        """The truth for such a unit, from that of its slices."""

    @abstractmethod
    def blamed_class(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For each mistake, the class whose heat map explains it."""

    # Metrics

    def cutoffs(self) -> dict[str, np.ndarray]:
        """For each grade but the mildest, the mask of the classes that are that grade or worse; by default none."""
        return {}

    @abstractmethod
    def metrics(self, targets: np.ndarray, chosen: np.ndarray, probabilities: np.ndarray) -> dict[str, Metric]:
        """The overall figures of metrics.json whose definition depends on the task."""

    @abstractmethod
    def confusion(self, targets: np.ndarray, chosen: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def chance(self, classes_present: int) -> float | None:
        """The balanced accuracy of always giving one answer; None if the test data cannot tell a model from that."""


def joined_labels(labels: Labels | None) -> str:
    return LABEL_SEPARATOR.join(labels or ())


def mean_of_highest(slices: np.ndarray) -> np.ndarray:
    """The mean of the highest tenth of the slices, and of three at most.

    The plain mean would hide a small lesion; the maximum would let one noisy slice in a hundred decide.
    """
    count = min(3, math.ceil(len(slices) / 10))
    return np.sort(slices, axis=0)[-count:].mean(axis=0)
