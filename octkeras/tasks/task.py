"""What every kind of target must define. The rest of the package asks a `Task`, and never which kind it is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .metrics import Metric
from .quantity import Quantity

Labels = tuple[str, ...]
LABEL_SEPARATOR = "|"  # between a case's labels in one cell of a table
SMALLEST_PROBABILITY = 1e-15  # in a log-loss


@dataclass(frozen=True)
class Wording:
    """What reports, pages and methods.md say of a kind of task. An empty text is left out."""

    noun: str  # one class
    plural: str
    verb: str  # "This model ... A and B"
    accuracy: str  # the share of cases that are wholly right
    is_right_on: str = ""  # the same as a verb, for the report's headline
    forecasts: tuple[str, str] = ("", "")  # the two arrays of `Task.forecasts`, for the axes of a figure
    merging: str = ""  # how the probabilities of merged classes are joined
    loss: str = "log-loss"  # the mean of `Task.log_losses`
    training_loss: str = "cross-entropy"
    probe: str = "ridge classifier"
    balancing: str = ""  # what `Task.balancing_weights` does
    order: str = ""  # of the classes, as a clause
    pooling: str = (
        "One decision was made for each {level}, from its most abnormal tenth of slices (three at most), "
        "or from their mean where the classes had no order of severity."
    )


@dataclass(frozen=True)
class Task(ABC):
    """What a model predicts, made from the names of its classes: the labels, the loss, the decisions and the metrics.

    Arrays have a row for each case and a column for each of the `outputs`. `targets` are the true labels so.
    A method that is not abstract suits a task to which its question does not apply.
    """

    classes: tuple[str, ...]

    name: ClassVar[str]  # as stored in a run
    labelling: ClassVar[str]  # how the data must be labelled; tasks that agree in this can read each other's data
    wording: ClassVar[Wording]
    headline: ClassVar[str] = "accuracy"  # the figure of metrics.json by which runs are compared
    plots: ClassVar[tuple[str, ...]] = ("roc", "precision-recall", "reliability", "risk-coverage", "decision-curve")

    def to_json(self) -> dict[str, Any]:
        """The task as a run and an export store it."""
        return {"task": self.name, "classes": list(self.classes), "multilabel": False}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(tuple(stored["classes"]))

    @property
    def outputs(self) -> Labels:
        """The name of each of a model's outputs."""
        return self.classes

    @property
    def quantity(self) -> Quantity | None:
        """The number that it predicts, if it does. Its answers then have intervals, and its figures are errors."""
        return None

    @property
    def output_scale(self) -> tuple[float, float]:
        """The factor and the offset that a model applies to its logits, before the `activation`."""
        return 1.0, 0.0

    @property
    @abstractmethod
    def activation(self) -> str:
        """From logits to probabilities, as Keras names it."""

    @property
    def options(self) -> dict[str, Any]:
        """The options of `train` that make this task from the labels as they are read."""
        return {}

    # Labels

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that hold the labels in a table that we write."""
        return ("label",)

    @property
    def is_binary(self) -> bool:
        """Whether there are two answers, so that the figures of one class say all about the other."""
        return False

    @property
    def healthy_candidates(self) -> Labels:
        """The classes that could mean no disease, as the opposite of all the others together."""
        return ()

    def allows(self, labels: Sequence[str]) -> bool:
        """Whether one case can have just these labels."""
        return len(labels) == 1 and labels[0] in self.classes

    def covered_by(self, graded: Collection[str]) -> Labels:
        """The classes whose truth is known in data that is labelled among the `graded` ones."""
        return self.classes

    def targets(self, labels: Iterable[Labels | None]) -> np.ndarray:
        rows = [[name in (own or ()) for name in self.classes] for own in labels]
        return np.array(rows, bool).reshape(len(rows), len(self.classes))

    def labels(self, mask: np.ndarray) -> Labels:
        """The inverse of `targets`, for one case."""
        return tuple(name for name, present in zip(self.classes, mask, strict=True) if present)

    def describe(self, targets: np.ndarray) -> str:
        """Some cases' labels in a few words: the size of each class."""
        return ", ".join(f"{name} {count:,}" for name, count in zip(self.classes, targets.sum(axis=0), strict=True))

    def strata(self, targets: np.ndarray) -> dict[str, np.ndarray]:
        """By name, masks of the cases of which each part of a split should get its share."""
        return dict(zip(self.classes, targets.T > 0, strict=True))

    def labels_in(self, cell: str) -> Labels:
        """The inverse of `joined_labels`, for a cell of a table that we wrote."""
        return (cell,)

    def merged(self, columns: dict[str, list[int]]) -> "Task":
        """The task whose classes are these groups of its own."""
        return replace(self, classes=tuple(columns))

    # Training

    def fitted_to(self, targets: np.ndarray) -> Self:
        """The task for a model that learns from these targets."""
        return self

    def balancing_weights(self, targets: np.ndarray) -> np.ndarray:
        """A weight for each case, with a mean of 1, so that rare classes count as much as common ones."""
        return np.ones(len(targets))

    @abstractmethod
    def loss(self, ops: Any, targets: Any, logits: Any, penalty: Callable[[Any], Any], class_weights: Any) -> Any:
        """Each case's training loss, in `keras.ops`. `penalty` turns the log-probability of a truth into its loss."""

    def loss_gradient(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient, by the logits, of the mean over the cases of `log_losses` times their `weights`."""
        return (self.probabilities(logits) - targets) * weights[:, None] / (len(targets) * len(self.columns))

    @abstractmethod
    def probe_scale(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope and offset of each class that bring a ridge regression's held-out scores near to logits."""

    # Calibration

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """The `activation`, in NumPy."""

    @abstractmethod
    def log_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each case's cross-entropy."""

    def centred(self, logits: Any) -> Any:
        """The logits, as an array or a tensor, less any part that changes no probability."""
        return logits

    @abstractmethod
    def rivals(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The probabilities that the model would give if it knew that the labels were wrong."""

    def calibration_targets(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """What a temperature is fitted to: the targets, softened by 1/(n + 2), the rule of succession.

        n scans with no error justify a confidence of (n + 1)/(n + 2), where hard targets would drive it to 1.
        """
        truth, doubt = targets > 0.5, 1 / (len(logits) + 2)
        # The doubt goes to the likely rivals. Spread evenly, it would let a remote class set the temperature.
        return (1 - doubt) * truth + doubt * self.rivals(logits, truth)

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

    def accuracy(self, probabilities: np.ndarray, targets: np.ndarray) -> float:
        """The figure that training shows beside the loss, and that `wording.accuracy` names; at best 1."""
        return float((self.decide(probabilities, None)[0] == targets).all(axis=1).mean())

    @abstractmethod
    def margins(self, logits: np.ndarray) -> np.ndarray:
        """How far each case's logits are from giving another answer."""

    def screening_ceiling(self, positive: Collection[str]) -> float:
        """The screening score above which one of the `positive` classes is predicted anyway."""
        return math.inf

    @abstractmethod
    def any_of(self, probabilities: np.ndarray) -> np.ndarray:
        """From some classes' columns to the probability that any of them is present."""

    @abstractmethod
    def blamed_class(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For each mistake, the class whose heat map explains it."""

    def explained(self, column: int) -> str:
        """What that output's heat map shows the evidence for."""
        return self.outputs[column]

    def presence(self, probabilities: np.ndarray) -> np.ndarray:
        """From 0 to 1, how far there is anything for each output's heat map to show."""
        return probabilities

    # From slices to a volume, an eye or a patient

    def severity(self, healthy: str | None, positive: Collection[str]) -> np.ndarray:
        """Each class's rank: 0 if it is the `healthy` one, 2 if it is screened for, and else 1."""
        return np.array([0 if name == healthy else 2 if name in positive else 1 for name in self.classes])

    def corroborated(self, slices: np.ndarray, diseases: np.ndarray) -> np.ndarray:
        """A volume's probabilities, in order, with the `diseases` (a mask) only as likely as a neighbour agrees."""
        return slices

    @abstractmethod
    def pooled_probabilities(self, slices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """One row for a volume, an eye or a patient, from those of its slices and the `ranks` of `severity`."""

    @abstractmethod
    def pooled_labels(self, labels: Sequence[Labels], ranks: np.ndarray) -> Labels | None:
        """The truth for such a unit, from that of its slices."""

    # From visit to visit

    def measures(self, probabilities: np.ndarray, healthy: str | None) -> dict[str, np.ndarray]:
        """By name, the numbers that an eye's course follows. For the `healthy` class it is the opposite."""
        own = dict(zip(self.classes, probabilities.T, strict=True))
        diseases = {f"p_{name}": values for name, values in own.items() if name != healthy}
        return diseases | ({"any disease": 1 - own[healthy]} if healthy else {})

    @property
    def measure_range(self) -> tuple[float, float] | None:
        """The least and the most that those numbers can be, if they have bounds."""
        return 0, 1

    def states(self, targets: np.ndarray) -> np.ndarray:
        """A number for each case, equal for those that could be two visits of an eye that has not changed."""
        return np.unique(targets, axis=0, return_inverse=True)[1].ravel()

    # Metrics

    def cutoffs(self) -> dict[str, np.ndarray]:
        """For each grade but the mildest, the mask of the classes that are that grade or worse; by default none."""
        return {}

    @abstractmethod
    def metrics(self, targets: np.ndarray, chosen: np.ndarray, probabilities: np.ndarray) -> dict[str, Metric]:
        """The overall figures of metrics.json whose definition depends on the task."""

    @abstractmethod
    def confusion(self, targets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The counts of true against `chosen` classes, for metrics.json."""

    @abstractmethod
    def chance(self, classes_present: int) -> float | None:
        """The balanced accuracy of always giving one answer; None if the test data cannot tell a model from that."""


def joined_labels(labels: Labels | None) -> str:
    """A case's labels as one cell of a table."""
    return LABEL_SEPARATOR.join(labels or ())


def backed_by_a_neighbour(evidence: np.ndarray) -> np.ndarray:
    """Each slice's evidence, cut to that of its worse neighbour: a lesion spans slices, and noise does not."""
    padded = np.pad(evidence, ((1, 1), (0, 0)))
    return np.minimum(evidence, np.maximum(padded[:-2], padded[2:]))


def mean_of_highest(slices: np.ndarray) -> np.ndarray:
    """The mean of the highest tenth of the slices, and of three at most.

    The plain mean would hide a small lesion; the maximum would let one noisy slice in a hundred decide.
    """
    count = min(3, math.ceil(len(slices) / 10))
    return np.sort(slices, axis=0)[-count:].mean(axis=0)
