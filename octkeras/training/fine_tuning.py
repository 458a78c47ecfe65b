"""Fine-tuning with a fallback: a probe on the frozen backbone and one on the trained backbone, and the better of them.

Both learn from every label. They are compared out of fold on the validation cases, which the backbone never saw.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.audit.audit import Audit
from ..data.dataset import Case
from ..data.splits.splits import Split
from ..evaluation.calibration import calibrated, fit_temperature, log_loss
from ..recipe import Recipe, Stage
from ..support.console import say
from ..support.wording import counted
from .inputs import TrainingInputs
from .solvers.solver import Diverged, Row
from .trainer import Fit, Trainer

FEWEST_PATIENTS = 10  # in the validation split


def fine_tune(inputs: TrainingInputs, split: Split, recipe: Recipe, checkpoints: Path | None = None) -> Fit:
    """Fit a recipe of a probe and a stage with `refit`. If that stage gains nothing, the model is the probe's own."""

    def trainer() -> Trainer:
        """A trainer remembers its probe, which holds for one set of the backbone's weights only."""
        return Trainer(inputs, split.train, split.validation, prefetch=split.test)

    audit, probe_alone = inputs.audit, recipe.model_copy(update={"stages": recipe.stages[:1]})
    frozen = trainer().fit(probe_alone)
    before = _row(audit, frozen, split.validation, epoch=0)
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
    after = _row(audit, tuned, split.validation, epoch=trained.kept[-1]["epoch"])
    history = [*unchanged.history, *(row for row in trained.history if row["stage"]), after]
    logits = _held_out(tuned, split.validation)
    compared = f"validation log-loss {after['score']:.3f} against the frozen backbone's {before['score']:.3f}"
    if not is_better(audit, split.validation, logits, _held_out(frozen, split.validation), recipe.stages[1]):
        say(f"Fine-tuning gained nothing clear ({compared}), so the model keeps the frozen backbone.")
        return replace(unchanged, history=history)
    say(f"Fine-tuning is kept ({compared}), so the model has the fine-tuned backbone.")
    # The backbone knows the training cases, so only the validation cases can say how sure the model may be.
    temperature = fit_temperature(audit.dataset.task, logits, audit.dataset.targets(split.validation))
    tuned = replace(tuned, network=replace(tuned.network, temperature=temperature))
    tuned = replace(tuned, validation=split.validation, logits=logits, trained_parameters=trained.trained_parameters)
    return _as_fit_of(recipe, tuned, history, after)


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
    task, targets = audit.dataset.task, audit.dataset.targets(cases)
    own, other = (task.log_losses(x / fit_temperature(task, x, targets), targets) for x in (logits, rival))
    weights = task.balancing_weights(targets) if stage.balance else np.ones(len(cases))
    _, patients = np.unique([audit.groups[case.id] for case in cases], return_inverse=True)
    gains = np.bincount(patients, weights * (other - own))
    return bool(gains.mean() > stage.margin * gains.std(ddof=1) / np.sqrt(len(gains)))


def _held_out(probe: Fit, cases: Sequence[Case]) -> np.ndarray:
    rows = {case.id: row for row, case in enumerate(probe.validation)}
    return probe.logits[[rows[case.id] for case in cases]]


def _row(audit: Audit, probe: Fit, validation: Sequence[Case], epoch: int) -> Row:
    """A probe's figures on the validation cases alone, as a row of the second stage."""
    task, targets, logits = audit.dataset.task, audit.dataset.targets(validation), _held_out(probe, validation)
    right = (task.decide(calibrated(task, logits), None)[0] == targets).all(axis=1)
    score = log_loss(task, logits / fit_temperature(task, logits, targets), targets)
    figures = {"val_accuracy": float(right.mean()), "score": score}
    return {"stage": 1, "epoch": epoch, "l2": probe.kept[0].get("l2"), **figures}


def _as_fit_of(recipe: Recipe, probe: Fit, history: list[Row], kept: Row) -> Fit:
    return replace(probe, network=replace(probe.network, recipe=recipe), history=history, kept=[history[0], kept])
