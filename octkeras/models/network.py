"""A recipe's model in its parts, which training, evaluation and heat maps need apart."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import keras

from ..recipe import Recipe
from ..support.errors import UserError
from ..tasks.task import Task
from .builders import assemble
from .devices import device
from .graph import bare, nodes


@dataclass
class Network:
    recipe: Recipe
    branches: list[keras.Model]
    head: keras.Model
    task: Task
    temperature: float = 1.0

    def model(self) -> keras.Model:
        """Prepared pixels to calibrated probabilities: what `model.keras` holds."""
        return assemble(self.recipe, self.branches, self.head, self.task, self.temperature)

    def model_with_features(self) -> keras.Model:
        """The same, with the features that enter the head as a second output."""
        model = self.model()
        (features,) = next(node for node in nodes(model) if node.operation is self.head).input_tensors
        return keras.Model(bare(model.inputs), [model.outputs[0], features])


def load_model(path: Path) -> keras.Model:
    try:
        with device().scope():
            return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError, BadZipFile) as error:
        cause = str(error).strip().splitlines()[0][:200]
        raise UserError(f"Cannot open '{path}': {cause}. Copy the run folder again, whole.") from None


def load_network(path: Path, recipe: Recipe, task: Task) -> Network:
    model = load_model(path)
    branches = [model.get_layer(f"branch_{position}") for position in range(len(recipe.branches))]
    return Network(recipe, branches, model.get_layer("head"), task, 1 / model.get_layer("temperature").scale)
