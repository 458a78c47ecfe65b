"""`octkeras weights`: fetch pretrained weights, for a machine with no internet or from a gated repository."""

import shutil
from pathlib import Path

from ..models.backbones.registry import backbone_named
from ..models.hub import repository_files
from ..models.weights import fetch_weights, weights_filename
from ..recipe import Branch, load_recipe
from ..resolve import Draft
from ..search.space import load_space
from ..support import files
from ..support.errors import UserError


def weights(*backbones: str, out: str | Path) -> list[Path]:
    """Fetch pretrained weights, for a machine with no internet or from a gated repository.

    Args:
        *backbones: Names from `octkeras.list()`; by default DenseNet201 and those that `train` and `tune` need.
            OWNER/MODEL or OWNER/MODEL/FILE names a repository on huggingface.co, which is asked with your own token;
            give its file to `--weights`.
        out: The folder for the files. Where OCTKERAS_WEIGHTS names it, nothing is downloaded.

    Returns:
        The files.

    Example:
        >>> octkeras.weights("densenet201", out="weights")
    """
    names, folder = dict.fromkeys(backbones or default_backbones()), Path(out).expanduser()
    # A wrong name is refused before any download.
    filenames = {name: weights_filename(backbone_named(name)) for name in names if "/" not in name}
    targets = []
    for name in names:
        sources = {filenames[name]: _default_file(name)} if name in filenames else repository_files(name)
        for filename, source in sources.items():
            _copy(source, folder / filename, name)
            targets.append(folder / filename)
    return targets


def default_backbones() -> list[str]:
    """The names of the backbones that `train` and `tune` download by default."""
    default, extractor = load_recipe("default"), load_recipe("extractor")
    (searched,) = load_space("backbones", Draft(default)).choices.values()
    names = default.branches[0].backbone, extractor.branches[0].backbone, *searched
    return [name for name in names if not backbone_named(name).is_shipped]


def _default_file(backbone: str) -> Path:
    found = fetch_weights(Branch(backbone=backbone))
    assert found
    return found.path


def _copy(source: Path, target: Path, name: str) -> None:
    if not target.exists():
        with files.atomic_path(target) as partial:
            shutil.copyfile(source, partial)
    elif files.sha256(target) != files.sha256(source):
        raise UserError(f"'{target}' exists, and is another file than the weights of {name}. Move it away.")
