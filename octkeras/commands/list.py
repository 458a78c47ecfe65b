"""`octkeras list`: what ships with the package."""

from ..models.backbones.registry import BACKBONES
from ..support import yaml_files

_KINDS = {"recipes": "recipe", "search spaces": "space", "experiments": "experiment", "data sets": "manifest"}


def list() -> dict[str, dict[str, str]]:
    """Show the backbones, recipes, search spaces, experiments and public data sets.

    Returns:
        For each of those kinds, a description by name.

    Example:
        >>> octkeras.list()["backbones"]["densenet121"]
    """
    backbones = {
        name: f"{each.description}; {f'weights from {each.weights.publisher}' if each.weights else 'from scratch'}"
        for name, each in BACKBONES.items()
    }
    shipped = {
        title: {
            name: yaml_files.read_yaml(path).get("description", "") for name, path in yaml_files.shipped(kind).items()
        }
        for title, kind in _KINDS.items()
    }
    return {"backbones": backbones, **shipped}
