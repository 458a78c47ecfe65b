"""Summaries of the split, the errors and the search, for the page and the methods."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.dataset import SPLITS, label_counts
from ..evaluation.decisions import Policy
from ..runs.content import RunContent
from ..support.wording import counted
from ..tasks.classes import Classes
from ..tasks.task import Wording
from ..training.fallback import Outcome
from .wording import in_prose, percent, setting

Row = Mapping[str, Any]
TRIAL_RESULTS = ("trial", "score", "accuracy", "epochs", "seconds", "status", "gain", "gain_low", "gain_high")
FEWEST_TRIALS = 8


@dataclass(frozen=True)
class Part:
    """The counts of one part of the split, such as the test set."""

    name: str
    images: int
    patients: set[str]
    classes: Counter[str]


def split_parts(content: RunContent) -> list[Part]:
    """The parts of a run's split. Training and validation are one where a model was cross-validated within them."""
    by_part = {name: [case for case in content.setup.split if case.split == name] for name in SPLITS}
    if content.record.validation == "cross-validated":
        by_part = {"development": by_part["train"] + by_part["validation"], "test": by_part["test"]}
    return [
        Part(name, len(cases), {case.patient for case in cases if case.patient}, label_counts(cases))
        for name, cases in by_part.items()
        if cases
    ]


def confusions(matrix: Sequence[Sequence[int]], names: Sequence[str]) -> Counter[tuple[str, str]]:
    """From a confusion matrix, how often each true class was called each other class."""
    return Counter({(names[i], names[j]): matrix[i][j] for i, j in np.argwhere(matrix) if i != j})


def detections(block: Row, policy: Policy) -> dict[str, Row]:
    """From a score block, the figures of each thing that the model looks for, by its name in words."""
    found = {f"{name} or worse": figures for name, figures in block.get("cutoffs", {}).items()} or block["classes"]
    if policy.task.is_binary:  # the healthy class's would be the other's, swapped
        found = {name: figures for name, figures in found.items() if name != policy.healthy}
    if screening := block.get("screening"):
        found = {f"Screening for {in_prose(screening['positive'], 'or')}": screening, **found}
    return dict(found)


def subgroup_detections(groups: Mapping[str, Row], policy: Policy) -> dict[str, dict[str, Row]]:
    """For each of the `detections`, its figures in each group. Of the group's `n` cases, `positives` have it."""
    found: dict[str, dict[str, Row]] = {}
    for value, block in groups.items():
        for name, figures in detections(block, policy).items():
            found.setdefault(name, {})[value] = {**figures, "n": block["n"], "positives": figures["n"]}
    return found


def stage_summaries(
    history: Sequence[Row], outcome: Outcome | None = None, words: Wording = Classes.wording
) -> list[str]:
    """A sentence or two on each stage of training. Epoch 0 is the model as it was before the stage."""
    summaries, stages = [], list(dict.fromkeys(row["stage"] for row in history))
    for stage in stages:
        rows = [row for row in history if row["stage"] == stage]
        epochs, fine_tunes = sum(row.get("loss") is not None for row in rows), outcome and stage == stages[-1]
        if outcome and fine_tunes:
            text = outcome.sentence
        elif epochs:
            text = f"Training ran for {counted(epochs, 'epoch')}."
        elif len(rows) == 1 and rows[0].get("l2") is not None:
            text = f"A {words.probe} was fitted with an L2 penalty of {setting(rows[0]['l2'])}."
        else:
            text = "A head was fitted on frozen features."
        kept = next((row for row in rows if row.get("kept")), None)
        if kept and epochs and not fine_tunes:
            text += f" Epoch {kept['epoch']} was kept." if kept["epoch"] else " None did better than the start."
        if kept and kept.get("val_accuracy") is not None:
            text += f" Its validation {words.accuracy}, which is optimistic, was {percent(kept['val_accuracy'])}."
        summaries.append(f"Stage {stage + 1}. {text}" if len(stages) > 1 else text)
    return summaries


def searched_settings(trials: Sequence[Row]) -> list[str]:
    """The names of the settings that rows of trials.csv vary."""
    return list(dict.fromkeys(key for trial in trials for key in trial if key not in TRIAL_RESULTS))


def scored_trials(trials: Sequence[Row]) -> list[Row]:
    """The rows of trials.csv whose score is a measurement, and no stand-in for a failure."""
    return [
        trial
        for trial in trials
        if trial.get("status", "ok") in ("ok", "stopped") and trial["score"] is not None and np.isfinite(trial["score"])
    ]


def importance(trials: Sequence[Row]) -> dict[str, float]:
    """The share of the variance in the trials' ranks that each setting explains alone, beyond chance; largest first.

    It is empty unless the trials are a full grid. A search keeps to the values that did well, so in a part of the grid
    the setting that matters most hardly varies, and those that happen to vary with it get its share.
    This is epsilon squared. Ranks keep one very bad trial from deciding it, and put those that diverged last.
    """
    trials = [trial for trial in trials if trial.get("status") != "out-of-memory"]
    values = {path: [repr(trial.get(path)) for trial in trials] for path in searched_settings(trials)}
    is_grid = len(set(zip(*values.values(), strict=True))) == math.prod(len(set(each)) for each in values.values())
    scores = np.array([trial["score"] for trial in trials])
    if not is_grid or len(trials) < FEWEST_TRIALS or not np.ptp(scores):
        return {}
    ranks = np.searchsorted(np.sort(scores), scores) + np.searchsorted(np.sort(scores), scores, "right")
    shares = {}
    for path, each in values.items():
        _, groups, sizes = np.unique(each, return_inverse=True, return_counts=True)
        if 1 < len(sizes) < len(trials):
            residuals = ranks - (np.bincount(groups, ranks) / sizes)[groups]
            shares[path] = max(0.0, float(1 - residuals.var(ddof=len(sizes)) / ranks.var(ddof=1)))
    return dict(sorted(shares.items(), key=lambda entry: -entry[1]))
