"""The backbone table, as data. Nothing here imports Keras."""

from dataclasses import dataclass
from typing import Literal

from .support.errors import unknown

Normalization = Literal["imagenet", "caffe", "symmetric", "unit", "raw"]

# The mean and deviation of each channel, on pixels of 0..255. Caffe's channels are blue, green, red.
NORMALIZATIONS: dict[Normalization, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": ((103.939, 116.779, 123.68), (1, 1, 1)),
    "symmetric": ((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "unit": ((0, 0, 0), (255, 255, 255)),
    "raw": ((0, 0, 0), (1, 1, 1)),
}


@dataclass(frozen=True)
class Source:
    """Where a backbone's ImageNet weights are published."""

    publisher: Literal["timm", "keras"]
    location: str  # a repository on huggingface.co, or a URL
    digest: str | None  # SHA-256 of timm's file; of Keras's, the MD5 that Keras itself checks


@dataclass(frozen=True)
class Backbone:
    name: str
    description: str
    taps: tuple[str, ...]  # the layers that can be pooled, deepest first
    top_after: str | None  # the fine-tuner's top is all that this layer does not depend on
    weights: Source | None = None
    normalization: Normalization = "imagenet"
    keras_normalization: Normalization | None = None  # that of a Keras weight file, where it is another
    size: tuple[int, int] = (224, 224)
    smallest: int = 32  # side of the input

    @property
    def is_own(self) -> bool:
        """Whether this is the user's own model file."""
        return self.name.lower().endswith(".keras")


def _timm(model: str, sha256: str) -> Source:
    return Source("timm", f"timm/{model}", sha256)


def _keras(path: str, md5: str | None) -> Source:
    return Source("keras", f"https://storage.googleapis.com/{path}", md5)


_APPLICATIONS = "tensorflow/keras-applications"
_NO_TOP = "weights_tf_dim_ordering_tf_kernels_notop.h5"
_DENSENET_TAPS = ("relu", "pool4_relu", "pool3_relu", "pool2_relu")
_RESNET_TAPS = ("conv5_block3_out", "conv4_block6_out", "conv3_block4_out", "conv2_block3_out")
_EFFICIENTNET_TAPS = ("top_activation", *(f"block{stage}a_expand_activation" for stage in (6, 4, 3)))
_SRN_TAPS = ("pool5", "pool4", "pool3", "pool2")

_TABLE = (
    Backbone(
        "densenet121",
        "densely connected, 121 layers",
        _DENSENET_TAPS,
        "conv5_block10_concat",
        _timm("densenet121.tv_in1k", "c894c6d9caa317a8ca1942986dee7a16a86c77734a4d691d2abe05389cfef358"),
    ),
    Backbone(
        "densenet201",
        "densely connected, 201 layers",
        _DENSENET_TAPS,
        "conv5_block26_concat",
        _timm("densenet201.tv_in1k", "0f5db56213cd09ba5b4c53ddcdab0ae1c9a11bbd8fc07f0da71b0c099b2fd971"),
    ),
    Backbone(
        "resnet18",
        "residual, 18 layers; the fastest with timm's weights",
        tuple(f"conv{stage}_block2_out" for stage in (5, 4, 3, 2)),
        "conv4_block2_out",
        _timm("resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"),
    ),
    Backbone("resnet34", "residual, 34 layers", _RESNET_TAPS, "conv4_block6_out"),
    Backbone(
        "resnet50",
        "residual with bottlenecks, 50 layers",
        _RESNET_TAPS,
        "conv4_block6_out",
        _timm("resnet50.a1_in1k", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"),
        keras_normalization="caffe",
    ),
    Backbone(
        "resnet101v2",
        "residual with pre-activation, 101 layers",
        ("post_relu", *(f"conv{stage}_block1_preact_relu" for stage in (5, 4, 3))),
        "conv4_block23_out",
        _keras(f"{_APPLICATIONS}/resnet/resnet101v2_{_NO_TOP}", "c0ed64b8031c3730f411d2eb4eea35b5"),
        normalization="symmetric",
    ),
    Backbone(
        "inceptionv3",
        "parallel convolutions of several sizes",
        ("mixed10", "mixed7", "mixed2", "max_pooling2d_1"),
        "mixed9",
        _timm("inception_v3.tv_in1k", "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb"),
        normalization="symmetric",
        size=(299, 299),
        smallest=75,
    ),
    Backbone(
        "xception",
        "separable convolutions with residual links",
        ("block14_sepconv2_act", "block13_sepconv1_act", "block4_sepconv1_act", "block3_sepconv1_act"),
        "add_10",
        _keras(f"{_APPLICATIONS}/xception/xception_{_NO_TOP}", "b0042744bf5b25fce3cb969f33bebb97"),
        normalization="symmetric",
        size=(299, 299),
        smallest=71,
    ),
    Backbone(
        "efficientnetb0",
        "inverted bottlenecks with channel gates, the smallest",
        _EFFICIENTNET_TAPS,
        "block6d_add",
        _timm("efficientnet_b0.ra_in1k", "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd"),
    ),
    Backbone(
        "efficientnetb3",
        "inverted bottlenecks with channel gates, wider and deeper",
        _EFFICIENTNET_TAPS,
        "block6f_add",
        _keras("keras-applications/efficientnetb3_notop.h5", "af6d107764bb5b1abb91932881670226"),
        size=(300, 300),
    ),
    Backbone(
        "vgg16",
        "13 plain convolutions",
        tuple(f"block{stage}_pool" for stage in (5, 4, 3, 2)),
        "block4_pool",
        _keras(f"{_APPLICATIONS}/vgg16/vgg16_{_NO_TOP}", "6d6bbae143d832006294945121d1f1fc"),
        normalization="caffe",
    ),
    Backbone(
        "mobilenetv2",
        "inverted bottlenecks, for small devices",
        ("out_relu", *(f"block_{block}_expand_relu" for block in (13, 6, 3))),
        "block_15_add",
        _keras(f"{_APPLICATIONS}/mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels_1.0_224_no_top.h5", None),
        normalization="symmetric",
    ),
    Backbone(
        "nasnetmobile",
        "cells found by architecture search",
        ("activation_187", "normal_concat_8", "normal_concat_3", "reduction_concat_stem_1"),
        "normal_concat_11",
        _keras(f"{_APPLICATIONS}/nasnet/NASNet-mobile-no-top.h5", "1ed92395b5b598bdda52abe5c0dbfd63"),
        normalization="symmetric",
    ),
    Backbone("srn8", "small residual network, 8 layers", _SRN_TAPS, "pool4", normalization="unit"),
    Backbone("srn10", "small residual network, 10 layers", _SRN_TAPS, "pool4", normalization="unit"),
    Backbone("srn12", "small residual network, 12 layers", _SRN_TAPS, "pool4", normalization="unit"),
    Backbone("plain12", "srn12 without its shortcuts", _SRN_TAPS, "pool4", normalization="unit"),
)
BACKBONES = {backbone.name: backbone for backbone in _TABLE}


def backbone_named(name: str) -> Backbone:
    """An entry of the table, or one for the user's own .keras file, which a stored run no longer needs to exist."""
    own = Backbone(name, "your own model", taps=("output",), top_after=None, normalization="raw")
    if own.is_own:
        return own
    if name.lower() not in BACKBONES:
        raise unknown("backbone", name, [*BACKBONES, "or a .keras file"])
    return BACKBONES[name.lower()]
