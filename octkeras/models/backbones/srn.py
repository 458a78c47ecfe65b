"""The small residual networks of the MS-SRN paper, which train from scratch."""

from dataclasses import dataclass
from functools import partial

from ..layers import BN_EPSILON, BN_MOMENTUM
from .backbone import Backbone, Tensor


@dataclass(frozen=True, kw_only=True)
class SRN(Backbone):
    depths: tuple[int, ...]  # the convolutions in each block
    shortcut: bool = True

    def build(self, x: Tensor, keras_layout: bool) -> Tensor:
        """The stem strides in place of the paper's first pooling, which comes closest to its count of operations."""
        from keras import layers

        from ..layers.srn_block import SRNBlock

        x = layers.Conv2D(32, 7, 2, padding="same", use_bias=False, kernel_initializer="he_normal", name="stem_conv")(x)
        x = layers.BatchNormalization(momentum=BN_MOMENTUM, epsilon=BN_EPSILON, name="stem_bn")(x)
        x = layers.Activation("relu", name="stem_relu")(x)
        for stage, depth in enumerate(self.depths, start=1):
            x = SRNBlock(16 * 2**stage, depth, self.shortcut, name=f"block{stage}")(x)
            padding = "valid" if min(x.shape[1:3]) > 1 else "same"  # a tiny input would vanish
            x = layers.MaxPooling2D(2, padding=padding, name=f"pool{stage}")(x)
        return x


_entry = partial(SRN, taps=("pool5", "pool4", "pool3", "pool2"), top_after="pool4", normalization="unit")
BACKBONES = (
    _entry("srn8", "small residual network, 8 layers", depths=(2, 2, 1, 1, 1)),
    _entry("srn10", "small residual network, 10 layers", depths=(3, 2, 2, 1, 1)),
    _entry("srn12", "small residual network, 12 layers", depths=(3, 3, 2, 2, 1)),
    _entry("plain12", "srn12 without its shortcuts", depths=(3, 3, 2, 2, 1), shortcut=False),
)
