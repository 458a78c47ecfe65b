"""Fine-tuning with a fallback: from a recipe of a probe and a stage of training, to the better of two models.

One has the frozen backbone and one the trained backbone, each with a probe of every label. They are compared out of
fold on the validation cases, which the backbone never saw.
"""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from ..data.audit.audit import Audit
from ..data.splits.splits import Split
from ..evaluation.calibration import fit_temperature
from ..evaluation.gain import paired_gain
from ..models.builders import linear_layer, standardization, standardized
from ..models.network import head_logits
from ..recipe import Recipe, Stage
from ..support.console import say
from .cross_validation import case_weights
from .fallback import Outcome, has_too_few_patients
from .solvers.solver import Diverged, Row, validation_figures
from .trainer import Fit, Trainer

_SMALLEST_GAIN = 1e-4  # in log-loss; less is rounding


def fine_tune(trainer: Trainer, split: Split, recipe: Recipe, checkpoints: Path | None = None) -> Fit:
    """From a trainer, its split and a recipe, to a fit with an `outcome`. Unless that is KEPT, it is the probe's."""
    audit, probe_alone = trainer.audit, recipe.model_copy(update={"stages": recipe.stages[:1]})
    probe = trainer.fit(probe_alone)
    frozen = _on_validation(audit, probe, split)
    history = [*probe.history, before := _row(audit, frozen, epoch=0)]

    def ended(outcome: Outcome, fit: Fit = probe, kept: Row = before) -> Fit:
        network = replace(fit.network, recipe=recipe)
        return replace(fit, network=network, outcome=outcome, history=history, kept=[history[0], kept])

    if has_too_few_patients(audit, split):
        say("There are too few patients to test fine-tuning. To train anyway, add --set stages.last.refit=false.")
        return ended(Outcome.TOO_FEW)
    start = trainer.fit_first_stage(recipe)
    try:
        trained = trainer.fit_last_stage(start.network, checkpoints=checkpoints)
    except Diverged:
        say("Training diverged. Lower stages.last.learning_rate.")
        return ended(Outcome.DIVERGED)
    # The backbone knows the training cases, so only the validation cases can say how sure the model may be.
    tuned = _on_validation(audit, trainer.fit_last_stage(replace(trained.network, recipe=probe_alone)), split)
    rivals = [frozen.logits]
    if not recipe.head.members:  # an ensemble may have networks, which do not add up to one layer
        tuned = merge_heads(audit, tuned, trained)
        # A mean of two heads tends to beat either on held-out cases. Fine-tuning must not get the credit for that.
        logits = head_logits(start.network.head, start.features(split.validation))
        rivals.append(_mean_logits(frozen, start.calibrated(audit, logits, split.validation)))
    history += [*trained.history, after := _row(audit, tuned, epoch=trained.kept[-1]["epoch"])]
    if not _passes(audit, tuned, rivals, recipe.stages[-1]):
        return ended(Outcome.NO_GAIN)
    tuned = replace(tuned, trained_parameters=trained.trained_parameters, cross_validated=False)
    return ended(Outcome.KEPT, tuned, after)


def merge_heads(audit: Audit, probe: Fit, trained: Fit) -> Fit:
    """From two fits whose heads are linear in the same features, to the probe's with their calibrated mean as its head.

    The probe's head is overwritten. It has more labels, and the trained head has seen more views.
    """
    own, other = 0.5 / probe.network.temperature, 0.5 / trained.network.temperature
    layer = linear_layer(probe.network.head)
    own_kernel, own_bias = layer.get_weights()
    kernel, bias = _linear_layer_for(trained.network.head, *standardization(probe.network.head))
    layer.set_weights([own * own_kernel + other * kernel, own * own_bias + other * bias])
    return probe.calibrated(audit, _mean_logits(probe, trained))


def is_better(losses: np.ndarray, rival: np.ndarray, weights: np.ndarray, patients: list[str], margin: float) -> bool:
    """Whether the cases' weighted mean loss is below the rival's by `margin` standard errors over patients."""
    gain = paired_gain(losses, rival, weights, patients)
    return gain.value - _SMALLEST_GAIN > margin * gain.standard_error


def _passes(audit: Audit, tuned: Fit, rivals: list[np.ndarray], stage: Stage) -> bool:
    """Whether its calibrated log-loss is clearly below that of each rival's logits. The first rival's is shown."""
    task, targets = audit.dataset.task, audit.dataset.targets(tuned.validation)
    weights = case_weights(task, targets, stage.balance)
    own, *others = (task.log_losses(x / fit_temperature(task, x, targets), targets) for x in (tuned.logits, *rivals))
    name = f"{'Balanced validation' if stage.balance else 'Validation'} {task.wording.loss}"
    say(f"{name} is {np.mean(own * weights):.3f} with fine-tuning, and {np.mean(others[0] * weights):.3f} without.")
    patients = [audit.groups[case.id] for case in tuned.validation]
    return all(is_better(own, other, weights, patients, stage.margin) for other in others)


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
    return probe.calibrated(audit, probe.logits[[rows[case.id] for case in split.validation]], split.validation)


def _row(audit: Audit, fit: Fit, epoch: int) -> Row:
    """A fit's figures, as a row of the second stage in history.csv."""
    figures = validation_figures(audit, fit.logits, fit.validation)
    return {"stage": 1, "epoch": epoch, "l2": fit.kept[0].get("l2"), **figures, "val_loss": None}
