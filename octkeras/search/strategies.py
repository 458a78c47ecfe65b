"""The two searches that a recipe can name with `search`: `held-out` and `cross-validated`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Case
from ..models.devices import device
from ..recipe import MAX_BRANCHES, Recipe
from ..support import deadline
from ..support.cache import DiskCache
from ..support.errors import UserError
from ..support.wording import counted
from ..training.cross_validation import CrossValidation
from ..training.inputs import TrainingInputs
from .gain import gain_over
from .members import as_ensemble, merged, probe_alone, with_weak_penalty_probe
from .search import Choice, Search
from .selection import ROUNDING, Candidate, select
from .space import NESTED_POOLING, Point, Space
from .trial_log import Trial
from .trials import TrialResult, TrialRunner

_VERSION = 2  # of what a member's settings lead to, for the logits in the cache
_FAR_WORSE = 1.5  # times the default's log-loss. A loss on a few patients is never clear, however large


class HeldOutSearch(Search):
    """Trains each trial as `train` would, scores it on the validation split, and keeps the best one."""

    def choose(self, best: Trial) -> Choice:
        return Choice(self.recipe_at(self.space.point(best)))


class CrossValidatedSearch(Search):
    """Cross-validates each trial's head on frozen features, and keeps an ensemble of trials and linear probes.

    `cases` are those outside the test split. "The default", which gains are measured against, is the probe that `train`
    would fit on the first trial's features. Out-of-fold logits are cached under `request`, which identifies the run:
    in its folder they would give away the cases' order.
    """

    def __init__(
        self,
        space: Space,
        runner: TrialRunner,
        log: Path,
        inputs: TrainingInputs,
        cases: Sequence[Case],
        request: Mapping[str, Any],
    ) -> None:
        super().__init__(space, runner, log)
        self._default = self._probe_at(space.initial_points[0], shift=False)
        self._probes = {point: with_weak_penalty_probe(self._probe_at(point)) for point in space.initial_points}
        self._cv = CrossValidation.of(inputs.audit, cases, self._default.stages[0].balance, self._default.seed)
        self._cache = DiskCache(inputs.cache, "trials", _VERSION, request, [case.id for case in cases], device().gpu)
        self._fitted: dict[Recipe, tuple[np.ndarray, float]] = {}  # out-of-fold logits, and the backbones' cost

    def run(self, budget: int) -> Choice:
        self._candidate(self._default)  # while no trial is under way
        return super().run(budget)

    def recipe_at(self, point: Point) -> Recipe:
        return as_ensemble(super().recipe_at(point), self._widest(point))

    def scored(self, point: Point, result: TrialResult) -> TrialResult:
        if result.logits is None:
            return result
        recipe = self.recipe_at(point)
        self._keep(recipe, result.logits, result.cost)
        gain = gain_over(self._fitted[self._default][0], result.logits, self._cv)
        epochs = max(member.epochs if member.layers else 1 for member in recipe.head.members or ())
        return replace(result, score=self._cv.score(result.logits), gain=gain, epochs=epochs)

    def choose(self, best: Trial) -> Choice:
        """An ensemble of some of the `candidates`; or the default, if the ensemble is clearly or far worse.

        On a few hundred scans the sign of a small gain is luck, and going by it gave up much of what ensembles gain.
        """
        named = self.candidates()
        candidates = [self._candidate(recipe) for recipe in named]
        picks, nested = select(candidates, self._cv)
        gain = gain_over(candidates[0].logits, nested, self._cv)
        score, default_score = self._cv.score(nested), self._cv.score(candidates[0].logits)
        if gain.high <= ROUNDING or score > _FAR_WORSE * default_score or set(picks) == {0}:
            return self._default_choice("The search gained nothing")
        ensemble = merged(list(named), {position: count / picks.total() for position, count in picks.items()})
        if len(ensemble.branches) > MAX_BRANCHES:
            return self._default_choice(f"The best ensemble has over {MAX_BRANCHES} backbones")
        names = [name for position, name in enumerate(named.values()) if position in picks]
        members = counted(len(ensemble.head.members or ()), "member")
        outcome = f"The model is an ensemble of {members}: {', '.join(names)}. "
        outcome += f"In nested out-of-fold {self._cv.task.wording.loss}, that is {gain}."
        if gain.value <= 0:
            outcome += " It was kept because that interval includes zero."
        return Choice(ensemble, nested, outcome)

    def candidates(self) -> dict[Recipe, str]:
        """What the ensemble may hold, with names: the default, the probes on each backbone that has run, the trials.

        Trials that diverged are left out, but the probes on their backbones are sound.
        """
        names = {self._default: "the default's probe"}
        for trial in self.trials:
            if (probes := self._probes.get(self.space.point(trial))) and trial["status"] != "out-of-memory":
                backbones = _backbones(probes, own=f"the backbone of trial {trial['trial']}")
                names.setdefault(probes, f"{counted(len(probes.head.members or ()), 'probe')} on {backbones}")
        for trial in self.trials:
            if trial["accuracy"] is not None:
                names.setdefault(self.recipe_at(self.space.point(trial)), f"trial {trial['trial']}")
        return names

    def _default_choice(self, reason: str) -> Choice:
        probe = self._plain_probe(self.space.initial_points[0])
        recipe = probe if probe.branches == self._default.branches else self._default
        return Choice(recipe, None, f"{reason}, so the model is the default's probe on {_backbones(recipe)}.")

    def _plain_probe(self, point: Point) -> Recipe:
        return probe_alone(super().recipe_at(point), self.space.recipe({}).stages[0].penalty)

    def _probe_at(self, point: Point, shift: bool = True) -> Recipe:
        return as_ensemble(self._plain_probe(point), self._widest(point), shift)

    def _widest(self, point: Point) -> Recipe:
        """With the widest pooling of the space, so that one pass of a backbone serves them all."""
        widest = {path: max(values) for path, values in self.space.choices.items() if path.endswith(NESTED_POOLING)}
        return self.space.recipe(self.space.settings(point) | widest)

    def _candidate(self, recipe: Recipe) -> Candidate:
        """With its out-of-fold logits. A probe is fitted here, and so is a trial after the cache was cleared."""
        if recipe not in self._fitted and (stored := self._cache.get(recipe.key())):
            numbers = np.frombuffer(stored)
            self._fitted[recipe] = numbers[1:].reshape(self._cv.targets.shape), float(numbers[0])
        if recipe not in self._fitted:
            deadline.check()
            self.runner.submit((), recipe, None)
            _, result = self.runner.collect()
            if result.logits is None:
                raise UserError(f"The search cannot fit a head that it needs ({result.status}). Free some memory.")
            self._keep(recipe, result.logits, result.cost)
        logits, cost = self._fitted[recipe]
        inputs = tuple(recipe.inputs), recipe.prepare, recipe.augment, recipe.stages
        return Candidate(logits, recipe.branches, cost, inputs, initial=recipe in self._probes.values())

    def _keep(self, recipe: Recipe, logits: np.ndarray, cost: float) -> None:
        self._fitted[recipe] = logits, cost
        self._cache.put(recipe.key(), np.append(float(cost), logits).tobytes())


def _backbones(recipe: Recipe, own: str = "your backbone") -> str:
    """No user's file is named, since the run may be pseudonymized."""
    return " and ".join(dict.fromkeys(own if Path(each.backbone).suffix else each.backbone for each in recipe.branches))
