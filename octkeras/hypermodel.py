"""`octkeras.HyperModel`: the Bayesian transfer paper's search, for any tuner of keras-tuner."""

import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack, cast

import keras
import keras_tuner
import tensorflow as tf
from keras_tuner.errors import FatalValueError

from .applications import ModelOptions, Size, feature_extractor, fine_tuner
from .losses import ClassBalancedFocal
from .recipe import OPTIMIZER_NAMES, load_recipe
from .resolve import Draft
from .search.space import load_space
from .support.docstrings import documents_options
from .support.errors import unknown

_BUILDERS = {"extract": feature_extractor, "finetune": fine_tuner}  # by the name of the mode, and of its space
_FINE_TUNING_RATE = 1e-4  # the first to try


class HyperModel(keras_tuner.HyperModel):
    """From a trial's hyperparameters to a compiled `feature_extractor` or `fine_tuner`.

    They are `optimizer`, `learning_rate`, `activation`, `units` and `batch_size`, with the choices that `octkeras.tune`
    has in that mode. A tuner's `hyperparameters=` changes any of them.

    Args:
        backbone: A name from `octkeras.list()`, or your own .keras file.
        classes: How many outputs the model has.
        size: The height and width of its input; by default those of `octkeras.datasets`.
        mode: In "extract" the backbone stays frozen; in "finetune" its top trains too.
        loss: By default cross-entropy, for integer or one-hot labels.
        metrics: By default the accuracy.
        **options

    Example:
        >>> tuner = keras_tuner.BayesianOptimization(octkeras.HyperModel("densenet201", 4), "val_loss", max_trials=20)
        >>> tuner.search(sets.train, validation_data=sets.validation, epochs=10)
    """

    def __init__(
        self,
        backbone: str | Path,
        classes: int,
        *,
        size: Size = None,
        mode: str = "extract",
        loss: Any = None,
        metrics: Sequence[Any] | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        super().__init__()
        if mode not in _BUILDERS:
            raise unknown("mode", mode, _BUILDERS)
        self.backbone, self.classes, self.size, self.mode, self.options = backbone, classes, size, mode, options
        self.loss, self.metrics = loss, metrics
        start = load_recipe("extractor").with_settings(
            {"stages.last.learning_rate": _FINE_TUNING_RATE} if mode == "finetune" else {}
        )
        self._momentum = start.stages[-1].momentum
        choices = {path.rpartition(".")[2]: values for path, values in load_space(mode, Draft(start)).choices.items()}
        self._choices = {name: values for name, values in choices.items() if name not in options}
        self._counted: tuple[Any, int] = None, 0

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        """keras-tuner's hook when a tuner is made."""
        if keras.backend.backend() == "tensorflow" and not find_spec("tensorboard"):
            warnings.warn("A stock tuner needs TensorBoard: install octkeras's `tensorboard` extra.", stacklevel=2)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """The compiled model of a trial."""
        chosen = {name: hp.Choice(name, sorted(values), default=values[0]) for name, values in self._choices.items()}
        head = {name: chosen[name] for name in ("activation", "units") if name in chosen}
        options = cast(ModelOptions, {**self.options, **head})
        model = _BUILDERS[self.mode](self.backbone, self.classes, size=self.size, **options)
        name, multilabel, logits = chosen["optimizer"], options.get("multilabel", False), options.get("logits", False)
        config = {"learning_rate": chosen["learning_rate"], **({"momentum": self._momentum} if name == "sgd" else {})}
        optimizer = keras.optimizers.get({"class_name": OPTIMIZER_NAMES.get(name, name), "config": config})
        loss = self.loss or ClassBalancedFocal([1] * self.classes, 0, 0, logits, multilabel)
        threshold = 0 if logits else 0.5
        accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=threshold) if multilabel else "accuracy"
        model.compile(optimizer, loss, metrics=[accuracy] if self.metrics is None else list(self.metrics))
        return model

    def fit(self, hp: keras_tuner.HyperParameters, model: keras.Model, x: Any, *args: Any, **kwargs: Any) -> Any:
        """`model.fit`, in batches of the trial's size. `x` is a batched `tf.data.Dataset`, or arrays."""
        if "batch_size" in kwargs:
            raise FatalValueError("The batch size is searched. To fix it, give the tuner hp.Fixed('batch_size', N).")
        if isinstance(x, tf.data.Dataset):
            return model.fit(self._rebatched(x, hp.get("batch_size")), *args, **{"shuffle": False, **kwargs})
        if not all(hasattr(array, "shape") for array in keras.tree.flatten(x)):
            raise FatalValueError(f"The batch size of a {type(x).__name__} cannot be searched. Give tf.data or arrays.")
        return model.fit(x, *args, batch_size=hp.get("batch_size"), **kwargs)

    def _rebatched(self, batches: tf.data.Dataset, size: int) -> tf.data.Dataset:
        """With its length, if it had one. Keras would otherwise warn in each trial that the data ran out."""
        rebatched = batches.rebatch(size)
        if batches.cardinality() < 0:
            return rebatched
        if self._counted[0] is not batches:
            self._counted = batches, sum(len(keras.tree.flatten(batch)[0]) for batch in batches)
        return rebatched.apply(tf.data.experimental.assert_cardinality(-(-self._counted[1] // size)))


documents_options(HyperModel, ModelOptions)
