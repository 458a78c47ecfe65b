"""What a timm weight file does not say of itself. Nothing here imports Keras.

Its tensors are the same whatever pixels it expects, and the same for both of timm's EfficientNets. A file's name
proves nothing, so the facts come from a pinned hash, or from the config.json that timm publishes beside it.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..backbones import BACKBONES, NORMALIZATIONS, Backbone, Normalization
from ..support.errors import UserError

_ARCHITECTURES = {  # where timm's name is not ours
    "inceptionv3": ("inception_v3",),
    "efficientnetb0": ("efficientnet_b0", "tf_efficientnet_b0"),
    "efficientnetb3": ("efficientnet_b3", "tf_efficientnet_b3"),
}


@dataclass(frozen=True)
class TimmConfig:
    normalization: Normalization | None  # None if it is none of ours
    ported: bool = False  # from TensorFlow, with its padding and its BatchNorm epsilon


def has_variants(backbone: Backbone) -> bool:
    return len(_ARCHITECTURES.get(backbone.name, ())) > 1


def timm_config(backbone: Backbone, path: Path, sha256: str) -> TimmConfig | None:
    """None where there is no evidence."""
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
        changes = sorted(set(content.get("model_args", ())) - {"num_classes"})
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(
            f"'{beside}' is not timm's description of '{path.name}', with an architecture, a mean and a deviation. "
            "Put the config.json that was published with the weights in its place."
        ) from None
    if architecture not in _ARCHITECTURES.get(backbone.name, (backbone.name,)) or changes:
        changed = f" with a changed {changes[0]}" if changes else ""
        raise UserError(
            f"The weights in '{path}' do not fit {backbone.name}: '{beside.name}' says that they are of "
            f"{architecture}{changed}. Give the file of this backbone, or name the backbone that the file belongs to."
        )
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
