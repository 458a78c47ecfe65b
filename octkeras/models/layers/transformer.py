"""The two layers of a vision transformer (Dosovitskiy et al., 2021) that are not stock layers."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ..onnx.layers import Graph, Value, channels_last


@keras.saving.register_keras_serializable(package="octkeras")
class Tokens(keras.Layer):
    """From a map of patches (batch, rows, columns, width) to tokens (batch, leading + rows * columns, width).

    Each patch gets its position's embedding. The `leading` tokens, the class token and any registers, are learned.
    """

    def __init__(self, leading: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leading = leading

    def build(self, input_shape: tuple) -> None:
        _, rows, columns, width = input_shape
        self.learned = self.add_weight((self.leading, width), "truncated_normal", name="learned")
        self.positions = self.add_weight((rows * columns, width), "truncated_normal", name="positions")

    def call(self, x: Any) -> Any:
        patches = ops.add(ops.reshape(x, (-1, *self.positions.shape)), self.positions)
        # Padding and adding joins the two without the size of the batch, which an exported graph does not know.
        padded = ops.pad(patches, ((0, 0), (self.leading, 0), (0, 0)))
        return ops.add(padded, ops.pad(self.learned, ((0, self.positions.shape[0]), (0, 0))))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, rows, columns, width = input_shape
        return batch, self.leading + rows * columns, width

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "leading": self.leading}

    def to_onnx(self, graph: Graph, x: Value) -> str:
        patches = graph.add("Reshape", channels_last(graph, x), [-1, *self.positions.shape])
        padded = graph.add("Pad", patches, [0, self.leading, 0, 0, 0, 0])
        return graph.add("Add", padded, np.vstack([self.learned.numpy(), self.positions.numpy()]))


@keras.saving.register_keras_serializable(package="octkeras")
class SelfAttention(keras.Layer):
    """softmax(Q K' / sqrt(d)) V in each head, from (batch, tokens, 3 * width) to (batch, tokens, width).

    The input holds all queries, then all keys, then all values. Dense layers before and after hold the weights.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def call(self, x: Any) -> Any:
        _, tokens, width = self.compute_output_shape(x.shape)
        depth = width // self.heads
        query, key, value = (ops.reshape(part, (-1, tokens, self.heads, depth)) for part in ops.split(x, 3, axis=-1))
        query = ops.multiply(query, depth**-0.5)  # before the product, which could overflow float16
        scores = ops.matmul(ops.transpose(query, (0, 2, 1, 3)), ops.transpose(key, (0, 2, 3, 1)))
        mixed = ops.matmul(ops.softmax(scores), ops.transpose(value, (0, 2, 1, 3)))
        return ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (-1, tokens, width))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, tokens, channels = input_shape
        return batch, tokens, channels // 3

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "heads": self.heads}

    def to_onnx(self, graph: Graph, x: Value) -> str:
        _, tokens, width = self.compute_output_shape(x.shape)
        depth = width // self.heads

        def part(index: int, order: list[int]) -> str:
            channels = graph.add("Slice", x, [index * width], [(index + 1) * width], [2])
            return graph.add("Transpose", graph.add("Reshape", channels, [-1, tokens, self.heads, depth]), perm=order)

        scores = graph.add("MatMul", graph.add("Mul", part(0, [0, 2, 1, 3]), depth**-0.5), part(1, [0, 2, 3, 1]))
        mixed = graph.add("MatMul", graph.add("Softmax", scores, axis=-1), part(2, [0, 2, 1, 3]))
        return graph.add("Reshape", graph.add("Transpose", mixed, perm=[0, 2, 1, 3]), [-1, tokens, width])
