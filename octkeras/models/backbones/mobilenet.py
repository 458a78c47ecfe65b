"""MobileNetV3-Large (Howard et al., 2019) as timm lays it out, and `retina-small`, which is built on it.

Each layer with weights has timm's name.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..layers import BN_EPSILON
from .backbone import Backbone, Source, Tensor, timm_source


class _Block(NamedTuple):
    kernel: int
    expanded: int  # channels
    gate: int  # channels of its squeeze and excitation, or 0
    channels: int


# Each stage's stride, activation and blocks.
_STAGES = (
    (1, "relu", [_Block(3, 16, 0, 16)]),
    (2, "relu", [_Block(3, 64, 0, 24), _Block(3, 72, 0, 24)]),
    (2, "relu", [_Block(5, 72, 24, 40), _Block(5, 120, 32, 40), _Block(5, 120, 32, 40)]),
    (2, "hard_silu", [_Block(3, 240, 0, 80), _Block(3, 200, 0, 80), _Block(3, 184, 0, 80), _Block(3, 184, 0, 80)]),
    (1, "hard_silu", [_Block(3, 480, 120, 112), _Block(3, 672, 168, 112)]),
    (2, "hard_silu", [_Block(5, 672, 168, 160), _Block(5, 960, 240, 160), _Block(5, 960, 240, 160)]),
)


@dataclass(frozen=True, kw_only=True)
class MobileNetV3(Backbone):
    # By stage, the channels of a 1x1 convolution on its output. A stage's own few channels tell a linear probe little.
    widened: tuple[tuple[int, int], ...] = ()

    faster_in_bfloat16 = False  # it waits for memory, and the casts make a step half as long again
    timm_unused = ("conv_head.", "classifier.")

    def build(self, x: Tensor, keras_layout: bool) -> list[Tensor]:
        widths, taps = dict(self.widened), []
        x = _convolve(x, "conv_stem", "bn1", 16, "hard_silu", kernel=3, stride=2)
        for stage, (stride, activation, blocks) in enumerate(_STAGES):
            for position, block in enumerate(blocks):
                x = _bottleneck(x, f"blocks.{stage}.{position}", block, activation, 1 if position else stride)
            if stage in widths:
                taps.append(_convolve(x, f"taps.{stage}.conv", f"taps.{stage}.bn", widths[stage], "relu"))
        return [_convolve(x, "blocks.6.0.conv", "blocks.6.0.bn1", 960, "hard_silu"), *reversed(taps)]


def _bottleneck(shortcut: Tensor, name: str, block: _Block, activation: str, stride: int) -> Tensor:
    from keras import layers

    x, norms = shortcut, (f"{name}.bn{number}" for number in (1, 2, 3))
    expands = block.expanded != x.shape[-1]
    if expands:
        x = _convolve(x, f"{name}.conv_pw", next(norms), block.expanded, activation)
    x = _convolve(x, f"{name}.conv_dw", next(norms), None, activation, block.kernel, stride)
    if block.gate:
        gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}.se.mean")(x)
        gate = layers.Conv2D(block.gate, 1, activation="relu", name=f"{name}.se.conv_reduce")(gate)
        gate = layers.Conv2D(block.expanded, 1, activation="hard_sigmoid", name=f"{name}.se.conv_expand")(gate)
        x = layers.Multiply(name=f"{name}.se")([x, gate])
    x = _convolve(x, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", next(norms), block.channels, None)
    return layers.Add(name=f"{name}.out")([shortcut, x]) if shortcut.shape == x.shape else x


def _convolve(
    x: Tensor, name: str, norm: str, channels: int | None, activation: str | None, kernel: int = 1, stride: int = 1
) -> Tensor:
    """A convolution, its BatchNorm and its activation. With no `channels` it is depthwise."""
    from keras import layers

    if stride > 1:  # with a stride, "same" pads one side more than the other
        x = layers.ZeroPadding2D(kernel // 2, name=f"{name}.pad")(x)
    options = {"strides": stride, "padding": "valid" if stride > 1 else "same", "use_bias": False, "name": name}
    convolution = layers.Conv2D(channels, kernel, **options) if channels else layers.DepthwiseConv2D(kernel, **options)
    x = layers.BatchNormalization(epsilon=BN_EPSILON, name=norm)(convolution(x))
    return layers.Activation(activation, name=f"{norm}.act")(x) if activation else x


_KERNEL_VALUES = 2_942_472
BACKBONES = (
    MobileNetV3(
        "retina-small",
        "a MobileNetV3 that larger networks taught on retinal scans; the fastest",
        Source(
            "octkeras", "retina-small-1.safetensors", "116a62b9ab71f7b6ee88b3f3df86cefb2110d1d817f8f0608e61a057a0aeeab5"
        ),
        widened=((2, 192), (4, 384)),
        taps=("blocks.6.0.bn1.act", "taps.4.bn.act", "taps.2.bn.act", "blocks.2.0.bn1.act"),
        top_after="blocks.4.1.out",
        timm=("retina_small",),
        kernel_values=_KERNEL_VALUES + 40 * 192 + 112 * 384,
        column_layer="blocks.4.0.bn2.act",  # its taps miss more macular holes, and doubt noisy healthy scans
        for_photographs="densenet121",
    ),
    MobileNetV3(
        "mobilenetv3",
        "inverted bottlenecks with channel gates, for small devices",
        timm_source(
            "mobilenetv3_large_100.ra_in1k", "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85"
        ),
        taps=("blocks.6.0.bn1.act", *(f"blocks.{stage}.0.bn1.act" for stage in (5, 3, 2))),
        top_after="blocks.4.1.out",
        timm=("mobilenetv3_large_100",),
        kernel_values=_KERNEL_VALUES,
    ),
)
