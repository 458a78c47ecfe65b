"""Branches, the head, and the whole model. Importing this registers our layers and losses with Keras."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import keras
import numpy as np
from keras import KerasTensor, layers

from ..backbones import Backbone, backbone_named
from ..recipe import Branch, Head, Recipe, Stage
from ..support.errors import UserError
from ..tasks.task import Task
from . import losses, normalization, own  # noqa: F401 (losses registers itself)
from .architectures import backbone_graph
from .cbam import CBAM
from .loading import keras_normalization, pretrained, read_keras, weighted_layers
from .pooling import pool
from .srn import BN_MOMENTUM
from .weights import Weights, require_described

CHANNELS = {"oct": 1, "fundus": 3}


def build_branch(branch: Branch, name: str, weights: Weights | None, seed: int) -> keras.Model:
    """One flat model from uint8 pixels to features. `seed` and `name` decide every weight that is not loaded."""
    backbone = backbone_named(branch.backbone)
    setting = f"branches.{name.removeprefix('branch_')}"
    pixels = keras.Input((*branch.shape, CHANNELS[branch.modality]), dtype="uint8", name="pixels")
    with _seeded(seed, name):
        if backbone.is_own and weights:
            taps = [_own_output(branch, pixels, weights, setting)]
        else:
            taps = _taps(branch, backbone, pixels, weights)
    require_described(branch, weights, setting)
    with _seeded(seed, f"{name} top"):
        if branch.attention == "cbam":
            taps[0] = CBAM(name="attention")(taps[0])
        x = pool(taps, branch.pooling)
        if branch.projection:
            x = layers.Dense(branch.projection, activation="relu", name="projection")(x)
    return keras.Model(pixels, x, name=name)


def set_trainable(model: keras.Model, branch: Branch, stage: Stage) -> None:
    """Mark each layer of a branch as trained or frozen in this stage."""
    frozen = _below_top(model, backbone_named(branch.backbone)) if stage.trainable == "top" else set()
    model.trainable = True  # a frozen model hides the weights of its trainable layers
    for layer in model.layers:
        if stage.trainable == "head":
            trains = layer.name == "projection"
        else:
            trains = layer.name not in frozen and not layer.name.startswith(normalization.PREFIX)
        for part in layer._flatten_layers():  # the layer itself, then those inside it
            part.trainable = trains and (stage.batch_norm == "train" or not isinstance(part, layers.BatchNormalization))


def build_head(head: Head, features: int, classes: int, seed: int, probed: bool = False) -> keras.Model:
    """Features to logits. After a probe, hidden layers learn a correction to its logits, starting from none."""
    x = inputs = keras.Input((features,), name="features")
    with _seeded(seed, "head"):
        if head.standardize:  # unlike Normalization, a frozen BatchNorm reads its statistics at every call
            x = layers.BatchNormalization(
                center=False, scale=False, epsilon=1e-12, trainable=False, dtype="float32", name="standardize"
            )(x)
        standardized = x
        for index in range(head.layers):
            x = layers.Dense(head.units, name=f"hidden_{index}")(x)
            if head.batch_norm:
                x = layers.BatchNormalization(momentum=BN_MOMENTUM, name=f"hidden_{index}_bn")(x)
            x = layers.Activation(head.activation, name=f"hidden_{index}_activation")(x)
            x = _dropout(x, head.dropout, f"hidden_{index}_dropout")
        if not head.layers:
            x = _dropout(x, head.dropout, "dropout")
        if probed and head.layers:
            linear = layers.Dense(classes, trainable=False, name="logits")(standardized)
            correction = layers.Dense(classes, kernel_initializer="zeros", name="correction")(x)
            logits = layers.Add(name="corrected")([linear, correction])
        else:
            logits = layers.Dense(classes, dtype="float32", name="logits")(x)
    return keras.Model(inputs, logits, name="head")


def set_standardization(head: keras.Model, mean: np.ndarray, variance: np.ndarray) -> None:
    """The head then starts with (x - mean) / sqrt(variance). A feature that never varied is only centred."""
    head.get_layer("standardize").set_weights([mean, np.where(variance > 1e-10, variance, 1)])


def assemble(
    recipe: Recipe, branches: Sequence[keras.Model], head: keras.Model, task: Task, temperature: float = 1.0
) -> keras.Model:
    """PixelCache, one input for each of `recipe.inputs`, to probabilities. The parts are shared, not copied."""
    inputs = {
        (modality, shape): keras.Input(
            (*shape, CHANNELS[modality]), dtype="uint8", name=f"{modality}_{shape[0]}x{shape[1]}"
        )
        for modality, shape in recipe.inputs
    }
    features = [
        model(inputs[branch.modality, branch.shape]) for branch, model in zip(recipe.branches, branches, strict=True)
    ]
    x = head(_joined(features, "features"))
    x = layers.Rescaling(1 / float(temperature), dtype="float32", name="temperature")(x)
    x = layers.Activation(task.activation, dtype="float32", name="probabilities")(x)
    tensors = list(inputs.values())
    return keras.Model(tensors if len(tensors) > 1 else tensors[0], x, name="octkeras")


@contextmanager
def _seeded(seed: int, name: str) -> Iterator[None]:
    """An initializer without a seed takes one from Python's generator, which is put back afterwards."""
    state = random.getstate()
    random.seed(f"{seed} {name}")
    try:
        yield
    finally:
        random.setstate(state)


def _taps(branch: Branch, backbone: Backbone, pixels: KerasTensor, weights: Weights | None) -> list[KerasTensor]:
    stock = read_keras(backbone, weights.path) if weights and not weights.from_timm else None
    timm = weights.timm if weights else None
    expected = backbone.normalization if stock is None else keras_normalization(backbone, stock)
    if timm and timm.normalization:
        expected = timm.normalization
    x = normalization.normalize(pixels, branch.normalization or expected, 1 if branch.single_channel else 3)
    keras_layout = stock is not None or bool(timm and timm.ported)  # Keras's EfficientNet is TensorFlow's
    build = partial(backbone_graph, backbone.name, pixels, x, keras_layout)
    graph = pretrained(backbone, weights, stock, build) if weights else build()
    return [graph.get_layer(tap).output for tap in backbone.taps[: branch.pooling.depths]]


def _own_output(branch: Branch, pixels: KerasTensor, weights: Weights, setting: str) -> KerasTensor:
    model = own.open_backbone(weights.path, branch.shape, f"{setting}.size")
    channels = model.inputs[0].shape[-1]
    if branch.single_channel and channels != 1:
        raise UserError(f"'{branch.backbone}' keeps its three channels. Add --set {setting}.single_channel=false.")
    x = own.own_graph(model, normalization.normalize(pixels, branch.normalization or "raw", channels))
    if branch.attention == "cbam" and len(x.shape) != 4:
        raise UserError(f"CBAM needs a map, and '{branch.backbone}' gives none. Add --set {setting}.attention=none.")
    return x


def _joined(vectors: list[KerasTensor], name: str) -> KerasTensor:
    return layers.Concatenate(name=name)(vectors) if len(vectors) > 1 else vectors[0]


def _dropout(x: KerasTensor, rate: float, name: str) -> KerasTensor:
    return layers.Dropout(rate, seed=random.randrange(1, 2**30), name=name)(x) if rate else x


def _below_top(model: keras.Model, backbone: Backbone) -> set[str]:
    """The names of the layers before the top. The top of an own backbone is its last quarter of layers."""
    if backbone.top_after:
        return {layer.name for layer in keras.Model(model.input, model.get_layer(backbone.top_after).output).layers}
    names = [
        layer.name
        for layer in weighted_layers(model)
        if layer.name.startswith(own.PREFIX) and not isinstance(layer, layers.BatchNormalization)
    ]
    order = [layer.name for layer in model.layers]
    return set(order[: order.index(names[len(names) * 3 // 4])]) if names else set()
