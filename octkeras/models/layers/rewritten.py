"""The base of the layers that compute a model's output, from its weights, with less arithmetic."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from ..graph import walk


class Rewritten(keras.Layer):
    """From a model of one output, to a layer that stands in for it while it trains. It is never stored."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.model = model
        self.built = True

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.model.outputs[0].shape)

    def by_steps(self, inputs: Any, step: Callable[..., Any], training: bool | None) -> Any:
        """The model's output for `inputs`, with `step(layer, *arguments)` in place of each call of a layer."""

        def in_this_mode(layer: keras.Operation, *arguments: Any, **options: Any) -> Any:
            if "training" in options:  # as it was when the model was built
                options["training"] = training
            return step(layer, *arguments, **options)

        return walk(self.model, inputs, in_this_mode)


def scale_and_offset(norm: layers.BatchNormalization) -> tuple[Any, Any]:
    """From a frozen BatchNorm to what it multiplies each channel by, and what it then adds."""
    scale = (norm.gamma if norm.scale else 1) * ops.rsqrt(norm.moving_variance + norm.epsilon)
    return scale, (norm.beta if norm.center else 0) - norm.moving_mean * scale
