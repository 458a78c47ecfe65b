"""A finished run beside a column of a table: a grader's labels, a yes or no, or any score."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.names import folded
from ...data.readers.tables.table import FLAGS
from ...data.typed_numbers import NotANumber, is_one_unit, read_numbers
from ...evaluation.against import Contest, against_calls, against_labels, against_numbers, against_scores, sought_by
from ...evaluation.comparison import Scored, mean_interval
from ...evaluation.healthy import class_named, inferred_healthy
from ...evaluation.levels import LEVELS, at_level, eyes_if_followed, groups_of, needs_healthy
from ...report.column_comparison import ColumnTable
from ...report.wording import backbone_caveats
from ...runs.run import Run
from ...runs.stored_predictions import stored_predictions
from ...support.errors import UserError, unknown
from ...support.wording import counted, listed
from ...tasks.task import Labels, Task
from ..plan.numbers import refuse_class_options
from .comparison import difference_cells
from .table_column import Column, read_column

Cells = Sequence[Sequence[str]]  # for each case, those of its scans


def compare_with_column(run: Run, table: Path, name: str, positive: Sequence[str], metric: str | None) -> ColumnTable:
    """From a run and a table's column, to their figures on the test cases that both have, with paired tests."""
    record, scans = run.record, stored_predictions(run)
    column = read_column(table, name, run, scans.cases)
    level, policy = max(record.level, column.level, key=LEVELS.index), record.policy
    if policy.healthy is None:
        policy = replace(policy, healthy=inferred_healthy(record.classes))
    if policy.healthy is None and needs_healthy(scans.cases, level, policy):
        raise UserError(
            f"To decide each {level} from several images, the run must know its healthy class. First run "
            f"`octkeras evaluate RUN --level {level} --healthy CLASS`, and compare the folder that it writes."
        )
    units = stored_predictions(run, level) if level == record.level else at_level(scans, level, policy)
    groups = groups_of(scans.cases, level)
    cells = {unit: [column.cells[row] for row in rows if column.cells[row]] for unit, rows in groups.items()}
    if not cells.keys() >= {case.id for case in units.cases}:
        raise UserError(
            f"An earlier octkeras did not store which scans make up each {level}. First run "
            f"`octkeras evaluate RUN --level {level}`, and compare the folder that it writes."
        )
    shared = units.subset([row for row, case in enumerate(units.cases) if cells.get(case.id)])
    if len(set(shared.units)) < 2:
        raise UserError(
            f"'{table}' shares too few test cases with the run for a comparison. It takes several patients."
        )
    contests, reading = _contests((shared, policy), column, [cells[case.id] for case in shared.cases], positive)
    contests = [each for each in contests if not each.sought or each.has_both_kinds]
    if not contests:
        raise UserError("The shared test cases all have what is to be found, or none does. Nothing can be compared.")
    rows = [row for contest in contests for row in _rows(contest, run, column.name)]
    if metric and metric not in (known := dict.fromkeys(row["metric"] for row in rows)):
        raise unknown("metric for this column", metric, known)
    noun = record.image_name if level == "scan" else level
    noun = "visit" if level == "patient" and len(set(units.units)) < len(units.cases) else noun
    if level == "eye" and eyes_if_followed([scans.cases[rows[0]] for rows in groups.values()]):
        noun = "eye visit"
    notes = [
        f"Compared on {len(shared.cases):,} of the run's {counted(len(units.cases), f'{record.sample_name} {noun}')}, "
        f"matched by {column.matched_by}. '{column.name}' is read as {reading}.",
        f"Intervals are 95%, and p is from a paired bootstrap, with the {shared.interval_unit} as the unit. "
        "It is not corrected for the number of rows.",
        *filter(None, map(record.cautions.get, ("rounding", "healthy"))),
        *(caveat.text for caveat in backbone_caveats(record)),
    ]
    if partly := sum(0 < len(cells[unit]) < len(rows) for unit, rows in groups.items()):
        notes.append(
            f"For {counted(partly, noun)} the column covers only some {record.image_name}s, while the truth and the "
            "model's answer rest on all. That favours the model."
        )
    if level != record.level and record.classes:
        notes.append(f"The run's thresholds were fitted for {record.case_name}s.")
    if turned := [contest.sought or record.task.outputs[0] for contest in contests if contest.turned]:
        notes.append(f"The column runs the other way for {listed(turned, 12)}, and was reversed there.")
    if (contests[0].column[0].probabilities == contests[0].column[0].targets).all():
        notes.append("The column is never wrong. If the run's labels came from it, this comparison means nothing.")
    return ColumnTable(
        [row for row in rows if metric in (None, row["metric"])], scope="\n".join(notes), contests=contests
    )


def _contests(model: Scored, column: Column, cells: Cells, positive: Sequence[str]) -> tuple[list[Contest], str]:
    """The contests that suit what the column holds, and what that is, in words."""
    policy, task, distinct = model[1], model[1].task, list(dict.fromkeys(cell for own in cells for cell in own))
    if task.quantity:
        refuse_class_options({"positive": positive})
        values, unit = _means(column, cells, "")
        contest = against_numbers(model, values, is_one_unit([unit, task.quantity.unit]))
        scale = (
            "in the same unit" if "mae" in contest.metrics else "on another scale, so only correlations are compared"
        )
        return [contest], f"numbers {scale}"
    labels = {cell: _labels_in(cell, task) for cell in distinct}
    if None not in labels.values():
        ranks = task.severity(policy.healthy, policy.positive)
        pooled = [task.pooled_labels([labels[cell] or () for cell in own], ranks) or () for own in cells]
        return against_labels(model, pooled, sought_by(policy, positive)), "a grader's labels"
    if all(folded(cell) in FLAGS for cell in distinct):
        own_class = class_named(column.name, task.classes)
        sought = sought_by(policy, positive or ([own_class] if own_class else []))
        if len(sought) > 1 and "any disease" not in sought:
            raise UserError(
                f"'{column.name}' says yes or no. Say to what, with --positive and any of: {', '.join(task.classes)}."
            )
        name, mask = sought.popitem()
        called = np.array([any(FLAGS[folded(cell)] for cell in own) for own in cells])
        return [against_calls(model, called, name, mask)], f"yes or no to {name}"
    advice = f" Give numbers, or the labels {', '.join(task.classes)}; or leave the cell empty."
    if any(labels.values()) and (
        odd := next((c for c in distinct if labels[c] is None and not re.search(r"\d", c)), None)
    ):
        raise UserError(f"{column.line_of(odd)} has '{odd}', which is no label of this run.{advice}")
    scores, _ = _means(column, cells, advice)
    return [against_scores(model, scores, *each) for each in sought_by(policy, positive).items()], "a score"


def _labels_in(cell: str, task: Task) -> Labels | None:
    """The labels that a cell names, or None if they are not a case's."""
    if whole := class_named(cell, task.classes):
        return (whole,)
    parts = [] if folded(cell) in ("none", "no finding") else re.split(r"\s*[|;,]\s*", cell)
    names = tuple(class_named(part, task.classes) or "" for part in parts)
    return names if task.allows(names) else None


def _means(column: Column, cells: Cells, advice: str) -> tuple[np.ndarray, str]:
    """Each case's mean number, and any unit. The whole column shows how its numbers are written."""
    usable = dict.fromkeys([*column.cells, *column.whole])
    while True:
        try:
            values, unit = read_numbers(usable)
            break
        except NotANumber as error:
            if error.cell in column.cells:
                raise UserError(f"{column.line_of(error.cell)} has '{error.cell}', which {error}.{advice}") from None
            del usable[error.cell]  # of no test case
    return np.array([np.mean([values[cell] for cell in own]) for own in cells]), unit


def _rows(contest: Contest, run: Run, name: str) -> Iterator[dict[str, Any]]:
    """For each figure, the run's row and then the column's, which is tested against it."""
    for metric in contest.metrics:
        shared = {"condition": contest.sought, "metric": metric.rpartition(".")[2], "seeds": 1, **run.record.marks}
        for model, scored in ((str(run.path), contest.model), (name, contest.column)):
            figure = mean_interval([scored], metric)
            row = {**shared, "model": model, "mean": figure["value"], "low": figure["low"], "high": figure["high"]}
            yield row | (difference_cells([scored], [contest.model], metric) if scored is contest.column else {})
