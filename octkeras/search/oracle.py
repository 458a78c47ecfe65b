"""Picks the next trial from the scores so far, by Bayesian optimization. keras-tuner calls this part an oracle."""

import itertools
import math
import warnings
from typing import Any

import keras_tuner
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from .space import Point, Space

INITIAL_TRIALS = 5  # the space's initial points, then points spread over the space
_CANDIDATES = 4096


class Oracle(keras_tuner.oracles.BayesianOptimizationOracle):
    """`ask` it for the next trial's choices, and `tell` it the score. They depend on the seed and those scores alone.

    keras-tuner's own oracle orders unordered choices, repeats trials and keeps its state in files of its own.
    """

    def __init__(self, space: Space, seed: int) -> None:
        parameters = keras_tuner.HyperParameters()
        for path, values in space.choices.items():
            parameters.Choice(path, list(range(len(values))))
        objective = keras_tuner.Objective("score", "min")
        super().__init__(objective, max_trials=space.size, hyperparameters=parameters, beta=1.5, seed=seed + 1)
        self.verbose = 0
        self._space = space
        self._open: dict[Point, Any] = {}
        self._forced: Point | None = None

    def ask(self) -> Point:
        """The choices of the next trial, which keras-tuner gets from `next_point`."""
        trial = self.create_trial(f"ask-{len(self.trials)}")
        self._open[self._point(trial)] = trial
        return self._point(trial)

    def tell(self, point: Point, score: float) -> None:
        """Report the score of a trial that was asked for, or one from the log."""
        if point not in self._open:
            self._forced = point
            self.ask()
        trial = self._open.pop(point)
        self.update_trial(trial.trial_id, {"score": score})
        trial.status = "COMPLETED"
        self.end_trial(trial)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """keras-tuner's hook for a new trial: returns its choices."""
        point = self._forced or self.next_point()
        self._forced = None
        return {"status": "RUNNING", "values": dict(zip(self._space.choices, point, strict=True))}

    def next_point(self) -> Point:
        """Pick the next trial: the untried choices whose score a Gaussian process thinks could be the lowest.

        Before that come the space's `initial_points`, and then points far from those that were tried.
        """
        tried = [self._point(trial) for trial in self.trials.values()]
        if initial := [point for point in self._space.initial_points if point not in tried]:
            return initial[0]
        random = np.random.default_rng((self.seed, len(tried)))
        untried = sorted(self._candidates(random) - set(tried))
        untried = [untried[n] for n in random.permutation(len(untried))]
        x, candidates = self._encoded(tried), self._encoded(untried)
        scores = np.array([math.nan if trial.score is None else trial.score for trial in self.trials.values()])
        done = ~np.isnan(scores)
        if done.sum() < INITIAL_TRIALS:
            distances = np.abs(candidates[:8, None] - x).sum(axis=2).min(axis=1)
            return untried[int(distances.argmax())]
        # A few very bad trials would otherwise flatten all the differences among the good ones.
        y = np.log(np.minimum(scores, np.quantile(scores[done], 0.75)) + 1e-3)
        y[~done] = np.median(y[done])  # keeps parallel trials apart
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            mean, deviation = self.gpr.fit(x, y).predict(candidates, return_std=True)
        return untried[int(np.argmin((mean - self.beta * deviation).round(9)))]

    def _candidates(self, random: np.random.Generator) -> set[Point]:
        sizes = [len(values) for values in self._space.choices.values()]
        if self._space.size <= _CANDIDATES + len(self.trials):
            return set(itertools.product(*map(range, sizes)))
        return set(map(tuple, random.integers(sizes, size=(_CANDIDATES, len(sizes))).tolist()))

    def _encoded(self, points: list[Point]) -> np.ndarray:
        """Numbers by their rank, and other choices one-hot."""
        columns = []
        for values, chosen in zip(self._space.choices.values(), np.array(points).T, strict=True):
            if all(type(value) in (int, float) for value in values):
                columns.append(np.argsort(np.argsort(values))[chosen, None] / max(len(values) - 1, 1))
            else:
                columns.append(np.eye(len(values))[chosen] / 2)
        return np.hstack(columns)

    def _point(self, trial: Any) -> Point:
        return tuple(trial.hyperparameters.values[path] for path in self._space.choices)

    # From here on: all that overrides keras-tuner's private methods, or its storage. Tests guard each.

    def _make_gpr(self) -> GaussianProcessRegressor:
        kernel = kernels.Matern(1.0, (0.4, 5.0), nu=2.5) + kernels.WhiteKernel(0.05, (1e-3, 0.5))
        return GaussianProcessRegressor(kernel, normalize_y=True)

    def save(self) -> None:
        """The run folder's trial log is the only state."""

    def _save_trial(self, trial: Any) -> None:
        """No file is written for a trial either."""
