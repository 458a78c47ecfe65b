"""The gradient solver's Keras loop, with its checkpoints."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

import keras
import numpy as np

from ...evaluation.calibration import log_loss
from ...models.devices import device
from ...models.keras_internals import all_layers, own_parameters
from ...models.losses import TaskLoss, smoothed
from ...recipe import Recipe
from ...support import deadline
from ...support.console import duration, say
from ...support.sampling import sample
from .. import callbacks
from ..checkpoints import Arrays, Checkpoint
from ..cross_validation import case_weights
from ..pipeline import Batches, stream
from ..precision import precision_of
from .early_stopping import EarlyStopping
from .optimizers import layer_shares, optimizer_for
from .solver import Diverged, Problem, Row, Solution, validation_figures

_SOFTENING_CASES = 64
_CURVE_CASES = 500  # validate an epoch whose figures are only shown


def train(problem: Problem) -> Solution:
    """From a stage to its fitted weights, resumed from any checkpoint. Raises `Diverged` if no epoch can be kept."""
    recipe, stage, unfrozen, dataset = problem.recipe, problem.stage, problem.unfrozen, problem.audit.dataset
    model, targets = unfrozen.model, dataset.targets(problem.cases)
    loss = TaskLoss(dataset.task, targets.sum(axis=0), stage.loss.beta, stage.loss.gamma, stage.smoothing)
    augment = recipe.in_stage(problem.position).augment
    order = augment, stage.batch_size, device().replicas, (recipe.seed, problem.position)
    batches = Batches(unfrozen.load, problem.cases, targets, case_weights(dataset.task, targets, stage.balance), *order)
    stopping = EarlyStopping(stage, _continues(recipe, problem.position), problem.to_beat, problem.rates)
    # A head's steps are so short that Python between them would be most of the time. Keras's loop over
    # several steps fails under MirroredStrategy.
    given = callbacks.for_stage(problem.position, refit=problem.rates is not None)
    is_light = stage.trainable == "head" and device().replicas == 1 and not given  # a callback sees every step
    together = max(n for n in range(1, 65) if batches.steps % n == 0) if is_light else 1
    _set_l2(model if stage.l2_on == "all" else unfrozen.head, stage.l2)
    with device().scope():
        optimizer = optimizer_for(stage, batches.steps, layer_shares(model, unfrozen.head, stage))
        model.compile(optimizer, loss, steps_per_execution=together)
        model.optimizer.build(model.trainable_variables)
    epochs, model.stop_training = _Epochs(problem, stopping, batches.steps), False

    def fit(until: int, step: int = 0) -> None:
        options = {"initial_epoch": stopping.epoch, "epochs": until, "steps_per_epoch": batches.steps - step}
        with stream(batches, stopping.epoch, until, step) as data, precision_of(recipe, stage):
            model.fit(data, shuffle=False, verbose=0, callbacks=[epochs, *given], **options)

    try:
        if epochs.first_step:  # other hardware may have taken its steps in other groups
            fit(stopping.epoch + 1, min(epochs.first_step, batches.steps - 1) // together * together)
        if not stopping.finished and not model.stop_training:
            fit(stage.epochs)
    except Exception as error:
        raise batches.failure or error from None
    _set_l2(model, 0)
    if stopping.kept is None:
        raise Diverged
    _assign(epochs.changing, epochs.kept)
    weights = list(zip(epochs.changing, epochs.kept, strict=True))
    logits = unfrozen.logits(problem.validation) if epochs.kept_logits is None else epochs.kept_logits
    return Solution(weights, problem.validation, logits, stopping.rows, stopping.kept, stopping.status)


def changing_variables(model: keras.Model) -> list[keras.Variable]:
    """The variables of a model that training changes: weights, BatchNorm's statistics and dropout's random state."""
    leaves = [layer for layer in all_layers(model) if layer.trainable and len(all_layers(layer)) == 1]
    return [variable for layer in leaves for variable in layer.variables]


def _continues(recipe: Recipe, position: int) -> bool:
    """Whether a stage may keep the model as it comes. Not if its attention still has random weights."""
    earlier, stage = recipe.stages[:position], recipe.stages[position]
    attends = any(branch.attention != "none" for branch in recipe.branches)
    if attends and stage.trainable != "head" and all(other.trainable == "head" for other in earlier):
        return False
    return bool(earlier) and stage.loss == earlier[-1].loss and not stage.refit  # fine_tuning.py compares instead


def _soften(problem: Problem) -> None:
    """Scale the head's logits down until it is as unsure of the training scans as the smoothed labels are.

    A probe fits those scans almost exactly, which leaves nothing to learn. No decision changes.
    """
    dataset = problem.audit.dataset
    cases = sample(problem.cases, _SOFTENING_CASES)
    logits = problem.unfrozen.logits(cases)
    targets = smoothed(dataset.task, dataset.targets(cases), problem.stage.smoothing)
    scale = min(np.geomspace(0.05, 1, 30), key=lambda scale: log_loss(dataset.task, logits * scale, targets))
    head = problem.unfrozen.head
    last = head.layers[-1]
    terms = last.input if isinstance(last, keras.layers.Add) else [last.output]
    for layer in head.layers:
        if any(layer.output is term for term in terms):
            layer.set_weights([weight * scale for weight in layer.get_weights()])


class _Epochs(keras.callbacks.Callback):
    """Validates each epoch and holds the weights to keep. With a checkpoint, it stores its state and shows each."""

    def __init__(self, problem: Problem, stopping: EarlyStopping, steps: int) -> None:
        super().__init__()
        self._problem, self._stopping, self._steps = problem, stopping, steps
        self.changing = changing_variables(problem.unfrozen.model)
        optimizer = problem.unfrozen.model.optimizer  # without a GPU's loss scaling, so that a CPU can take over
        self._state = [*self.changing, *getattr(optimizer, "inner_optimizer", optimizer).variables]
        self.kept: list[np.ndarray] = []
        self.kept_logits: np.ndarray | None = None  # of the validation cases, unless an earlier process had them
        self.first_step = 0  # of the next epoch, which is not 0 if the checkpoint was written within it
        self._losses: list[np.ndarray] = []  # then, the sums behind the mean loss of its steps so far
        self._mean: list[np.ndarray] = []  # of the weights after each averaged epoch so far
        self._checkpoint = Checkpoint(problem.checkpoint) if problem.checkpoint else None
        if self._checkpoint and self._checkpoint.path.exists():
            self._restore(*self._checkpoint.read())
        else:
            if stopping.continues:
                self._validate({})
            is_linear = not problem.recipe.head.layers and not problem.recipe.head.members
            if problem.position and problem.stage.smoothing and is_linear:
                _soften(problem)
        if self._checkpoint and self._is_sampled() and not stopping.finished:
            say(f"Validation picks no epoch here, so all but the last are scored on a sample of {_CURVE_CASES}.")
        self._done_before, self._started = stopping.epoch + self.first_step / steps, monotonic()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model.optimizer.learning_rate = self._stopping.learning_rate
        if self.first_step:
            _assign(self.model.metrics_variables, self._losses)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Store a long epoch's state. A hook at a batch's end would make the host wait for each step's loss."""
        if batch and self._checkpoint and self._checkpoint.is_overdue():
            step, stopping = self.first_step + batch, self._stopping
            self._checkpoint.write(stopping.rows, self._arrays_within_an_epoch, step)
            share = step / self._steps
            say(f"Epoch {stopping.epoch + 1}/{self._problem.stage.epochs}: {share:.0%} done{self._time_left(share)}")
            deadline.check()

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.stop_training and self._stopping.cut_short():
            self.kept, self.kept_logits = _values(self.changing), None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        loss, stopping = float(logs["loss"]), self._stopping
        self._average(stopping.epoch + 1)
        self.first_step = 0
        if math.isfinite(loss):
            self._validate({"loss": loss})
        else:
            stopping.record({"loss": math.nan})
        logs.update({name: value for name, value in stopping.rows[-1].items() if name.startswith("val_")})
        self.model.stop_training = stopping.finished
        if self._checkpoint:
            if self._checkpoint.is_due() or stopping.finished:
                self._checkpoint.write(stopping.rows, self._arrays)
            say(stopping.describe(self._problem.audit.dataset.task.wording) + self._time_left())
        try:
            deadline.check()
        except deadline.TimeIsUp:
            if self._checkpoint:
                self._checkpoint.write(stopping.rows, self._arrays)
            raise

    def _average(self, epoch: int) -> None:
        """Take this epoch's weights into the mean. After the last epoch, the mean becomes the model's."""
        averaged = self._stopping.averaged
        if epoch not in averaged:
            return
        count, latest = averaged.index(epoch) + 1, _values(self.changing)
        self._mean = [
            mean + (value - mean) / count if value.dtype.kind == "f" else value  # dropout's state is an integer
            for mean, value in zip(self._mean or latest, latest, strict=True)
        ]
        if epoch == averaged[-1]:
            _assign(self.changing, self._mean)

    def _is_sampled(self) -> bool:
        return len(self._problem.validation) > _CURVE_CASES and not self._stopping.next_decides

    def _validate(self, row: Row) -> None:
        """Record the row with the validation figures, and hold the weights if they are the ones to keep."""
        cases = sample(self._problem.validation, _CURVE_CASES) if self._is_sampled() else self._problem.validation
        logits = self._problem.unfrozen.logits(cases)
        if self._stopping.record(row | (validation_figures(self._problem.audit, logits, cases) if cases else {})):
            self.kept, self.kept_logits = _values(self.changing), logits

    def _time_left(self, share: float = 0) -> str:
        """`share` is how much of the next epoch is done."""
        done, stage = self._stopping.epoch + share, self._problem.stage
        seconds = (monotonic() - self._started) / (done - self._done_before) * (stage.epochs - done)
        if self._stopping.finished or seconds < 10:
            return ""
        return f"; {'at most' if stage.patience else 'about'} {duration(seconds)} left"

    def _arrays(self) -> Arrays:
        """Nothing twice, and nothing that a finished stage has no use for."""
        if self._stopping.finished:
            return {"kept": self.kept}
        kept_is_latest = self._stopping.kept is self._stopping.rows[-1]
        return {"state": _values(self._state), "mean": self._mean, "kept": [] if kept_is_latest else self.kept}

    def _arrays_within_an_epoch(self) -> Arrays:
        losses = _values(self.model.metrics_variables)  # first: under JAX, asking for the model brings its state back
        return {"losses": losses, "state": _values(self._state), "mean": self._mean, "kept": self.kept}

    def _restore(self, rows: Sequence[Row], arrays: Arrays, step: int) -> None:
        self.first_step, self._losses = step, arrays["losses"]
        for row in rows:
            self._stopping.record(row)
        if arrays["state"]:
            _assign(self._state, arrays["state"])
        self._mean, self.kept = arrays["mean"], arrays["kept"]
        if self._stopping.kept and not self.kept:
            self.kept = arrays["state"][: len(self.changing)]


def _values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [np.array(variable.numpy()) for variable in variables]


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _set_l2(model: keras.Model, l2: float) -> None:
    for layer in all_layers(model):
        for weight in own_parameters(layer):
            if weight.name.endswith("kernel"):
                weight.regularizer = keras.regularizers.L2(l2) if l2 and weight.trainable else None
