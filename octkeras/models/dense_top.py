"""A DenseNet's top, with no gradient spent on the channels that its frozen front made.

Each of its units reads all the channels before it, nine in ten of which come from the front. Once they are
concatenated with the rest, the backward pass computes their gradient in every unit and then throws it away.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import layers, ops

from .architectures import replay

DENSENETS = ("densenet121", "densenet201")
_CHANNELWISE = layers.Activation | layers.Cropping2D | layers.GlobalAveragePooling2D | layers.GlobalMaxPooling2D


@dataclass(frozen=True)
class _Apart:
    """Stands for the concatenation of these two."""

    frozen: Any
    learned: Any


class DenseTop(keras.Layer):
    """Computes what `top` does, with its weights, in float32."""

    def __init__(self, top: keras.Model) -> None:
        super().__init__()
        self.top = top
        self.built = True

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.top.outputs[0].shape)

    def call(self, inputs: Any) -> Any:
        return _joined(replay(self.top, inputs, partial(_step, keras.tree.flatten(inputs))))


def _step(given: list[Any], layer: keras.Operation, *arguments: Any, **options: Any) -> Any:
    x = arguments[0]
    if isinstance(layer, layers.Concatenate) and layer.name.endswith("_concat"):
        earlier, new = x
        if isinstance(earlier, _Apart):
            return _Apart(earlier.frozen, layer([earlier.learned, new]))
        if any(earlier is tensor for tensor in given):
            return _Apart(earlier, new)
    if isinstance(x, _Apart):
        front, rest = slice(x.frozen.shape[-1]), slice(x.frozen.shape[-1], None)
        if isinstance(layer, _CHANNELWISE):
            return _Apart(layer(x.frozen), layer(x.learned))
        if isinstance(layer, layers.BatchNormalization) and not layer.trainable:
            return _Apart(ops.stop_gradient(_normalized(layer, x.frozen, front)), _normalized(layer, x.learned, rest))
        if isinstance(layer, layers.Conv2D):  # 1x1, with no bias
            kernel = layer.kernel[0, 0]
            return ops.tensordot(x.frozen, kernel[front], 1) + ops.tensordot(x.learned, kernel[rest], 1)
    return layer(*keras.tree.map_structure(_joined, arguments), **options)


def _normalized(layer: layers.BatchNormalization, x: Any, channels: slice) -> Any:
    scale = layer.gamma * ops.rsqrt(layer.moving_variance + layer.epsilon)
    return x * scale[channels] + (layer.beta - layer.moving_mean * scale)[channels]


def _joined(x: Any) -> Any:
    return ops.concatenate([x.frozen, x.learned], axis=-1) if isinstance(x, _Apart) else x
