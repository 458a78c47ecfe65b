"""From a recipe and a split to a `Fit`, stage by stage. Nothing here learns from the test cases."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import keras
import numpy as np

from ..data.audit.audit import Audit
from ..data.dataset import Case
from ..data.pixel_cache import PLAIN, View
from ..evaluation.calibration import fit_temperature
from ..models.builders import BRANCH_PREFIX, build_branch, build_head, set_standardization
from ..models.devices import device, mixed_precision
from ..models.network import Network
from ..recipe import Recipe
from ..support.linear_algebra import feature_moments
from .activations import precompute
from .checkpoints import file_of
from .columns import Columns, cached_columns, in_same_pass
from .fallback import Outcome
from .inputs import TrainingInputs
from .partial_results import UNCACHED, PartialResults
from .solvers.registry import solver_of
from .solvers.solver import MANY_CASES, Problem, Row, standardizing_cases
from .unfrozen import Front, Fronts, Unfrozen, cached_features, trainable_copy

_RESULTS_KEPT = 96  # enough for a few for each backbone and pooling of a search
# Building a backbone takes seconds. Folds and trials can share one, since a fit trains a copy of its layers.
untrained_branch = lru_cache(maxsize=6)(build_branch)


@dataclass(frozen=True)
class Fit:
    """A fitted network, with its history and the held-out logits that calibrate it."""

    network: Network
    history: list[Row]
    kept: list[Row]  # one row for each stage
    status: str
    trained_parameters: int
    validation: Sequence[Case]
    logits: np.ndarray  # of those cases, from a model that was not fitted on them
    cross_validated: bool  # those logits are out of fold, and the final weights were fitted on their cases too
    features: Callable[[Sequence[Case]], Iterator[np.ndarray]]  # what enters the head, some cases at a time
    outcome: Outcome | None = None  # of fine-tuning with a fallback

    def calibrated(self, audit: Audit, logits: np.ndarray, cases: Sequence[Case] | None = None) -> "Fit":
        """The fit with these held-out logits and their temperature. They are of its own cases, unless `cases`."""
        cases = self.validation if cases is None else cases
        temperature = fit_temperature(audit.dataset.task, logits, audit.dataset.targets(cases))
        return replace(self, network=replace(self.network, temperature=temperature), validation=cases, logits=logits)


class Trainer:
    """From recipes to their fits on one split.

    The fits share the frozen layers and their activations. No fit changes a weight that another one has.
    """

    def __init__(
        self, inputs: TrainingInputs, train: Sequence[Case], validation: Sequence[Case], prefetch: Sequence[Case] = ()
    ) -> None:
        """The frozen layers also run on the cases in `prefetch`, so that scoring those needs no pass of its own."""
        self._inputs, self._train, self._validation, self._prefetch = inputs, train, validation, prefetch
        self.audit = inputs.audit
        self._fronts = Fronts(inputs.audit.digests, inputs.cache)
        self._results: dict[object, Any] = {}
        self._columns_stored: set[object] = set()
        self._passed: WeakKeyDictionary[Front, tuple[int, int]] = (
            WeakKeyDictionary()
        )  # cases and views of its last pass

    def fit(self, recipe: Recipe, *, checkpoints: Path | None = None, to_beat: float | None = None) -> Fit:
        """Fit every stage. The last one is stopped when it cannot reach the score `to_beat`."""
        return self._fit_stages(self._untrained(recipe), range(len(recipe.stages)), checkpoints, to_beat)

    def fit_first_stage(self, recipe: Recipe) -> Fit:
        """Fit a recipe as far as the start of its second stage."""
        return self._fit_stages(self._untrained(recipe), [0])

    def fit_last_stage(self, start: Network, *, checkpoints: Path | None = None) -> Fit:
        """Continue from a network that has been through all the other stages of its recipe. It is not changed."""
        head = self._head(start.recipe, start.branches)
        head.set_weights(start.head.get_weights())
        return self.fit_new_head(replace(start, head=head), checkpoints)

    def fit_new_head(self, network: Network, checkpoints: Path | None = None) -> Fit:
        """Fit the last stage of a network whose branches may be trained, and whose head was built for that stage."""
        return self._fit_stages(network, [len(network.recipe.stages) - 1], checkpoints, origin=object())

    def refit_on_all_data(self, fit: Fit, *, checkpoints: Path | None = None) -> Fit:
        """Repeat a fit's epochs on the training and validation cases together. Its held-out logits still stand."""
        recipe = fit.network.recipe
        return self._fit_stages(self._untrained(recipe), range(len(recipe.stages)), checkpoints, repeat=fit)

    def untrained_features(self, recipe: Recipe) -> Callable[[Sequence[Case]], Iterator[np.ndarray]]:
        """From cases to what would enter the head before any stage, some cases at a time."""
        network, digests, cache = self._untrained(recipe), self.audit.digests, self._inputs.cache
        columns = cached_columns(network, digests, cache)
        return lambda cases: cached_features(network, cases, digests, cache, columns)

    def _fit_stages(
        self,
        network: Network,
        positions: Sequence[int],
        folder: Path | None = None,
        to_beat: float | None = None,
        repeat: Fit | None = None,
        origin: object = "untrained",  # of the branches' weights; only fits with the same origin share results
    ) -> Fit:
        recipe, validation = network.recipe, () if repeat else self._validation
        history, kept = [], []
        sizes: dict[tuple[str, str, int], int] = {}
        for position in positions:
            stage, is_last = recipe.stages[position], position == len(recipe.stages) - 1
            solver = solver_of(stage)
            cross_validated = is_last and solver.cross_validates
            cases = [*self._train, *self._validation] if repeat or cross_validated else self._train
            features = origin, recipe.prepare, recipe.augment, recipe.branches, recipe.seed, len(cases)
            memoize = partial(self._memoize, features)
            pairs = zip(network.branches, recipe.branches, strict=True)
            network = replace(network, branches=[trainable_copy(model, branch, stage) for model, branch in pairs])
            with mixed_precision(*network.branches):
                unfrozen = self._unfrozen(network, position, cases, origin)
                if position == 0 and recipe.head.standardize:
                    set_standardization(network.head, *memoize("moments", partial(_moments, unfrozen, cases)))
                results = UNCACHED
                if len(cases) > MANY_CASES and not solver.iterative:
                    identity = memoize("identity", partial(unfrozen.identity, cases, recipe.augment.fixed_views))
                    results = PartialResults(self._inputs.cache).given(identity)
                problem = Problem(
                    recipe,
                    position,
                    unfrozen,
                    self.audit,
                    cases,
                    validation,
                    memoize,
                    results,
                    checkpoint=folder and file_of(folder, position),
                    to_beat=to_beat if is_last else None,
                    rates=_rates(repeat, position) if repeat else None,
                )
                solution = solver.solve(problem)
            for variable, value in solution.weights:
                variable.assign(value)
            history += [{"stage": position, **row} for row in solution.history]
            kept.append({"stage": position, **solution.kept})
            sizes |= _trainable_sizes(network)
        held_out = (repeat.validation, repeat.logits) if repeat else (solution.held_out, solution.logits)
        size = sum(sizes.values())
        fit = Fit(network, history, kept, solution.status, size, *held_out, cross_validated, unfrozen.features)
        return fit.calibrated(self.audit, fit.logits)

    def _memoize(self, features: object, name: object, compute: Callable[[], Any]) -> Any:
        """For what follows from the features alone, which many trials of a search share."""
        key = features, name
        result = self._results.pop(key) if key in self._results else compute()
        self._results[key] = result
        if len(self._results) > _RESULTS_KEPT:
            del self._results[next(iter(self._results))]  # the one that was used longest ago
        return result

    def _untrained(self, recipe: Recipe) -> Network:
        branches = untrained_branches(recipe, self._inputs)
        return Network(recipe, branches, self._head(recipe, branches), self.audit.dataset.task)

    def _head(self, recipe: Recipe, branches: Sequence[keras.Model]) -> keras.Model:
        width = sum(model.outputs[0].shape[-1] for model in branches)
        linear_first = not solver_of(recipe.stages[0]).iterative
        with device().scope():
            return build_head(recipe.head, width, len(self.audit.dataset.task.outputs), recipe.seed, linear_first)

    def _columns_to_store(self, network: Network, origin: object) -> Columns | None:
        """Only the first fit on these frozen branches has any. Finding their place in the cache takes a moment."""
        key = origin, network.recipe.prepare, network.recipe.branches
        if key in self._columns_stored:
            return None
        self._columns_stored.add(key)
        columns = cached_columns(network, self.audit.digests, self._inputs.cache)
        if columns and len(learned := [*self._train, *self._validation]) > MANY_CASES:
            columns.skipped = {case.id for case in learned}  # the detector computes those of its small sample
        return columns

    def _unfrozen(self, network: Network, position: int, cases: Sequence[Case], origin: object) -> Unfrozen:
        """Split the network for a stage, and store what its frozen layers give."""
        recipe = network.recipe.in_stage(position)
        parts = [stage.trainable for stage in recipe.stages[position:]]
        # Training the head leaves the backbone as it is, so one pass can also serve a later stage that trains the top.
        top_is_next = next((part for part in parts if part != "head"), None) == "top" and not recipe.stages[-1].augment
        served = ["head", "top"] if parts[0] == "head" and top_is_next else parts[:1]
        views = 0 if recipe.augment.views == "fresh" and not recipe.head.standardize else recipe.augment.fixed_views
        fronts = []
        columns = self._columns_to_store(network, origin) if parts[0] == "head" else None
        for branch, model in zip(recipe.branches, network.branches, strict=True):
            own = [self._fronts.of(recipe, branch, model, part) for part in served]
            sources = [*own, *in_same_pass(columns, model)]
            if any(self._passed.get(source) != (len(cases), views) for source in sources):  # so not for every trial
                wanted = [(case, view) for view in map(View, range(views)) for case in cases]
                precompute(sources, wanted + [(case, PLAIN) for case in (*self._validation, *self._prefetch)])
                self._passed.update(dict.fromkeys(sources, (len(cases), views)))
            fronts.append(own[0])
        return Unfrozen(network, fronts, parts[0])


def untrained_branches(recipe: Recipe, inputs: TrainingInputs) -> list[keras.Model]:
    """Each branch of a recipe as a model with its initial weights. They are shared, so train only a copy."""
    with device().scope():
        return [
            untrained_branch(branch, f"{BRANCH_PREFIX}{position}", inputs.weights_of(branch), recipe.seed)
            for position, branch in enumerate(recipe.branches)
        ]


def _trainable_sizes(network: Network) -> dict[tuple[str, str, int], int]:
    """By each weight's place, which is the same in every stage's copy of a layer."""
    return {
        (model.name, layer.name, n): math.prod(weight.shape)
        for model in (*network.branches, network.head)
        for layer in model.layers
        for n, weight in enumerate(layer.weights)
        if weight.trainable
    }


def _rates(fit: Fit, position: int) -> list[float]:
    """The learning rate of each epoch of a stage, up to the one that was kept."""
    rows = [row for row in fit.history if row["stage"] == position and "learning_rate" in row]
    return [row["learning_rate"] for row in rows if 0 < row["epoch"] <= fit.kept[position]["epoch"]]


def _moments(unfrozen: Unfrozen, cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
    return feature_moments(unfrozen.features(standardizing_cases(cases)))
