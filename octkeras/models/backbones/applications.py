"""Networks of `keras.applications`: those that are used as they are, and the base of the families that adapt one."""

import re
from collections import defaultdict
from dataclasses import dataclass

from .backbone import Backbone, Model, Source, Tensor

STORAGE = "https://storage.googleapis.com"
_NO_TOP = "weights_tf_dim_ordering_tf_kernels_notop.h5"


@dataclass(frozen=True, kw_only=True)
class Application(Backbone):
    """A backbone that `keras.applications` builds."""

    application: str  # its name in `keras.applications`

    def build(self, x: Tensor, keras_layout: bool) -> Tensor:
        return keras_application(self.application, x).outputs[0]

    def stock_model(self, shape: tuple[int, ...]) -> Model:
        import keras

        return keras_application(self.application, keras.Input(shape))


def keras_application(name: str, x: Tensor) -> Model:
    """From a name in `keras.applications` to that network on `x`: no classifier, and the same layer names each time."""
    import keras

    model = getattr(keras.applications, name)(include_top=False, weights=None, input_tensor=x, input_shape=x.shape[1:])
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


def _source(path: str, md5: str | None) -> Source:
    return Source("keras", f"{STORAGE}/tensorflow/keras-applications/{path}", md5)


BACKBONES = (
    Application(
        "resnet101v2",
        "residual with pre-activation, 101 layers",
        _source(f"resnet/resnet101v2_{_NO_TOP}", "c0ed64b8031c3730f411d2eb4eea35b5"),
        application="ResNet101V2",
        taps=("post_relu", *(f"conv{stage}_block1_preact_relu" for stage in (5, 4, 3))),
        top_after="conv4_block23_out",
        kernel_values=42_394_816,
        normalization="symmetric",
    ),
    Application(
        "xception",
        "separable convolutions with residual links",
        _source(f"xception/xception_{_NO_TOP}", "b0042744bf5b25fce3cb969f33bebb97"),
        application="Xception",
        taps=("block14_sepconv2_act", "block13_sepconv1_act", "block4_sepconv1_act", "block3_sepconv1_act"),
        top_after="add_10",
        kernel_values=20_752_424,
        normalization="symmetric",
        size=(299, 299),
        smallest=71,
    ),
    Application(
        "vgg16",
        "13 plain convolutions",
        _source(f"vgg16/vgg16_{_NO_TOP}", "6d6bbae143d832006294945121d1f1fc"),
        application="VGG16",
        taps=tuple(f"block{stage}_pool" for stage in (5, 4, 3, 2)),
        top_after="block4_pool",
        kernel_values=14_710_464,
        normalization="caffe",
    ),
    Application(
        "mobilenetv2",
        "inverted bottlenecks, for small devices",
        _source("mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels_1.0_224_no_top.h5", None),
        application="MobileNetV2",
        taps=("out_relu", *(f"block_{block}_expand_relu" for block in (13, 6, 3))),
        top_after="block_15_add",
        kernel_values=2_189_760,
        normalization="symmetric",
    ),
    Application(
        "nasnetmobile",
        "cells found by architecture search",
        _source("nasnet/NASNet-mobile-no-top.h5", "1ed92395b5b598bdda52abe5c0dbfd63"),
        application="NASNetMobile",
        taps=("activation_187", "normal_concat_8", "normal_concat_3", "reduction_concat_stem_1"),
        top_after="normal_concat_11",
        kernel_values=4_196_240,
        normalization="symmetric",
    ),
)
