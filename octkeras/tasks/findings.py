"""Any number of findings for each case, each with a probability and a threshold of its own."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from .metrics import Mean, Metric, OfSums, Share, class_counts, divide, macro_f1, mean_of_defined
from .task import LABEL_SEPARATOR, SMALLEST_PROBABILITY, Labels, Task, Wording, backed_by_a_neighbour, mean_of_highest

FEWEST_FOR_A_THRESHOLD = 5  # validation cases with a finding, and without it


class Findings(Task):
    """Multi-label classification: a sigmoid for each finding. A rare one gets its own threshold, not more weight."""

    name, activation, labelling = "findings", "sigmoid", "a 0/1 column for each finding"
    wording = Wording(
        noun="finding",
        plural="findings",
        verb="looks for",
        accuracy="exact match",
        is_right_on="gets every finding right in",
        forecasts=("Stated probability", "Share present"),
        merging="the largest probability of merged findings was taken",
    )

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"multilabel": True}

    @property
    def columns(self) -> tuple[str, ...]:
        return self.classes

    def allows(self, labels: Sequence[str]) -> bool:
        return set(labels) <= set(self.classes)

    def covered_by(self, graded: Collection[str]) -> Labels:
        """One finding says nothing of another."""
        return tuple(sorted(name for name in self.classes if name in graded))

    def labels_in(self, cell: str) -> Labels:
        return tuple(filter(None, cell.split(LABEL_SEPARATOR)))

    def loss(self, ops: Any, targets: Any, logits: Any, penalty: Callable[[Any], Any], class_weights: Any) -> Any:
        terms = targets * penalty(-ops.softplus(-logits)) + (1 - targets) * penalty(-ops.softplus(logits))
        return ops.mean(terms * class_weights, axis=-1)

    def probe_scale(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From two Gaussians of one width, for the cases with and without each finding."""
        present, absent = targets.sum(axis=0) + 0.5, (1 - targets).sum(axis=0) + 0.5
        with_, without = (scores * targets).sum(axis=0) / present, (scores * (1 - targets)).sum(axis=0) / absent
        variance = ((scores - np.where(targets, with_, without)) ** 2).mean(axis=0) + 1e-6
        slope = np.maximum((with_ - without) / variance, 0.25 / variance**0.5)  # a few folds may miss a real signal
        return slope, np.log(present / absent) - slope * (with_ + without) / 2

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits)

    def log_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (np.logaddexp(0, logits) - targets * logits).mean(axis=1)

    def rivals(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return ~targets

    def forecasts(self, probabilities: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return probabilities, targets

    def fit_thresholds(self, probabilities: np.ndarray, targets: np.ndarray) -> list[float]:
        return [_best_threshold(*finding) for finding in zip(probabilities.T, targets.T, strict=True)]

    def decide(self, probabilities: np.ndarray, thresholds: Sequence[float] | None) -> tuple[np.ndarray, np.ndarray]:
        chosen = probabilities >= np.asarray(thresholds or 0.5)
        return chosen, np.where(chosen, probabilities, 1 - probabilities).min(axis=1)

    def margins(self, logits: np.ndarray) -> np.ndarray:
        return np.abs(logits).min(axis=1)

    def any_of(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(axis=1)

    def corroborated(self, slices: np.ndarray, diseases: np.ndarray) -> np.ndarray:
        return np.where(diseases, backed_by_a_neighbour(slices), slices)

    def pooled_probabilities(self, slices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """A unit has a finding if a few of its slices do, but is healthy only if they all are."""
        return np.where(ranks == 0, 1 - mean_of_highest(1 - slices), mean_of_highest(slices))

    def pooled_labels(self, labels: Sequence[Labels], ranks: np.ndarray) -> Labels:
        targets = self.targets(labels)
        return self.labels(np.where(ranks == 0, targets.all(axis=0), targets.any(axis=0)))

    def blamed_class(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(probabilities - targets).argmax(axis=1)

    def metrics(self, targets: np.ndarray, chosen: np.ndarray, probabilities: np.ndarray) -> dict[str, Metric]:
        ones, right = np.ones(len(targets)), chosen == targets
        counts = class_counts(targets, chosen)
        of_truth = np.where(targets, probabilities, 1 - probabilities).clip(SMALLEST_PROBABILITY, 1)
        return {
            "balanced_accuracy": OfSums(counts, _balanced_accuracy),
            "kappa": OfSums(counts, _kappa, "correlation"),
            "mcc": OfSums(counts, _mcc, "correlation"),
            "macro_f1": OfSums(counts, macro_f1),
            "log_loss": Mean(-np.log(of_truth).mean(axis=1), ones, "log-loss"),
            "brier": Mean(((probabilities - targets) ** 2).mean(axis=1), ones),
            "exact_match": Share(right.all(axis=1), ones > 0),
            "micro_accuracy": Share(right, np.ones_like(targets)),
            "micro_sensitivity": Share(chosen, targets),
            "micro_specificity": Share(~chosen, ~targets),
            "micro_f1": Mean(2 * (chosen & targets).sum(axis=1), chosen.sum(axis=1) + targets.sum(axis=1)),
        }

    def confusion(self, targets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """[[TN, FP], [FN, TP]] for each finding."""
        sides = (False, True)
        counts = [[((targets == true) & (chosen == called)).sum(axis=0) for called in sides] for true in sides]
        return np.array(counts).transpose(2, 0, 1)

    def chance(self, classes_present: int) -> float:
        return 0.5


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """The probabilities of these log-odds, with no overflow."""
    return np.exp(-np.logaddexp(0, -logits))


def _best_threshold(scores: np.ndarray, present: np.ndarray) -> float:
    """The threshold of best F1; of equals, the nearest to 0.5."""
    if min(present.sum(), (~present).sum()) < FEWEST_FOR_A_THRESHOLD:
        return 0.5
    candidates = np.array(sorted(range(1, 20), key=lambda step: abs(step - 10))) / 20
    called = scores >= candidates[:, None]
    return float(candidates[((called & present).sum(axis=1) / (called.sum(axis=1) + present.sum())).argmax()])


def _balanced_accuracy(hit: np.ndarray, true: np.ndarray, called: np.ndarray, n: np.ndarray) -> np.ndarray:
    return mean_of_defined((divide(hit, true) + divide(n - true - called + hit, n - true)) / 2)


def _kappa(hit: np.ndarray, true: np.ndarray, called: np.ndarray, n: np.ndarray) -> np.ndarray:
    """A finding that every case has, or none, does not count: its kappa would be 0 however good the answers were."""
    by_chance = (n * (true + called) - 2 * true * called) * (true * (n - true) > 0)
    return mean_of_defined(divide(2 * (n * hit - true * called), by_chance))


def _mcc(hit: np.ndarray, true: np.ndarray, called: np.ndarray, n: np.ndarray) -> np.ndarray:
    return mean_of_defined(divide(n * hit - true * called, np.sqrt(true * (n - true) * (called * (n - called)))))
