"""From a recipe's settings to Keras models: a branch, the head, and which of their layers train."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
from keras import KerasTensor, layers

from ..recipe import Branch, Head, Member, Stage
from .backbones import own
from .backbones.normalization import is_normalizing
from .backbones.registry import backbone_named
from .keras_internals import all_layers
from .layers import BN_MOMENTUM
from .layers.cbam import CBAM
from .loading import backbone_model
from .pooling import pool
from .weights import Weights, require_described

# Stored models are searched for these names.
BRANCH_PREFIX, HEAD = "branch_", "head"
_PROJECTION, _STANDARDIZE, _LINEAR, _MEMBER = "projection", "standardize", "logits", "member_"
ON_FEATURES, ON_LOGITS, EARLIER = _LINEAR, "carried_over", "earlier_head"  # in an adapted head
CHANNELS = {"oct": 1, "fundus": 3}


def build_branch(branch: Branch, name: str, weights: Weights | None, seed: int, dtype: str = "uint8") -> keras.Model:
    """From a branch's settings and weights, to one flat model from pixels of 0 to 255 to features.

    `seed` and `name` decide every weight that is not loaded.
    """
    backbone = backbone_named(branch.backbone)
    setting = f"branches.{name.removeprefix(BRANCH_PREFIX)}"
    pixels = keras.Input((*branch.shape, CHANNELS[branch.modality]), dtype=dtype, name="pixels")
    with _seeded(seed, name):
        if backbone.is_own and weights:
            taps = [own.apply_file(weights.path, branch, pixels, setting)]
        else:
            model = backbone_model(backbone, branch, pixels, weights)
            taps = [model.get_layer(tap).output for tap in backbone.taps[: branch.pooling.depths]]
            for layer in model.layers:
                if isinstance(layer, layers.BatchNormalization):
                    layer.momentum = BN_MOMENTUM
    require_described(branch, weights, setting)
    with _seeded(seed, f"{name} top"):
        if branch.attention == "cbam":
            taps[0] = CBAM(name="attention")(taps[0])
        x = pool(taps, branch.pooling)
        if branch.projection:
            x = layers.Dense(branch.projection, activation="relu", name=_PROJECTION)(x)
    return keras.Model(pixels, x, name=name)


def trained_layers(model: keras.Model, branch: Branch, trainable: str) -> list[layers.Layer]:
    """The layers of a branch that a stage's `trainable` stands for."""
    if trainable == "head":
        return [layer for layer in model.layers if layer.name == _PROJECTION]
    frozen = set(backbone_named(branch.backbone).layers_below_top(model) if trainable == "top" else ())
    return [layer for layer in model.layers if layer not in frozen and not is_normalizing(layer)]


def set_trainable(model: keras.Model, branch: Branch, stage: Stage) -> None:
    """Mark each layer of a branch as trained or frozen in this stage."""
    trained = set(trained_layers(model, branch, stage.trainable))
    for layer in model.layers:
        for part in all_layers(layer):
            stays_frozen = stage.batch_norm == "frozen" and isinstance(part, layers.BatchNormalization)
            part.trainable = layer in trained and not stays_frozen


def build_head(head: Head, features: int, classes: int, seed: int, linear_first: bool = False) -> keras.Model:
    """From a head's settings, to a model from so many features to logits.

    With `linear_first`, hidden layers learn a correction to a linear layer, starting at 0.
    """
    x = inputs = keras.Input((features,), name="features")
    with _seeded(seed, "head"):
        if head.standardize:
            x = _standardizing_layer()(x)
        before_hidden = x
        for index in range(head.layers):
            x = layers.Dense(head.units, name=f"hidden_{index}")(x)
            if head.batch_norm:
                x = layers.BatchNormalization(momentum=BN_MOMENTUM, name=f"hidden_{index}_bn")(x)
            x = layers.Activation(head.activation, name=f"hidden_{index}_activation")(x)
            x = _dropout(x, head.dropout, f"hidden_{index}_dropout")
        if not head.layers:
            x = _dropout(x, head.dropout, "dropout")
        networks = [_member(x, each, n, classes) for n, each in enumerate(head.members or ()) if each.layers]
        if networks:
            linear = layers.Dense(classes, dtype="float32", name=_LINEAR)(x)
            logits = layers.Add(dtype="float32", name="ensemble")([linear, *networks])
        elif linear_first and head.layers:
            linear = layers.Dense(classes, trainable=False, name=_LINEAR)(before_hidden)
            correction = layers.Dense(classes, kernel_initializer="zeros", name="correction")(x)
            logits = layers.Add(name="corrected")([linear, correction])
        else:
            logits = layers.Dense(classes, dtype="float32", name=_LINEAR)(x)
    return keras.Model(inputs, logits, name=HEAD)


def adapted_head(head: keras.Model, classes: int, mean: np.ndarray, deviation: np.ndarray) -> keras.Model:
    """From an earlier head, to an unfitted one: a linear layer on the features, plus one on the earlier logits.

    `mean` and `deviation` are of the earlier features.
    """
    features = keras.Input(head.inputs[0].shape[1:], name="features")
    standardize = _standardizing_layer()
    earlier = keras.Model(head.inputs[0], head.outputs[0], name=EARLIER)
    own = layers.Dense(classes, dtype="float32", name=ON_FEATURES)(standardize(features))
    carried_over = layers.Dense(classes, use_bias=False, dtype="float32", name=ON_LOGITS)(earlier(features))
    standardize.set_weights([mean, deviation**2])
    return keras.Model(features, layers.Add(dtype="float32", name="adapted")([own, carried_over]), name=HEAD)


def _member(x: KerasTensor, member: Member, position: int, classes: int) -> KerasTensor:
    """The network of one member of an ensemble. The members' probes add up to one linear layer."""
    for index in range(member.layers):
        name = f"{_MEMBER}{position}_hidden_{index}"
        x = layers.Dense(member.units, kernel_initializer="zeros", name=name)(x)
        x = layers.Activation(member.activation, name=f"{name}_activation")(x)
        x = _dropout(x, member.dropout, f"{name}_dropout")
    return layers.Dense(classes, kernel_initializer="zeros", dtype="float32", name=f"{_MEMBER}{position}_logits")(x)


def member_layers(head: keras.Model, position: int) -> list[layers.Dense]:
    """The dense layers of a member's network, in order."""
    own = [layer for layer in head.layers if layer.name.startswith(f"{_MEMBER}{position}_")]
    return [layer for layer in own if isinstance(layer, layers.Dense)]


def _standardizing_layer() -> layers.Layer:
    """A layer that standardizes: a frozen BatchNorm, which unlike Normalization reads its statistics at each call."""
    return layers.BatchNormalization(
        center=False, scale=False, epsilon=1e-12, trainable=False, dtype="float32", name=_STANDARDIZE
    )


def set_standardization(head: keras.Model, mean: np.ndarray, variance: np.ndarray) -> None:
    """Make the head start with (x - mean) / sqrt(variance). A feature that never varied is only centred."""
    head.get_layer(_STANDARDIZE).set_weights([mean, np.where(variance > 1e-10, variance, 1)])


def standardization(head: keras.Model) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation by which a head standardizes its features."""
    mean, variance = head.get_layer(_STANDARDIZE).get_weights()
    return mean, np.sqrt(variance)


def standardized(head: keras.Model, features: np.ndarray) -> np.ndarray:
    """The features as the head's linear layer reads them."""
    mean, deviation = standardization(head)
    return (features - mean) / deviation


def linear_layer(head: keras.Model) -> layers.Dense:
    """The layer that a probe fits."""
    return head.get_layer(_LINEAR)


@contextmanager
def _seeded(seed: int, name: str) -> Iterator[None]:
    """An initializer without a seed takes one from Python's generator, which is put back afterwards."""
    state = random.getstate()
    random.seed(f"{seed} {name}")
    try:
        yield
    finally:
        random.setstate(state)


def _dropout(x: KerasTensor, rate: float, name: str) -> KerasTensor:
    return layers.Dropout(rate, seed=random.randrange(1, 2**30), name=name)(x) if rate else x
