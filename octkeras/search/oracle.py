"""Picks the next trial from the scores so far, by Bayesian optimization. keras-tuner calls this part an oracle."""

import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine.hyperparameters import Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from .space import Point

INITIAL_TRIALS = 5  # the initial points, then points spread over the space
_CANDIDATES = 4096
_STEPS = 64  # the most values that are tried of a range of numbers


class Oracle(keras_tuner.oracles.BayesianOptimizationOracle):
    """From the scores of a `keras_tuner.Tuner`'s trials to its next trial, picked as `octkeras.tune` picks it.

    Unlike keras-tuner's own, it starts at the defaults, is guided from the sixth trial, puts no order on choices that
    are not numbers, and never repeats a trial. It tries up to 64 values of an `Int` or a `Float`.

    Args:
        objective: The metric to optimize, such as "val_loss", or a `keras_tuner.Objective`.
        max_trials: How many trials to run. The search ends sooner if it has tried everything.
        seed: With the scores, it decides the trials. 0 is a seed too.
        **options: Those of `keras_tuner.Oracle`, such as `hyperparameters`.

    Example:
        >>> tuner = keras_tuner.Tuner(octkeras.Oracle("val_loss", max_trials=20), hypermodel)
    """

    def __init__(self, objective: Any = None, max_trials: int = 20, *, seed: int = 0, **options: Any) -> None:
        super().__init__(objective, max_trials, seed=seed + 1, **{"beta": 1.5, **options})

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """keras-tuner's hook for a new trial: returns its choices."""
        self._axes = [(parameter, _values_of(parameter)) for parameter in self.hyperparameters.space]
        point = self.next_point()
        return {"status": "STOPPED"} if point is None else {"status": "RUNNING", "values": self._values_at(point)}

    def next_point(self) -> Point | None:
        """Pick the next trial: the untried choices whose score a Gaussian process thinks could be the lowest.

        Before that come the defaults, and then points far from those that were tried. None if all were tried.
        """
        tried = [self._point_of(trial.hyperparameters.values) for trial in self.trials.values()]
        if not tried:
            return (0,) * len(self._axes)
        random = np.random.default_rng((self.seed, len(tried)))
        if not (untried := sorted(self._candidates(random) - set(tried))):
            return None
        untried = [untried[n] for n in random.permutation(len(untried))]
        x, candidates, losses = self._encoded(tried), self._encoded(untried), self._losses()
        done = ~np.isnan(losses)
        if done.sum() < (self.num_initial_points or INITIAL_TRIALS):
            distances = np.abs(candidates[:8, None] - x).sum(axis=2).min(axis=1)
            return untried[int(distances.argmax())]
        # A few very bad trials would otherwise flatten all the differences among the good ones.
        y = np.log(np.minimum(losses, np.quantile(losses[done], 0.75)) + 1e-3)
        y[~done] = np.median(y[done])  # keeps parallel trials apart
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            mean, deviation = self.gpr.fit(x, y).predict(candidates, return_std=True)
        return untried[int(np.argmin((mean - self.beta * deviation).round(9)))]

    def meanings(self) -> Sequence[Sequence[Any]]:
        """For each hyperparameter, what its positions in a point stand for."""
        return [values for _, values in self._axes]

    def _losses(self) -> np.ndarray:
        """The trials' scores as losses of 0 or more. A failed trial has the worst, and a running one NaN."""
        trials, sign = self.trials.values(), -1 if self.objective.direction == "max" else 1
        losses = sign * np.array([math.nan if trial.score is None else trial.score for trial in trials], float)
        scored = np.isfinite(losses)
        if not scored.any():
            return np.full(len(losses), math.nan)
        if (least := losses[scored].min()) < 0:
            losses += losses[scored].std() - least
        losses[~scored & np.array([trial.status != "RUNNING" for trial in trials])] = losses[scored].max()
        return losses

    def _candidates(self, random: np.random.Generator) -> set[Point]:
        sizes = [len(values) for _, values in self._axes]
        if math.prod(sizes) <= _CANDIDATES + len(self.trials):
            points = set(itertools.product(*map(range, sizes)))
        else:
            points = set(map(tuple, random.integers(sizes, size=(_CANDIDATES, len(sizes))).tolist()))
        if any(parameter.conditions for parameter, _ in self._axes):  # an inactive choice makes no other trial
            return {self._point_of(self._values_at(point)) for point in points}
        return points

    def _encoded(self, points: list[Point]) -> np.ndarray:
        """Numbers by their rank, and other choices one-hot."""
        columns = []
        for values, chosen in zip(self.meanings(), np.array(points).T, strict=True):
            if are_numbers(values):
                columns.append(np.argsort(np.argsort(values))[chosen, None] / max(len(values) - 1, 1))
            else:
                columns.append(np.eye(len(values))[chosen] / 2)
        return np.hstack(columns)

    def _values_at(self, point: Point) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        for (parameter, values), position in zip(self._axes, point, strict=True):
            if _is_active(parameter, chosen):
                chosen[parameter.name] = values[position]
        return chosen

    def _point_of(self, chosen: Mapping[str, Any]) -> Point:
        """A hyperparameter that is inactive, or was declared after this trial, is at its default."""
        return tuple(
            values.index(chosen[each.name]) if _is_active(each, chosen) and chosen.get(each.name) in values else 0
            for each, values in self._axes
        )

    def _make_gpr(self) -> GaussianProcessRegressor:
        """It overrides a private method of keras-tuner's, which a test guards."""
        kernel = kernels.Matern(1.0, (0.4, 5.0), nu=2.5) + kernels.WhiteKernel(0.05, (1e-3, 0.5))
        return GaussianProcessRegressor(kernel, normalize_y=True)


def are_numbers(values: Sequence[Any]) -> bool:
    """Whether some choices have an order."""
    return all(type(value) in (int, float) for value in values)


def _values_of(parameter: Any) -> list[Any]:
    """The values to try of a hyperparameter, its default first."""
    is_range = isinstance(parameter, Int | Float)
    values = map(parameter.prob_to_value, np.linspace(0, 1 - 1e-9, _STEPS).tolist()) if is_range else parameter.values
    return list(dict.fromkeys([parameter.default, *values]))


def _is_active(parameter: Any, chosen: Mapping[str, Any]) -> bool:
    return all(condition.is_active(chosen) for condition in parameter.conditions)
