"""`octkeras compare`: finished runs in one table, with paired tests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median, stdev
from time import perf_counter
from typing import Any

import numpy as np

from ..claim import require_free
from ..console import say
from ..errors import UserError
from ..evaluation.comparison import Scored, mean_interval, paired_difference, paired_t_test
from ..onnx_runner import onnx_runner
from ..report.comparison import Table
from ..run import Run, as_run
from ..shelf import key_of
from .options import Place
from .stored import ROUNDED, inputs_of, policy_of, scored_predictions


@dataclass(frozen=True)
class Entry:
    """One row: a recipe under one condition, with a run for each seed."""

    name: str
    condition: str
    runs: Sequence[Run]
    metric: str
    published: float | None = None
    scored: Sequence[Run] = ()  # their evaluations on other data, to stand in for their own test splits


def compare(*runs: Run | Place, metric: str = "accuracy", out: Place | None = None) -> Table:
    """Each run is tested against the first. Runs that differ only in their seed make one row."""
    if len(runs) < 2:
        raise UserError("A comparison needs at least two runs. Give the run folders one after the other.")
    if out is not None:
        require_free(Path(out).expanduser())
    rows: dict[str, list[Run]] = defaultdict(list)
    opened = [as_run(run) for run in runs]
    for run in opened:
        run.require_model()
        request = {name: value for name, value in run.info["request"].items() if name not in ("seed", "the split")}
        request["from"] = bool(request["from"])  # each seed starts from a run of its own
        rows[key_of(request, len(run.trials))].append(run)
    groups = [sorted(group, key=lambda run: run.recipe.seed) for group in rows.values()]
    repeats_a_seed = any(len({run.recipe.seed for run in group}) < len(group) for group in groups)
    if len(groups) == 1 or repeats_a_seed or len({len(group) for group in groups}) > 1:
        groups = [[run] for run in opened]
    table = tabulate([Entry(str(group[0].path), "", group, metric) for group in groups])
    if out is not None:
        table.write(Path(out).expanduser())
    return table


def tabulate(entries: Sequence[Entry], published_on: str = "") -> Table:
    """The first entry of each condition is its reference."""
    references: dict[str, tuple[list[Scored], list[Any]]] = {}
    latencies: dict[str, float | None] = {}
    rows = []
    for entry in entries:
        scored = [(scored_predictions(run, run.info["level"]), policy_of(run)) for run in entry.scored or entry.runs]
        _say_cautions(entry)
        values: list[Any] = [mean_interval([each], entry.metric)["value"] for each in scored]
        defined, model = None not in values, entry.runs[0]
        summary = mean_interval(scored, entry.metric)
        if (shape := key_of(model.info["multiply_accumulates"], entry.name)) not in latencies:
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
            "parameters": model.info["parameters"]["total"],
            "trained_parameters": model.info["parameters"]["trainable"],
            "multiply_accumulates": model.info["multiply_accumulates"],
            "latency_ms": latencies[shape],
            **{mark: any(run.info[mark] for run in entry.runs) for mark in ("synthetic", "leaking")},
        }
        reference, figures = references.setdefault(entry.condition, (scored, values))
        if reference is not scored:
            difference = paired_difference(scored, reference, entry.metric)
            row |= {"difference": difference["value"], "p_patients": difference["p"]}
            row |= {"difference_low": difference["low"], "difference_high": difference["high"]}
            row["p_seeds"] = paired_t_test(values, figures) if defined and None not in figures else None
        rows.append(row)
    return Table(rows, published_on)


def _say_cautions(entry: Entry) -> None:
    for run in entry.scored or entry.runs:
        if run.migrated and entry.metric.endswith(("log_loss", "auroc", "auprc")):
            say(f"{run.path}: {ROUNDED}")
        if caution := run.migrated.get("cautions", {}).get("healthy"):
            say(f"{run.path}: {caution}")


def _latency(run: Run) -> float | None:
    """Milliseconds for one prepared image on one CPU core."""
    if not run.info["onnx_sha256"]:
        return None
    forward = onnx_runner(run.file("model.onnx").read_bytes())
    pixels, times = [np.zeros(spec.shape, np.uint8) for spec in inputs_of(run)], []
    for _ in range(6):
        started = perf_counter()
        list(forward(lambda _: pixels, [None]))
        times.append(perf_counter() - started)
    return round(1000 * median(times[1:]), 1)
