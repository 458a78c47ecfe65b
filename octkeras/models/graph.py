"""Walking, splitting and copying a functional model."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras

from .keras_internals import all_layers, forget_consumers, nodes, own_parameters


def walk(model: keras.Model, inputs: Any, step: Callable[..., Any]) -> Any:
    """Run a model on `inputs`, with `step(layer, *arguments)` in place of each call of a layer."""
    if isinstance(model, keras.Sequential):
        for layer in model.layers:
            inputs = step(layer, inputs)
        return inputs
    values = dict(zip(map(id, model.inputs), keras.tree.flatten(inputs), strict=True))
    _run(nodes(model), values, step)
    return keras.tree.pack_sequence_as(model.output, [values[id(y)] for y in model.outputs])


def nodes_from(model: keras.Model, trained: Collection[keras.Layer]) -> list[Any]:
    """The nodes whose output changes when these layers train."""
    learning = {id(layer) for layer in trained if any(map(own_parameters, all_layers(layer)))}
    found, changing = [], set[int]()
    for node in nodes(model):
        if id(node.operation) in learning or any(id(x) in changing for x in node.input_tensors):
            found.append(node)
            changing.update(map(id, node.outputs))
    return found


def inputs_of(part: Sequence[Any]) -> list[keras.KerasTensor]:
    """The tensors that some nodes read, and that none of them makes."""
    made = {id(x) for node in part for x in node.outputs}
    return list({id(x): x for node in part for x in node.input_tensors if id(x) not in made}.values())


def with_copies(model: keras.Model, last_nodes: Sequence[Any]) -> keras.Model:
    """A model that has its own copy of the layers in `last_nodes`, and shares those before them."""
    values: dict[int, Any] = {}
    _run(last_nodes, values, copying_step(lambda layer: {"name": layer.name}))
    forget_consumers(inputs_of(last_nodes))
    return keras.Model(model.inputs[0], values[id(model.outputs[0])], name=model.name)


def copying_step(changes: Callable[[Any], dict[str, Any]]) -> Callable[..., Any]:
    """A step for `walk` that calls a copy of each layer, with its weights and with `changes(layer)` to its settings."""
    copies: dict[int, Any] = {}

    def step(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if id(layer) in copies:
            return copies[id(layer)](*args, **kwargs)
        copy = copies[id(layer)] = copy_of(layer, **changes(layer))
        output = copy(*args, **kwargs)
        if isinstance(layer, keras.Layer):
            copy.set_weights(layer.get_weights())
        if isinstance(copy, keras.layers.Normalization):
            copy.finalize_state()
        return output

    return step


def copy_of(layer: Any, name: str | None = None, **changes: Any) -> Any:
    """An unbuilt layer or operation with the same settings, but for `changes`."""
    copy = type(layer).from_config({**layer.get_config(), **changes})
    copy.name = name or layer.name  # not every operation takes a name
    return copy


def call(model: keras.Model, inputs: Sequence[Any], **options: Any) -> Any:
    """A model's output for a list of its inputs, however many they are."""
    return model(single_or_list(inputs), **options)


def single_or_list(tensors: Sequence[Any]) -> Any:
    """The only tensor, or else a list of them, as Keras wants a model's inputs."""
    return tensors[0] if len(tensors) == 1 else list(tensors)


def _run(part: Sequence[Any], values: dict[int, Any], step: Callable[..., Any]) -> None:
    """Add each node's outputs to `values`, which go by the id of the graph's tensor."""
    for node in part:
        given = node.arguments.args, node.arguments.kwargs
        args, kwargs = keras.tree.map_structure(lambda x: values.get(id(x), x), given)
        outputs = keras.tree.flatten(step(node.operation, *args, **kwargs))
        values.update(zip(map(id, node.outputs), outputs, strict=True))
