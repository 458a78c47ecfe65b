"""A finished run's test predictions, as they were scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..data.dataset import Case
from ..evaluation.ablation import with_alone
from ..evaluation.answers import LOW_CONFIDENCE, REASON_SEPARATOR
from ..evaluation.change import Noise, noise_of
from ..evaluation.decisions import Policy
from ..evaluation.predictions import Predictions
from ..support.arrays import read_arrays
from ..support.console import say
from ..support.errors import UserError
from .record import RECORD_FILE
from .run import PROBABILITIES, Run


def stored_predictions(run: Run, level: str = "scan") -> Predictions:
    """From a finished run, to its test predictions at a level.

    After cross-validation, each case comes with the operating points of the fold that predicted it.
    """
    record = run.record
    if record.folds:
        return pooled_folds(folds_of(run), level)
    rows = run.predictions_at(level)
    cases = []
    for row in rows:
        labels = record.task.labels_in(row["label"])
        patient, eye, volume, visit = (row.get(name) or None for name in ("patient", "eye", "volume", "visit"))
        cases.append(Case(row["image"], {}, labels, patient, eye, volume, visit=visit))
    unfamiliar = np.array([row["unfamiliar"] == "true" for row in rows])
    probabilities = run.probabilities_at(level, rows)
    margins = [float(row["high"]) - float(row["predicted"]) for row in rows if "high" in row]
    found = Predictions(cases, record.task, probabilities, unfamiliar, doubts=list(map(_doubts, rows)), margins=margins)
    if record.alone and level == "scan":
        return with_alone(found, read_arrays(run.file(PROBABILITIES)), record.alone)
    return found


def folds_of(run: Run) -> list[Run]:
    """The runs of a cross-validation's folds; else none."""
    return [Run(run.file(f"folds/{number + 1}/{RECORD_FILE}").parent) for number in range(run.record.folds or 0)]


def stored_noise(run: Run, policy: Policy) -> Noise | None:
    """The noise of a run's answers under this policy: as it was recorded, or else from its test predictions."""
    if run.record.noise and policy.healthy == run.record.policy.healthy:
        return run.record.noise
    try:
        return noise_of(stored_predictions(run), policy)
    except UserError as error:  # the answers themselves need no such table
        say(str(error))
        return None


def _doubts(row: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(reason for reason in row["why"].split(REASON_SEPARATOR) if reason not in ("", LOW_CONFIDENCE))


def pooled_folds(folds: Sequence[Run], level: str = "scan") -> Predictions:
    """The test predictions of all the folds as one, each case with its own fold's policy."""
    parts = [stored_predictions(fold, level) for fold in folds]
    return replace(
        parts[0],
        cases=[case for part in parts for case in part.cases],
        probabilities=np.concatenate([part.probabilities for part in parts]),
        unfamiliar=np.concatenate([np.asarray(part.unfamiliar) for part in parts]),
        doubts=[own for part in parts for own in part.doubts],
        margins=[own for part in parts for own in part.margins],
        policies=[fold.record.policy for fold, part in zip(folds, parts, strict=True) for _ in part.cases],
        alone={name: _pooled([part.alone[name] for part in parts]) for name in parts[0].alone},
    )


def _pooled(parts: Sequence[Predictions]) -> Predictions:
    cases, policies = [case for part in parts for case in part.cases], [own for part in parts for own in part.policies]
    return Predictions(cases, parts[0].task, np.concatenate([part.probabilities for part in parts]), policies=policies)
