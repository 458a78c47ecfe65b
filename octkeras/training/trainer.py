"""Fitting a recipe to a split, stage by stage. Nothing here learns from the test cases."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..data.dataset import Case
from ..data.pixel_cache import View
from ..evaluation.calibration import fit_temperature
from ..models.builders import BRANCH_PREFIX, build_branch, build_head, set_standardization
from ..models.devices import device, mixed_precision
from ..models.network import Network
from ..recipe import Recipe
from ..support.linear_algebra import feature_moments
from .activations import precompute
from .checkpoints import file_of
from .columns import Columns, cached_columns, in_same_pass
from .inputs import TrainingInputs
from .solvers.registry import solver_of
from .solvers.solver import Problem, Row
from .unfrozen import Fronts, Unfrozen, cached_features, trainable_copy

_RESULTS_KEPT = 96  # enough for a few for each backbone and pooling of a search
# Building a backbone takes seconds. Folds and trials can share one, since a fit trains a copy of its layers.
_untrained_branch = lru_cache(maxsize=6)(build_branch)


@dataclass(frozen=True)
class Fit:
    network: Network
    history: list[Row]
    kept: list[Row]  # one row for each stage
    status: str
    trained_parameters: int
    validation: Sequence[Case]
    logits: np.ndarray  # of those cases, from a model that was not fitted on them
    features: Callable[[Sequence[Case]], Iterator[np.ndarray]]  # what enters the head, some cases at a time

    @property
    def cross_validated(self) -> bool:
        """Whether the validation logits are out of fold, and the model was fitted on those cases too."""
        last = self.network.recipe.stages[-1]
        return solver_of(last).cross_validates or (last.refit and self.kept[-1]["epoch"] == 0)


class Trainer:
    """Its fits share the frozen layers and their activations. No fit changes a weight that another one has."""

    def __init__(
        self, inputs: TrainingInputs, train: Sequence[Case], validation: Sequence[Case], prefetch: Sequence[Case] = ()
    ) -> None:
        """The frozen layers also run on the cases in `prefetch`, so that scoring those needs no pass of its own."""
        self._inputs, self._train, self._validation, self._prefetch = inputs, train, validation, prefetch
        self._dataset = inputs.audit.dataset
        self._fronts = Fronts(inputs.audit.digests, inputs.cache)
        self._results: dict[object, Any] = {}
        self._columns_stored: set[object] = set()

    def fit(self, recipe: Recipe, *, checkpoints: Path | None = None, to_beat: float | None = None) -> Fit:
        """Fit every stage. The last one is stopped when it cannot reach the score `to_beat`."""
        return self._calibrated(self._fit_stages(self._untrained(recipe), 0, checkpoints, to_beat))

    def fit_last_stage(self, start: Network, *, checkpoints: Path | None = None) -> Fit:
        """Continue from a network that has been through all the other stages of its recipe."""
        head = self._head(start.recipe, start.branches)
        head.set_weights(start.head.get_weights())
        return self._calibrated(self._fit_stages(replace(start, head=head), len(start.recipe.stages) - 1, checkpoints))

    def fit_new_head(self, network: Network) -> Fit:
        """Fit the last stage of a network whose branches are finished, and whose head was built for that stage."""
        return self._calibrated(self._fit_stages(network, len(network.recipe.stages) - 1, None))

    def refit_on_all_data(self, fit: Fit, *, checkpoints: Path | None = None) -> Fit:
        """Repeat a fit's epochs on the training and validation cases together. Its held-out logits still stand."""
        again = self._fit_stages(self._untrained(fit.network.recipe), 0, checkpoints, repeat=fit)
        return self._calibrated(replace(again, validation=fit.validation, logits=fit.logits))

    def untrained_features(self, recipe: Recipe) -> Callable[[Sequence[Case]], Iterator[np.ndarray]]:
        """From cases to what would enter the head before any stage, some cases at a time."""
        network, digests, cache = self._untrained(recipe), self._inputs.audit.digests, self._inputs.cache
        columns = cached_columns(network, digests, cache)
        return lambda cases: cached_features(network, cases, digests, cache, columns)

    def calibrated_on(self, fit: Fit, logits: np.ndarray) -> Fit:
        """With other held-out logits for the same cases, where its own are flattered by how it was chosen."""
        return self._calibrated(replace(fit, logits=logits))

    def _fit_stages(
        self, network: Network, first: int, folder: Path | None, to_beat: float | None = None, repeat: Fit | None = None
    ) -> Fit:
        recipe, validation = network.recipe, () if repeat else self._validation
        history, kept = [], []
        sizes: dict[tuple[str, str, int], int] = {}
        for position in range(first, len(recipe.stages)):
            stage, is_last = recipe.stages[position], position == len(recipe.stages) - 1
            on_all_data = repeat or (is_last and solver_of(stage).cross_validates)
            cases = [*self._train, *self._validation] if on_all_data else self._train
            memoize = partial(self._memoize, (recipe.prepare, recipe.augment, recipe.branches, recipe.seed, len(cases)))
            pairs = zip(network.branches, recipe.branches, strict=True)
            network = replace(network, branches=[trainable_copy(model, branch, stage) for model, branch in pairs])
            with mixed_precision(*network.branches):
                unfrozen = self._unfrozen(network, position, cases)
                if position == 0 and recipe.head.standardize:
                    set_standardization(network.head, *memoize("moments", partial(_moments, unfrozen, cases)))
                problem = Problem(
                    recipe,
                    position,
                    unfrozen,
                    self._inputs.audit,
                    cases,
                    validation,
                    memoize,
                    checkpoint=folder and file_of(folder, position),
                    to_beat=to_beat if is_last else None,
                    rates=_rates(repeat, position) if repeat else None,
                )
                solution = solver_of(stage).solve(problem)
            for variable, value in solution.weights:
                variable.assign(value)
            history += [{"stage": position, **row} for row in solution.history]
            kept.append({"stage": position, **solution.kept})
            sizes |= _trainable_sizes(network)
        held_out = solution.held_out, solution.logits
        return Fit(network, history, kept, solution.status, sum(sizes.values()), *held_out, unfrozen.features)

    def _calibrated(self, fit: Fit) -> Fit:
        temperature = fit_temperature(self._dataset.task, fit.logits, self._dataset.targets(fit.validation))
        return replace(fit, network=replace(fit.network, temperature=temperature))

    def _memoize(self, features: object, name: object, compute: Callable[[], Any]) -> Any:
        """For what follows from the untrained features alone, which many trials of a search share."""
        key = features, name
        result = self._results.pop(key) if key in self._results else compute()
        self._results[key] = result
        if len(self._results) > _RESULTS_KEPT:
            del self._results[next(iter(self._results))]  # the one that was used longest ago
        return result

    def _untrained(self, recipe: Recipe) -> Network:
        branches = untrained_branches(recipe, self._inputs)
        return Network(recipe, branches, self._head(recipe, branches), self._dataset.task)

    def _head(self, recipe: Recipe, branches: Sequence[keras.Model]) -> keras.Model:
        width = sum(model.outputs[0].shape[-1] for model in branches)
        linear_first = not solver_of(recipe.stages[0]).iterative
        with device().scope():
            return build_head(recipe.head, width, len(self._dataset.classes), recipe.seed, linear_first)

    def _columns_to_store(self, network: Network) -> Columns | None:
        """Only the first fit on these frozen branches has any. Finding their place in the cache takes a moment."""
        key = network.recipe.prepare, network.recipe.branches
        if key in self._columns_stored:
            return None
        self._columns_stored.add(key)
        return cached_columns(network, self._inputs.audit.digests, self._inputs.cache)

    def _unfrozen(self, network: Network, position: int, cases: Sequence[Case]) -> Unfrozen:
        """Split the network for a stage, and store what its frozen layers give."""
        recipe = network.recipe.in_stage(position)
        parts = [stage.trainable for stage in recipe.stages[position:]]
        # Training the head leaves the backbone as it is, so one pass can also serve a later stage that trains the top.
        top_is_next = next((part for part in parts if part != "head"), None) == "top" and not recipe.stages[-1].augment
        served = ["head", "top"] if parts[0] == "head" and top_is_next else parts[:1]
        fresh = recipe.augment.views == "fresh" and not recipe.head.standardize
        views = [] if fresh else [(case, View(n)) for case in cases for n in range(recipe.augment.fixed_views)]
        views += [(case, View()) for case in (*self._validation, *self._prefetch)]
        fronts = []
        columns = self._columns_to_store(network) if parts[0] == "head" else None
        for branch, model in zip(recipe.branches, network.branches, strict=True):
            own = [self._fronts.of(recipe, branch, model, part) for part in served]
            precompute([*own, *in_same_pass(columns, model)], views)
            fronts.append(own[0])
        return Unfrozen(network, fronts, parts[0])


def untrained_branches(recipe: Recipe, inputs: TrainingInputs) -> list[keras.Model]:
    with device().scope():
        return [
            _untrained_branch(branch, f"{BRANCH_PREFIX}{position}", inputs.weights_of(branch), recipe.seed)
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
    return feature_moments(unfrozen.features(cases))
