"""Heads, whole models and the papers' recipes."""

import random

import keras
import numpy as np
import pytest
from scipy.special import expit, softmax

from octkeras.models.builders import build_branch, build_head, set_standardization, set_trainable
from octkeras.models.cost import multiply_accumulates
from octkeras.models.losses import TaskLoss
from octkeras.models.network import Network
from octkeras.recipe import Branch, Head, Recipe, Stage, load_recipe
from octkeras.support import yaml_files
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings

rng = np.random.default_rng(0)


def build(recipe, kind=Classes, temperature=1.0):
    """From scratch, for four classes, and trainable as in the first stage."""
    branches = [build_branch(branch, f"branch_{n}", None, recipe.seed) for n, branch in enumerate(recipe.branches)]
    for model, branch in zip(branches, recipe.branches, strict=True):
        set_trainable(model, branch, recipe.stages[0])
    head = build_head(recipe.head, sum(model.output.shape[-1] for model in branches), 4, recipe.seed)
    return Network(recipe, branches, head, kind(tuple("abcd")), temperature).model()


def trainable_parameters(model):
    return sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)


def random_pixels(model):
    return [rng.integers(0, 256, (4, *tensor.shape[1:]), dtype=np.uint8) for tensor in model.inputs]


@pytest.mark.parametrize(
    ("backbone", "parameters"),
    [("srn8", 1_807_012), ("srn10", 1_964_004), ("srn12", 2_591_332), ("plain12", 2_415_332)],
)
def test_the_srns_have_the_papers_parameters(backbone, parameters):
    model = build(load_recipe("ms-srn").with_settings({"branches": [{"backbone": backbone}]}))
    assert trainable_parameters(model) == parameters


def test_ms_srn_has_the_papers_parameters_and_nearly_its_operations():
    model = build(load_recipe("ms-srn"), kind=Findings)
    assert round(trainable_parameters(model), -4) == 5_180_000
    assert multiply_accumulates(model) == pytest.approx(5.79e9, rel=0.03)


def test_the_ensemble_has_the_papers_parameters():
    model = build(load_recipe("frozen-ensemble"))
    assert trainable_parameters(model) == 3_677_188
    assert model.input.shape == (None, 224, 224, 1)
    # torchvision documents 1.81 G and 2.83 G
    assert multiply_accumulates(model.get_layer("branch_0")) == pytest.approx(1.81e9, rel=0.005)
    assert multiply_accumulates(model.get_layer("branch_1")) == pytest.approx(2.83e9, rel=0.005)


def test_every_shipped_recipe_is_valid_and_described():
    for name in yaml_files.shipped("recipe"):
        recipe = load_recipe(name)
        assert recipe.name == name and recipe.description and "\n" not in recipe.description


def test_the_papers_space_starts_at_its_recipe_and_holds_all_its_tuned_values():
    space = yaml_files.read_yaml(yaml_files.locate("space", "bayesian-transfer"))["settings"]
    first = load_recipe("bayesian-transfer")
    assert first.with_settings({path: choices[0] for path, choices in space.items()}) == first
    recipes = [load_recipe(name) for name in yaml_files.shipped("recipe") if name.startswith("bayesian-")]
    assert len({(recipe.branches[0].backbone, recipe.stages[0].trainable) for recipe in recipes}) == 8
    for recipe in recipes:
        for path, choices in space.items():
            assert any(recipe.with_settings({path: choice}) == recipe for choice in choices)


def test_multi_scale_learning_goes_around_another_backbone():
    settings = {"branches.all.backbone": "resnet18", "branches.0.size": 32, "branches.1.size": [48, 64]}
    model = build(load_recipe("ms-srn").with_settings(settings), kind=Findings, temperature=2)
    small, large = random_pixels(model)
    assert small.shape == (4, 32, 32, 1) and large.shape == (4, 48, 64, 1)
    features = np.concatenate([model.get_layer("branch_0")(small), model.get_layer("branch_1")(large)], axis=1)
    np.testing.assert_allclose(model([small, large]), expit(model.get_layer("head")(features) / 2), atol=1e-6)


def test_stage_two_of_a_reloaded_m2lc_net_trains_only_its_dense_layers(tmp_path):
    recipe = load_recipe("m2lc-net").with_settings({"branches.all.size": 32, "branches.all.backbone": "srn8"})
    saved = build(recipe)
    saved.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    pixels = random_pixels(model)
    assert [array.shape[-1] for array in pixels] == [3, 1]
    np.testing.assert_array_equal(model(pixels), saved(pixels))
    for n, branch in enumerate(recipe.branches):
        set_trainable(model.get_layer(f"branch_{n}"), branch, recipe.stages[1])
    before = model.get_weights()
    logits = keras.Model(model.inputs, model.get_layer("temperature").output)
    logits.compile("sgd", TaskLoss(Classes(tuple("abcd")), [50, 9, 3, 1], 0.9999, 2), run_eagerly=True)
    logits.train_on_batch(pixels, np.eye(4))
    changed = [w.path for w, old in zip(model.weights, before, strict=True) if not np.array_equal(w.numpy(), old)]
    assert sorted(path.split("/")[-2] for path in changed) == ["logits"] * 2 + ["projection"] * 4


def test_the_top_includes_attention_and_the_projection():
    branch = Branch(backbone="srn8", size=32, attention="cbam", projection=8, pooling={"depths": 4})
    model = build_branch(branch, "branch_0", None, 0)
    set_trainable(model, branch, Stage(trainable="top"))
    assert {layer.name for layer in model.layers if layer.trainable_weights} == {"block5", "attention", "projection"}


def test_seed_and_name_decide_the_initial_weights_and_nothing_else_does():
    branch = Branch(backbone="srn8", size=32, attention="cbam", projection=8)

    def kernels(name, seed):
        random.random()
        state = random.getstate()
        model = build_branch(branch, name, None, seed)
        assert random.getstate() == state
        return [weight.numpy() for weight in model.weights if weight.name == "kernel"]

    first = kernels("branch_0", 0)
    assert all(map(np.array_equal, first, kernels("branch_0", 0)))
    assert not any(map(np.array_equal, first, kernels("branch_1", 0)))
    assert not any(map(np.array_equal, first, kernels("branch_0", 1)))


def test_the_head_drops_the_same_units_for_the_same_seed():
    features = rng.normal(size=(8, 16))
    for layers in 0, 2:
        first, second = (build_head(Head(layers=layers, dropout=0.5), 16, 3, seed=1) for _ in range(2))
        dropped = first(features, training=True)
        np.testing.assert_array_equal(dropped, second(features, training=True))
        assert not np.allclose(dropped, first(features))


def test_standardization_takes_effect_at_once_and_is_copied_and_saved(tmp_path):
    features = rng.normal(5, [1e-2, 1, 30, 0], (64, 4))
    head, other = (build_head(Head(standardize=True), 4, 3, seed) for seed in (0, 1))
    set_standardization(head, features.mean(0), features.var(0))
    kernel, bias = head.get_layer("logits").get_weights()
    expected = (features - features.mean(0)) / np.maximum(features.std(0), [0, 0, 0, 1]) @ kernel + bias
    other.set_weights(head.get_weights())
    head.save(tmp_path / "head.keras")
    for model in head, other, keras.saving.load_model(tmp_path / "head.keras"):
        np.testing.assert_allclose(model(features, training=True), expected, atol=1e-3)
        assert len(model.trainable_weights) == 2


def test_mixed_precision_gives_float32_probabilities_near_the_exact_ones():
    recipe = Recipe(branches=[Branch(backbone="srn8", size=32, attention="cbam")], head=Head(standardize=True))
    exact = build(recipe)
    keras.config.set_dtype_policy("mixed_float16")
    try:
        mixed = build(recipe)
    finally:
        keras.config.set_dtype_policy("float32")
    (pixels,) = random_pixels(exact)
    assert mixed.get_layer("branch_0").output.dtype == "float16" and mixed.output.dtype == "float32"
    expected = softmax(exact.get_layer("head")(exact.get_layer("branch_0")(pixels)), axis=1)
    np.testing.assert_allclose(mixed(pixels), expected, atol=5e-3)
    for layer in exact.get_layer("branch_0").layers:
        layer.dtype_policy = "mixed_float16"
    np.testing.assert_allclose(exact(pixels), expected, atol=5e-3)
