"""Fine-tuning with a fallback: a model on the frozen backbone and one on the trained one, and the better of them.

Each has a probe of every label. They are compared out of fold on the validation cases, which the backbone never saw.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from ..data.audit.audit import Audit
from ..data.dataset import Case
from ..data.splits.splits import Split
from ..evaluation.calibration import calibrated, fit_temperature, log_loss
from ..models.builders import linear_layer, standardization, standardized
from ..models.network import head_logits
from ..recipe import Recipe, Stage
from ..support.console import say
from ..support.wording import counted
from .inputs import TrainingInputs
from .solvers.solver import Diverged, Row
from .trainer import Fit, Trainer

FEWEST_PATIENTS = 10  # in the validation split
_SMALLEST_GAIN = 1e-4  # in a patient's log-loss; less is rounding


def fine_tune(inputs: TrainingInputs, split: Split, recipe: Recipe, checkpoints: Path | None = None) -> Fit:
    """Fit a recipe of a probe and a stage with `refit`. If that stage gains nothing, the model is the probe's own."""

    def trainer() -> Trainer:
        """A trainer remembers its probe, which holds for one set of the backbone's weights only."""
        return Trainer(inputs, split.train, split.validation, prefetch=split.test)

    audit, probe_alone = inputs.audit, recipe.model_copy(update={"stages": recipe.stages[:1]})
    frozen = trainer().fit(probe_alone)
    rival = _on_validation(audit, frozen, split)
    before = _row(audit, rival, epoch=0)
    unchanged = _as_fit_of(recipe, frozen, [*frozen.history, before], before)
    if too_few := why_not(audit, split):
        say(too_few)
        return unchanged
    try:
        trained = trainer().fit(recipe, checkpoints=checkpoints)
    except Diverged:
        say("Fine-tuning diverged, so the model keeps the frozen backbone. Lower stages.last.learning_rate.")
        return unchanged
    tuned = trainer().fit_last_stage(replace(trained.network, recipe=probe_alone))
    # The backbone knows the training cases, so only the validation cases can say how sure the model may be.
    tuned = _on_validation(audit, tuned, split)
    to_beat = [rival.logits]
    if not recipe.head.members:  # an ensemble may have networks, which do not add up to one layer
        tuned = merge_heads(audit, tuned, trained)
        # A mean of two heads tends to beat either on held-out cases. Fine-tuning must not get the credit for that.
        to_beat.append(_mean_logits(rival, _starting_head(inputs, split, probe_alone)))
    after = _row(audit, tuned, epoch=trained.kept[-1]["epoch"])
    history = [*unchanged.history, *(row for row in trained.history if row["stage"]), after]
    stage = recipe.stages[1]
    gains = all(is_better(audit, split.validation, tuned.logits, logits, stage) for logits in to_beat)
    own, other = (_losses(audit, split.validation, fit.logits, stage).mean() for fit in (tuned, rival))
    name = "Balanced validation log-loss" if stage.balance else "Validation log-loss"
    say(f"{name} is {own:.3f} with fine-tuning, and {other:.3f} without: {'it is kept' if gains else 'no clear gain'}.")
    if not gains:
        return replace(unchanged, history=history)
    return _as_fit_of(recipe, replace(tuned, trained_parameters=trained.trained_parameters), history, after)


def merge_heads(audit: Audit, probe: Fit, trained: Fit) -> Fit:
    """Overwrite the probe's head with the mean of the two, each calibrated. Both are linear in the same features.

    The probe has more labels, and the trained head has seen more views.
    """
    own, other = 0.5 / probe.network.temperature, 0.5 / trained.network.temperature
    layer = linear_layer(probe.network.head)
    own_kernel, own_bias = layer.get_weights()
    kernel, bias = _linear_layer_for(trained.network.head, *standardization(probe.network.head))
    layer.set_weights([own * own_kernel + other * kernel, own * own_bias + other * bias])
    return _calibrated(audit, probe, _mean_logits(probe, trained))


def why_not(audit: Audit, split: Split) -> str | None:
    """Why fine-tuning is not worth starting, if it is not."""
    patients = len({audit.groups[case.id] for case in split.validation})
    if patients >= FEWEST_PATIENTS:
        return None
    return (
        f"With {counted(patients, 'patient')} for validation, a gain cannot be told from luck. So the backbone stays "
        "frozen. To fine-tune anyway, add --set stages.last.refit=false."
    )


def is_better(audit: Audit, cases: Sequence[Case], logits: np.ndarray, rival: np.ndarray, stage: Stage) -> bool:
    """Whether the calibrated log-loss is below the rival's by `margin` standard errors over patients."""
    _, patients = np.unique([audit.groups[case.id] for case in cases], return_inverse=True)
    gains = np.bincount(patients, _losses(audit, cases, rival, stage) - _losses(audit, cases, logits, stage))
    return bool(gains.mean() - _SMALLEST_GAIN > stage.margin * gains.std(ddof=1) / np.sqrt(len(gains)))


def _losses(audit: Audit, cases: Sequence[Case], logits: np.ndarray, stage: Stage) -> np.ndarray:
    """Each case's calibrated log-loss, times its weight in the stage."""
    task, targets = audit.dataset.task, audit.dataset.targets(cases)
    losses = task.log_losses(logits / fit_temperature(task, logits, targets), targets)
    return losses * task.balancing_weights(targets) if stage.balance else losses


def _starting_head(inputs: TrainingInputs, split: Split, recipe: Recipe) -> Fit:
    """The probe of the training split alone, which training starts from, with its logits of the validation split."""
    start = Trainer(inputs, split.train, (), prefetch=split.validation).fit(recipe)
    logits = head_logits(start.network.head, start.features(split.validation))
    return _calibrated(inputs.audit, replace(start, validation=split.validation), logits)


def _mean_logits(*fits: Fit) -> np.ndarray:
    return np.mean([fit.logits / fit.network.temperature for fit in fits], axis=0)


def _linear_layer_for(head: keras.Model, mean: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias that give a linear head's logits from features with this other standardization."""
    kernel, bias = linear_layer(head).get_weights()
    _, own_deviation = standardization(head)
    return kernel * (deviation / own_deviation)[:, None], bias + standardized(head, mean) @ kernel


def _on_validation(audit: Audit, probe: Fit, split: Split) -> Fit:
    """With the out-of-fold logits of the validation split alone."""
    rows = {case.id: row for row, case in enumerate(probe.validation)}
    logits = probe.logits[[rows[case.id] for case in split.validation]]
    return _calibrated(audit, replace(probe, validation=split.validation), logits)


def _calibrated(audit: Audit, fit: Fit, logits: np.ndarray) -> Fit:
    temperature = fit_temperature(audit.dataset.task, logits, audit.dataset.targets(fit.validation))
    return replace(fit, network=replace(fit.network, temperature=temperature), logits=logits)


def _row(audit: Audit, fit: Fit, epoch: int) -> Row:
    """A fit's figures, as a row of the second stage."""
    task, targets = audit.dataset.task, audit.dataset.targets(fit.validation)
    right = (task.decide(calibrated(task, fit.logits), None)[0] == targets).all(axis=1)
    score = log_loss(task, fit.logits / fit.network.temperature, targets)
    return {
        "stage": 1,
        "epoch": epoch,
        "l2": fit.kept[0].get("l2"),
        "val_accuracy": float(right.mean()),
        "score": score,
    }


def _as_fit_of(recipe: Recipe, probe: Fit, history: list[Row], kept: Row) -> Fit:
    return replace(probe, network=replace(probe.network, recipe=recipe), history=history, kept=[history[0], kept])
