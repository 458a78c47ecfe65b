"""The score block of metrics.json: every figure with its interval."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.dataset import Case
from ..data.readers.tables.headers import header_for
from ..support.errors import UserError, unknown
from .calibration_slope import slope_and_intercept
from .decisions import Policy
from .intervals import bootstrap, interval, resampled_weights, value_of
from .operating import is_positive
from .predictions import Predictions
from .ranges import in_order
from .statistics import Sample, number_patients, statistics

MAX_SUBGROUPS = 100
NOT_GIVEN = "(not given)"


def score(predictions: Predictions, policy: Policy, by: Sequence[str] = ()) -> dict[str, Any]:
    """From predictions and their policy, a block of metrics.json. `by` adds one for each value of those columns."""
    if not predictions.cases:
        raise UserError("There is no labelled scan to score. Check the split and the classes that are excluded.")
    if not np.isfinite(predictions.probabilities).all():
        raise UserError("The model's outputs are not numbers: training diverged. Lower the learning rate.")
    (sample,) = number_patients(predictions)
    block = _counts(predictions, policy)
    figures, scans = statistics(sample, policy), len(predictions.cases)
    count = int(np.clip(2_000_000 // scans, 200, 1000))  # only the variance is used, which 200 draws give to 10%
    resampled = {key: figure for key, figure in figures.items() if figure.variance is None}
    draws = dict(zip(resampled, bootstrap(list(resampled.values()), sample.patients, scans, count), strict=True))
    for key, figure in figures.items():
        parent = block
        for part in key[:-1]:
            parent = parent[part]
        parent[key[-1]] = interval(figure, value_of(figure, sample.patients), draws.get(key))
    if ece := block.get("ece"):
        ece["low"] = min(ece["low"], max(0.0, ece["value"] - _calibration_noise(sample, count)))
        block["calibration"] = {
            name: slope_and_intercept(predictions.probabilities[:, n], predictions.targets[:, n], sample.patient_of)
            for n, name in enumerate(predictions.classes)
        }
    if by:
        block["by"] = {
            column: {value: score(predictions.subset(rows), policy) for value, rows in groups.items()}
            for column, groups in subgroups(predictions.cases, by).items()
        }
    return block


def _counts(predictions: Predictions, policy: Policy) -> dict[str, Any]:
    """The part of a block that has no interval."""
    truth, chosen = predictions.targets, predictions.verdicts(policy).chosen
    block: dict[str, Any] = {
        "n": len(truth),
        "patients": len({case.patient for case in predictions.cases if case.patient}) or None,
        "interval_unit": predictions.interval_unit,
    }
    if not predictions.classes:
        return block | {"referral": {}}
    block |= {
        "majority_rate": float(np.unique(np.packbits(truth, axis=1), axis=0, return_counts=True)[1].max() / len(truth)),
        "confusion": predictions.task.confusion(truth, chosen).tolist(),
        "classes": {name: {"n": int(n)} for name, n in zip(predictions.classes, truth.sum(axis=0), strict=True)},
        "referral": {"threshold": policy.unsure_below},
    }
    if cutoffs := predictions.task.cutoffs():
        block["cutoffs"] = {name: {"n": int((truth @ worse).sum())} for name, worse in cutoffs.items()}
    if policy.screening_threshold is not None:
        fitted_on = [each.screening_positives for each in (policy, *predictions.policies)]
        block["screening"] = {
            "positive": list(policy.positive),
            "n": int(is_positive(predictions, policy).sum()),
            "threshold": policy.screening_threshold,
            "target_sensitivity": policy.target_sensitivity,
            "validation_positives": min(filter(None, fitted_on), default=None),
        }
    return block


def _calibration_noise(sample: Sample, draws: int) -> float:
    """The calibration error that chance alone can show. Noise never cancels in it, so it reads too high."""
    noise = [
        np.abs(sample.calibration_gaps @ (weights - 1)).sum(axis=0)
        for weights in resampled_weights(sample.patients, len(sample.patient_of), draws)
    ]
    return float(np.quantile(np.concatenate(noise), 0.975) / len(sample.patient_of))


def subgroups(cases: Sequence[Case], by: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """The rows that have each value of each column. Call it before training, to refuse a mistake early."""
    if not by:
        return {}
    columns = {name.strip().casefold(): name for case in cases for name in case.columns}
    if any(case.eye for case in cases):
        columns["eye"] = "eye"
    if not columns:
        raise UserError(f"The data has no column '{by[0]}' to group by. Use a label table that has one.")
    found = {}
    for asked in by:
        if not (column := header_for(asked, tuple(columns.values()))):
            raise unknown("column to group by", asked, columns.values())
        values = [case.columns.get(column, case.eye if column == "eye" else None) for case in cases]
        found[column] = _rows_by_value(values)
        if len(found[column]) > MAX_SUBGROUPS:
            raise UserError(
                f"The column '{column}' has {len(found[column]):,} values, over the limit of {MAX_SUBGROUPS} "
                "subgroups. Add a column with fewer, such as regions for towns, and group by that."
            )
    return found


def _rows_by_value(values: Sequence[str | None]) -> dict[str, list[int]]:
    """Values that differ only in letter case or spaces around them are one, under the first spelling."""
    spelling: dict[str, str] = {}
    groups = defaultdict(list)
    for row, value in enumerate(values):
        text = (value or "").strip() or NOT_GIVEN
        groups[spelling.setdefault(text.casefold(), text)].append(row)
    return {name: groups[name] for name in sorted(groups, key=in_order)}
