"""From uint8 pixels to what a backbone's weights expect, in stock layers."""

import numpy as np
from keras import KerasTensor, layers

from ..backbones import NORMALIZATIONS, Normalization

PREFIX = "input_"  # of these layers, which never train
_LUMA = [[0.299], [0.587], [0.114]]


def normalize(pixels: KerasTensor, normalization: Normalization, channels: int) -> KerasTensor:
    """Grey or RGB pixels as `channels` normalized channels."""
    mean, deviation = map(np.array, NORMALIZATIONS[normalization])
    if channels == 1:
        mean, deviation = mean.mean(), deviation.mean()
    x = pixels
    if pixels.shape[-1] < channels:
        x = layers.Concatenate(name=f"{PREFIX}channels")([x, x, x])
    elif pixels.shape[-1] > channels:
        x = _mix(x, np.array(_LUMA))
    elif channels == 3 and normalization == "caffe":
        x = _mix(x, np.eye(3)[::-1])
    return layers.Rescaling((1 / deviation).tolist(), (-mean / deviation).tolist(), name=f"{PREFIX}normalize")(x)


def _mix(pixels: KerasTensor, matrix: np.ndarray) -> KerasTensor:
    mix = layers.Conv2D(matrix.shape[1], 1, use_bias=False, trainable=False, name=f"{PREFIX}mix")
    x = mix(layers.Rescaling(1.0, name=f"{PREFIX}float")(pixels))
    mix.set_weights([matrix[None, None].astype(np.float32)])
    return x
