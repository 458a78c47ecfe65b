"""The check of an exported model against the model that it came from."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..data.dataset import Case
from ..data.phantoms.data_sets import write_phantoms
from ..data.readers.read import read_dataset
from ..evaluation.decisions import Policy, verdicts
from ..models.onnx.runner import Runner
from ..runs.run import Run
from ..support.errors import UserError
from ..support.wording import counted
from ..tasks.task import Task
from .exported import open_model
from .predictor import prepared
from .stored_model import runner_of

if TYPE_CHECKING:
    import keras

TOLERANCES = {
    "float32": 1e-3,
    "float16": 0.02,
    "int8": 0.05,
}  # the most that a probability, or a number in SDs, may move
MAX_CHANGED = 0.01  # the share of the scans whose answer may change, rounded up: a near tie goes either way
_CHECKED = 16  # scans at most, against Keras


def check_export(
    run: Run, model: "keras.Model", folder: Path, cases: Sequence[Case], format: str, precision: str
) -> str:
    """Run the export in `folder` and the Keras `model` on the cases, and return a sentence on how they agree.

    An export that differs by more than its precision allows is refused. Without cases, phantoms serve.
    """
    from ..models.forward import keras_runner

    exported, inputs, policy = open_model(folder, format), run.inputs, run.record.policy

    task = policy.task

    def probabilities(forward: Runner, some: Sequence[Case]) -> np.ndarray:
        return np.array([outputs[0] for outputs in forward(lambda case: prepared(case, inputs, run.covariates), some)])

    with tempfile.TemporaryDirectory() as phantoms:
        some = cases[:_CHECKED] or read_dataset(write_phantoms(Path(phantoms), "paired", patients=8, scans=1)).cases
        unknown = dict.fromkeys(each.name for each in run.covariates)
        some = [replace(case, records={**unknown, **case.records}) for case in some]
        gap = _gap(probabilities(keras_runner(model), some), probabilities(exported, some), precision, task)
    kind = "scans of the run" if cases else "phantoms"
    outputs = "probabilities" if task.classes else "predictions"
    text = f"On {len(some)} {kind}, {outputs} are within {gap:.1g} of the Keras model's."
    if precision == "float32":
        return text
    before, after = probabilities(runner_of(run), cases), probabilities(exported, cases)
    gap, changed = _gap(before, after, precision, task), _changed_answers(policy, before, after, precision)
    truth = policy.task.targets(case.labels for case in cases)
    part = "training" if run.record.folds or not run.record.tested else "test"
    if task.quantity:
        errors = " to ".join(task.quantity.text(np.abs(each - truth).mean()) for each in (before, after))
        return (
            f"{text} On {len(cases):,} {part} scans, {precision} moves a prediction by at most {gap:.2g}, "
            f"and takes the mean absolute error from {errors}."
        )
    accuracy = [f"{(verdicts(policy, each).chosen == truth).all(axis=1).mean():.1%}" for each in (before, after)]
    return (
        f"{text} On {len(cases):,} {part} scans, {precision} moves a probability by at most {gap:.2g}, "
        f"takes accuracy from {' to '.join(accuracy)} and changes {counted(changed, 'answer')}."
    )


def _gap(before: np.ndarray, after: np.ndarray, precision: str, task: Task) -> float:
    """The most that a probability or a number has moved, if that is tolerable."""
    gap, tolerance = float(np.abs(after - before).max()), TOLERANCES[precision] * task.output_scale[0]
    if not gap <= tolerance:
        output = "probability" if task.classes else "prediction"
        raise _refusal(f"by {gap:.2g} in a {output}, and {precision} may by {tolerance:.2g}")
    return gap


def _changed_answers(policy: Policy, before: np.ndarray, after: np.ndarray, precision: str) -> int:
    """How many scans get another prediction or screening result, if that is tolerable."""
    old, new = verdicts(policy, before), verdicts(policy, after)
    changed = int(((old.chosen != new.chosen).any(axis=1) | (old.screen_positive != new.screen_positive)).sum())
    allowed = math.ceil(MAX_CHANGED * len(before))
    if changed > allowed:
        raise _refusal(f"in {changed} of {len(before):,} answers, and {precision} may in {allowed}")
    return changed


def _refusal(difference: str) -> UserError:
    return UserError(
        f"The exported model differs from the Keras model {difference}. Nothing was written. "
        "Try a higher --precision or another --format."
    )
