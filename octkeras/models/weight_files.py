"""From a user's weight file to the backbone that it fits, by its header alone. Nothing here imports Keras."""

from pathlib import Path

import h5py
from safetensors import SafetensorError, safe_open

from ..support.console import say
from ..support.errors import UserError
from ..support.shell import quoted
from .backbones.backbone import Backbone, Shapes
from .backbones.registry import BACKBONES, backbone_named

PYTORCH_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar")
# Training scripts keep the weights under one of these keys, and RETFound's keeps its arguments beside them.
_CONVERSION = (
    "import argparse, sys, torch, safetensors.torch as st; "
    "torch.serialization.add_safe_globals([argparse.Namespace]); "
    "c = torch.load(sys.argv[1], 'cpu', weights_only=True); "
    "c = c.get('model') or c.get('teacher') or c.get('state_dict') or c; "
    "st.save_file({k: v.contiguous().clone() for k, v in c.items()}, sys.argv[2])"
)


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def shapes_in(path: Path) -> Shapes:
    """From a weight file to each tensor's shape. A file that cannot be read has none, and is refused when loaded."""
    try:
        if is_safetensors(path):
            with safe_open(path, "numpy") as file:
                keys = file.keys()
                return {key: tuple(file.get_slice(key).get_shape()) for key in keys}
        with h5py.File(path) as file:
            names: list[str] = []
            file.visit(names.append)
            return {name: file[name].shape for name in names if isinstance(file[name], h5py.Dataset)}
    except (OSError, SafetensorError):
        return {}


def require_no_other_fits(backbone: Backbone, path: Path, shapes: Shapes) -> None:
    """Refuse the file of another backbone, and name that one."""
    other = _first_fitting(shapes)
    if other and not backbone.fits(shapes):
        raise UserError(
            f"The weights in '{path}' do not fit {backbone.name}: they fit {other.name}. "
            f"Use --backbone {other.name}, or give a file of {backbone.name}."
        )


def backbone_in(weights: str, instead_of: str) -> str | None:
    """The backbone for a user who gave a weight file and named none; None to keep the recipe's."""
    path = Path(weights).expanduser()
    shapes = shapes_in(path)
    backbone = _first_fitting(shapes)
    if backbone is None or backbone_named(instead_of).fits(shapes):
        return None
    say(f"'{path.name}' holds the weights of {backbone.name}, so that is the backbone.")
    return backbone.name


def pytorch_refusal(path: Path) -> UserError:
    """The error for a PyTorch file, with the command that converts it."""
    converted = path.with_suffix(".safetensors").name
    return UserError(
        f"'{path}' is a PyTorch file, which only PyTorch can read safely. Where torch 2.6 or later and safetensors "
        f"are installed, convert it with this line, and then give --weights {quoted(converted)}:\n"
        f'python -c "{_CONVERSION}" {quoted(str(path))} {quoted(converted)}'
    )


def _first_fitting(shapes: Shapes) -> Backbone | None:
    return next((backbone for backbone in BACKBONES.values() if backbone.fits(shapes)), None)
