"""The graph of each backbone in the table."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import KerasTensor, applications, layers

from .resnet import resnet
from .srn import BN_EPSILON, BN_MOMENTUM, srn

_APPLICATIONS = {
    "densenet121": applications.DenseNet121,
    "densenet201": applications.DenseNet201,
    "resnet50": applications.ResNet50,
    "resnet101v2": applications.ResNet101V2,
    "inceptionv3": applications.InceptionV3,
    "xception": applications.Xception,
    "efficientnetb0": applications.EfficientNetB0,
    "efficientnetb3": applications.EfficientNetB3,
    "vgg16": applications.VGG16,
    "mobilenetv2": applications.MobileNetV2,
    "nasnetmobile": applications.NASNetMobile,
}
_WRITTEN_HERE = {
    "resnet18": partial(resnet, depths=(2, 2, 2, 2)),
    "resnet34": partial(resnet, depths=(3, 4, 6, 3)),
    "resnet50": partial(resnet, depths=(3, 4, 6, 3), bottleneck=True),
    "srn8": partial(srn, depths=(2, 2, 1, 1, 1)),
    "srn10": partial(srn, depths=(3, 2, 2, 1, 1)),
    "srn12": partial(srn, depths=(3, 3, 2, 2, 1)),
    "plain12": partial(srn, depths=(3, 3, 2, 2, 1), shortcut=False),
}


def backbone_graph(name: str, pixels: KerasTensor, x: KerasTensor, keras_layout: bool) -> keras.Model:
    """The model from `pixels` through their normalized form `x` to the backbone's last map.

    Where Keras's and timm's networks of one name differ, it is timm's unless `keras_layout`.
    """
    if name in _WRITTEN_HERE and not (keras_layout and name in _APPLICATIONS):
        model = keras.Model(pixels, _WRITTEN_HERE[name](x))
    elif name.startswith("efficientnet"):
        step = partial(_efficientnet_step, keras_layout)
        model = keras.Model(pixels, replay(stock_graph(name, x.shape[1:]), x, step))
    elif name == "inceptionv3" and not keras_layout:
        model = keras.Model(pixels, replay(stock_graph(name, x.shape[1:]), x, _timm_inception_step))
    else:
        model = _application(name, x)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = BN_MOMENTUM
    return model


def stock_graph(name: str, shape: tuple[int, ...]) -> keras.Model:
    """The bare network that a Keras weight file of this backbone belongs to."""
    x = keras.Input(shape)
    return _application(name, x) if name in _APPLICATIONS else keras.Model(x, _WRITTEN_HERE[name](x))


def replay(model: keras.Model, x: Any, step: Callable[..., Any]) -> Any:
    """Walk the graph of `model` from `x`, with `step(layer, *arguments)` in place of each call of a layer."""
    if isinstance(model, keras.Sequential):
        for layer in model.layers:
            x = step(layer, x)
        return x
    return model._run_through_graph(x, operation_fn=lambda layer: partial(step, layer))


def copy_of(layer: layers.Layer, **changes: Any) -> layers.Layer:
    """An unbuilt layer with the same settings, but for `changes`."""
    return type(layer).from_config({**layer.get_config(), **changes})


def _application(name: str, x: KerasTensor) -> keras.Model:
    model = _APPLICATIONS[name](include_top=False, weights=None, input_tensor=x, input_shape=x.shape[1:])
    # Keras numbers unnamed layers through the whole process. Count from 0, in the order of creation.
    unnamed = defaultdict(list)
    for layer in model.layers:
        kind, number = re.split(r"(?:_(\d+))?$", layer.name, maxsplit=1)[:2]
        if kind.replace("_", "") == type(layer).__name__.lower():
            unnamed[kind].append((int(number or 0), layer))
    for kind, numbered in unnamed.items():
        for position, (_, layer) in enumerate(sorted(numbered)):
            layer.name = f"{kind}_{position}"
    return model


def _timm_inception_step(layer: layers.Layer, x: Any, **_: Any) -> KerasTensor:
    """timm's BatchNorm has a scale, and its average counts the padding."""
    if isinstance(layer, layers.BatchNormalization):
        return copy_of(layer, scale=True)(x)
    if isinstance(layer, layers.AveragePooling2D):
        return copy_of(layer, padding="valid")(layers.ZeroPadding2D(1, name=f"{layer.name}_pad")(x))
    return copy_of(layer)(x)


def _efficientnet_step(keras_layout: bool, layer: layers.Layer, x: Any, **_: Any) -> KerasTensor:
    """Leave out drop-connect, and the normalization that the branch already has. timm pads both sides alike."""
    if isinstance(layer, layers.Dropout | layers.Rescaling | layers.Normalization):
        return x
    if not keras_layout and isinstance(layer, layers.ZeroPadding2D):
        return copy_of(layer, padding=layer.padding[0][1])(x)
    if not keras_layout and isinstance(layer, layers.BatchNormalization):
        return copy_of(layer, epsilon=BN_EPSILON)(x)
    return copy_of(layer)(x)
