"""Where an unfinished fit keeps its last epoch."""

from contextlib import suppress
from pathlib import Path

from ..recipe import Recipe
from ..support.cache import key_of


def folder_of(checkpoints: Path, recipe: Recipe, on_all_data: bool = False) -> Path:
    key = key_of(recipe.model_dump(mode="json"))[:12]
    return checkpoints / (f"{key}-all" if on_all_data else key)


def file_of(folder: Path, stage: int) -> Path:
    return folder / f"stage-{stage}.npz"


def discard(checkpoints: Path) -> None:
    for path in checkpoints.glob("*/stage-*.npz"):
        path.unlink()
    for path in (*checkpoints.glob("*"), checkpoints):
        with suppress(OSError):  # it holds a file that is not ours
            path.rmdir()
