"""The user's own backbone: a .keras file, such as a retinal foundation model."""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import keras
from keras import KerasTensor, layers

from ..support.errors import UserError
from .architectures import copy_of, replay

PREFIX = "own_"  # keeps the file's layer names apart from the branch's
_NOISE = (layers.Dropout, layers.AlphaDropout, layers.GaussianDropout, layers.GaussianNoise)


def open_backbone(path: Path, shape: tuple[int, int], size_setting: str) -> keras.Model:
    """Load the model without running code from it, and check that it takes one image of this size."""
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


def own_graph(model: keras.Model, x: KerasTensor) -> KerasTensor:
    """The model's layers applied to `x` as one flat graph, so that it can be cut anywhere, and without its noise."""
    copies: dict[int, Any] = {}
    names: Counter[str] = Counter()

    def step(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, keras.Sequential) or (
            isinstance(layer, keras.Model) and isinstance(layer, keras.Function)
        ):
            return replay(layer, args[0], step)
        if isinstance(layer, _NOISE) or type(layer).__name__.startswith(("Random", "StochasticDepth")):
            return args[0]
        kwargs.pop("training", None)  # the stage decides that
        if id(layer) in copies:
            return copies[id(layer)](*args, **kwargs)
        names[layer.name] += 1  # two nested models may use one name
        copy = copies[id(layer)] = _copy(layer, f"{PREFIX}{names[layer.name]}_{layer.name}")
        output = copy(*args, **kwargs)
        if isinstance(layer, layers.Layer):
            copy.set_weights(layer.get_weights())
        if isinstance(copy, layers.Normalization):
            copy.finalize_state()
        return output

    return keras.tree.flatten(step(model, x))[0]


def _copy(layer: Any, name: str) -> Any:
    if not isinstance(layer, layers.Layer):  # an operation, such as x[:, 0]
        layer.name = name
        return layer
    quiet = {"dropout": 0.0} if layer.get_config().get("dropout") else {}
    return copy_of(layer, name=name, **quiet)
