"""ConvNeXt (Liu et al., 2022) as timm lays it out. Each layer has timm's name."""

from dataclasses import dataclass

from ..layers import LN_EPSILON
from .backbone import Backbone, Tensor, timm_source


@dataclass(frozen=True, kw_only=True)
class ConvNeXt(Backbone):
    stages: tuple[tuple[int, int], ...]  # the blocks and the channels of each

    timm_unused = ("head.",)  # its norm comes after the pooling

    def build(self, x: Tensor, keras_layout: bool) -> Tensor:
        from keras import layers

        for stage, (blocks, channels) in enumerate(self.stages):
            if stage == 0:
                x = _norm(layers.Conv2D(channels, 4, 4, name="stem.0")(x), "stem.1")
            else:
                x = _norm(x, f"stages.{stage}.downsample.0")
                x = layers.Conv2D(channels, 2, 2, name=f"stages.{stage}.downsample.1")(x)
            for block in range(blocks):
                x = _block(x, f"stages.{stage}.blocks.{block}")
        return x


def _block(shortcut: Tensor, name: str) -> Tensor:
    from keras import layers

    from ..layers.layer_scale import LayerScale

    channels = shortcut.shape[-1]
    x = _norm(layers.DepthwiseConv2D(7, padding="same", name=f"{name}.conv_dw")(shortcut), f"{name}.norm")
    x = layers.Dense(4 * channels, activation="gelu", name=f"{name}.mlp.fc1")(x)
    x = layers.Dense(channels, name=f"{name}.mlp.fc2")(x)
    return layers.Add(name=f"{name}.out")([shortcut, LayerScale(name=name)(x)])


def _norm(x: Tensor, name: str) -> Tensor:
    from keras import layers

    return layers.LayerNormalization(epsilon=LN_EPSILON, name=name)(x)


BACKBONES = (
    ConvNeXt(
        "convnext-tiny",
        "large depthwise kernels and LayerNorm, trained on ImageNet-22k",
        timm_source("convnext_tiny.fb_in22k", "2b40f8d53b566a8c08c0c75f93ff5ac6fa33bd213afb27ee40766af7ffe5943b"),
        stages=((3, 96), (3, 192), (9, 384), (3, 768)),
        taps=("stages.3.blocks.2.out", "stages.2.blocks.8.out", "stages.1.blocks.2.out", "stages.0.blocks.2.out"),
        top_after="stages.2.blocks.8.out",
        timm=("convnext_tiny",),
        kernel_values=27_756_000,
    ),
)
