"""The convolutional block attention module (Woo et al., 2018)."""

from typing import Any

import keras
from keras import layers, ops


@keras.saving.register_keras_serializable(package="octkeras")
class CBAM(layers.Layer):
    """Gate the channels of a map, then its positions.

    channels:  F' = F * sigmoid(MLP(mean over positions) + MLP(max over positions)), with one bias-free MLP
    positions: F'' = F' * sigmoid(convolution([mean over channels, max over channels]))
    """

    def __init__(self, reduction: int = 16, kernel_size: int = 7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduction, self.kernel_size = reduction, kernel_size

    def build(self, input_shape: tuple) -> None:
        channels = input_shape[-1]
        hidden = max(channels // self.reduction, 1)
        shared = {"use_bias": False, "dtype": self.dtype_policy}
        self.squeeze = layers.Dense(hidden, activation="relu", name="squeeze", **shared)
        self.expand = layers.Dense(channels, name="expand", **shared)
        self.spatial = layers.Conv2D(1, self.kernel_size, padding="same", name="spatial", **shared)
        self.squeeze.build((None, channels))
        self.expand.build((None, hidden))
        self.spatial.build((*input_shape[:-1], 2))

    def call(self, x: Any) -> Any:
        mean, peak = ops.mean(x, axis=(1, 2), keepdims=True), ops.max(x, axis=(1, 2), keepdims=True)
        gate = ops.sigmoid(self.expand(self.squeeze(mean)) + self.expand(self.squeeze(peak)))
        x = ops.multiply(x, gate)
        summary = ops.concatenate([ops.mean(x, axis=-1, keepdims=True), ops.max(x, axis=-1, keepdims=True)], axis=-1)
        return ops.multiply(x, ops.sigmoid(self.spatial(summary)))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reduction": self.reduction, "kernel_size": self.kernel_size}
