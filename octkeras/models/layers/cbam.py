"""The convolutional block attention module (Woo et al., 2018)."""

from typing import Any

import keras
from keras import layers, ops

from . import require_counts


@keras.saving.register_keras_serializable(package="octkeras")
class CBAM(layers.Layer):
    """From maps, (batch, height, width, channels), to the same with their channels and then their positions gated.

    channels:  F' = F * sigmoid(MLP(mean over positions) + MLP(max over positions)), with one bias-free MLP
    positions: F'' = F' * sigmoid(convolution([mean over channels, max over channels]))

    Args:
        reduction: The MLP's hidden layer has so many times fewer units than there are channels.
        kernel_size: Of the convolution.

    Example:
        >>> x = CBAM()(maps)
    """

    def __init__(self, reduction: int = 16, kernel_size: int = 7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_counts("CBAM", reduction=reduction, kernel_size=kernel_size)
        self.reduction, self.kernel_size = reduction, kernel_size
        self.input_spec = keras.InputSpec(ndim=4)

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
