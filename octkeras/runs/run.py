"""Reading a run folder."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.covariates import Covariate
from ..data.prepare import Input
from ..recipe import Recipe
from ..support import files
from ..support.arrays import read_arrays
from ..support.errors import UserError
from ..support.spreadsheet import read_csv
from .migrations import is_own_split, migrated_predictions, migrated_record, rounded_probabilities
from .notebook import notebook_html
from .record import FORMAT, RECORD_FILE, Record, Status

if TYPE_CHECKING:
    import keras

    from ..models.network import Network

PROBABILITIES = "probabilities.npz"


class Run:
    """What `train`, `tune` and `finetune` leave behind. Get one from them, or from `octkeras.load`.

    Attributes:
        path: The run's folder.
        finished: False if it stopped at a time limit. The other attributes then raise a `UserError`.
        classes: In the order of the model's outputs.
        recipe: The settings as they ran.
        metrics: metrics.json, as in `run.metrics["test"]["accuracy"]["value"]`.
        record: run.json.
        split, predictions, history: The tables of those names, each a list of rows of text.
        trials: A search's trials, each with its choices and figures as numbers. An empty cell is None.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.status = read_status(self.path)
        self._checked: set[tuple[str, int, int]] = set()  # each file's name, size and time, so that it is hashed once

    @property
    def finished(self) -> bool:
        return self.status.finished

    @property
    def record(self) -> Record:
        if not self.finished:
            raise UserError(f"The run in '{self.path}' is not finished. Run its command again to continue it.")
        if not isinstance(self.status, Record):
            raise self._holds_no_model()
        return self.status

    @property
    def classes(self) -> list[str]:
        return self.record.classes

    @property
    def recipe(self) -> Recipe:
        """The recipe as it ran, whatever has since been done to recipe.yaml."""
        if self.record.evaluation or not self.record.recipe:
            raise self._holds_no_model()
        return self.record.recipe

    @property
    def inputs(self) -> list[Input]:
        return [Input(modality, size, self.recipe.prepare) for modality, size in self.recipe.inputs]

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        """The columns of the records that the model reads, with their encoders."""
        return self.record.fusion.covariates if self.record.fusion else ()

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return json.loads(self.file("metrics.json").read_bytes())

    @property
    def split(self) -> list[dict[str, str]]:
        rows = read_csv(self.file("split.csv"), needed=("image", "patient", "split"))
        if not is_own_split(rows, self.record):
            raise altered(self.path / "split.csv")
        return rows

    @property
    def predictions(self) -> list[dict[str, str]]:
        return self.predictions_at("scan")

    def predictions_at(self, level: str) -> list[dict[str, str]]:
        """The rows of the test predictions, for scans or for the run's own level."""
        path = self.file(_predictions_file(level))
        needed = "image", "patient", "label", "predicted", "unfamiliar", *(f"p_{name}" for name in self.classes)
        return migrated_predictions(read_csv(path, needed), self.record)

    def probabilities_at(self, level: str, rows: list[dict[str, str]]) -> np.ndarray:
        """The probabilities in the `rows` that `predictions_at` gave, unrounded where the run has kept them so."""
        try:
            rounded = rounded_probabilities(rows, self.record)
        except ValueError:
            rounded = np.zeros(0)
        if rounded is None:
            return read_arrays(self.file(PROBABILITIES))[level]
        if not len(rounded) or (level == self.record.level and len(rounded) != self.metrics["test"]["n"]):
            raise altered(self.path / _predictions_file(level))
        return rounded

    @property
    def history(self) -> list[dict[str, str]]:
        return read_csv(self.file("history.csv"))

    @property
    def trials(self) -> list[dict[str, Any]]:
        return typed_rows(read_csv(self.path / "trials.csv") if (self.path / "trials.csv").exists() else [])

    def model(self) -> "keras.Model":
        """The Keras model, from prepared uint8 pixels, and any encoded records, to calibrated probabilities."""
        from ..models.network import load_model

        return load_model(self.file("model.keras"))

    def network(self) -> "Network":
        """The Keras model in its parts: branches and head."""
        from ..models.network import load_network

        return replace(load_network(self.file("model.keras"), self.recipe, self.record.task), fusion=self.record.fusion)

    def file(self, name: str) -> Path:
        """The path of one of the run's files, checked against its hash where the record has one."""
        record, path = self.record, self.path / name
        if not path.is_file():
            if record.evaluation:
                raise self._holds_no_model()
            raise UserError(f"The run in '{self.path}' has lost its {name}. Copy the run folder again, whole.")
        recorded = {"model.keras": record.model_sha256, "model.onnx": record.onnx_sha256, **record.sha256}.get(name)
        state = name, path.stat().st_size, path.stat().st_mtime_ns
        if recorded and state not in self._checked:
            if files.sha256(path) != recorded:
                raise altered(path)
            self._checked.add(state)
        return path

    def _holds_no_model(self) -> UserError:
        command = "evaluate" if getattr(self.status, "evaluation", None) else self.status.command
        return UserError(f"'{self.path}' was written by `{command}`, and holds no model. Give a run's folder.")

    def _repr_html_(self) -> str | None:
        if not isinstance(self.status, Record):
            return None
        return notebook_html(self.path, self.status, self.metrics, self.trials)

    def __repr__(self) -> str:
        if not isinstance(self.status, Record):
            return f"Run('{self.path}', {'an experiment' if self.finished else 'not finished'})"
        synthetic = ", synthetic" if self.record.synthetic else ""
        part, metric = self.record.scored_on, self.record.task.headline
        value = format(self.metrics[part][metric]["value"], ".1%" if metric == "accuracy" else ".4g")
        return f"Run('{self.path}', {part} {metric} {value}{synthetic})"


def typed_rows(rows: list[dict[str, str]]) -> list[dict[str, Any]]:
    """The rows of trials.csv or history.csv, with numbers as numbers. An empty cell is None."""
    return [{name: _value(cell) for name, cell in row.items()} for row in rows]


def _value(cell: str) -> Any:
    """The trial log has words as they are, and all else as JSON."""
    try:
        return json.loads(cell)
    except ValueError:
        return cell or None


def _predictions_file(level: str) -> str:
    return "predictions.csv" if level == "scan" else f"predictions_by_{level}.csv"


def altered(path: Path) -> UserError:
    """The error for a run's file that has changed since it was written."""
    return UserError(
        f"'{path}' is no longer as octkeras wrote it: it is damaged, edited or another run's. "
        "Copy the run folder again, whole."
    )


def as_run(run: Run | str | Path) -> Run:
    """The run in a folder. A `Run` is opened again, since its folder may have changed."""
    return Run(run.path if isinstance(run, Run) else run)


def read_status(folder: Path) -> Status:
    """run.json, in the present format: a whole `Record`, once the run is finished."""
    try:
        stored = json.loads((folder / RECORD_FILE).read_bytes())
        if (version := int(stored["format"])) > FORMAT:
            raise UserError(
                f"'{folder}' has format {version}, and this octkeras reads up to {FORMAT}. Upgrade octkeras."
            )
        stored = migrated_record(stored)
        is_whole = stored["finished"] and stored["command"] != "experiment"
        return (Record if is_whole else Status).model_validate(stored)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(
            f"'{folder}' is no run folder: it has no {RECORD_FILE}. Give a folder that a run wrote."
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"'{folder / RECORD_FILE}' is damaged, or is not octkeras's. Give another folder.") from None
