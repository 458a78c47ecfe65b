"""The oracles that a recipe can name with `oracle`, as a search uses them: on its space, and with no files."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import keras_tuner
from sklearn.exceptions import ConvergenceWarning

from .oracle import Oracle, are_numbers
from .space import Point, Space


class AskAndTell(keras_tuner.Oracle):
    """`ask` it for the next trial's choices, and `tell` it the score. They depend on the seed and those scores alone.

    The space's `initial_points` come first. A subclass's second base is the oracle that picks the others.
    """

    keeps_a_generator = False  # then it also picks for a logged trial, so that its later draws are as they were

    def __init__(self, space: Space, seed: int) -> None:
        parameters = keras_tuner.HyperParameters()
        for path, values in space.choices.items():
            parameters.Choice(path, self.positions(values))
        objective = keras_tuner.Objective("score", "min")
        super().__init__(objective, max_trials=space.size, hyperparameters=parameters, seed=seed)
        self.verbose = 0
        self._space = space
        self._open: dict[Point, list[Any]] = defaultdict(list)
        self._logged: Point | None = None

    def positions(self, values: Sequence[Any]) -> list[int]:
        """The hyperparameter's choices for a setting's values, which keras-tuner may not be able to hold."""
        return list(range(len(values)))

    def ask(self) -> Point:
        """The choices of the next trial."""
        trial = self.create_trial(f"ask-{len(self.trials)}")
        self._open[self._point(trial)].append(trial)
        return self._point(trial)

    def tell(self, point: Point, score: float) -> None:
        """Report the score of a trial that was asked for, or one from the log."""
        if not self._open[point]:
            self._logged = point
            self.ask()
            self._logged = None
        trial = self._open[point].pop()
        self.update_trial(trial.trial_id, {"score": score})
        trial.status = "COMPLETED"
        self.end_trial(trial)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """keras-tuner's hook for a new trial: returns its choices."""
        tried = set(map(self._point, self.trials.values()))
        point = self._logged or next((each for each in self._space.initial_points if each not in tried), None)
        if not point or self.keeps_a_generator:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                picked = super().populate_space(trial_id)
            if not point and picked["status"] == "RUNNING":
                return picked
        # The stock oracle gives up after 20 draws that it has tried before.
        everything = itertools.product(*(range(len(values)) for values in self._space.choices.values()))
        point = point or next(each for each in everything if each not in tried)
        return {"status": "RUNNING", "values": dict(zip(self._space.choices, point, strict=True))}

    def _point(self, trial: Any) -> Point:
        return tuple(trial.hyperparameters.values[path] for path in self._space.choices)

    def save(self) -> None:
        """The run folder's trial log is the only state."""

    def _save_trial(self, trial: Any) -> None:
        """No file is written for a trial either. It overrides a private method, which a test guards."""


class OwnOracle(AskAndTell, Oracle):
    """`oracle: octkeras`."""

    def meanings(self) -> Sequence[Sequence[Any]]:
        return list(self._space.choices.values())


class StockOracle(AskAndTell, keras_tuner.oracles.BayesianOptimizationOracle):
    """`oracle: keras-tuner`. It draws at random for three trials a setting, and may then repeat a trial."""

    keeps_a_generator = True

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, 1000 * (seed % 2**22 + 1))  # it takes 0 for no seed, and nearby seeds share their draws

    def positions(self, values: Sequence[Any]) -> list[int]:
        """It takes neighbours in this list for similar."""
        return sorted(range(len(values)), key=values.__getitem__) if are_numbers(values) else super().positions(values)


ORACLES: dict[str, type[AskAndTell]] = {"octkeras": OwnOracle, "keras-tuner": StockOracle}
