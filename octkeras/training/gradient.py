"""One stage of gradient descent: its schedule, its stopping, and the epoch that it keeps."""

import io
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..models.devices import device
from ..recipe import Stage
from ..support import deadline, files
from ..support.console import say
from .course import Course, Row
from .pipeline import Batches, stream


class Diverged(Exception):
    """The loss stopped being a number before any usable epoch."""


@dataclass(frozen=True)
class Descent:
    model: keras.Model  # from the frozen front's activations to logits
    loss: keras.losses.Loss
    batches: Batches
    validate: Callable[[], Row]
    checkpoint: Path | None = None  # with one, every epoch is stored and shown


def descend(descent: Descent, course: Course) -> Row:
    """Train until the course ends. The model is left at the epoch that the course keeps, whose row is returned."""
    model, stage = descent.model, course.stage
    for layer in (model if stage.l2_on == "all" else model.get_layer("head"))._flatten_layers():
        _penalize(layer, stage.l2)
    steps = descent.batches.steps
    # A head's steps are so short that Python between them would be most of the time. Keras's loop over
    # several steps fails under MirroredStrategy.
    is_light = stage.trainable == "head" and device().replicas == 1
    together = max(n for n in range(1, 65) if steps % n == 0) if is_light else 1
    with device().scope():
        model.compile(_optimizer(stage), descent.loss, steps_per_execution=together)
        model.optimizer.build(model.trainable_variables)
    epochs = _Epochs(descent, course)
    try:
        if not course.finished:
            model.optimizer.learning_rate = course.learning_rate
            data = stream(descent.batches, course.epoch, stage.epochs)
            options = {"initial_epoch": course.epoch, "epochs": stage.epochs, "steps_per_epoch": steps}
            model.fit(data, shuffle=False, verbose=0, callbacks=[epochs], **options)
    except Exception as error:
        raise descent.batches.failure or error from None
    finally:
        for layer in model._flatten_layers():
            _penalize(layer, 0)
    if course.kept is None:
        raise Diverged
    _assign(epochs.moving, epochs.kept)
    return course.kept


def moving_variables(model: keras.Model) -> list[keras.Variable]:
    """What training changes: weights, BatchNorm's statistics and dropout's random state."""
    leaves = [layer for layer in model._flatten_layers() if layer.trainable and not layer._layers]
    return [variable for layer in leaves for variable in layer.variables]


class _Epochs(keras.callbacks.Callback):
    def __init__(self, descent: Descent, course: Course) -> None:
        super().__init__()
        self._descent, self._course = descent, course
        self.moving = moving_variables(descent.model)
        optimizer = descent.model.optimizer  # without a GPU's loss scaling, so that a CPU can take over
        self._state = [*self.moving, *getattr(optimizer, "inner_optimizer", optimizer).variables]
        self.kept: list[np.ndarray] = []
        if descent.checkpoint and descent.checkpoint.exists():
            self._restore(descent.checkpoint)
        elif course.continues:
            self._record(descent.validate())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        loss = float(logs["loss"])
        row = {"loss": loss, **self._descent.validate()} if math.isfinite(loss) else {"loss": math.nan}
        self._record(row)
        if self._descent.checkpoint:
            self._store(self._descent.checkpoint)
            say(self._course.describe())
        self.model.optimizer.learning_rate = self._course.learning_rate
        self.model.stop_training = self._course.finished
        deadline.check()

    def _record(self, row: Row) -> None:
        if self._course.record(row):
            self.kept = [np.array(variable.numpy()) for variable in self.moving]

    def _store(self, path: Path) -> None:
        content = io.BytesIO()
        state = [variable.numpy() for variable in self._state]
        np.savez(content, *state, *self.kept, rows=json.dumps(self._course.rows))
        files.write(path, content.getvalue())

    def _restore(self, path: Path) -> None:
        with np.load(path, allow_pickle=False) as stored:
            arrays = [stored[f"arr_{n}"] for n in range(len(stored.files) - 1)]
            for row in json.loads(stored["rows"].item()):
                self._course.record(row)
        _assign(self._state, arrays[: len(self._state)])
        self.kept = arrays[len(self._state) :]


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _penalize(layer: keras.Layer, l2: float) -> None:
    for weight in layer._trainable_variables:
        if weight.name.endswith("kernel"):
            weight.regularizer = keras.regularizers.L2(l2) if l2 and weight.trainable else None


def _optimizer(stage: Stage) -> keras.Optimizer:
    kinds = keras.optimizers
    kind = {"adam": kinds.Adam, "rmsprop": kinds.RMSprop, "sgd": kinds.SGD, "adadelta": kinds.Adadelta}[stage.optimizer]
    optimizer = kind(stage.learning_rate, **({"momentum": stage.momentum} if stage.optimizer == "sgd" else {}))
    if device().strategy:
        from ..models.replicas import SharedLossScale

        return SharedLossScale(optimizer)
    return kinds.LossScaleOptimizer(optimizer) if device().gpu else optimizer
