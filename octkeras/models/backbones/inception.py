"""InceptionV3 (Szegedy et al., 2016): Keras's graph, changed to timm's for timm's weights."""

from .applications import Application
from .backbone import Layer, Tensor, timm_source

_TIMM_BLOCKS = {
    "5b 5c 5d": "1x1 5x5_1 5x5_2 3x3dbl_1 3x3dbl_2 3x3dbl_3 _pool",
    "6a": "3x3 3x3dbl_1 3x3dbl_2 3x3dbl_3",
    "6b 6c 6d 6e": "1x1 7x7_1 7x7_2 7x7_3 7x7dbl_1 7x7dbl_2 7x7dbl_3 7x7dbl_4 7x7dbl_5 _pool",
    "7a": "3x3_1 3x3_2 7x7x3_1 7x7x3_2 7x7x3_3 7x7x3_4",
    "7b 7c": "1x1 3x3_1 3x3_2a 3x3_2b 3x3dbl_1 3x3dbl_2 3x3dbl_3a 3x3dbl_3b _pool",
}
# In the order in which Keras creates, and so numbers, its convolutions.
_TIMM_UNITS = [f"Conv2d_{unit}" for unit in ("1a_3x3", "2a_3x3", "2b_3x3", "3b_1x1", "4a_3x3")] + [
    f"Mixed_{block}.branch{branch}"
    for blocks, branches in _TIMM_BLOCKS.items()
    for block in blocks.split()
    for branch in branches.split()
]


class Inception(Application):
    def build(self, x: Tensor, keras_layout: bool) -> Tensor:
        from keras import layers

        from ..graph import copy_of, walk

        def as_in_timm(layer: Layer, x: Tensor, **_: object) -> Tensor:
            """timm's BatchNorm has a scale, and its average counts the padding."""
            if isinstance(layer, layers.BatchNormalization):
                return copy_of(layer, scale=True)(x)
            if isinstance(layer, layers.AveragePooling2D):
                return copy_of(layer, padding="valid")(layers.ZeroPadding2D(1, name=f"{layer.name}_pad")(x))
            return copy_of(layer)(x)

        return super().build(x, keras_layout) if keras_layout else walk(self.stock_model(x.shape[1:]), x, as_in_timm)

    def timm_name(self, layer: str) -> str:
        kind, _, number = layer.rpartition("_")
        return f"{_TIMM_UNITS[int(number)]}.{'conv' if kind == 'conv2d' else 'bn'}"


BACKBONES = (
    Inception(
        "inceptionv3",
        "parallel convolutions of several sizes",
        timm_source("inception_v3.tv_in1k", "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb"),
        application="InceptionV3",
        taps=("mixed10", "mixed7", "mixed2", "max_pooling2d_1"),
        top_after="mixed9",
        timm=("inception_v3",),
        kernel_values=21_751_136,
        normalization="symmetric",
        size=(299, 299),
        smallest=75,
    ),
)
