import keras
import numpy as np
import pytest
import tensorflow as tf
from gradients import features_and_gradients, with_random_weights

from octkeras.models.backbones.registry import backbone_named
from octkeras.models.builders import build_branch, set_trainable
from octkeras.models.graph import single_or_list
from octkeras.models.layers.dense_top import DenseTop
from octkeras.recipe import Stage, load_recipe
from octkeras.training.solvers.gradient_descent import changing_variables
from octkeras.training.unfrozen import Fronts


@pytest.fixture(scope="module", params=["none", "cbam"])
def densenet(request, tmp_path_factory):
    """A branch, its model, the top that training uses, and the plain top that it stands for."""
    settings = {
        "branches.0.backbone": "densenet121",
        "branches.0.size": [64, 96],
        "branches.0.attention": request.param,
    }
    recipe = load_recipe("default").with_settings(settings)
    (branch,), cache = recipe.branches, tmp_path_factory.mktemp("cache")
    model = with_random_weights(build_branch(branch, "branch_0", None, 0))
    plain = keras.Model(Fronts({}, cache).of(recipe, branch, model, "top").tensors, model.outputs[0])
    return branch, model, backbone_named(branch.backbone).faster_top(plain), plain


@pytest.mark.parametrize("batch_norm", ["frozen", "train"])
def test_features_and_gradients_are_those_of_the_plain_top(densenet, batch_norm):
    branch, model, quick, plain = densenet
    set_trainable(model, branch, Stage(trainable="top", batch_norm=batch_norm))
    inputs = [np.random.default_rng(1).random((3, *x.shape[1:]), np.float32) for x in plain.inputs]
    assert any(isinstance(layer, DenseTop) for layer in quick.layers)
    for ours, theirs in zip(
        *(features_and_gradients(top, single_or_list(inputs)) for top in (quick, plain)), strict=True
    ):
        assert np.abs(ours - theirs).max() < 1e-3 * np.abs(theirs).max()
    in_checkpoint = [changing_variables(keras.Model(plain.inputs, top(plain.inputs))) for top in (quick, plain)]
    assert all(ours is theirs for ours, theirs in zip(*in_checkpoint, strict=True))


def test_no_gradient_is_computed_for_the_frozen_channels(densenet):
    branch, model, quick, plain = densenet
    set_trainable(model, branch, Stage(trainable="top"))
    inputs = [np.ones((3, *x.shape[1:]), np.float32) for x in plain.inputs]

    def wide_gradients(top):
        step = tf.function(lambda: features_and_gradients(top, single_or_list(inputs)), autograph=False)
        operations = step.get_concrete_function().graph.get_operations()
        return sum(op.type == "ReluGrad" and op.outputs[0].shape[-1] > 512 and "conv5" in op.name for op in operations)

    assert (wide_gradients(plain), wide_gradients(quick)) == (6, 1)  # the first unit's goes when the graph is pruned
