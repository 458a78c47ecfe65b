"""From a recipe's branches and head to one model that a user compiles and fits, for `octkeras.applications`."""

import random
import warnings
from numbers import Integral

import keras
from keras import layers

from ..recipe import Branch, Recipe, Stage
from ..support.errors import BadValue
from ..tasks.registry import numbered_task
from .builders import BRANCH_PREFIX, CHANNELS, build_branch, build_head, set_trainable
from .graph import single_or_list
from .layers.cbam import CBAM
from .pooling import pooled_maps
from .weights import fetch_weights


def assembled(
    name: str, recipe: Recipe, stage: Stage, classes: int, multilabel: bool, logits: bool, shape: tuple[int, int] | None
) -> keras.Model:
    """A model with one input for each modality, in which the layers that this stage trains are trainable.

    With a `shape`, that is the input's, and it is shrunk for each branch that has another.
    """
    if not isinstance(classes, Integral) or classes < (1 if multilabel else 2):
        raise BadValue(
            f"`classes` is {classes!r:.60}. Give their number, as in len(sets.classes): "
            "two or more, or with multilabel=True one or more."
        )
    inputs = {
        branch.modality: keras.Input((*(shape or branch.shape), CHANNELS[branch.modality]), name=branch.modality)
        for branch in recipe.branches
    }
    parts = []
    for position, branch in enumerate(recipe.branches):
        x = inputs[branch.modality]
        if x.shape[1:3] != branch.shape:
            x = _shrunk(x, branch.shape)
        parts.append(_branch(branch, stage, f"{BRANCH_PREFIX}{position}")(x))
    features = layers.Concatenate(name="features")(parts) if len(parts) > 1 else parts[0]
    x = build_head(recipe.head, features.shape[-1], int(classes), _drawn_seed())(features)
    if not logits:
        x = layers.Activation(numbered_task(classes, multilabel).activation, dtype="float32", name="probabilities")(x)
    return keras.Model(single_or_list(list(inputs.values())), x, name=name)


def frozen_maps(branch: Branch) -> keras.Model:
    """From a branch to a frozen model from pixels to its last map, or to its features where it has no map."""
    model = _branch(branch, Stage(trainable="head"), "backbone")
    return keras.Model(model.inputs[0], (pooled_maps(model) or model.outputs)[0], trainable=False)


def _branch(branch: Branch, stage: Stage, name: str) -> keras.Model:
    """It takes floats, so that Keras's augmentation layers and a gradient by the pixels work too."""
    weights = fetch_weights(branch)
    model = build_branch(branch, name, weights, _drawn_seed(), dtype="float32")
    set_trainable(model, branch, stage)
    for layer in model.layers:
        if isinstance(layer, CBAM):
            layer.trainable = True
    if weights is None and stage.trainable != "all":
        warnings.warn(f"{branch.backbone} has layers frozen at random weights. Load some, or train all.", stacklevel=5)
    return model


def _shrunk(x: keras.KerasTensor, shape: tuple[int, int]) -> keras.KerasTensor:
    """By averaging where the sides divide, as preparation shrinks. XLA cannot compile TensorFlow's antialiasing."""
    _, height, width, _ = x.shape
    x = layers.AveragePooling2D((height // shape[0], width // shape[1]))(x)
    return x if x.shape[1:3] == shape else layers.Resizing(*shape)(x)


def _drawn_seed() -> int:
    """From Python's generator, as Keras's own initializers draw theirs, so that `set_random_seed` decides it."""
    return random.randrange(2**31)
