"""trials.csv, which is all the state that a search has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..support import files
from ..support.errors import UserError
from ..support.spreadsheet import read_csv, to_csv
from .space import Space, as_cell

Trial = dict[str, Any]
_FIGURES = {"score": float, "accuracy": float, "epochs": int, "seconds": float, "status": str}
_GAINS = ("gain", "gain_low", "gain_high")  # only a cross-validated trial has them


def read_log(path: Path, space: Space) -> list[Trial]:
    try:
        return [
            {"trial": int(row["trial"]), **space.settings(space.point(row))}
            | {name: kind(row[name]) if row[name] else None for name, kind in _FIGURES.items()}
            | {name: float(row[name]) if row.get(name) else None for name in _GAINS}
            for row in (read_csv(path) if path.exists() else [])
        ]
    except (KeyError, ValueError):
        raise UserError(
            f"'{path}' was changed since it was written. Restore it, or delete it to search anew."
        ) from None


def write_log(path: Path, space: Space, trials: Sequence[Trial]) -> None:
    rows = [{**trial, **cells(space, trial)} for trial in trials]
    files.write(path, to_csv(rows, ["trial", *space.choices, *_FIGURES, *_GAINS]))


def cells(space: Space, trial: Mapping[str, Any]) -> dict[str, str]:
    return {path: as_cell(trial[path]) for path in space.choices}


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    return min((trial for trial in trials if trial["accuracy"] is not None), key=lambda t: t["score"], default=None)
