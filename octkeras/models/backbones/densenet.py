"""DenseNets (Huang et al., 2017), which are the same in Keras and in timm."""

import re

from .applications import Application
from .backbone import Model, timm_source


class DenseNet(Application):
    def timm_name(self, layer: str) -> str:
        if match := re.fullmatch(r"conv(\d)_block(\d+)_(\d)_(bn|conv)", layer):
            stage, block, index, kind = match.groups()
            part = f"norm{int(index) + 1}" if kind == "bn" else f"conv{index}"
            return f"features.denseblock{int(stage) - 1}.denselayer{block}.{part}"
        if match := re.fullmatch(r"pool(\d)_(bn|conv)", layer):
            return f"features.transition{int(match[1]) - 1}.{'norm' if match[2] == 'bn' else 'conv'}"
        return {"conv1_conv": "features.conv0", "conv1_bn": "features.norm0", "bn": "features.norm5"}[layer]

    def faster_top(self, top: Model) -> Model:
        import keras

        from ..layers.dense_top import DenseTop

        return keras.Model(top.input, DenseTop(top)(top.input))


BACKBONES = [
    DenseNet(
        f"densenet{depth}",
        f"densely connected, {depth} layers",
        timm_source(f"densenet{depth}.tv_in1k", sha256),
        application=f"DenseNet{depth}",
        taps=("relu", "pool4_relu", "pool3_relu", "pool2_relu"),
        top_after=top_after,
        timm=(f"densenet{depth}",),
        kernel_values=kernel_values,
    )
    for depth, top_after, kernel_values, sha256 in (
        (121, "conv5_block10_concat", 6_870_208, "c894c6d9caa317a8ca1942986dee7a16a86c77734a4d691d2abe05389cfef358"),
        (201, "conv5_block26_concat", 17_863_872, "0f5db56213cd09ba5b4c53ddcdab0ae1c9a11bbd8fc07f0da71b0c099b2fd971"),
    )
]
