"""From a timm weight file to the pixels and the padding that it expects. Nothing here imports Keras.

Its tensors are the same whatever pixels it expects, and the same for both of timm's EfficientNets. A file's name
proves nothing, so the facts come from a pinned hash, or from the config.json that timm publishes beside it.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..support.errors import UserError
from .backbones.backbone import Backbone
from .backbones.normalization import NORMALIZATIONS, Normalization
from .backbones.registry import BACKBONES


@dataclass(frozen=True)
class TimmConfig:
    """What a timm weight file expects, and its tensors do not show."""

    normalization: Normalization | None  # None if it is none of ours
    ported: bool = False  # from TensorFlow, with its padding and its BatchNorm epsilon


def timm_config(backbone: Backbone, path: Path, sha256: str) -> TimmConfig | None:
    """From a timm weight file to what it expects; None where there is no evidence."""
    for published in BACKBONES.values():
        if published.weights and published.weights.digest == sha256:
            return TimmConfig(published.normalization)
    beside = _config_beside(path)
    if beside is None:
        return None
    try:
        content = json.loads(beside.read_bytes())
        architecture, pixels = str(content["architecture"]), content.get("pretrained_cfg", content)
        normalization = _normalization(np.array([pixels["mean"], pixels["std"]], float))
        arguments = dict(content.get("model_args", {}))
        changes = [name for name, value in arguments.items() if not backbone.follows_timm_argument(name, value)]
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(
            f"'{beside}' is not timm's description of '{path.name}', with an architecture, a mean and a deviation. "
            "Put the config.json that was published with the weights in its place."
        ) from None
    if not backbone.takes_timm(architecture) or changes:
        changed = f" with a changed {changes[0]}" if changes else ""
        raise backbone.mismatch(path, f"'{beside.name}' says that they are of {architecture}{changed}")
    return TimmConfig(normalization, ported=architecture.startswith("tf_"))


def _config_beside(path: Path) -> Path | None:
    """In a folder of several models, a config.json could be any one's."""
    if path.with_suffix(".json").is_file():
        return path.with_suffix(".json")
    is_alone = sum(other.suffix.lower() == ".safetensors" for other in path.parent.iterdir()) == 1
    shared = path.with_name("config.json")
    return shared if is_alone and shared.is_file() else None


def _normalization(mean_and_deviation: np.ndarray) -> Normalization | None:
    for name in ("imagenet", "symmetric", "unit"):  # timm's are of RGB pixels from 0 to 1
        if np.allclose(255 * mean_and_deviation, NORMALIZATIONS[name], atol=0.01):
            return name
    return None
