"""Walking and cutting a functional model."""

from collections.abc import Sequence
from typing import Any

import keras


def nodes(model: keras.Model) -> list[Any]:
    """Every call of a layer, each after those that feed it. Keras has no public way to list them."""
    by_depth = model._nodes_by_depth
    return [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth] if not node.is_input]


def frontier(model: keras.Model) -> list[keras.KerasTensor]:
    """The last tensors that depend on no trainable weight. All that training needs of the layers before them."""
    moving: set[int] = set()
    edge: dict[int, keras.KerasTensor] = {}
    for node in nodes(model):
        if getattr(node.operation, "trainable_weights", None) or any(id(x) in moving for x in node.input_tensors):
            moving.update(map(id, node.outputs))
            edge.update((id(x), x) for x in node.input_tensors if id(x) not in moving)
    return list(edge.values()) or list(model.outputs)


def call(model: keras.Model, inputs: Sequence[Any], **options: Any) -> Any:
    """Keras wants a single input bare, and several in a list."""
    return model(bare(inputs), **options)


def bare(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else list(tensors)
