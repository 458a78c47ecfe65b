"""The copy of our own code that an exported folder runs on."""

import ast
from pathlib import Path

from ..support import files

_PACKAGE = Path(__file__).parents[1]


def runtime_modules() -> set[Path]:
    """The files of `exported.py` and of all that it imports from this package, relative to the package."""
    found: set[Path] = set()
    pending = [Path("inference/exported.py")]
    while pending:
        module = pending.pop()
        if module not in found:
            found.add(module)
            pending += _imported_by(module)
    return found


def write_runtime(folder: Path) -> None:
    """Write `predict.py`, and the package `oct_runtime` that it calls."""
    files.write(folder / "predict.py", (_PACKAGE / "inference/templates/predict.py.txt").read_bytes())
    for module in runtime_modules():
        files.write(folder / "oct_runtime" / module, (_PACKAGE / module).read_bytes())
        for package in module.parents:
            (folder / "oct_runtime" / package / "__init__.py").touch()


def _imported_by(module: Path) -> list[Path]:
    candidates = []
    for node in ast.walk(ast.parse((_PACKAGE / module).read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = module.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            candidates += [source, *(source / alias.name for alias in node.names), source / "__init__"]
    return [Path(f"{path}.py") for path in candidates if (_PACKAGE / f"{path}.py").is_file()]
