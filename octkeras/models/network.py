"""A recipe's model in its parts, which training, evaluation and heat maps need apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import keras
import numpy as np
from keras import layers

from ..data.covariates import Covariate
from ..recipe import Recipe
from ..support.errors import UserError
from ..tasks.task import Task
from .backbones.registry import backbone_named
from .builders import BRANCH_PREFIX, CHANNELS, HEAD
from .devices import device
from .fusion import Fusion, Linear
from .graph import single_or_list
from .layers import register_layers
from .pooling import column_maps

_TEMPERATURE = "temperature"  # a stored model is searched for this name


@dataclass(frozen=True)
class Network:
    """A model as its branches, which give features, and its head, which turns those into logits."""

    recipe: Recipe
    branches: Sequence[keras.Model]
    head: keras.Model
    task: Task
    temperature: float = 1.0
    fusion: Fusion | None = None  # adds the patient's records to the head's logits

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        return self.fusion.covariates if self.fusion else ()

    def model(self, with_features: bool = False) -> keras.Model:
        """Prepared pixels, one input for each of `recipe.inputs`, to calibrated probabilities: `model.keras`.

        `with_features` adds what enters the head as a second output and, if the model has them, its column maps as a
        third. The parts are shared, not copied. With a `fusion`, the encoded records are the last input.
        """
        inputs = {
            (kind, shape): keras.Input((*shape, CHANNELS[kind]), dtype="uint8", name=f"{kind}_{shape[0]}x{shape[1]}")
            for kind, shape in self.recipe.inputs
        }
        branches = list(self.branches)
        if with_features and (found := self.column_maps()):
            position, maps = found
            plain = branches[position]
            branches[position] = keras.Model(plain.inputs[0], [plain.outputs[0], maps], name=plain.name)
        pairs = zip(self.recipe.branches, branches, strict=True)
        given = [keras.tree.flatten(model(inputs[branch.modality, branch.shape])) for branch, model in pairs]
        parts, columns = [own[0] for own in given], [own[1] for own in given if len(own) > 1]
        features = layers.Concatenate(name="features")(parts) if len(parts) > 1 else parts[0]
        scale, offset = self.task.output_scale
        x, taken = self.head(features), list(inputs.values())
        if self.fusion:
            taken.append(keras.Input((len(self.fusion.both.kernel),), name="records"))
            x = _with_records(x, taken[-1], self.fusion.both)
        x = layers.Rescaling(scale / float(self.temperature), offset, dtype="float32", name=_TEMPERATURE)(x)
        x = layers.Activation(self.task.activation, dtype="float32", name="probabilities")(x)
        outputs = [x, features, *columns] if with_features else x
        return keras.Model(single_or_list(taken), outputs, name="octkeras")

    def column_maps(self) -> tuple[int, keras.KerasTensor] | None:
        """The position of the first branch on OCT and its column maps, or None.

        Scans must be flattened and cropped: only then are a scan's halves the inner and the outer retina.
        """
        modalities = [branch.modality for branch in self.recipe.branches]
        if "oct" not in modalities or not {"flatten", "crop"} <= set(self.recipe.prepare):
            return None
        position = modalities.index("oct")
        branch = self.recipe.branches[position]
        layer = backbone_named(branch.backbone).column_layer if branch.weights.lower() == "default" else ""
        maps = column_maps(self.branches[position], layer)
        return None if maps is None else (position, maps)


def _with_records(logits: keras.KerasTensor, records: keras.KerasTensor, linear: Linear) -> keras.KerasTensor:
    dense = layers.Dense(len(linear.bias), kernel_initializer="zeros", dtype="float32", name="records_logits")
    parts = [layers.Rescaling(linear.slope, dtype="float32", name="image_logits")(logits), dense(records)]
    dense.set_weights([np.array(linear.kernel), np.array(linear.bias)])
    return layers.Add(dtype="float32", name="fused")(parts)


def head_logits(head: keras.Model, features: Iterable[np.ndarray]) -> np.ndarray:
    """From a head and its features in chunks, to the logits of all the cases."""
    chunks = [np.asarray(head(chunk, training=False)) for chunk in features]
    return np.concatenate(chunks) if chunks else np.empty(0)


def load_model(path: Path) -> keras.Model:
    """From the path of a model.keras to the model, or a UserError."""
    register_layers()
    try:
        with device().scope():
            return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError, BadZipFile) as error:
        cause = str(error).strip().splitlines()[0][:200]
        raise UserError(f"Cannot open '{path}': {cause}. Copy the run folder again, whole.") from None


def load_network(path: Path, recipe: Recipe, task: Task) -> Network:
    """From the path of a model.keras, with its recipe and task, to its branches and head."""
    model = load_model(path)
    branches = [model.get_layer(f"{BRANCH_PREFIX}{position}") for position in range(len(recipe.branches))]
    temperature = task.output_scale[0] / model.get_layer(_TEMPERATURE).scale
    return Network(recipe, branches, model.get_layer(HEAD), task, temperature)
