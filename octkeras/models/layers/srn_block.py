"""The block of the small residual networks of the MS-SRN paper."""

from typing import Any

import keras
from keras import layers, ops

from . import BN_EPSILON, BN_MOMENTUM, require_counts


@keras.saving.register_keras_serializable(package="octkeras")
class SRNBlock(layers.Layer):
    """From a map to one of `filters` channels, by `depth` times a 3x3 convolution, BatchNorm and ReLU.

    The shortcut joins before the last ReLU. Where the width changes, it is a 1x1 convolution and BatchNorm.

    Args:
        filters: The channels that come out. The height and the width stay.
        depth: How many convolutions it has.
        shortcut: Whether the input is added. Without, it is a block of the paper's plain network.

    Example:
        >>> x = SRNBlock(64, depth=3)(maps)
    """

    def __init__(self, filters: int, depth: int = 2, shortcut: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_counts("SRNBlock", filters=filters, depth=depth)
        self.filters, self.depth, self.shortcut = filters, depth, shortcut
        self.input_spec = keras.InputSpec(ndim=4)
        self.convolutions = [self._convolution(3, f"conv{index}") for index in range(depth)]
        self.norms = [self._norm(f"bn{index}") for index in range(depth)]

    def _convolution(self, size: int, name: str) -> layers.Conv2D:
        return layers.Conv2D(
            self.filters,
            size,
            padding="same",
            use_bias=False,
            kernel_initializer="he_normal",
            dtype=self.dtype_policy,
            name=name,
        )

    def _norm(self, name: str) -> layers.BatchNormalization:
        return layers.BatchNormalization(momentum=BN_MOMENTUM, epsilon=BN_EPSILON, dtype=self.dtype_policy, name=name)

    def build(self, input_shape: tuple) -> None:
        output_shape = self.compute_output_shape(input_shape)
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            convolution.build(output_shape if index else input_shape)
            norm.build(output_shape)
        self.projects = self.shortcut and input_shape[-1] != self.filters
        if self.projects:
            self.shortcut_convolution = self._convolution(1, "shortcut_conv")
            self.shortcut_norm = self._norm("shortcut_bn")
            self.shortcut_convolution.build(input_shape)
            self.shortcut_norm.build(output_shape)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        x = inputs
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            x = norm(convolution(ops.relu(x) if index else x), training=training)
        if self.projects:
            x = ops.add(x, self.shortcut_norm(self.shortcut_convolution(inputs), training=training))
        elif self.shortcut:
            x = ops.add(x, inputs)
        return ops.relu(x)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:-1], self.filters)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters, "depth": self.depth, "shortcut": self.shortcut}
