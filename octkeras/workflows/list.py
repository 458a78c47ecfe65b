"""`octkeras list`: what ships with the package."""

from .. import files
from ..backbones import BACKBONES

_KINDS = {"recipes": "recipe", "search spaces": "space", "experiments": "experiment", "data sets": "manifest"}


def list() -> dict[str, dict[str, str]]:
    """A description of each backbone, recipe, search space, experiment and public data set, by name."""
    backbones = {
        name: f"{each.description}; {f'weights from {each.weights.publisher}' if each.weights else 'from scratch'}"
        for name, each in BACKBONES.items()
    }
    shipped = {
        title: {name: files.read_yaml(path).get("description", "") for name, path in files.shipped(kind).items()}
        for title, kind in _KINDS.items()
    }
    return {"backbones": backbones, **shipped}
