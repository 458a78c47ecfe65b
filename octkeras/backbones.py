"""The backbone table, as data. Nothing here imports Keras."""

from dataclasses import dataclass

from .errors import unknown


@dataclass(frozen=True)
class Backbone:
    name: str
    size: tuple[int, int]


BACKBONES = {name: Backbone(name, (224, 224)) for name in ("densenet121", "densenet201")}


def backbone_named(name: str) -> Backbone:
    if name.lower() not in BACKBONES:
        raise unknown("backbone", name, BACKBONES)
    return BACKBONES[name.lower()]
