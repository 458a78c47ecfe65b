"""The gradient solver's Keras loop, with its checkpoints."""

import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ...models.devices import device
from ...models.keras_internals import all_layers, own_parameters
from ...models.losses import ClassBalancedFocal
from ...recipe import Recipe, Stage
from ...support import deadline, files
from ...support.console import say
from ..pipeline import Batches, stream
from .early_stopping import EarlyStopping
from .solver import Diverged, Problem, Row, Solution


def train(problem: Problem) -> Solution:
    recipe, stage, unfrozen, dataset = problem.recipe, problem.stage, problem.unfrozen, problem.audit.dataset
    model, targets = unfrozen.model, dataset.targets(problem.cases)
    loss = ClassBalancedFocal(dataset.task, targets.sum(axis=0), stage.loss.beta, stage.loss.gamma)
    order = recipe.augment, stage.batch_size, device().replicas, (recipe.seed, problem.position)
    batches = Batches(unfrozen.load, problem.cases, targets, problem.case_weights(), *order)
    stopping = EarlyStopping(stage, _continues(recipe, problem.position), problem.to_beat, problem.rates)
    # A head's steps are so short that Python between them would be most of the time. Keras's loop over
    # several steps fails under MirroredStrategy.
    is_light = stage.trainable == "head" and device().replicas == 1
    together = max(n for n in range(1, 65) if batches.steps % n == 0) if is_light else 1
    _set_l2(model if stage.l2_on == "all" else unfrozen.head, stage.l2)
    with device().scope():
        model.compile(_optimizer(stage), loss, steps_per_execution=together)
        model.optimizer.build(model.trainable_variables)
    epochs = _Epochs(problem, stopping)
    try:
        if not stopping.finished:
            model.optimizer.learning_rate = stopping.learning_rate
            data = stream(batches, stopping.epoch, stage.epochs)
            options = {"initial_epoch": stopping.epoch, "epochs": stage.epochs, "steps_per_epoch": batches.steps}
            model.fit(data, shuffle=False, verbose=0, callbacks=[epochs], **options)
    except Exception as error:
        raise batches.failure or error from None
    _set_l2(model, 0)
    if stopping.kept is None:
        raise Diverged
    _assign(epochs.changing, epochs.kept)
    weights, logits = list(zip(epochs.changing, epochs.kept, strict=True)), unfrozen.logits(problem.validation)
    return Solution(weights, problem.validation, logits, stopping.rows, stopping.kept, stopping.status)


def changing_variables(model: keras.Model) -> list[keras.Variable]:
    """What training changes: weights, BatchNorm's statistics and dropout's random state."""
    leaves = [layer for layer in all_layers(model) if layer.trainable and len(all_layers(layer)) == 1]
    return [variable for layer in leaves for variable in layer.variables]


def _continues(recipe: Recipe, position: int) -> bool:
    """Whether a stage may keep the model as it comes. Not if its attention still has random weights."""
    earlier, stage = recipe.stages[:position], recipe.stages[position]
    attends = any(branch.attention != "none" for branch in recipe.branches)
    if attends and stage.trainable != "head" and all(other.trainable == "head" for other in earlier):
        return False
    return bool(earlier) and stage.loss == earlier[-1].loss


class _Epochs(keras.callbacks.Callback):
    """Validates each epoch and holds the best one's weights. With a checkpoint, it stores and shows each."""

    def __init__(self, problem: Problem, stopping: EarlyStopping) -> None:
        super().__init__()
        self._problem, self._stopping = problem, stopping
        self.changing = changing_variables(problem.unfrozen.model)
        optimizer = problem.unfrozen.model.optimizer  # without a GPU's loss scaling, so that a CPU can take over
        self._state = [*self.changing, *getattr(optimizer, "inner_optimizer", optimizer).variables]
        self.kept: list[np.ndarray] = []
        if problem.checkpoint and problem.checkpoint.exists():
            self._restore(problem.checkpoint)
        elif stopping.continues:
            self._record(self._validate())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        loss = float(logs["loss"])
        row = {"loss": loss, **self._validate()} if math.isfinite(loss) else {"loss": math.nan}
        self._record(row)
        if self._problem.checkpoint:
            self._store(self._problem.checkpoint)
            say(self._stopping.describe())
        self.model.optimizer.learning_rate = self._stopping.learning_rate
        self.model.stop_training = self._stopping.finished
        deadline.check()

    def _validate(self) -> Row:
        cases = self._problem.validation
        return self._problem.figures(self._problem.unfrozen.logits(cases), cases) if cases else {}

    def _record(self, row: Row) -> None:
        if self._stopping.record(row):
            self.kept = [np.array(variable.numpy()) for variable in self.changing]

    def _store(self, path: Path) -> None:
        content = io.BytesIO()
        state = [variable.numpy() for variable in self._state]
        np.savez(content, *state, *self.kept, rows=json.dumps(self._stopping.rows))
        files.write(path, content.getvalue())

    def _restore(self, path: Path) -> None:
        with np.load(path, allow_pickle=False) as stored:
            arrays = [stored[f"arr_{n}"] for n in range(len(stored.files) - 1)]
            for row in json.loads(stored["rows"].item()):
                self._stopping.record(row)
        _assign(self._state, arrays[: len(self._state)])
        self.kept = arrays[len(self._state) :]


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _set_l2(model: keras.Model, l2: float) -> None:
    for layer in all_layers(model):
        for weight in own_parameters(layer):
            if weight.name.endswith("kernel"):
                weight.regularizer = keras.regularizers.L2(l2) if l2 and weight.trainable else None


def _optimizer(stage: Stage) -> keras.Optimizer:
    kinds = keras.optimizers
    kind = {"adam": kinds.Adam, "rmsprop": kinds.RMSprop, "sgd": kinds.SGD, "adadelta": kinds.Adadelta}[stage.optimizer]
    optimizer = kind(stage.learning_rate, **({"momentum": stage.momentum} if stage.optimizer == "sgd" else {}))
    if device().strategy:
        from ...models.replicas import SharedLossScale

        return SharedLossScale(optimizer)
    return kinds.LossScaleOptimizer(optimizer) if device().gpu else optimizer
