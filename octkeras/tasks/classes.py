"""One class for each case."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from .metrics import Mean, Metric, OfSums, class_counts, divide, macro_f1, mean_of_defined
from .task import SMALLEST_PROBABILITY, Labels, Task, Wording, backed_by_a_neighbour, mean_of_highest


class Classes(Task):
    """Multi-class classification: a softmax, whose likeliest class is the answer."""

    name, activation, labelling = "classes", "softmax", "one label an image (--label COLUMN)"
    plots = ("confusion", *Task.plots)
    wording = Wording(
        noun="class",
        plural="classes",
        verb="chooses between",
        accuracy="accuracy",
        is_right_on="is right on",
        forecasts=("Confidence", "Accuracy"),
        merging="probabilities of merged classes were summed",
        balancing="The classes were weighted equally.",
    )

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def healthy_candidates(self) -> Labels:
        return self.classes

    def balancing_weights(self, targets: np.ndarray) -> np.ndarray:
        weights = targets @ (1 / np.maximum(targets.sum(axis=0), 1))
        return weights / weights.mean()

    def loss(self, ops: Any, targets: Any, logits: Any, penalty: Callable[[Any], Any], class_weights: Any) -> Any:
        return ops.sum(targets * penalty(ops.log_softmax(logits)) * class_weights, axis=-1)

    def probe_scale(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Scale the scores to unit spread, so that the best temperature lies within its bounds."""
        return np.full(len(self.classes), 1 / (scores.std() + 1e-6)), np.zeros(len(self.classes))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(logits))

    def log_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -(targets * _log_softmax(logits)).sum(axis=1)

    def centred(self, logits: Any) -> Any:
        count = len(self.classes)
        return logits - logits @ np.full((count, 1), 1 / count, np.float32)  # the mean, for arrays and tensors alike

    def rivals(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.probabilities(np.where(targets, -np.inf, logits))

    def forecasts(self, probabilities: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        top = probabilities.argmax(axis=1)[:, None]
        return np.take_along_axis(probabilities, top, 1), np.take_along_axis(targets, top, 1)

    def decide(self, probabilities: np.ndarray, thresholds: Sequence[float] | None) -> tuple[np.ndarray, np.ndarray]:
        return probabilities.argmax(axis=1)[:, None] == np.arange(len(self.classes)), probabilities.max(axis=1)

    def margins(self, logits: np.ndarray) -> np.ndarray:
        return np.ptp(np.sort(logits, axis=1)[:, -2:], axis=1)

    def screening_ceiling(self, positive: Collection[str]) -> float:
        """0 if every class is positive. One class is predicted above 0.5; several may share more and still lose."""
        return 0 if len(positive) == len(self.classes) else 0.5 if len(positive) == 1 else np.inf

    def any_of(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.sum(axis=1)

    def severity(self, healthy: str | None, positive: Collection[str]) -> np.ndarray:
        """Where nobody knows the healthy class, a lone one beside the positive classes is the mildest."""
        others = [name for name in self.classes if name not in positive]
        return super().severity(others[0] if healthy is None and len(others) == 1 else healthy, positive)

    def corroborated(self, slices: np.ndarray, diseases: np.ndarray) -> np.ndarray:
        """The diseases back each other up, since neighbours often name different ones. The healthy class gains."""
        if diseases.all():
            return slices
        evidence = slices[:, diseases].sum(axis=1, keepdims=True)
        backed = backed_by_a_neighbour(evidence)
        return np.where(diseases, slices * (backed / np.maximum(evidence, 1e-300)), slices + (evidence - backed))

    def pooled_probabilities(self, slices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The worst slices give the probability of each rank. Within a rank the slices vote."""
        pooled, above = np.zeros(len(ranks)), 0.0
        for rank in np.unique(ranks)[::-1]:
            at_least = float(mean_of_highest(slices[:, ranks >= rank].sum(axis=1)))
            own = slices[:, ranks == rank].astype(np.float64)
            votes = own.sum(axis=1) @ own + 1e-300  # a slice votes as far as it is of this rank
            pooled[ranks == rank] = max(at_least - above, 0) * (votes / votes.sum())
            above = at_least
        return pooled.clip(0, 1)

    def pooled_labels(self, labels: Sequence[Labels], ranks: np.ndarray) -> Labels | None:
        """The commonest label of the highest rank. One that the model does not know has no rank."""
        counts = self.targets(labels).sum(axis=0)
        if counts.sum() < len(labels):
            return None
        return (self.classes[max(np.flatnonzero(counts), key=lambda column: (ranks[column], counts[column]))],)

    def blamed_class(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)

    def metrics(self, targets: np.ndarray, chosen: np.ndarray, probabilities: np.ndarray) -> dict[str, Metric]:
        ones, squares = np.ones(len(targets)), ((probabilities - targets) ** 2).sum(axis=1)
        counts = class_counts(targets, chosen)
        of_truth = (probabilities * targets).sum(axis=1).clip(SMALLEST_PROBABILITY, 1)
        return {
            "balanced_accuracy": OfSums(counts, lambda hit, true, called, n: mean_of_defined(divide(hit, true))),
            "kappa": OfSums(counts, _kappa, "correlation"),
            "mcc": OfSums(counts, _mcc, "correlation"),
            "macro_f1": OfSums(counts, macro_f1),
            "log_loss": Mean(-np.log(of_truth), ones, "log-loss"),
            # With two classes the usual score counts one of the two equal terms.
            "brier": Mean(squares / 2, ones) if self.is_binary else Mean(squares, ones, "up-to-two"),
        }

    def confusion(self, targets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return targets.T.astype(int) @ chosen

    def chance(self, classes_present: int) -> float | None:
        return 1 / classes_present if classes_present > 1 else None


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = np.asfortranarray(logits)  # NumPy reduces a few long columns far faster than many short rows
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _kappa(hit: np.ndarray, true: np.ndarray, called: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Undefined where all cases are of one class: it would be 0 however good the answers were."""
    chance = (true * called).sum(axis=0)
    return divide(n * hit.sum(axis=0) - chance, (n**2 - chance) * (true.max(axis=0) < n))


def _mcc(hit: np.ndarray, true: np.ndarray, called: np.ndarray, n: np.ndarray) -> np.ndarray:
    spread = (true * (n - true)).sum(axis=0) * (called * (n - called)).sum(axis=0)
    return divide((n * hit - true * called).sum(axis=0), np.sqrt(spread))
