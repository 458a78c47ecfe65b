"""From a backbone and a weight file, to a Keras model with those weights."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..recipe import Branch
from ..support.errors import UserError
from .backbones.backbone import Backbone
from .backbones.normalization import is_normalizing, normalize
from .keras_internals import initialize_with
from .weight_files import shapes_in
from .weights import Weights


def backbone_model(
    backbone: Backbone, branch: Branch, pixels: keras.KerasTensor, weights: Weights | None
) -> keras.Model:
    """From a backbone and its weights, to a model from uint8 `pixels` to its feature maps.

    The file decides the normalization, and whether the graph has timm's layout or Keras's.
    """
    if weights and weights.from_timm:
        backbone = backbone.shaped_like(weights.path, shapes_in(weights.path))
    stock = _read_keras(backbone, weights.path) if weights and not weights.from_timm else None
    timm = weights.timm if weights else None
    expected = backbone.keras_normalization(stock) if stock else backbone.normalization
    if timm and timm.normalization:
        expected = timm.normalization
    x = normalize(pixels, branch.normalization or expected, 1 if branch.single_channel else 3)
    keras_layout = stock is not None or bool(timm and timm.ported)
    if weights is None:
        return keras.Model(pixels, backbone.build(x, keras_layout))
    with keras.StatelessScope():  # variables are created when it ends, so none is first filled at random
        model = keras.Model(pixels, backbone.build(x, keras_layout))
        layers = [layer for layer in model.layers if layer.weights and not is_normalizing(layer)]
        if stock:
            values = [stock.get_layer(layer.name).get_weights() for layer in layers]
        else:
            values = _read_timm(backbone, layers, weights)
        if branch.single_channel:
            values[0][0] = values[0][0].sum(axis=2, keepdims=True)
        for layer, arrays in zip(layers, values, strict=True):
            for variable, array in zip(layer.weights, arrays, strict=True):
                if tuple(variable.shape) != array.shape:
                    raise backbone.mismatch(weights.path, f"its {layer.name} is {array.shape}, not {variable.shape}")
                initialize_with(variable, array)
    if not np.array_equal(layers[0].weights[0].numpy(), values[0][0], equal_nan=True):
        raise RuntimeError(f"Keras {keras.__version__} did not take the loaded weights.")
    return model


def _read_timm(backbone: Backbone, layers: Sequence[keras.Layer], weights: Weights) -> list[list[np.ndarray]]:
    path = weights.path
    if not backbone.timm:
        raise UserError(f"{backbone.name} cannot take timm's weights, such as '{path}'. Give a Keras .h5 file for it.")
    try:
        tensors = {backbone.timm_key(key): array for key, array in load_file(path).items()}
    except (SafetensorError, TypeError) as error:
        raise backbone.mismatch(path, f"it cannot be read as safetensors ({error})") from None
    if weights.timm:
        backbone.check_timm_file(path, tensors, weights.timm.ported)
    taken = set()

    def take(key: str) -> np.ndarray:
        if key not in tensors:
            raise backbone.mismatch(path, f"it lacks {key}")
        taken.add(key)
        return tensors[key]

    values = [backbone.from_timm(layer, take) for layer in layers]
    for key in tensors:  # a deeper network of the same family holds every tensor of a shallower one
        if key not in taken and not key.startswith(backbone.timm_unused) and not key.endswith("num_batches_tracked"):
            raise backbone.mismatch(path, f"it also holds {key}")
    return values


def _read_keras(backbone: Backbone, path: Path) -> keras.Model:
    """Keras's files go by the position of a layer, so they load only into the very network that they came from."""
    stock = backbone.stock_model((*backbone.size, 3))
    try:
        with warnings.catch_warnings(action="ignore"):  # one warning a layer, before the error
            stock.load_weights(path)
    except (OSError, ValueError, KeyError):
        raise backbone.mismatch(path, "Keras cannot load it into that network without its classifier") from None
    return stock
