"""A user's .keras file as a branch."""

import keras
import numpy as np
import pytest
from keras import layers

from octkeras.models.builders import build_branch, set_trainable
from octkeras.models.weights import fetch_weights
from octkeras.recipe import Branch, Recipe, Stage
from octkeras.resolve import Draft, resolve
from octkeras.support.errors import UserError

COLOUR = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), dtype=np.uint8)
GREY = COLOUR[..., :1]


@pytest.fixture
def as_branch(tmp_path):
    def build(model, **settings):
        model.save(tmp_path / "my [own] model.keras")
        branch = Branch(**{"backbone": str(tmp_path / "my [own] model.keras"), "size": 32, **settings})
        resolve(Draft(Recipe(branches=[Branch(), branch], stages=[Stage(trainable="top")])))
        return branch, build_branch(branch, "branch_1", fetch_weights(branch), 0)

    return build


def convolutions(shape):
    """Nested, with noise, with learned statistics, and with layer names that a branch uses too."""
    normalize = layers.Normalization()
    normalize.adapt(COLOUR[..., : shape[-1]].astype("float32"))
    inner = keras.Sequential([layers.Conv2D(4, 3, name="projection"), layers.BatchNormalization(), layers.Dropout(0.5)])
    last = layers.Conv2D(5, 3, name="projection")
    return keras.Sequential([keras.Input(shape), layers.RandomFlip(), normalize, inner, last])


def transformer(class_token):
    pixels = keras.Input((32, 32, 3), name="image")
    x = layers.Reshape((16, 8))(layers.Conv2D(8, 8, strides=8)(pixels / 255))
    attention = layers.MultiHeadAttention(2, 4, dropout=0.5)
    for _ in range(2):
        x = layers.LayerNormalization()(x + attention(x, x))
    return keras.Model({"image": pixels}, x[:, 0] if class_token else x)


def test_a_nested_model_becomes_a_flat_quiet_branch(as_branch, tmp_path):
    own = convolutions((None, None, 3))
    branch, model = as_branch(own, pooling={"max_depths": 1})
    maps = np.asarray(own(GREY.repeat(3, axis=-1), training=False))
    expected = np.concatenate([maps.mean((1, 2)), maps.max((1, 2))], axis=1)
    assert not any(isinstance(layer, keras.Model) for layer in model.layers)
    model.save(tmp_path / "branch.keras")
    (tmp_path / "my [own] model.keras").unlink()
    model = keras.saving.load_model(tmp_path / "branch.keras")
    for part, shapes in ("head", []), ("top", [5, 5]), ("all", [4, 4, 5, 5]):
        set_trainable(model, branch, Stage(trainable=part))
        assert [weight.shape[-1] for weight in model.trainable_weights] == shapes
        np.testing.assert_allclose(model(GREY, training=True), expected, atol=1e-5)


@pytest.mark.parametrize("class_token", [False, True])
def test_tokens_are_pooled_and_a_vector_is_taken_as_it_is(class_token, as_branch, tmp_path):
    own = transformer(class_token)
    _, model = as_branch(own, modality="fundus")
    model.save(tmp_path / "branch.keras")
    output = np.asarray(own({"image": COLOUR}))
    ours = keras.saving.load_model(tmp_path / "branch.keras")(COLOUR, training=True)
    np.testing.assert_allclose(ours, output if class_token else output.mean(1), atol=1e-5)


def test_a_model_of_one_channel_sees_a_colour_image_in_grey(as_branch):
    own = convolutions((32, 32, 1))
    _, model = as_branch(own, modality="fundus")
    maps = np.asarray(own(COLOUR @ [[0.299], [0.587], [0.114]], training=False))
    np.testing.assert_allclose(model(COLOUR), maps.mean((1, 2)), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"size": None}, r"branches\.1\.size=\[32, 32\]"),
        ({"pooling": {"depths": 2}}, r"branches\.1\.pooling\.depths=1"),
        ({"attention": "cbam"}, r"branches\.1\.attention=none"),
        ({"weights": "none"}, "Leave out --weights"),
        ({"backbone": "gone.keras"}, "no backbone file"),
    ],
)
def test_a_setting_that_does_not_fit_names_its_fix(settings, fix, as_branch):
    with pytest.raises(UserError, match=fix):
        as_branch(transformer(class_token=False), **settings)


def test_a_model_that_holds_code_or_takes_no_image_is_refused(as_branch):
    with pytest.raises(UserError, match="no Lambda"):
        as_branch(keras.Sequential([keras.Input((32, 32, 3)), layers.Lambda(lambda x: x * 2)]))
    with pytest.raises(UserError, match="one input of"):
        as_branch(keras.Sequential([keras.Input((32,)), layers.Dense(2)]))
