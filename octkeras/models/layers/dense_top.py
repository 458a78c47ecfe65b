"""A DenseNet's top, with no gradient spent on the channels that its frozen front made.

Each of its units reads all the channels before it, nine in ten of which come from the front. Once they are
concatenated with the rest, the backward pass computes their gradient in every unit and then throws it away.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import layers, ops

from .rewritten import Rewritten, scale_and_offset

_CHANNELWISE = layers.Activation | layers.Cropping2D | layers.GlobalAveragePooling2D | layers.GlobalMaxPooling2D


@dataclass(frozen=True)
class _Halves:
    """A concatenation that is put off: the channels from the frozen front, and those from layers that train."""

    frozen: Any
    learned: Any


class DenseTop(Rewritten):
    """From a DenseNet's top, to a layer with the same output that keeps frozen and trained channels apart."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return _joined(self.by_steps(inputs, partial(_step, keras.tree.flatten(inputs)), training))


def _step(given: list[Any], layer: keras.Operation, *arguments: Any, **options: Any) -> Any:
    x = arguments[0]
    if isinstance(layer, layers.Concatenate) and len(layer.output.shape) == 4:  # of maps, and not of pooled features
        earlier, new = x
        if isinstance(earlier, _Halves):
            return _Halves(earlier.frozen, layer([earlier.learned, new]))
        if any(earlier is tensor for tensor in given):
            return _Halves(earlier, new)
    if isinstance(x, _Halves):
        front, rest = slice(x.frozen.shape[-1]), slice(x.frozen.shape[-1], None)
        if isinstance(layer, _CHANNELWISE):
            return _Halves(layer(x.frozen), layer(x.learned))
        if isinstance(layer, layers.BatchNormalization) and not layer.trainable:
            return _Halves(ops.stop_gradient(_normalized(layer, x.frozen, front)), _normalized(layer, x.learned, rest))
        if isinstance(layer, layers.Conv2D):  # 1x1, with no bias
            kernel = layer.kernel[0, 0]
            return ops.tensordot(x.frozen, kernel[front], 1) + ops.tensordot(x.learned, kernel[rest], 1)
    return layer(*keras.tree.map_structure(_joined, arguments), **options)


def _normalized(layer: layers.BatchNormalization, x: Any, channels: slice) -> Any:
    scale, offset = scale_and_offset(layer)
    return x * scale[channels] + offset[channels]


def _joined(x: Any) -> Any:
    return ops.concatenate([x.frozen, x.learned], axis=-1) if isinstance(x, _Halves) else x
