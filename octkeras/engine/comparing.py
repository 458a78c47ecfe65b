"""Finished runs in one table, with paired tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, stdev
from time import perf_counter
from typing import Any

import numpy as np

from ..evaluation.comparison import Scored, mean_interval, paired_difference, paired_t_test
from ..models.onnx.runner import onnx_runner
from ..report.comparison import ComparisonTable
from ..runs.migrations import ROUNDED
from ..runs.record import MARKS
from ..runs.run import Run
from ..runs.stored_predictions import stored_predictions
from ..support.cache import key_of
from ..support.console import say


@dataclass(frozen=True)
class Entry:
    """One row: a recipe under one condition, with a run for each seed."""

    name: str
    condition: str
    runs: Sequence[Run]
    metric: str
    published: float | None = None
    scored: Sequence[Run] = ()  # their evaluations on other data, to stand in for their own test splits


def tabulate(entries: Sequence[Entry], published_on: str = "") -> ComparisonTable:
    """The first entry of each condition is its reference."""
    references: dict[str, tuple[list[Scored], list[Any]]] = {}
    latencies: dict[str, float | None] = {}
    rows = []
    for entry in entries:
        scored = [(stored_predictions(run, run.record.level), run.record.policy) for run in entry.scored or entry.runs]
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
            difference = paired_difference(scored, reference, entry.metric)
            row |= {"difference": difference["value"], "p_patients": difference["p"]}
            row |= {"difference_low": difference["low"], "difference_high": difference["high"]}
            row["p_seeds"] = paired_t_test(values, figures) if defined and None not in figures else None
        rows.append(row)
    return ComparisonTable(rows, published_on)


def _say_cautions(entry: Entry) -> None:
    for run in entry.scored or entry.runs:
        if run.record.migrated and entry.metric.endswith(("log_loss", "auroc", "auprc")):
            say(f"{run.path}: {ROUNDED}")
        if not run.record.tested:
            say(f"{run.path} has no test split, so its figure is the {run.record.validation_name} one.")
        if caution := run.record.cautions.get("healthy"):
            say(f"{run.path}: {caution}")


def _latency(run: Run) -> float | None:
    """Milliseconds for one prepared image on one CPU core."""
    if not run.record.onnx_sha256:
        return None
    forward = onnx_runner(run.file("model.onnx").read_bytes())
    pixels, times = [np.zeros(spec.shape, np.uint8) for spec in run.inputs], []
    for _ in range(6):
        started = perf_counter()
        list(forward(lambda _: pixels, [None]))
        times.append(perf_counter() - started)
    return round(1000 * median(times[1:]), 1)
