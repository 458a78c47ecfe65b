"""Fitting a recipe to a split, stage by stage. Nothing here learns from the test cases."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..data.dataset import Case
from ..data.pixel_cache import View
from ..data.splits.stratify import grouped_folds
from ..evaluation.calibration import calibrated, fit_temperature, log_loss
from ..models.builders import build_head, set_standardization, set_trainable
from ..models.devices import device, mixed_precision
from ..models.losses import ClassBalancedFocal
from ..models.network import Network
from ..recipe import Recipe, Stage
from .activations import fill
from .branches import Reusable, forgotten_on_failure, fresh_branch
from .checkpoints import file_of
from .course import Course, Row
from .gradient import Descent, descend
from .inputs import TrainingInputs
from .pipeline import Batches
from .probe import fit_probe
from .rear import Cuts, Rear, fronts_of

FOLDS = 5
_VARIANCE_FLOOR = 0.01  # of the mean variance; keeps a feature that hardly fires from being blown up


@dataclass
class Fit:
    network: Network
    history: list[Row] = field(default_factory=list)
    kept: list[Row] = field(default_factory=list)  # of each stage
    status: str = "ok"
    trained_parameters: int = 0
    rear: Rear = field(init=False)  # of the last stage
    validation: Sequence[Case] = ()
    logits: np.ndarray = field(init=False)  # of those cases, from a model that was not fitted on them

    @property
    def cross_validated(self) -> bool:
        """Whether the validation logits are out of fold, and the model was fitted on those cases too."""
        return self.network.recipe.stages[-1].solver == "probe"

    def features(self, cases: Sequence[Case]) -> Iterator[np.ndarray]:
        """What enters the head, some cases at a time."""
        return self.rear.features(cases)


class Trainer:
    """Holds the activations that one fit has read, for the next."""

    def __init__(
        self, inputs: TrainingInputs, train: Sequence[Case], validation: Sequence[Case], ahead: Sequence[Case] = ()
    ) -> None:
        """The frozen front also runs on the cases `ahead`, to spare their scoring a second start."""
        self._material, self._train, self._validation, self._ahead = inputs, train, validation, ahead
        self._dataset = inputs.audit.dataset
        self._cuts = Cuts(inputs)
        self._solved: dict[object, tuple[object, Any]] = {}

    def fit(
        self,
        recipe: Recipe,
        *,
        checkpoints: Path | None = None,
        to_beat: float | None = None,
        start: Network | None = None,
        repeat: Fit | None = None,
    ) -> Fit:
        """`start` has been through all stages but the last. With `repeat`, that fit's epochs are run again
        on the training and validation cases together.
        """
        built = [Reusable(model) for model in start.branches] if start else self._fresh_branches(recipe)
        fit = Fit(Network(recipe, [b.model for b in built], self._head(recipe, built, start), self._dataset.task))
        trained: dict[int, keras.Variable] = {}
        first = len(recipe.stages) - 1 if start else 0
        with forgotten_on_failure(), mixed_precision(*fit.network.branches):
            for position, stage in list(enumerate(recipe.stages))[first:]:
                last = position == len(recipe.stages) - 1
                together = (stage.solver == "probe" and last) or repeat
                cases = [*self._train, *self._validation] if together else self._train
                fit.rear = self._rear(fit.network, position, cases, reuse=not start)
                trained |= {id(weight): weight for weight in fit.rear.model.trainable_weights}
                for part in built:
                    part.remember()
                if position == 0 and recipe.head.standardize:
                    set_standardization(
                        fit.network.head, *self._once("moments", recipe, cases, partial(_moments, fit.rear, cases))
                    )
                if stage.solver == "probe":
                    self._probe(fit, stage, cases)
                    continue
                course = Course(
                    stage, _continues(recipe, position), to_beat if last else None, _rates(repeat, position)
                )
                self._descend(fit, position, course, cases, checkpoints, validating=not repeat)
            if repeat:
                fit.validation, fit.logits = repeat.validation, repeat.logits
            elif recipe.stages[-1].solver != "probe":
                fit.validation, fit.logits = self._validation, fit.rear.logits(self._validation)
        fit.trained_parameters = sum(math.prod(weight.shape) for weight in trained.values())
        targets = self._dataset.targets(fit.validation)
        fit.network.temperature = fit_temperature(self._dataset.task, fit.logits, targets)
        return fit

    def _once(self, name: object, recipe: Recipe, cases: Sequence[Case], solve: Callable[[], Any]) -> Any:
        """For what follows from the untrained features alone, which most searches leave the same in every trial."""
        features = recipe.prepare, recipe.augment, recipe.branches, recipe.seed, len(cases)
        if name not in self._solved or self._solved[name][0] != features:
            self._solved[name] = features, solve()
        return self._solved[name][1]

    def _fresh_branches(self, recipe: Recipe) -> list[Reusable]:
        weights = self._material.weights_of
        return [fresh_branch(branch, n, weights(branch), recipe.seed) for n, branch in enumerate(recipe.branches)]

    def _head(self, recipe: Recipe, built: Sequence[Reusable], start: Network | None) -> keras.Model:
        width = sum(part.model.outputs[0].shape[-1] for part in built)
        with device().scope():
            head = build_head(
                recipe.head, width, len(self._dataset.classes), recipe.seed, recipe.stages[0].solver == "probe"
            )
        if start:
            head.set_weights(start.head.get_weights())
        return head

    def _rear(self, network: Network, position: int, train: Sequence[Case], reuse: bool) -> Rear:
        """Cut the network for a stage, and store what its fronts give."""
        recipe, stages = network.recipe, network.recipe.stages
        # Training the head leaves the backbone as it is, so one pass can serve the next stage that does more.
        deeper = [stage for stage in stages[position:] if stage.trainable != "head"][:1]
        served = [stages[position], *deeper] if stages[position].trainable == "head" else deeper
        untouched = reuse and all(stage.trainable == "head" for stage in stages[:position])
        fresh = recipe.augment.views == "fresh" and not recipe.head.standardize
        views = [(case, View(n)) for case in train for n in range(0 if fresh else _fixed_views(recipe))]
        views += [(case, View()) for case in (*self._validation, *self._ahead)]
        cuts = []
        for number, (branch, model) in enumerate(zip(recipe.branches, network.branches, strict=True)):
            own = [self._cuts.of(network, number, stage, untouched) for stage in served]
            set_trainable(model, branch, stages[position])
            fill(fronts_of(own), views)
            cuts.append(own[0])
        return Rear(network, cuts)

    def _probe(self, fit: Fit, stage: Stage, cases: Sequence[Case]) -> None:
        head, recipe = fit.network.head, fit.network.recipe
        targets, groups = self._dataset.targets(cases), [self._material.audit.groups[case.id] for case in cases]
        mean, variance = head.get_layer("standardize").get_weights()

        def features(rows: Sequence[int], view: int) -> Iterator[np.ndarray]:
            return ((x - mean) / np.sqrt(variance) for x in fit.rear.features([cases[n] for n in rows], View(view)))

        rarest = min(len({group for group, has in zip(groups, column, strict=True) if has}) for column in targets.T)
        # With fewer patients in a class than folds, leaving one out would tilt that fold against its own class.
        count = rarest if len(set(groups)) < 2 * FOLDS * targets.shape[1] and 2 <= rarest < FOLDS else FOLDS
        folds = grouped_folds(targets, groups, count, recipe.seed)
        weights = self._weights(stage, targets)
        arguments = features, _fixed_views(recipe), targets, weights, folds, self._dataset.task
        probe = self._once(("probe", stage.balance), recipe, cases, lambda: fit_probe(*arguments))
        head.get_layer("logits").set_weights([probe.kernel, probe.bias])
        fit.validation, fit.logits = cases, probe.held_out
        fit.history.append({"stage": 0, "epoch": 1, "l2": probe.penalty, **self._figures(probe.held_out, targets)})
        fit.kept.append(fit.history[-1])

    def _descend(
        self, fit: Fit, position: int, course: Course, cases: Sequence[Case], folder: Path | None, validating: bool
    ) -> None:
        recipe, stage, rear = fit.network.recipe, course.stage, fit.rear
        targets, truth = self._dataset.targets(cases), self._dataset.targets(self._validation)
        order = recipe.augment, stage.batch_size, device().replicas, (recipe.seed, position)
        descent = Descent(
            rear.model,
            ClassBalancedFocal(self._dataset.task, targets.sum(axis=0), stage.loss.beta, stage.loss.gamma),
            Batches(rear.load, cases, targets, self._weights(stage, targets), *order),
            (lambda: self._figures(rear.logits(self._validation), truth)) if validating else dict,
            folder and file_of(folder, position),
        )
        fit.kept.append({"stage": position, **descend(descent, course)})
        fit.history += [{"stage": position, **row} for row in course.rows]
        fit.status = course.status

    def _weights(self, stage: Stage, targets: np.ndarray) -> np.ndarray:
        return self._dataset.task.balancing_weights(targets) if stage.balance else np.ones(len(targets))

    def _figures(self, logits: np.ndarray, targets: np.ndarray) -> Row:
        task = self._dataset.task
        if not np.isfinite(logits).all():
            return {"score": float("nan"), "val_accuracy": float("nan")}
        right = (task.decide(calibrated(task, logits), None)[0] == targets).all(axis=1)
        return {
            "val_loss": log_loss(task, logits, targets),
            "val_accuracy": float(right.mean()),
            "score": log_loss(task, logits / fit_temperature(task, logits, targets), targets),
        }


def _fixed_views(recipe: Recipe) -> int:
    return 1 if recipe.augment.views == "fresh" else recipe.augment.views


def _continues(recipe: Recipe, position: int) -> bool:
    """Whether a stage may keep the model as it comes. Not if its attention still has random weights."""
    earlier, stage = recipe.stages[:position], recipe.stages[position]
    attends = any(branch.attention != "none" for branch in recipe.branches)
    if attends and stage.trainable != "head" and all(other.trainable == "head" for other in earlier):
        return False
    return bool(earlier) and stage.loss == earlier[-1].loss


def _rates(fit: Fit | None, position: int) -> list[float] | None:
    """The learning rate of each epoch of a stage, up to the one that was kept."""
    if fit is None:
        return None
    rows = [row for row in fit.history if row["stage"] == position]
    return [row["learning_rate"] for row in rows if 0 < row["epoch"] <= fit.kept[position]["epoch"]]


def _moments(rear: Rear, cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
    sums = sum(np.array([x.sum(0, np.float64), (x**2).sum(0, np.float64)]) for x in rear.features(cases))
    mean, square = np.asarray(sums) / len(cases)
    variance = np.maximum(square - mean**2, 0)
    return mean, variance + _VARIANCE_FLOOR * variance.mean()
