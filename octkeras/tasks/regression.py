"""One number for each case, such as an acuity, a thickness or an area of fluid."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np

from ..support.errors import UserError
from .metrics import Mean, Metric, OfSums, divide
from .quantity import Quantity
from .task import Labels, Task, Wording

LIMITS = 1.96  # standard deviations of the errors on each side of the bias, as Bland and Altman have it
_THIRDS = ("in the lowest third", "in the middle third", "in the highest third")


@dataclass(frozen=True)
class Regression(Task):
    """Least squares on one number. A label is that number's text, and there are no classes.

    A logit is the number in standard deviations from its mean. `probabilities` and `targets` are in its own unit.
    """

    classes: tuple[str, ...] = ()
    number: Quantity = field(default_factory=Quantity)

    name, labelling, headline = "regression", "a number for each image (--label COLUMN)", "mae"
    plots = ("scatter", "bland-altman")
    wording = Wording(
        noun="value",
        plural="values",
        verb="estimates",
        accuracy="R²",
        loss="standardized squared error",
        training_loss="squared error",
        probe="ridge regression",
        pooling="The true and the predicted value of each {level} were the means of those of its images.",
    )

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"number": asdict(self.number)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(number=Quantity(**stored["number"]))

    @property
    def options(self) -> dict[str, Any]:
        return {"regression": True}

    @property
    def outputs(self) -> Labels:
        return (self.number.name,)

    @property
    def activation(self) -> str:
        return "relu" if self.number.never_negative else "linear"

    @property
    def output_scale(self) -> tuple[float, float]:
        return self.number.deviation, self.number.mean

    @property
    def quantity(self) -> Quantity:
        return self.number

    def describe(self, targets: np.ndarray) -> str:
        """Some values in words: their range, mean and standard deviation."""
        if not targets.size:
            return f"no value of {self.number.name}"
        low, mean, deviation = (self.number.text(figure(targets), unit=False) for figure in (np.min, np.mean, np.std))
        return f"{self.number.name} from {low} to {self.number.text(targets.max())}, mean {mean}, SD {deviation}"

    # Labels

    def allows(self, labels: Sequence[str]) -> bool:
        return len(labels) == 1

    def targets(self, labels: Iterable[Labels | None]) -> np.ndarray:
        """NaN where there is no number: a table for `predict` may have any labels."""
        return np.array([_number(own[0]) if own else math.nan for own in labels], np.float64).reshape(-1, 1)

    def strata(self, targets: np.ndarray) -> dict[str, np.ndarray]:
        edges = np.quantile(targets, [1 / 3, 2 / 3]) if len(targets) else ()
        thirds = np.searchsorted(edges, targets[:, 0])
        return {name: thirds == third for third, name in enumerate(_THIRDS)}

    # Training

    def fitted_to(self, targets: np.ndarray) -> Self:
        return replace(self, number=self.number.fitted_to(targets))

    def loss(self, ops: Any, targets: Any, logits: Any, penalty: Callable[[Any], Any], class_weights: Any) -> Any:
        return ops.sum(ops.square(logits - self._standardized(targets)), axis=-1)

    def loss_gradient(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return 2 * (logits - self._standardized(targets)) * weights[:, None] / len(targets)

    def probe_scale(self, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.array([1 / self.number.deviation]), np.array([-self.number.mean / self.number.deviation])

    def _standardized(self, values: Any) -> Any:
        return (values - self.number.mean) / self.number.deviation

    # Calibration. A temperature draws the predictions toward the mean, as far as held-out errors call for.

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return self.number.possible(self.number.mean + self.number.deviation * logits)

    def log_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Squared errors, in units of which guessing the mean has 1."""
        return ((logits - self._standardized(targets)) ** 2).sum(axis=1)

    def calibration_targets(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return targets

    def accuracy(self, probabilities: np.ndarray, targets: np.ndarray) -> float:
        """R², as scikit-learn's regressors score themselves."""
        return float(1 - ((probabilities - targets) ** 2).mean() / (targets.var() or self.number.deviation**2))

    # Decisions, and from slices to a volume, an eye or a patient

    def decide(self, probabilities: np.ndarray, thresholds: Sequence[float] | None) -> tuple[np.ndarray, np.ndarray]:
        """No class is chosen. A number's doubt is its interval, unless it is NaN."""
        return np.zeros((len(probabilities), 0), bool), np.where(np.isfinite(probabilities[:, 0]), 1.0, np.nan)

    def severity(self, healthy: str | None, positive: Collection[str]) -> np.ndarray:
        return np.zeros(0, int)

    def pooled_probabilities(self, slices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        return slices.mean(axis=0)

    def pooled_labels(self, labels: Sequence[Labels], ranks: np.ndarray) -> Labels | None:
        mean = float(self.targets(labels).mean())
        return None if math.isnan(mean) else (as_label(mean),)

    # Heat maps

    def explained(self, column: int) -> str:
        return f"a {'lower' if self.number.tail_is_low else 'higher'} {self.number.name}"

    def presence(self, probabilities: np.ndarray) -> np.ndarray:
        return np.ones_like(probabilities)

    def blamed_class(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.zeros(len(targets), int)

    # From visit to visit

    def measures(self, probabilities: np.ndarray, healthy: str | None) -> dict[str, np.ndarray]:
        return {self.number.name: probabilities[:, 0]}

    @property
    def measure_range(self) -> None:
        return None

    def states(self, targets: np.ndarray) -> np.ndarray:
        """Errors can be compared whatever the true values are."""
        return np.zeros(len(targets), int)

    # Metrics

    def metrics(self, targets: np.ndarray, chosen: np.ndarray, probabilities: np.ndarray) -> dict[str, Metric]:
        """An error is the prediction less the truth. The guess is the mean of these `targets`, as it is in R²."""
        errors, spread = (probabilities - targets)[:, 0], (targets - targets.mean())[:, 0]
        ones = np.ones(len(errors))
        moments = [ones, errors, errors**2]
        return {
            "mae": Mean(np.abs(errors), ones, "positive"),
            "rmse": OfSums([ones, errors**2], lambda n, squares: np.sqrt(divide(squares, n)), "positive"),
            "r2": OfSums([ones, spread, spread**2, errors**2], self._r2, "up-to-one"),
            "correlation": OfSums([*moments, spread, spread**2, spread * errors], _correlation, "fisher"),
            "bias": Mean(errors, ones, "any"),
            "lower_limit": OfSums(moments, lambda *sums: _limit(-LIMITS, *sums), "any"),
            "upper_limit": OfSums(moments, lambda *sums: _limit(LIMITS, *sums), "any"),
            "baseline_mae": Mean(np.abs(spread), ones, "positive"),
            "baseline_rmse": OfSums([ones, spread, spread**2], _deviation, "positive"),
            "mae_gain": Mean(np.abs(spread) - np.abs(errors), ones, "any"),
        }

    def _r2(self, n: np.ndarray, total: np.ndarray, squares: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Undefined where all values are alike."""
        spread = n * _deviation(n, total, squares) ** 2
        return 1 - divide(errors, spread * (spread > 1e-12 * (squares + n * self.number.deviation**2)))

    def _of_classes(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(f"This needs classes, and the model predicts a number, {self.number.name}.")

    rivals = forecasts = margins = any_of = confusion = chance = _of_classes


def as_label(value: float) -> str:
    """A number as a case's label: one text for one value, whichever way it was typed."""
    return f"{value:z.12g}"


def _number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return math.nan


def _deviation(n: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(divide(squares, n) - divide(total, n) ** 2, 0))


def _correlation(*sums: np.ndarray) -> np.ndarray:
    """Pearson's, of the truth and the prediction, which is the truth plus the error."""
    n, errors, error_squares, truths, truth_squares, products = sums
    of_truth, of_errors = _deviation(n, truths, truth_squares) ** 2, _deviation(n, errors, error_squares) ** 2
    shared = divide(products, n) - divide(errors * truths, n**2)
    of_predictions = of_truth + 2 * shared + of_errors
    varies = of_predictions > 1e-12 * (of_truth + of_errors)
    return divide(of_truth + shared, np.sqrt(of_truth * of_predictions * varies)).clip(-1, 1)


def _limit(deviations: float, n: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return divide(total, n) + deviations * _deviation(n, total, squares) * np.sqrt(divide(n, n - 1))
