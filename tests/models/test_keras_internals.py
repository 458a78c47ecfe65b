"""A failure here means that Keras has changed a private attribute: adapt octkeras/models/keras_internals.py."""

import gc
import weakref

import keras
import numpy as np
from keras import layers

from octkeras.models import keras_internals


def test_nodes_come_in_order_with_their_arguments_and_tensors():
    x, dense = keras.Input((2,)), layers.Dense(2)
    hidden = dense(x, training=False)
    y = hidden * 3
    first, second = keras_internals.nodes(keras.Model(x, y))
    assert first.operation is dense and first.arguments.kwargs == {"training": False}
    assert first.outputs[0] is second.input_tensors[0] is second.arguments.args[0] is hidden
    assert second.arguments.args[1] == 3 and second.outputs[0] is y


def test_all_layers_reaches_nested_ones():
    dense = layers.Dense(2)
    inner = keras.Sequential([dense])
    outer = keras.Sequential([inner])
    assert keras_internals.all_layers(outer) == [outer, inner, dense]


def test_own_parameters_are_listed_while_a_layer_is_frozen():
    norm = layers.BatchNormalization(trainable=False)
    model = keras.Sequential([keras.Input((2,)), norm])
    assert [weight.name for weight in keras_internals.own_parameters(norm)] == ["gamma", "beta"]
    assert not keras_internals.own_parameters(model)


def test_a_variable_starts_with_the_array_that_it_is_given():
    with keras.StatelessScope():
        dense = layers.Dense(2)
        dense.build((None, 2))
        keras_internals.initialize_with(dense.kernel, np.eye(2))
    np.testing.assert_array_equal(dense.kernel.numpy(), np.eye(2))


def test_an_optimizer_knows_each_variable_by_its_place():
    variables, optimizer = [keras.Variable(1.0), keras.Variable(2.0)], keras.optimizers.SGD()
    optimizer.build(variables)
    assert [keras_internals.variable_index(optimizer, variable) for variable in variables] == [0, 1]


def test_a_forgotten_consumer_is_freed():
    x = keras.Input((2,))
    consumer = weakref.ref(keras.Model(x, layers.Dense(2)(x)).layers[-1])
    keras_internals.forget_consumers([x])
    gc.collect()
    assert consumer() is None
