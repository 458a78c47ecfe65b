"""Vision transformers as timm lays them out, DINOv2 (Oquab et al., 2024) and RETFound among them.

Each layer with weights has timm's name. The patches' tokens are put back in their rows and columns at four depths,
so that pooling and heat maps treat them as a convolutional network's maps.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..layers import LN_EPSILON
from .backbone import Array, Backbone, Layer, Shapes, Tensor, timm_source

_HEAD_WIDTH = 64  # in every architecture that `_ARCHITECTURES` matches; no tensor shows it
_MOST_BLOCKS, _MOST_WIDTH = 24, 1024  # ViT-L's; the next size is past the 2 GB that an ONNX file can hold
_ARCHITECTURES = r"(vit|deit3?)_(tiny|small|medium|base|large)_patch\d+_(\d+|dinov2|reg4_dinov2)"
# Arguments of timm's model whose effect shows in the tensors, or does not reach the tokens.
_EVIDENT = {"depth", "patch_size", "init_values", "global_pool", "dynamic_img_size", "drop_path_rate"}
_PATCHES, _BELOW_TOP = "patch_embed.proj", "below_top"


@dataclass(frozen=True)
class Architecture:
    """The sizes of a vision transformer, which a weight file's tensors show."""

    patch: int  # pixels a side
    width: int
    blocks: int
    hidden: int  # units in a block's perceptron
    registers: int = 0
    layer_scale: bool = False
    last_norm: str = "norm"  # a model that was fine-tuned on the mean token has "fc_norm" instead


@dataclass(frozen=True, kw_only=True)
class VisionTransformer(Backbone):
    architecture: Architecture
    any_size: bool = False  # whether a weight file may change the patch, the width and the number of blocks
    taps: tuple[str, ...] = tuple(f"map_{depth}" for depth in range(4))
    top_after: str = _BELOW_TOP
    timm: tuple[str, ...] = ("vision_transformer",)

    # Classifiers, and what only pretraining needs: MAE's decoder and DINO's heads.
    timm_unused = ("head.", "fc_norm.", "mask_token", "decoder_", "dino_", "ibot_", "student.")
    timm_assumed = f"attention heads of {_HEAD_WIDTH} channels and GELU, as timm's ViTs and RETFound have"

    def build(self, x: Tensor, keras_layout: bool) -> list[Tensor]:
        from keras import layers

        from ..layers.transformer import Tokens

        plan, leading = self.architecture, 1 + self.architecture.registers
        patches = layers.Conv2D(plan.width, plan.patch, plan.patch, name=_PATCHES)(_whole_patches(x, plan.patch))
        after = [Tokens(leading, name="tokens")(patches)]  # the tokens after each number of blocks
        for block in range(plan.blocks):
            x = after[-1]
            if block == plan.blocks * 3 // 4:
                x = layers.Identity(name=_BELOW_TOP)(x)
            after.append(_block(x, plan, f"blocks.{block}"))
        maps = []
        for depth, tap in enumerate(self.taps):
            # Only the last depth has a trained norm. The others need one too, or a few huge tokens rule each mean.
            is_last = depth == 0
            name = plan.last_norm if is_last else f"{tap}_norm"
            norm = layers.LayerNormalization(epsilon=LN_EPSILON, center=is_last, scale=is_last, name=name)
            x = norm(after[plan.blocks * (4 - depth) // 4])
            x = layers.Cropping1D((leading, 0), name=f"{tap}_patches")(x)
            maps.append(layers.Reshape(patches.shape[1:], name=tap)(x))
        return maps

    def fits(self, shapes: Shapes) -> bool:
        found, own = _architecture(self._renamed(shapes)), self.architecture
        if found is None:
            return False
        return self.any_size or (found.patch, found.width, found.blocks) == (own.patch, own.width, own.blocks)

    def shaped_like(self, path: Path, shapes: Shapes) -> Self:
        found = _architecture(self._renamed(shapes))
        if found is None:
            raise self.mismatch(path, "it is not a vision transformer in timm's layout")
        if found.blocks > _MOST_BLOCKS or found.width > _MOST_WIDTH:
            size = f"it has {found.blocks} blocks of {found.width} channels"
            raise self.mismatch(path, f"{size}, and the limit is ViT-L's {_MOST_BLOCKS} of {_MOST_WIDTH}")
        if found.width % _HEAD_WIDTH:
            raise self.mismatch(path, f"its {found.width} channels do not divide into heads of {_HEAD_WIDTH}")
        _, positions, _ = self._renamed(shapes)["pos_embed"]
        if positions - math.isqrt(positions) ** 2 not in (0, 1, 1 + found.registers):
            raise self.mismatch(path, f"its {positions} position embeddings are not those of a square image")
        return replace(self, architecture=found)

    def takes_timm(self, architecture: str) -> bool:
        return bool(re.fullmatch(_ARCHITECTURES, architecture))

    def follows_timm_argument(self, name: str, value: Any) -> bool:
        if name == "img_size":
            return isinstance(value, int) or len(set(value)) == 1
        return name in _EVIDENT or super().follows_timm_argument(name, value)

    def timm_key(self, key: str) -> str:
        """DINO's training code wraps the network, groups its blocks in chunks, and has its own name for registers."""
        key = key.removeprefix("module.").removeprefix("teacher.").removeprefix("backbone.")
        return re.sub(r"^blocks\.\d+\.(?=\d+\.)", "blocks.", key).replace("register_tokens", "reg_token")

    def from_timm(self, layer: Layer, take: Callable[[str], Array]) -> list[Array]:
        if layer.name != "tokens":
            return super().from_timm(layer, take)
        import numpy as np

        names = ["cls_token", "reg_token"] if self.architecture.registers else ["cls_token"]
        learned = np.vstack([take(name)[0] for name in names]).astype(np.float32)
        positions = take("pos_embed")[0].astype(np.float32)
        side = math.isqrt(len(positions))
        of_learned, of_patches = np.split(positions, [len(positions) - side**2])
        learned[: len(of_learned)] += of_learned
        return [learned, _resized(of_patches.reshape(side, side, -1), *layer.input.shape[1:3])]

    def _renamed(self, shapes: Shapes) -> Shapes:
        return {self.timm_key(key): shape for key, shape in shapes.items()}


def _architecture(shapes: Shapes) -> Architecture | None:
    """What a file's tensors show; None if they are not a vision transformer's."""
    ranks = {f"{_PATCHES}.weight": 4, "pos_embed": 3, "cls_token": 3, "blocks.0.mlp.fc1.weight": 2}
    if any(len(shapes.get(key, ())) != rank for key, rank in ranks.items()):
        return None
    width, _, patch, _ = shapes[f"{_PATCHES}.weight"]
    if not width or any(shapes[key][-1] != width for key in ("pos_embed", "cls_token", "reg_token") if key in shapes):
        return None
    return Architecture(
        patch,
        width,
        blocks=len({key.split(".")[1] for key in shapes if key.startswith("blocks.")}),
        hidden=shapes["blocks.0.mlp.fc1.weight"][0],
        registers=math.prod(shapes.get("reg_token", [0])) // width,
        layer_scale="blocks.0.ls1.gamma" in shapes,
        last_norm="fc_norm" if "fc_norm.weight" in shapes and "norm.weight" not in shapes else "norm",
    )


def _whole_patches(x: Tensor, patch: int) -> Tensor:
    """What does not fill a patch is cut from both edges alike, so that a heat map stays centred on the scan."""
    from keras import layers

    spare = [side % patch for side in x.shape[1:3]]
    return layers.Cropping2D([(n // 2, n - n // 2) for n in spare], name="whole_patches")(x) if any(spare) else x


def _block(tokens: Tensor, plan: Architecture, name: str) -> Tensor:
    from keras import layers

    from ..layers.layer_scale import LayerScale
    from ..layers.transformer import SelfAttention

    def added(tokens: Tensor, change: Tensor, half: int) -> Tensor:
        if plan.layer_scale:
            change = LayerScale(name=f"{name}.ls{half}")(change)
        return layers.Add(name=f"{name}.add{half}")([tokens, change])

    x = layers.LayerNormalization(epsilon=LN_EPSILON, name=f"{name}.norm1")(tokens)
    x = layers.Dense(3 * plan.width, name=f"{name}.attn.qkv")(x)
    x = SelfAttention(plan.width // _HEAD_WIDTH, name=f"{name}.attn")(x)
    tokens = added(tokens, layers.Dense(plan.width, name=f"{name}.attn.proj")(x), 1)
    x = layers.LayerNormalization(epsilon=LN_EPSILON, name=f"{name}.norm2")(tokens)
    x = layers.Dense(plan.hidden, activation="gelu", name=f"{name}.mlp.fc1")(x)
    return added(tokens, layers.Dense(plan.width, name=f"{name}.mlp.fc2")(x), 2)


def _resized(positions: Array, rows: int, columns: int) -> Array:
    """From (side, side, width) to (rows * columns, width). Pillow's bicubic filter is the one that timm uses."""
    import numpy as np
    from PIL import Image

    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in positions.transpose(2, 0, 1)]
    resized = [np.asarray(plane.resize((columns, rows), Image.Resampling.BICUBIC)) for plane in planes]
    return np.stack(resized, axis=-1).reshape(rows * columns, -1)


def _dinov2(size: str, width: int, sha256: str) -> VisionTransformer:
    return VisionTransformer(
        f"dinov2-{size}",
        f"a transformer of {width} channels, trained without labels",
        timm_source(f"vit_{size}_patch14_reg4_dinov2.lvd142m", sha256),
        architecture=Architecture(14, width, 12, 4 * width, registers=4, layer_scale=True),
    )


BACKBONES = (
    _dinov2("small", 384, "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"),
    _dinov2("base", 768, "c24ecfb4a1d8ca79193f6b9efcffc461872a09ddac43a0931357e4802931a006"),
    VisionTransformer(
        "vit",
        "the transformer in --weights FILE, such as RETFound; with no file, ViT-Ti/16",
        architecture=Architecture(16, 192, 12, 768),
        any_size=True,
    ),
)
