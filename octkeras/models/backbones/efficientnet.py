"""EfficientNets (Tan and Le, 2019). Keras's graph is that of timm's tf_efficientnet; timm's own differs from it."""

import re
from collections.abc import Mapping
from pathlib import Path

from ...support.errors import UserError
from ..layers import BN_EPSILON
from .applications import STORAGE, Application
from .backbone import Array, Layer, Model, Source, Tensor, timm_source
from .normalization import Normalization

_TAPS = ("top_activation", *(f"block{stage}a_expand_activation" for stage in (6, 4, 3)))
_MBCONV = {
    "expand_conv": "conv_pw",
    "expand_bn": "bn1",
    "dwconv": "conv_dw",
    "bn": "bn2",
    "se_reduce": "se.conv_reduce",
    "se_expand": "se.conv_expand",
    "project_conv": "conv_pwl",
    "project_bn": "bn3",
}
_UNEXPANDED_MBCONV = _MBCONV | {"bn": "bn1", "project_conv": "conv_pw", "project_bn": "bn2"}


class EfficientNet(Application):
    def build(self, x: Tensor, keras_layout: bool) -> Tensor:
        from keras import layers

        from ..graph import copy_of, walk

        def step(layer: Layer, x: Tensor, **_: object) -> Tensor:
            """Leave out drop-connect, and the normalization that the branch already has. timm pads both sides alike."""
            if isinstance(layer, layers.Dropout | layers.Rescaling | layers.Normalization):
                return x
            if not keras_layout and isinstance(layer, layers.ZeroPadding2D):
                return copy_of(layer, padding=layer.padding[0][1])(x)
            if not keras_layout and isinstance(layer, layers.BatchNormalization):
                return copy_of(layer, epsilon=BN_EPSILON)(x)
            return copy_of(layer)(x)

        return walk(self.stock_model(x.shape[1:]), x, step)

    def keras_normalization(self, stock: Model) -> Normalization:
        """The file holds ImageNet's mean if its weights began as ImageNet's, and zeros if they were trained on 0..1."""
        from keras import layers

        mean = next(layer for layer in stock.layers if isinstance(layer, layers.Normalization)).get_weights()[0]
        return self.normalization if mean.any() else "unit"

    def timm_name(self, layer: str) -> str:
        if match := re.fullmatch(r"block(\d)([a-z])_(.+)", layer):
            stage, letter, part = match.groups()
            parts = _UNEXPANDED_MBCONV if stage == "1" else _MBCONV
            return f"blocks.{int(stage) - 1}.{ord(letter) - ord('a')}.{parts[part]}"
        return {"stem_conv": "conv_stem", "stem_bn": "bn1", "top_conv": "conv_head", "top_bn": "bn2"}[layer]

    def check_timm_file(self, path: Path, tensors: Mapping[str, Array], ported: bool) -> None:
        """PyTorch counts the batches that it trains on, so a count of 0 shows weights from elsewhere."""
        counts = [int(array) for key, array in tensors.items() if key.endswith("num_batches_tracked")]
        if not ported and counts and not any(counts):
            raise UserError(
                f"'{path}' was not trained in PyTorch, so it seems to be a tf_efficientnet, but its config.json names "
                "efficientnet. Put the config.json that was published with it in that one's place."
            )


BACKBONES = (
    EfficientNet(
        "efficientnetb0",
        "inverted bottlenecks with channel gates, the smallest",
        timm_source("efficientnet_b0.ra_in1k", "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd"),
        application="EfficientNetB0",
        taps=_TAPS,
        top_after="block6d_add",
        timm=("efficientnet_b0", "tf_efficientnet_b0"),
        kernel_values=3_956_192,
    ),
    EfficientNet(
        "efficientnetb3",
        "inverted bottlenecks with channel gates, wider and deeper",
        Source("keras", f"{STORAGE}/keras-applications/efficientnetb3_notop.h5", "af6d107764bb5b1abb91932881670226"),
        application="EfficientNetB3",
        taps=_TAPS,
        top_after="block6f_add",
        timm=("efficientnet_b3", "tf_efficientnet_b3"),
        kernel_values=10_588_856,
        size=(300, 300),
    ),
)
