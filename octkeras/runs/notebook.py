"""A run or an evaluation in a notebook cell: its headline, its warnings, its plots and any trials."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from ..support.wording import counted
from .record import Record

_PLOTS = ("confusion", "roc", "reliability", "decision-curve", "scatter", "bland-altman", "search")


def notebook_html(
    folder: Path, record: Record, metrics: Mapping[str, Any], trials: Sequence[Mapping[str, Any]] = ()
) -> str:
    """From a run's folder, record, metrics and trials, to the HTML of its cell.

    The plots are embedded as images, in which an SVG file can run no script. Each carries the run's caveats.
    """
    tested = "test" in metrics
    block = metrics["test" if tested else "validation"]
    sample = record.sample_name if tested else "validation (optimistic)"
    cases = counted(block["n"], f"{sample} {record.scored_name(block)}")
    lines = [f"<b>{escape(warning)}</b>" for warning in record.warnings]
    if "mae" in block:
        lines.append(f"<b>Mean absolute error {_figure(block['mae'], '.5g')}</b> on {cases}")
        lines.append(f"Guessing the mean {_figure(block['baseline_mae'], '.5g')}; R² {_figure(block['r2'], '.3f')}")
    else:
        accuracy = record.task.wording.accuracy.capitalize()
        lines.append(f"<b>{accuracy} {_figure(block['accuracy'], '.1%')}</b> on {cases}")
        lines.append(f"Balanced accuracy {_figure(block['balanced_accuracy'], '.1%')}")
    if "quadratic_kappa" in block:
        lines.append(f"Quadratic kappa {_figure(block['quadratic_kappa'], '.3f')}")
    lines.append(
        f"Intervals are 95%, {escape(block['interval_unit'])}-level. Folder: <code>{escape(str(folder))}</code>"
    )
    plots = [
        f'<img alt="{name}" width="340" src="data:image/svg+xml;base64,{b64encode(path.read_bytes()).decode()}">'
        for name in _PLOTS
        if (path := folder / "figures" / f"{name}.svg").is_file()
    ]
    table = _table(trials, record.task.wording.loss) if trials else ""
    return f"<div><p>{'<br>'.join(lines)}</p>{''.join(plots)}{table}</div>"


def _table(trials: Sequence[Mapping[str, Any]], loss: str) -> str:
    columns = [name for name in trials[0] if any(trial[name] is not None for trial in trials)]
    head = "".join(f"<th>{escape(name)}</th>" for name in columns)
    ranked = sorted(trials, key=lambda trial: trial["score"])
    rows = "".join(f"<tr>{''.join(f'<td>{_cell(trial[name])}</td>' for name in columns)}</tr>" for trial in ranked)
    return f"<table><caption>Trials, the best first; the score is a {loss}</caption><tr>{head}</tr>{rows}</table>"


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else escape(str(value))


def _figure(figure: Mapping[str, float | None], form: str) -> str:
    if figure["value"] is None:
        return "undefined"
    if figure["low"] is None:
        return f"{figure['value']:{form}}"
    return f"{figure['value']:{form}} ({figure['low']:{form}} to {figure['high']:{form}})"
