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
    """Its place among those that the optimizer was built with. `update_step` may be given one card's copy of it."""
    return optimizer._get_variable_index(variable)


def initialize_with(variable: keras.Variable, array: np.ndarray) -> None:
    """For a variable made in a `StatelessScope`, which gets its value when that scope ends."""
    variable._initializer = lambda shape, dtype: array.astype(dtype, order="C")


def forget_consumers(tensors: Sequence[keras.KerasTensor]) -> None:
    """A layer lists the calls that read its output, which would keep every model built on a shared layer alive."""
    for tensor in tensors:
        tensor._keras_history.operation._outbound_nodes.clear()
