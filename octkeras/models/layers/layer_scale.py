"""LayerScale (Touvron et al., 2021), which ConvNeXt and DINOv2 have at the end of each residual branch."""

from typing import Any

import keras

from ..onnx.layers import Graph, Value, per_channel


@keras.saving.register_keras_serializable(package="octkeras")
class LayerScale(keras.Layer):
    """Multiply each channel by a learned factor, which starts near 0."""

    def build(self, input_shape: tuple) -> None:
        self.gamma = self.add_weight((input_shape[-1],), keras.initializers.Constant(1e-5), name="gamma")

    def call(self, x: Any) -> Any:
        return keras.ops.multiply(x, self.gamma)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def to_onnx(self, graph: Graph, x: Value) -> str:
        return graph.add("Mul", x, per_channel(x, self.gamma))
