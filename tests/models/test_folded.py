import keras
import numpy as np
import pytest
import tensorflow as tf
from gradients import features_and_gradients, with_random_weights
from keras import layers

from octkeras.models.builders import build_branch, set_trainable
from octkeras.models.layers.folded import Folded
from octkeras.recipe import Branch, Stage
from octkeras.training.solvers.gradient_descent import changing_variables

PIXELS = np.random.default_rng(0).integers(256, size=(5, 32, 32, 1), dtype=np.uint8)


def every_case():
    pixels = keras.Input(PIXELS.shape[1:], dtype="uint8")
    x = layers.BatchNormalization(scale=False)(layers.Conv2D(4, 3, strides=2)(layers.Rescaling(1 / 255)(pixels)))
    x = layers.AveragePooling2D(2, padding="same")(layers.Conv2D(4, 1)(x))
    x = layers.AveragePooling2D(2)(layers.Conv2D(4, 3, padding="same")(x))
    x = layers.BatchNormalization()(layers.Conv2D(4, 1, activation="tanh")(x))
    read_twice = layers.Conv2D(4, 1, use_bias=False)(x)
    x = layers.Add()([read_twice, layers.BatchNormalization(center=False)(read_twice)])
    return keras.Model(pixels, layers.Conv2D(2, 1)(x))


@pytest.mark.parametrize(("name", "batch_norm"), [(None, "frozen"), (None, "train"), ("resnet18", "frozen")])
def test_features_and_gradients_are_those_of_the_branch(name, batch_norm):
    branch = Branch(backbone="resnet18", size=32)
    plain = with_random_weights(build_branch(branch, "branch_0", None, 0) if name else every_case())
    set_trainable(plain, branch, Stage(trainable="all", batch_norm=batch_norm))
    folded = keras.Model(plain.input, Folded(plain)(plain.input))
    for ours, theirs in zip(*(features_and_gradients(model, PIXELS) for model in (folded, plain)), strict=True):
        assert np.abs(ours - theirs).max() < 1e-3 * max(np.abs(theirs).max(), 1)
    in_checkpoint = [changing_variables(keras.Model(plain.input, each(plain.input))) for each in (folded, plain)]
    assert all(ours is theirs for ours, theirs in zip(*in_checkpoint, strict=True))


def test_a_frozen_batch_norm_leaves_the_graph_and_the_average_comes_first():
    plain = every_case()
    set_trainable(plain, Branch(), Stage(trainable="all"))

    def computed(model, kind):
        graph = tf.function(lambda: model(PIXELS), autograph=False).get_concrete_function().graph
        return [op.outputs[0].shape for op in graph.get_operations() if op.type == kind]

    assert [computed(model, "Conv2D")[1][1] for model in (plain, Folded(plain))] == [15, 8]
    scaled_maps = [
        sum(shape[:1] == [len(PIXELS)] for shape in computed(model, "Mul")) for model in (plain, Folded(plain))
    ]
    assert scaled_maps[0] - scaled_maps[1] == 2


def test_dropout_acts_in_training_alone():
    pixels = keras.Input(PIXELS.shape[1:])
    folded = Folded(keras.Model(pixels, layers.Dropout(0.5, seed=0)(pixels)))
    ones = np.ones(PIXELS.shape, np.float32)
    assert np.min(folded(ones, training=True)) == 0 and np.min(folded(ones, training=False)) == 1
