"""Read a weight file into a backbone's layers."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..backbones import Backbone, Normalization
from ..support.errors import UserError
from . import normalization
from .architectures import stock_graph
from .timm_config import has_variants
from .timm_names import TIMM_NAMES
from .weights import Weights

_TIMM_VARIABLES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_TIMM_CLASSIFIERS = ("classifier.", "fc.", "AuxLogits.")


def pretrained(
    backbone: Backbone, weights: Weights, stock: keras.Model | None, build: Callable[[], keras.Model]
) -> keras.Model:
    """The graph that `build` makes, holding the file's weights. A stem on one channel gets the sum of the three.

    `stock` is what `read_keras` made of the file, where it is not timm's.
    """
    with keras.StatelessScope():  # variables come to be when it ends, so none is first filled at random
        graph = build()
        weighted = weighted_layers(graph)
        if stock is None:
            values = _read_timm(backbone, weighted, weights)
        else:
            values = [stock.get_layer(layer.name).get_weights() for layer in weighted]
        stem = weighted[0].weights[0]
        if stem.shape[2] == 1:
            values[0][0] = values[0][0].sum(axis=2, keepdims=True)
        for layer, arrays in zip(weighted, values, strict=True):
            for variable, array in zip(layer.weights, arrays, strict=True):
                if tuple(variable.shape) != array.shape:
                    raise _misfit(backbone, weights.path, f"its {layer.name} is {array.shape}, not {variable.shape}")
                variable._initializer = lambda shape, dtype, array=array: array.astype(dtype, order="C")
    if not np.array_equal(stem.numpy(), values[0][0], equal_nan=True):
        raise RuntimeError(f"Keras {keras.__version__} did not take the loaded weights.")
    return graph


def weighted_layers(model: keras.Model) -> list[layers.Layer]:
    """The layers that have weights to learn, from the stem on."""
    return [layer for layer in model.layers if layer.weights and not layer.name.startswith(normalization.PREFIX)]


def _read_timm(backbone: Backbone, weighted: Sequence[layers.Layer], weights: Weights) -> list[list[np.ndarray]]:
    path = weights.path
    if backbone.name not in TIMM_NAMES:
        raise UserError(f"{backbone.name} cannot take timm's weights, such as '{path}'. Give a Keras .h5 file for it.")
    try:
        tensors = load_file(path)
    except (SafetensorError, TypeError) as error:
        raise _misfit(backbone, path, f"it cannot be read as safetensors ({error})") from None
    counts = [int(array) for key, array in tensors.items() if key.endswith("num_batches_tracked")]
    # PyTorch counts the batches that it trains on, so a count of none shows weights that were trained elsewhere.
    if has_variants(backbone) and weights.timm and not weights.timm.ported and counts and not any(counts):
        raise UserError(
            f"'{path}' was not trained in PyTorch, so it seems to be a tf_efficientnet, but its config.json names "
            "efficientnet. Put the config.json that was published with it in that one's place."
        )
    values = []
    for layer in weighted:
        prefix = TIMM_NAMES[backbone.name](layer.name)
        keys = [f"{prefix}.{_TIMM_VARIABLES[variable.name]}" for variable in layer.weights]
        if missing := [key for key in keys if key not in tensors]:
            raise _misfit(backbone, path, f"it lacks {missing[0]}")
        axes = (2, 3, 0, 1) if isinstance(layer, layers.DepthwiseConv2D) else (2, 3, 1, 0)
        values.append([array.transpose(axes) if array.ndim == 4 else array for array in map(tensors.pop, keys)])
    for key in tensors:  # a deeper network of the same family holds every tensor of a shallower one
        if not key.startswith(_TIMM_CLASSIFIERS) and not key.endswith("num_batches_tracked"):
            raise _misfit(backbone, path, f"it also holds {key}")
    return values


def read_keras(backbone: Backbone, path: Path) -> keras.Model:
    """Keras's files go by the position of a layer, so they load only into the very network that they came from."""
    stock = stock_graph(backbone.name, (*backbone.size, 3))
    try:
        with warnings.catch_warnings(action="ignore"):  # one warning a layer, before the error
            stock.load_weights(path)
    except (OSError, ValueError, KeyError):
        raise _misfit(backbone, path, "Keras cannot load it into that network without its classifier") from None
    return stock


def keras_normalization(backbone: Backbone, stock: keras.Model) -> Normalization:
    """What the weights in a Keras file expect. EfficientNet's say whether they began as ImageNet's, or on 0..1."""
    if any(isinstance(layer, layers.Normalization) and not layer.get_weights()[0].any() for layer in stock.layers):
        return "unit"
    return backbone.keras_normalization or backbone.normalization


def _misfit(backbone: Backbone, path: Path, reason: str) -> UserError:
    return UserError(
        f"The weights in '{path}' do not fit {backbone.name}: {reason}. "
        "Give the file of this backbone, or name the backbone that the file belongs to."
    )
