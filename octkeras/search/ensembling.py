"""A search whose trials are cheap: each is cross-validated, and the result is an ensemble of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Case
from ..recipe import Recipe
from ..support.cache import DiskCache, key_of
from ..support.wording import counted
from ..training.inputs import TrainingInputs
from .held_out import HeldOut
from .log import Trial
from .members import as_ensemble, merged, probe_alone, with_close_probe
from .selection import ROUNDING, Candidate, select
from .space import NESTED_POOLING, Point, Space
from .trials import TrialResult

_VERSION = 2  # of what a member's settings lead to, for the logits in the cache
MAX_BRANCHES = 8  # of a recipe
_FAR_WORSE = 1.5  # times the default's log-loss. A loss on a few patients is never clear, however large


@dataclass(frozen=True)
class Choice:
    """What a search ends with."""

    recipe: Recipe
    logits: np.ndarray | None = None  # out of fold, and not flattered by the choice, as the recipe's own would be
    outcome: str | None = None  # in words, for the terminal and the report


class Ensembling:
    """The trials' out-of-fold logits are in the cache: they would give away the cases' order in a run folder."""

    def __init__(self, space: Space, inputs: TrainingInputs, cases: Sequence[Case], request: Mapping[str, Any]) -> None:
        self._space, self._results = space, dict[Recipe, tuple[np.ndarray, float]]()
        first = space.opening[0]
        self._probe, self.default = self._plain_probe(first), self._probe_as_member(first, shift=False)
        self._probes = {point: with_close_probe(self._probe_as_member(point)) for point in space.opening}
        self._held_out = HeldOut(inputs.audit, cases, self._probe.stages[0].balance, self._probe.seed)
        self._disk = DiskCache(inputs.cache, "trials", _VERSION, request, [case.id for case in cases])

    def recipe(self, point: Point) -> Recipe:
        """What a trial fits."""
        settings = self._space.settings(point)
        return as_ensemble(self._space.recipe(settings), self._wide(settings))

    def candidates(self, trials: Mapping[Point, Trial]) -> dict[str, Recipe]:
        """By name, and each once: the default, the probes on each backbone that has run, and the trials.

        Trials that diverged are left out, but the probes on their backbones are sound.
        """
        names = {self.default: "the default's probe"}
        for point, trial in trials.items():
            if point in self._probes and trial["status"] != "out-of-memory":
                probes = self._probes[point]
                backbones = _backbones(probes, own=f"the backbone of trial {trial['trial']}")
                names.setdefault(probes, f"{counted(len(probes.head.members or ()), 'probe')} on {backbones}")
        for point, trial in trials.items():
            if trial["accuracy"] is not None:
                names.setdefault(self.recipe(point), f"trial {trial['trial']}")
        return {name: recipe for recipe, name in names.items()}

    def _plain_probe(self, point: Point) -> Recipe:
        return probe_alone(self._space.recipe(self._space.settings(point)), self._space.recipe({}).stages[0].penalty)

    def _probe_as_member(self, point: Point, shift: bool = True) -> Recipe:
        return as_ensemble(self._plain_probe(point), self._wide(self._space.settings(point)), shift)

    def _wide(self, settings: Mapping[str, Any]) -> Recipe:
        """With the widest pooling of the space, so that one pass of a backbone serves them all."""
        widest = {path: max(values) for path, values in self._space.choices.items() if path.endswith(NESTED_POOLING)}
        return self._space.recipe({**settings, **widest})

    def has(self, recipe: Recipe) -> bool:
        if recipe not in self._results and (stored := self._disk.get(_key(recipe))):
            numbers = np.frombuffer(stored)
            self._results[recipe] = numbers[1:].reshape(self._held_out.targets.shape), float(numbers[0])
        return recipe in self._results

    def keep(self, recipe: Recipe, result: TrialResult) -> None:
        if result.logits is not None:
            self._results[recipe] = result.logits, result.cost
            self._disk.put(_key(recipe), np.append(float(result.cost), result.logits).tobytes())

    def judged(self, recipe: Recipe, result: TrialResult) -> TrialResult:
        """With its score over all the folds, and its gain."""
        if result.logits is None:
            return result
        gain = self._held_out.gain(result.logits, self._results[self.default][0])
        epochs = max(member.epochs if member.layers else 1 for member in recipe.head.members or ())
        return replace(result, score=self._held_out.score(result.logits), gain=gain, epochs=epochs)

    def choose(self, named: Mapping[str, Recipe]) -> Choice:
        """An ensemble of some of the `candidates`; or the default, if the ensemble is clearly or far worse.

        On a few hundred scans the sign of a small gain is luck, and going by it gave up much of what ensembles gain.
        """
        recipes = list(named.values())
        candidates = [self._candidate(recipe) for recipe in recipes]
        picks, nested = select(candidates, self._held_out)
        gain = self._held_out.gain(nested, candidates[0].logits)
        score, default_score = self._held_out.score(nested), self._held_out.score(candidates[0].logits)
        if gain.high <= ROUNDING or score > _FAR_WORSE * default_score or set(picks) == {0}:
            return self._default_choice("The search gained nothing")
        ensemble = merged(recipes, {position: count / picks.total() for position, count in picks.items()})
        if len(ensemble.branches) > MAX_BRANCHES:
            return self._default_choice(f"The best ensemble has over {MAX_BRANCHES} backbones")
        names = [name for position, name in enumerate(named) if position in picks]
        members = counted(len(ensemble.head.members or ()), "member")
        outcome = f"The model is an ensemble of {members}: {', '.join(names)}. "
        outcome += f"In nested out-of-fold log-loss, that is {gain}."
        if gain.value <= 0:
            outcome += " It was kept because that interval includes zero."
        return Choice(ensemble, nested, outcome)

    def _default_choice(self, reason: str) -> Choice:
        recipe = self._probe if self._probe.branches == self.default.branches else self.default
        return Choice(recipe, None, f"{reason}, so the model is the default's probe on {_backbones(recipe)}.")

    def _candidate(self, recipe: Recipe) -> Candidate:
        logits, cost = self._results[recipe]
        inputs = tuple(recipe.inputs), recipe.prepare, recipe.augment, recipe.stages
        return Candidate(logits, recipe.branches, cost, inputs, starter=recipe in self._probes.values())


def ensembling_for(
    space: Space, inputs: TrainingInputs, cases: Sequence[Case], request: Mapping[str, Any]
) -> Ensembling | None:
    """None unless the space cross-validates. `cases` are for training, then validation."""
    return Ensembling(space, inputs, cases, request) if space.cross_validates else None


def _key(recipe: Recipe) -> str:
    return key_of(recipe.model_dump(mode="json"))


def _backbones(recipe: Recipe, own: str = "your backbone") -> str:
    """No user's file is named, since the run may be pseudonymized."""
    return " and ".join(dict.fromkeys(own if Path(each.backbone).suffix else each.backbone for each in recipe.branches))
