"""Every use of Keras's private attributes. tests/models/test_keras_internals.py fails when one of them changes."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np


def nodes(model: keras.Model) -> list[Any]:
    """Every call of a layer or an operation, each after those that feed it.

    A node has an `operation`, `arguments.args`, `arguments.kwargs`, `input_tensors` and `outputs`.
    """
    by_depth = model._nodes_by_depth
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth] if not node.is_input]


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer itself, then those inside it at any depth."""
    return layer._flatten_layers()


def own_parameters(layer: keras.Layer) -> list[keras.Variable]:
    """The weights that have a gradient unless the layer is frozen, without those of the layers inside it."""
    return layer._trainable_variables


def variable_index(optimizer: keras.Optimizer, variable: Any) -> int:
    """A variable's position among the optimizer's. `update_step` may be given one card's copy of it."""
    return optimizer._get_variable_index(variable)


def initialize_with(variable: keras.Variable, array: np.ndarray) -> None:
    """Make `array` the value that a variable gets when the `StatelessScope` that it was made in ends."""
    variable._initializer = lambda shape, dtype: array.astype(dtype, order="C")


def forget_consumers(tensors: Sequence[keras.KerasTensor]) -> None:
    """Make these tensors' layers forget the calls that read them, which would keep every model built on them alive."""
    for tensor in tensors:
        tensor._keras_history.operation._outbound_nodes.clear()
