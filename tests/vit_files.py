"""A small vision transformer in timm's layout, with random weights."""

import numpy as np


def vit_tensors(width=64, blocks=4, patch=16):
    random = np.random.default_rng(0)
    kernels = {"patch_embed.proj": (width, 3, patch, patch), "norm": (width,)}
    for block in range(blocks):
        parts = {"norm1": (width,), "attn.qkv": (3 * width, width), "attn.proj": (width, width)}
        parts |= {"norm2": (width,), "mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
        kernels |= {f"blocks.{block}.{part}": shape for part, shape in parts.items()}
    tensors = {"cls_token": random.normal(0, 1, (1, 1, width)), "pos_embed": random.normal(0, 0.3, (1, 17, width))}
    for name, shape in kernels.items():
        is_norm = len(shape) == 1
        tensors[f"{name}.weight"] = random.normal(1, 0.1, shape) if is_norm else random.normal(0, 0.05, shape)
        tensors[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    return {name: array.astype(np.float32) for name, array in tensors.items()}
