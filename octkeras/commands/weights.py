"""`octkeras weights`: fetch pretrained weights for a machine with no internet."""

import shutil
from pathlib import Path

from ..models.backbones.table import backbone_named
from ..models.weights import fetch_weights, weights_filename
from ..recipe import Branch
from ..support import files
from ..support.errors import UserError

DEFAULTS = ("densenet121", "densenet201")


def weights(*backbones: str, out: str | Path) -> list[Path]:
    """Fetch pretrained weights for a machine with no internet.

    Args:
        *backbones: Names from `octkeras.list()`; by default the two DenseNets.
        out: The folder for the files. Where OCTKERAS_WEIGHTS names it, nothing is downloaded.

    Returns:
        The files.

    Example:
        >>> octkeras.weights("densenet201", out="weights")
    """
    targets = {name: Path(out).expanduser() / weights_filename(backbone_named(name)) for name in backbones or DEFAULTS}
    for name, target in targets.items():
        found = fetch_weights(Branch(backbone=name))
        assert found
        if not target.exists():
            with files.publishing(target) as partial:
                shutil.copyfile(found.path, partial)
        elif files.sha256(target) != found.sha256:
            raise UserError(f"'{target}' exists, and is another file than the weights of {name}. Move it away.")
    return list(targets.values())
