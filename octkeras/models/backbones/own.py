"""The user's own backbone: a .keras file, such as a retinal foundation model."""

import json
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...support.errors import UserError
from ..layers import register_layers
from .backbone import Backbone, Layer, Model, Tensor
from .normalization import normalize

if TYPE_CHECKING:
    from ...recipe import Branch

_PREFIX = "own_"  # keeps the file's layer names apart from the branch's, in stored models too
_NOISE = ("Dropout", "SpatialDropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "Random", "StochasticDepth")


class OwnBackbone(Backbone):
    """The registry's entry for a user's .keras file, which `apply_file` builds."""

    is_own = True

    def layers_below_top(self, branch: Model) -> list[Layer]:
        """From a branch to the layers before the last quarter of those that have weights, BatchNorm aside."""
        from keras.layers import BatchNormalization

        layers = branch.layers
        own = [layer for layer in layers if layer.name.startswith(_PREFIX)]
        weighted = [layer for layer in own if layer.weights and not isinstance(layer, BatchNormalization)]
        return layers[: layers.index(weighted[len(weighted) * 3 // 4])] if weighted else []


def stored_size(backbone: str) -> list[int] | None:
    """The input size in a Keras file, if it has one. A bad file is refused, with the reason, when it is loaded."""
    path = Path(backbone).expanduser()
    with suppress(OSError, LookupError, ValueError, TypeError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        size = json.loads(archive.read("config.json"))["config"]["layers"][0]["config"]["batch_shape"][1:3]
        return size if len(size) == 2 and all(size) else None
    return None


def apply_file(path: Path, branch: "Branch", pixels: Tensor, setting: str) -> Tensor:
    """The output of the file's model for `pixels`. `setting` is the branch's dotted path."""
    model = _open(path, branch.shape, f"{setting}.size")
    channels = model.inputs[0].shape[-1]
    if branch.single_channel and channels != 1:
        raise UserError(f"'{branch.backbone}' keeps its three channels. Add --set {setting}.single_channel=false.")
    x = _flat_copy(model, normalize(pixels, branch.normalization or "raw", channels))
    if branch.attention == "cbam" and len(x.shape) != 4:
        raise UserError(f"CBAM needs a map, and '{branch.backbone}' gives none. Add --set {setting}.attention=none.")
    return x


def _open(path: Path, shape: tuple[int, int], size_setting: str) -> Model:
    """Load the model without running code from it, and check that it takes one image of this size."""
    import keras

    register_layers()
    if not zipfile.is_zipfile(path):
        raise UserError(f"'{path}' is not a Keras model file. Write it with `model.save('backbone.keras')`.")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
        inputs, outputs = model.inputs, model.outputs
    except Exception as error:  # any layer's constructor can object to what the file holds
        raise UserError(
            f"Cannot load the backbone '{path}': {str(error).strip():.300}\n"
            "Save a functional or sequential model of stock Keras 3 layers, with no Lambda layer."
        ) from None
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].shape[-1] not in (1, 3):
        raise UserError(
            f"The backbone '{path}' takes {', '.join(str(x.shape[1:]) for x in inputs)}. "
            "Save it with one input of (height, width, 1 or 3 channels)."
        )
    if len(outputs) != 1 or len(outputs[0].shape) not in (2, 3, 4):
        raise UserError(
            f"The backbone '{path}' gives {', '.join(str(x.shape[1:]) for x in outputs)}. "
            "Save it with one output: a vector, a sequence of tokens or a map."
        )
    wanted = [side or given for side, given in zip(inputs[0].shape[1:3], shape, strict=True)]
    if wanted != list(shape):
        raise UserError(
            f"The backbone '{path}' takes images of {wanted[0]} x {wanted[1]}, not {shape[0]} x {shape[1]}. "
            f"Add --set '{size_setting}={wanted}'."
        )
    return model


def _flat_copy(model: Model, x: Tensor) -> Tensor:
    """The model's layers applied to `x` as one flat graph, so that it can be split anywhere, and without its noise."""
    import keras

    from ..graph import copying_step, walk

    names: Counter[str] = Counter()

    def changes(layer: Layer) -> dict[str, Any]:
        names[layer.name] += 1  # two nested models may use one name
        quiet = {"dropout": 0.0} if layer.get_config().get("dropout") else {}
        return {"name": f"{_PREFIX}{names[layer.name]}_{layer.name}", **quiet}

    call_copy = copying_step(changes)

    def step(layer: Layer, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, keras.Model) and isinstance(layer, keras.Sequential | keras.Function):
            return walk(layer, args[0], step)
        if type(layer).__name__.startswith(_NOISE):
            return args[0]
        kwargs.pop("training", None)  # the stage decides that
        return call_copy(layer, *args, **kwargs)

    return keras.tree.flatten(step(model, x))[0]
