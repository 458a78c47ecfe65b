"""The YAML that users write, or that ships with the package."""

from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from .errors import UserError, unknown

MAX_YAML_BYTES = 1_000_000
MAX_YAML_VALUES = 100_000
_SHIPPED = {
    "recipe": ("experiments", "recipes"),
    "experiment": ("experiments", "grids"),
    "space": ("tuning", ""),
    "manifest": ("data_manifests", ""),
}


def shipped(kind: str) -> dict[str, Path]:
    """The recipes, experiments, spaces or manifests in the package, by name."""
    package, folder = _SHIPPED[kind]
    root = Path(str(resources.files(f"octkeras.{package}"))) / folder
    return {path.stem: path for path in sorted(root.glob("*.yaml"))}


def locate(kind: str, name_or_path: str | Path) -> Path:
    """The user's file, or else the shipped one of that name."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise UserError(f"There is no {kind} file '{path}'. Check the path, or give a name from `octkeras list`.")
    known = shipped(kind)
    if path.name.lower() not in known:
        raise unknown(kind, name_or_path, known)
    return known[path.name.lower()]


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file. No tag in the file can run code."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"'{path}' is over the limit of {MAX_YAML_BYTES:,} bytes for settings. Is it the right file?")
    try:
        content = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"'{path}' is not valid YAML. Mend it here:\n{error}") from None
    if not isinstance(content, dict):
        raise UserError(f"'{path}' holds no settings. Write them as lines of `name: value`.")
    pending: list[Any] = [content]
    for _ in range(MAX_YAML_VALUES):  # aliases let a small file stand for a huge or endless one
        if not pending:
            return content
        value = pending.pop()
        pending.extend(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())
    raise UserError(f"'{path}' expands to over {MAX_YAML_VALUES:,} values. Remove the aliases that repeat them.")
