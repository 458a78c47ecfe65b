"""Every backbone, by name."""

from ...support.errors import unknown
from . import applications, convnext, densenet, efficientnet, inception, mobilenet, own, resnet, srn, vit
from .backbone import Backbone

_FAMILIES = (mobilenet, densenet, resnet, inception, efficientnet, convnext, vit, applications, srn)
BACKBONES: dict[str, Backbone] = {entry.name: entry for family in _FAMILIES for entry in family.BACKBONES}


def backbone_named(name: str) -> Backbone:
    """From a name, or the path of a .keras file, to its backbone. A stored run no longer needs that file to exist."""
    if name.lower().endswith(".keras"):
        return own.OwnBackbone(name, "your own model", taps=("output",), normalization="raw")
    if name.lower() not in BACKBONES:
        raise unknown("backbone", name, [*BACKBONES, "or a .keras file"])
    return BACKBONES[name.lower()]
