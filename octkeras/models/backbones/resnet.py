"""ResNets as timm lays them out: no biases, and the stride in the 3x3 convolution. Names follow Keras's ResNet50."""

import re
from dataclasses import dataclass

from ..layers import BN_EPSILON
from .applications import keras_application
from .backbone import Backbone, Source, Tensor, timm_source
from .normalization import Normalization

_KERNEL_VALUES = {"resnet18": 11_166_912, "resnet34": 21_267_648, "resnet50": 23_454_912}


@dataclass(frozen=True, kw_only=True)
class ResNet(Backbone):
    depths: tuple[int, ...]  # the blocks in each stage
    bottleneck: bool  # ResNet50, the only one that Keras has too

    def build(self, x: Tensor, keras_layout: bool) -> Tensor:
        from keras import layers

        if keras_layout and self.bottleneck:
            return keras_application("ResNet50", x).outputs[0]
        x = layers.Activation("relu", name="conv1_relu")(_conv_bn(x, 64, 7, 2, "conv1"))
        x = layers.ZeroPadding2D(1, name="pool1_pad")(x)  # after a ReLU, zeros never win the maximum
        x = layers.MaxPooling2D(3, strides=2, name="pool1_pool")(x)
        for stage, depth in enumerate(self.depths):
            width = 64 * 2**stage
            for block in range(depth):
                stride = 2 if stage and not block else 1
                if self.bottleneck:
                    convolutions = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                else:
                    convolutions = [(width, 3, stride), (width, 3, 1)]
                x = _block(x, convolutions, stride, f"conv{stage + 2}_block{block + 1}")
        return x

    def keras_normalization(self, stock: object) -> Normalization:
        return "caffe" if self.bottleneck else self.normalization

    def timm_name(self, layer: str) -> str:
        if match := re.fullmatch(r"conv(\d)_block(\d+)_(\d)_(bn|conv)", layer):
            stage, block, index, kind = match.groups()
            part = f"downsample.{int(kind == 'bn')}" if index == "0" else f"{kind}{index}"
            return f"layer{int(stage) - 1}.{int(block) - 1}.{part}"
        return {"conv1_conv": "conv1", "conv1_bn": "bn1"}[layer]


def _block(shortcut: Tensor, convolutions: list[tuple[int, int, int]], stride: int, name: str) -> Tensor:
    from keras import layers

    x = shortcut
    for index, (filters, size, step) in enumerate(convolutions, start=1):
        x = _conv_bn(x, filters, size, step, f"{name}_{index}")
        if index < len(convolutions):
            x = layers.Activation("relu", name=f"{name}_{index}_relu")(x)
    if shortcut.shape[-1] != x.shape[-1]:
        shortcut = _conv_bn(shortcut, x.shape[-1], 1, stride, f"{name}_0")
    return layers.Activation("relu", name=f"{name}_out")(layers.Add(name=f"{name}_add")([shortcut, x]))


def _conv_bn(x: Tensor, filters: int, size: int, stride: int, name: str) -> Tensor:
    from keras import layers

    if stride > 1 and size > 1:  # with a stride, "same" pads one side more than the other
        x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    padding = "valid" if stride > 1 else "same"
    x = layers.Conv2D(
        filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=f"{name}_conv"
    )(x)
    return layers.BatchNormalization(epsilon=BN_EPSILON, name=f"{name}_bn")(x)


def _entry(name: str, text: str, depths: tuple[int, ...], weights: Source | None, bottleneck: bool = False) -> ResNet:
    taps = tuple(f"conv{stage + 2}_block{depths[stage]}_out" for stage in (3, 2, 1, 0))  # each stage's last block
    return ResNet(
        name,
        text,
        weights,
        taps=taps,
        top_after=taps[1],
        timm=(name,),
        kernel_values=_KERNEL_VALUES[name],
        depths=depths,
        bottleneck=bottleneck,
    )


_WEIGHTS_18 = timm_source("resnet18.a1_in1k", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612")
_WEIGHTS_50 = timm_source("resnet50.a1_in1k", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb")
BACKBONES = (
    _entry("resnet18", "residual, 18 layers; the fastest with timm's weights", (2, 2, 2, 2), _WEIGHTS_18),
    _entry("resnet34", "residual, 34 layers", (3, 4, 6, 3), None),
    _entry("resnet50", "residual with bottlenecks, 50 layers", (3, 4, 6, 3), _WEIGHTS_50, bottleneck=True),
)
