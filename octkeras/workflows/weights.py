"""`octkeras weights`: fetch pretrained weights for a machine with no internet."""

import shutil
from pathlib import Path

from .. import files
from ..backbones import backbone_named
from ..errors import UserError
from ..models.weights import fetch_weights, weights_filename
from ..recipe import Branch

DEFAULTS = ("densenet121", "densenet201")


def weights(*backbones: str, out: str | Path) -> list[Path]:
    """Put the backbones' weights in a folder. Where OCTKERAS_WEIGHTS names that folder, nothing is downloaded."""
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
