"""The loop that every search shares: ask the oracle for the next trial, run it, and log it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from ..recipe import Recipe
from ..support import deadline
from ..support.console import duration, say
from ..support.errors import UserError
from ..training.callbacks import logged_as
from .ask_and_tell import ORACLES
from .space import Point, Space
from .trial_log import Trial, best_trial, cells, read_log, write_log
from .trials import TrialResult, TrialRunner


@dataclass(frozen=True)
class Choice:
    """What a search returns: the recipe of the model to fit and store."""

    recipe: Recipe
    logits: np.ndarray | None = None  # out of fold, and not flattered by the choice, as the recipe's own would be
    outcome: str | None = None  # in words, for the terminal and the report


class Search(ABC):
    """From a space of settings to a chosen recipe. The subclasses in strategies.py score and combine the trials.

    `runner` fits the trials. `log` is the path of trials.csv, and the search continues after those that it holds.
    """

    def __init__(self, space: Space, runner: TrialRunner, log: Path) -> None:
        self.space, self.runner, self.log = space, runner, log
        self.trials = read_log(log, space)

    def recipe_at(self, point: Point) -> Recipe:
        """The recipe that the trial with these choices fits."""
        return self.space.recipe(self.space.settings(point))

    def scored(self, point: Point, result: TrialResult) -> TrialResult:
        """A fitted trial's result, with the score that the oracle is told."""
        return result

    @abstractmethod
    def choose(self, best: Trial) -> Choice:
        """The model to keep, once all trials have run. `best` is the one with the lowest score."""

    def run(self, budget: int) -> Choice:
        """Run the trials that the oracle picks until there are `budget` of them, and return the model to keep."""
        space, trials, recipe = self.space, self.trials, self.space.recipe({})
        oracle = ORACLES[recipe.oracle](space, recipe.seed)
        for trial in trials:
            oracle.tell(space.point(trial), trial["score"])
        if trials:
            say(f"Continuing after trial {len(trials)}.")
        asked = len(trials)
        while len(trials) < budget:
            deadline.check()
            best = best_trial(trials)
            while asked < min(budget, len(trials) + self.runner.width):
                point = oracle.ask()
                self.runner.submit(point, self.recipe_at(point), best["score"] if best else None)
                asked += 1
            with logged_as(f"trial-{len(trials) + 1}"):
                point, result = self.runner.collect()
            result = self.scored(point, result)
            oracle.tell(point, result.score)
            trials.append({"trial": len(trials) + 1, **space.settings(point), **result.figures()})
            write_log(self.log, space, trials)
            say(self._progress(result, budget))
        if (best := best_trial(trials)) is None:
            raise UserError(
                f"All {len(trials)} trials diverged or ran out of memory; see '{self.log}'. "
                "Give --space a file with lower learning rates or smaller batches."
            )
        return self.choose(best)

    def _progress(self, result: TrialResult, budget: int) -> str:
        trial, best, done = self.trials[-1], best_trial(self.trials), len(self.trials)
        chosen = " ".join(f"{path.rpartition('.')[2]}={cell}" for path, cell in cells(self.space, trial).items())
        loss = task.wording.loss if (task := self.space.draft.task) else "loss"
        score = trial["status"] if trial["accuracy"] is None else f"{loss} {trial['score']:.3f}"
        gain = f", {result.gain}" if result.gain else ""
        lead = f"; best {best['score']:.3f} (trial {best['trial']})" if best else ""
        times = [each["seconds"] for each in self.trials[1:]]  # the first may include the backbone's pass
        seconds = median(times) * (budget - done) / self.runner.width if times else 0
        left = f"; {duration(seconds)} left" if seconds >= 1 else ""
        return f"Trial {done}/{budget} {chosen}: {score}{gain}{lead}{left}"
