"""From a model to its count of multiply-accumulates."""

from math import prod

import keras
from keras import layers

from .layers.cbam import CBAM
from .layers.srn_block import SRNBlock
from .layers.transformer import SelfAttention

_KERNEL_AT_EACH_POSITION = (
    layers.Dense,
    layers.Conv1D,
    layers.Conv2D,
    layers.DepthwiseConv2D,
    layers.SeparableConv2D,
    SRNBlock,
)


def multiply_accumulates(model: keras.Model) -> int:
    """From a model to its multiply-accumulates for one case, which papers often call FLOPs."""
    return sum(map(_cost, model.layers))


def _cost(layer: layers.Layer) -> int:
    if isinstance(layer, keras.Model):
        return multiply_accumulates(layer)
    if isinstance(layer, _KERNEL_AT_EACH_POSITION):
        return _positions(layer.output) * _kernel_size(layer)
    if isinstance(layer, CBAM):
        perceptron = _kernel_size(layer.squeeze) + _kernel_size(layer.expand)
        return 2 * perceptron + _positions(layer.output) * _kernel_size(layer.spatial)
    if isinstance(layer, SelfAttention):
        return 2 * _positions(layer.output) ** 2 * layer.output.shape[-1]
    if isinstance(layer, layers.MultiHeadAttention):
        tokens = _positions(layer.output)  # as self-attention
        kernels = sum(prod(weight.shape) for weight in layer.weights if weight.name == "kernel")
        return tokens * kernels + tokens**2 * layer.num_heads * (layer.key_dim + layer.value_dim)
    return 0


def _positions(tensor: keras.KerasTensor) -> int:
    return prod(tensor.shape[1:-1])


def _kernel_size(layer: layers.Layer) -> int:
    return sum(prod(weight.shape) for weight in layer.weights if weight.name.endswith("kernel"))
