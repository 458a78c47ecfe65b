"""Finished runs in one table, with paired tests."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median, stdev
from time import perf_counter
from typing import Any

import numpy as np

from ...evaluation.comparison import Scored, mean_interval, over_shared_eyes, paired_difference, paired_t_test
from ...models.onnx.runner import onnx_runner
from ...report.comparison import ComparisonTable
from ...report.wording import backbone_caveats
from ...runs.record import MARKS
from ...runs.run import Run
from ...runs.stored_predictions import stored_predictions
from ...support.cache import key_of
from ...support.console import say
from ...support.wording import counted


@dataclass(frozen=True)
class Entry:
    """One row: a recipe under one condition, with a run for each seed."""

    name: str
    condition: str
    runs: Sequence[Run]
    metric: str
    published: float | None = None
    scored: Sequence[Run] = ()  # their evaluations on other data, to stand in for their own test splits


def tabulate(entries: Sequence[Entry], published_on: str = "", by_eye: bool = False) -> ComparisonTable:
    """A row for each entry, tested against the first of its condition. `by_eye` scores the eyes that all share."""
    predictions, scope = _on_shared_eyes(entries) if by_eye else (map(_as_scored, entries), "")
    references: dict[str, tuple[list[Scored], list[Any]]] = {}
    latencies: dict[str, float | None] = {}
    rows = []
    for entry, scored in zip(entries, predictions, strict=True):
        _say_cautions(entry)
        values: list[Any] = [mean_interval([each], entry.metric)["value"] for each in scored]
        defined, model = None not in values, entry.runs[0]
        summary = mean_interval(scored, entry.metric)
        if (shape := key_of(model.record.multiply_accumulates, entry.name)) not in latencies:
            latencies[shape] = _latency(model)
        row = {
            "model": entry.name,
            "condition": entry.condition,
            "metric": entry.metric,
            "seeds": len(scored),
            "mean": summary["value"],
            "deviation": stdev(values) if defined and len(values) > 1 else None,
            "low": summary["low"],
            "high": summary["high"],
            "published": entry.published,
            "parameters": model.record.parameters["total"],
            "trained_parameters": model.record.parameters["trainable"],
            "multiply_accumulates": model.record.multiply_accumulates,
            "latency_ms": latencies[shape],
            **{mark: any(run.record.marks[mark] for run in entry.runs) for mark in MARKS},
        }
        reference, figures = references.setdefault(entry.condition, (scored, values))
        if reference is not scored:
            row |= difference_cells(scored, reference, entry.metric)
            row["p_seeds"] = paired_t_test(values, figures) if defined and None not in figures else None
        rows.append(row)
    judged = (run for entry in entries for run in entry.scored or entry.runs)
    caveats = dict.fromkeys(caveat.text for run in judged for caveat in backbone_caveats(run.record))
    return ComparisonTable(rows, published_on, "\n".join(filter(None, [scope, *caveats])))


def difference_cells(scored: Sequence[Scored], reference: Sequence[Scored], metric: str) -> dict[str, float | None]:
    """The cells of a row that hold its paired test against the reference."""
    names = {"value": "difference", "low": "difference_low", "high": "difference_high", "p": "p_patients"}
    return {names[key]: value for key, value in paired_difference(scored, reference, metric).items()}


def differ_in_images(runs: Sequence[Run]) -> bool:
    """Whether the runs take different kinds of image, and were not tested on the same pairs of them."""
    kinds = {frozenset(branch.modality for branch in run.record.recipe.branches) for run in runs if run.record.recipe}
    on_pairs = len({run.record.data.fingerprint for run in runs}) == 1
    return len(kinds) > 1 and not on_pairs


def _as_scored(entry: Entry) -> list[Scored]:
    return [(stored_predictions(run, run.record.level), run.record.policy) for run in entry.scored or entry.runs]


def _on_shared_eyes(entries: Sequence[Entry]) -> tuple[Iterable[list[Scored]], str]:
    """Each entry's predictions, seed by seed, and a sentence on which eyes they are for."""
    seeds = [
        over_shared_eyes([(stored_predictions(run), run.record.policy) for run in runs])
        for runs in zip(*(entry.runs for entry in entries), strict=True)
    ]
    eyes = {case.id: case.patient for shared, _ in seeds for case in shared[0][0].cases}
    scope = (
        f"The runs take different images, so each decides the {counted(len(eyes), 'eye')} of "
        f"{counted(len(set(eyes.values())), 'patient')} that all were tested on."
    )
    if disputed := max(count for _, count in seeds):
        scope += f" Left out for a label that differs between the runs: {counted(disputed, 'eye')}."
    return map(list, zip(*(shared for shared, _ in seeds), strict=True)), scope


def _say_cautions(entry: Entry) -> None:
    for run in entry.scored or entry.runs:
        if "rounding" in run.record.cautions and entry.metric.endswith(("log_loss", "auroc", "auprc")):
            say(f"{run.path}: {run.record.cautions['rounding']}")
        if not run.record.tested:
            say(f"{run.path} has no test split, so its figure is the {run.record.validation_name} one.")
        if caution := run.record.cautions.get("healthy"):
            say(f"{run.path}: {caution}")


def _latency(run: Run) -> float | None:
    """Milliseconds for one prepared image on one CPU core."""
    if not run.record.onnx_sha256:
        return None
    forward = onnx_runner(run.file("model.onnx").read_bytes())
    pixels: list[np.ndarray] = [np.zeros(spec.shape, np.uint8) for spec in run.inputs]
    times = []
    if run.covariates:
        pixels.append(np.zeros(sum(each.width for each in run.covariates), np.float32))
    for _ in range(6):
        started = perf_counter()
        list(forward(lambda _: pixels, [None]))
        times.append(perf_counter() - started)
    return round(1000 * median(times[1:]), 1)
