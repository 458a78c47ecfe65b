"""Reading and writing trials.csv, which has a row for each finished trial and is all the state of a search."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..support import files
from ..support.errors import UserError
from ..support.spreadsheet import read_csv, to_csv
from .space import Space, as_cell

Trial = dict[str, Any]  # a row: its number, its choices by dotted path, and its figures
FIGURES = {"score": float, "accuracy": float, "epochs": int, "seconds": float, "status": str}
GAINS = ("gain", "gain_low", "gain_high")  # only a cross-validated trial has them


def read_log(path: Path, space: Space) -> list[Trial]:
    """The trials that the file holds, or none if it is absent. They must be of this space and its strategy."""
    try:
        trials = [
            {"trial": int(row["trial"]), **space.settings(space.point(row))}
            | {name: kind(row[name]) if row[name] else None for name, kind in FIGURES.items()}
            | {name: float(row[name]) if row.get(name) else None for name in GAINS}
            for row in (read_csv(path) if path.exists() else [])
        ]
    except (KeyError, ValueError):
        raise UserError(
            f"'{path}' was changed since it was written. Restore it, or delete it to search anew."
        ) from None
    if (best := best_trial(trials)) and (best["gain"] is not None) != space.cross_validates:
        raise UserError(
            f"'{path.parent}' holds a run that differs in `search`. Give another --out, or the same as then."
        )
    return trials


def write_log(path: Path, space: Space, trials: Sequence[Trial]) -> None:
    """Store all these trials, in place of the file's."""
    rows = [{**trial, **cells(space, trial)} for trial in trials]
    files.write(path, to_csv(rows, ["trial", *space.choices, *FIGURES, *GAINS]))


def cells(space: Space, trial: Mapping[str, Any]) -> dict[str, str]:
    """A trial's choices as text, by dotted path."""
    return {path: as_cell(trial[path]) for path in space.choices}


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    """The trial with the lowest score, or None if all failed."""
    return min((trial for trial in trials if trial["accuracy"] is not None), key=lambda t: t["score"], default=None)
