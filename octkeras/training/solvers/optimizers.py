"""A stage's optimizer: Keras's own, with a warm-up and smaller rates for earlier layers."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ...models.devices import device
from ...models.keras_internals import all_layers, variable_index
from ...recipe import NO_BATCH_NORM_DIVISOR, OPTIMIZER_NAMES, Stage


def optimizer_for(stage: Stage, steps_per_epoch: int = 1, shares: Sequence[float] = ()) -> keras.Optimizer:
    """A stage's optimizer. `shares` of the learning rate are one for each trainable variable, if they differ."""
    kind = getattr(keras.optimizers, OPTIMIZER_NAMES[stage.optimizer])
    if stage.schedule.warmup or shares:
        kind = _scaled(kind, stage.schedule.warmup * stage.epochs * steps_per_epoch, shares)
    optimizer = kind(stage.learning_rate, **({"momentum": stage.momentum} if stage.optimizer == "sgd" else {}))
    if device().strategy:
        from ...models.replicas import SharedLossScale

        return SharedLossScale(optimizer)
    return keras.optimizers.LossScaleOptimizer(optimizer) if device().gpu else optimizer


def layer_shares(model: keras.Model, head: keras.Model, stage: Stage) -> list[float]:
    """The share of the learning rate for each trainable variable of `model`; empty if all get the whole.

    Along each branch it grows by equal factors, from `layer_decay` towards 1. The head's is 1.
    """
    if stage.layer_decay == 1 and not stage.weight_scale:
        return []
    shares: dict[int, float] = {}
    for branch in model.layers:
        variables = [] if branch is head else branch.trainable_variables
        growing = np.geomspace(stage.layer_decay, 1, len(variables), endpoint=False)
        size = _relative_size(branch, variables, stage.weight_scale)
        shares.update(zip(map(id, variables), growing * size, strict=True))
    return [float(shares.get(id(variable), 1)) for variable in model.trainable_variables]


def _relative_size(branch: keras.Layer, variables: Sequence[keras.Variable], scale: float | None) -> float:
    """The size of a branch's kernels over `scale`. Adam's steps ignore it, and it differs tenfold among backbones."""
    kernels = [variable for variable in variables if variable.name.endswith("kernel")]
    if not scale or not kernels:
        return 1
    sizes = [np.sqrt(np.mean(kernel.numpy() ** 2)) for kernel in kernels]
    has_batch_norm = any(isinstance(layer, keras.layers.BatchNormalization) for layer in all_layers(branch))
    return float(np.median(sizes)) / scale / (1 if has_batch_norm else NO_BATCH_NORM_DIVISOR)


def _scaled(kind: Any, warmup_steps: float, shares: Sequence[float]) -> Any:
    """The optimizer class with shares and a warm-up, which follows the count of steps that a checkpoint holds."""

    class Scaled(kind):
        def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
            warmed = ops.minimum(ops.cast(self.iterations + 1, "float32") / max(warmup_steps, 1), 1)
            share = shares[variable_index(self, variable)] if shares else 1
            super().update_step(gradient, variable, warmed * share * learning_rate)

    return Scaled
