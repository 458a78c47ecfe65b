"""From uint8 pixels to what a backbone's weights expect, in stock layers."""

from typing import Any, Literal

Normalization = Literal["imagenet", "caffe", "symmetric", "unit", "raw"]

# The mean and deviation of each channel, on pixels of 0..255. Caffe's channels are blue, green, red.
NORMALIZATIONS: dict[Normalization, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": ((103.939, 116.779, 123.68), (1, 1, 1)),
    "symmetric": ((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "unit": ((0, 0, 0), (255, 255, 255)),
    "raw": ((0, 0, 0), (1, 1, 1)),
}

_PREFIX = "input_"  # of these layers' names, in stored models too
_LUMA = [[0.299], [0.587], [0.114]]


def normalize(pixels: Any, normalization: Normalization, channels: int) -> Any:
    """Grey or RGB pixels as `channels` normalized channels."""
    import numpy as np
    from keras import layers

    mean, deviation = map(np.array, NORMALIZATIONS[normalization])
    if channels == 1:
        mean, deviation = mean.mean(), deviation.mean()
    x = pixels
    if pixels.shape[-1] < channels:
        x = layers.Concatenate(name=f"{_PREFIX}channels")([x, x, x])
    elif pixels.shape[-1] > channels:
        x = _mix(x, np.array(_LUMA))
    elif channels == 3 and normalization == "caffe":
        x = _mix(x, np.eye(3)[::-1])
    return layers.Rescaling((1 / deviation).tolist(), (-mean / deviation).tolist(), name=f"{_PREFIX}normalize")(x)


def is_normalizing(layer: Any) -> bool:
    """Whether `normalize` made this layer. Those never train."""
    return layer.name.startswith(_PREFIX)


def _mix(pixels: Any, matrix: Any) -> Any:
    from keras import layers

    mix = layers.Conv2D(matrix.shape[1], 1, use_bias=False, trainable=False, name=f"{_PREFIX}mix")
    x = mix(layers.Rescaling(1.0, name=f"{_PREFIX}float")(pixels))
    mix.set_weights([matrix[None, None].astype("float32")])
    return x
