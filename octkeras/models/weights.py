"""From a branch's settings to its weight file, downloaded and verified. Nothing here imports Keras."""

import hashlib
import os
import shutil
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from ..recipe import Branch
from ..support import files
from ..support.console import say
from ..support.errors import UserError
from .backbones.backbone import Backbone, Source
from .backbones.registry import backbone_named
from .hub import HUB_FILE
from .timm_config import TimmConfig, timm_config
from .weight_files import PYTORCH_SUFFIXES, is_safetensors, pytorch_refusal, require_no_other_fits, shapes_in

FOLDER_VARIABLE = "OCTKERAS_WEIGHTS"


@dataclass(frozen=True)
class Weights:
    """A weight file: where it came from, its hash, and where it is now."""

    source: str
    sha256: str
    path: Path
    timm: TimmConfig | None = None  # of a timm file, where that is known

    @property
    def from_timm(self) -> bool:
        return is_safetensors(self.path)


def fetch_weights(branch: Branch) -> Weights | None:
    """The file that a branch starts from; None where it starts from scratch."""
    backbone, choice = backbone_named(branch.backbone), branch.weights.lower()
    if backbone.is_own:
        if choice != "default":
            raise UserError(f"The backbone '{backbone.name}' holds its own weights. Leave out --weights.")
        return _given(backbone.name, "backbone")
    if choice == "none":
        return None
    if choice == "default":
        if backbone.weights and backbone.is_shipped:
            return _shipped(backbone, backbone.weights)
        return _published(backbone, backbone.weights) if backbone.weights else None
    return _checked(backbone, _given(branch.weights, "weight"))


def require_described(branch: Branch, weights: Weights | None, setting: str) -> None:
    """Refuse a timm file that would load, and might give wrong features. `setting` is the branch's dotted path."""
    if not weights or not weights.from_timm:
        return
    fetch = f"Save the config.json that was published with it as '{weights.path.with_suffix('.json')}'"
    state = f"--set {setting}.normalization=imagenet, symmetric or unit"
    variants = backbone_named(branch.backbone).timm
    if weights.timm is None and len(variants) > 1:
        raise UserError(
            f"'{weights.path}' does not say whether it is timm's {' or '.join(variants)}, which have the same "
            f"tensors and compute different things. {fetch}."
        )
    if branch.normalization:
        return
    if weights.timm is None:
        raise UserError(f"'{weights.path}' does not say which pixels it expects. {fetch}, or use {state}.")
    if weights.timm.normalization is None:
        raise UserError(
            f"'{weights.path}' expects pixels with a mean and a deviation that octkeras does not have. "
            f"Give other weights, or choose the nearest with {state}."
        )


def weights_filename(backbone: Backbone) -> str:
    """What the backbone's default weights are called in the folder that OCTKERAS_WEIGHTS names."""
    if backbone.weights is None:
        raise UserError(f"{backbone.name} has no published weights. It starts from scratch, or from --weights FILE.")
    name = backbone.weights.location.rpartition("/")[2]
    return f"{name}.safetensors" if backbone.weights.publisher == "timm" else name


def _given(name: str, kind: str) -> Weights:
    path = Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"There is no {kind} file '{name}'. Check the path.")
    return Weights(name, _digest(path, "sha256"), path)


def _checked(backbone: Backbone, weights: Weights) -> Weights:
    """The user's file with its description, unless its kind or its header shows that it does not fit."""
    path = weights.path
    if path.suffix.lower() in PYTORCH_SUFFIXES:
        raise pytorch_refusal(path)
    if not weights.from_timm and path.suffix != ".h5":
        raise UserError(
            f"Cannot read weights from '{weights.source}'. Give timm's .safetensors or Keras's .weights.h5 or .h5; "
            "a whole .keras model goes to --backbone."
        )
    shapes = shapes_in(path)
    require_no_other_fits(backbone, path, shapes)
    if not weights.from_timm:
        return weights
    backbone.shaped_like(path, shapes)
    config = timm_config(backbone, path, weights.sha256)
    if config is None and backbone.timm_assumed:
        say(f"No config.json describes '{path.name}', so it is taken to have {backbone.timm_assumed}.")
    return replace(weights, timm=config)


def _shipped(backbone: Backbone, source: Source) -> Weights:
    path = Path(__file__).parent / "backbones" / source.location
    if not path.is_file() or _digest(path, "sha256") != source.digest:
        raise UserError(f"The weights of {backbone.name}, '{path}', are missing or damaged. Install octkeras again.")
    return Weights(f"octkeras/{path.stem}", str(source.digest), path, TimmConfig(backbone.normalization))


def _published(backbone: Backbone, source: Source) -> Weights:
    filename, folder = weights_filename(backbone), os.environ.get(FOLDER_VARIABLE)
    url = source.location
    if source.publisher == "timm":
        url = f"https://huggingface.co/{source.location}/resolve/main/{HUB_FILE}"
    try:
        if folder and (Path(folder).expanduser() / filename).is_file():
            path = Path(folder).expanduser() / filename
        else:
            path = _from_hub(source) if source.publisher == "timm" else _from_keras(source, filename)
    except OSError as error:
        raise UserError(
            f"Cannot get the weights of {backbone.name} ({str(error).strip().splitlines()[0]:.200}). "
            f"Check the connection, or download {url} elsewhere and give it with --weights FILE, "
            f"or put it as '{filename}' in a folder and set {FOLDER_VARIABLE} to that folder. "
            "`--weights none` trains from scratch."
        ) from None
    sha256 = _digest(path, "sha256")
    if source.digest and source.digest != (sha256 if source.publisher == "timm" else _digest(path, "md5")):
        raise UserError(
            f"'{path.resolve()}' is not the published weight file of {backbone.name}: its checksum differs. "
            f"Delete it, so that it is downloaded anew from {url}, or give it with --weights FILE to use it as it is."
        )
    config = TimmConfig(backbone.normalization) if source.publisher == "timm" else None
    return Weights(source.location, sha256, path, config)


def _from_hub(source: Source) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source.location, HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(source.location, HUB_FILE, token=False))
    except Exception as error:  # the client's errors share no base, and change with its HTTP library
        raise OSError(f"{type(error).__name__} from huggingface.co") from error


def _from_keras(source: Source, filename: str) -> Path:
    """Keras's own cache is shared, so that neither downloads what the other has."""
    path = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "models" / filename
    if path.is_file():
        return path
    try:
        with urlopen(source.location, timeout=30) as reply, files.atomic_path(path) as partial:
            with partial.open("wb") as file:
                shutil.copyfileobj(reply, file)
            if reply.length:  # bytes that were announced and never came
                raise OSError("the download broke off")
    except HTTPException as error:
        raise OSError("the download broke off") from error
    return path


def _digest(path: Path, algorithm: str) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read '{path}': {error.strerror}. Check its permissions.") from None
