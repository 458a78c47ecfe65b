"""A branch with less to compute in each training step, and the same weights, features and gradients.

A frozen BatchNorm after a convolution scales its kernel, and not its far larger output. An average after a 1x1
convolution comes before it, and leaves it a quarter of the pixels.
"""

from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, ops

from .rewritten import Rewritten, scale_and_offset


@dataclass(frozen=True)
class _Pending:
    """A convolution that is put off until the layer after it is known."""

    convolution: layers.Conv2D
    inputs: Any


class Folded(Rewritten):
    """From a branch, to a layer with the same output that folds frozen BatchNorm into the convolutions."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return _computed(self.by_steps(inputs, _step, training))


def _step(layer: keras.Operation, *arguments: Any, **options: Any) -> Any:
    x = arguments[0]
    if isinstance(x, _Pending):
        convolution = x.convolution
        if isinstance(layer, layers.BatchNormalization) and not layer.trainable:
            return _normalized(convolution, x.inputs, layer)
        if isinstance(layer, layers.AveragePooling2D) and convolution.kernel_size == convolution.strides == (1, 1):
            return convolution(layer(x.inputs))
    arguments = keras.tree.map_structure(_computed, arguments)
    if isinstance(layer, layers.Conv2D) and layer.activation is keras.activations.linear:
        return _Pending(layer, arguments[0])
    return layer(*arguments, **options)


def _normalized(convolution: layers.Conv2D, x: Any, norm: layers.BatchNormalization) -> Any:
    scale, offset = scale_and_offset(norm)
    if convolution.use_bias:
        offset += convolution.bias * scale
    return ops.add(convolution.convolution_op(x, convolution.kernel * scale), offset)


def _computed(x: Any) -> Any:
    return x.convolution(x.inputs) if isinstance(x, _Pending) else x
