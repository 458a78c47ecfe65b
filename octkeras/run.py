"""The run folder: its format, and reading it."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import files
from .errors import UserError
from .migration import is_own_split, migrated_info, migrated_predictions
from .recipe import Recipe, validated
from .spreadsheet import read_csv, to_csv

if TYPE_CHECKING:
    import keras

FORMAT = 2
INFO = "run.json"
PROBABILITIES = "probabilities.npz"


class Run:
    """What `train`, `tune` and `finetune` leave behind. Tables are lists of rows of text, as stored."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.info = read_info(self.path)
        self._checked: set[tuple[str, int, int]] = set()  # each file's name, size and time, so that it is hashed once

    @property
    def finished(self) -> bool:
        return bool(self.info.get("finished"))

    @property
    def migrated(self) -> dict[str, Any]:
        """Empty, unless the run is stored in an earlier format."""
        return self.info.get("migrated", {})

    @property
    def classes(self) -> list[str]:
        return self.info["classes"]

    @cached_property
    def recipe(self) -> Recipe:
        """As it ran, whatever has since been done to recipe.yaml."""
        self.require_model()
        return validated(Recipe, self.info.get("recipe"), f"'{self.path / INFO}'")

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return json.loads(self.file("metrics.json").read_bytes())

    @property
    def split(self) -> list[dict[str, str]]:
        rows = read_csv(self.file("split.csv"), needed=("image", "patient", "split"))
        if self.migrated and not is_own_split(rows, self.info):
            raise not_its_own(self.path / "split.csv")
        return rows

    @property
    def predictions(self) -> list[dict[str, str]]:
        rows = read_csv(self.file("predictions.csv"), needed=("predicted",))
        return migrated_predictions(rows, self.info) if self.migrated else rows

    @property
    def history(self) -> list[dict[str, str]]:
        return read_csv(self.file("history.csv"))

    @property
    def trials(self) -> list[dict[str, str]]:
        return read_csv(self.path / "trials.csv") if (self.path / "trials.csv").exists() else []

    def model(self) -> "keras.Model":
        """From prepared uint8 pixels to calibrated probabilities."""
        from .models.network import load_model

        return load_model(self.file("model.keras"))

    def file(self, name: str) -> Path:
        """The path of one of the run's files, checked against its hash where the record has one."""
        path = self._present(name)
        models = {"model.keras": self.info.get("model_sha256"), "model.onnx": self.info.get("onnx_sha256")}
        recorded, status = {**models, **self.info.get("sha256", {})}.get(name), path.stat()
        state = name, status.st_size, status.st_mtime_ns
        if recorded and state not in self._checked:
            if files.sha256(path) != recorded:
                raise not_its_own(path)
            self._checked.add(state)
        return path

    def require_model(self) -> None:
        """The run is finished, and is no evaluation or experiment."""
        self._present("model.keras")

    def _present(self, name: str) -> Path:
        if not self.finished:
            raise UserError(f"The run in '{self.path}' is not finished. Run its command again to continue it.")
        if not (self.path / name).is_file():
            if (command := self.info.get("command")) in ("evaluate", "experiment"):
                raise UserError(f"'{self.path}' was written by `{command}`, and holds no model. Give a run's folder.")
            raise UserError(f"The run in '{self.path}' has lost its {name}. Copy the run folder again, whole.")
        return self.path / name

    def __repr__(self) -> str:
        if not self.finished:
            return f"Run('{self.path}', not finished)"
        if self.info["command"] == "experiment":
            return f"Run('{self.path}', an experiment)"
        synthetic = ", synthetic" if self.info["synthetic"] else ""
        return f"Run('{self.path}', test accuracy {self.metrics['test']['accuracy']['value']:.1%}{synthetic})"


def not_its_own(path: Path) -> UserError:
    return UserError(
        f"'{path}' is no longer as octkeras wrote it: it is damaged, edited or another run's. "
        "Copy the run folder again, whole."
    )


def hashes(folder: Path) -> dict[str, str]:
    """For run.json: of each file but the models on which an answer or a figure rests."""
    patterns = "familiarity.npz", "seen.npz", "split.csv", "predictions.csv", "predictions_by_*.csv", PROBABILITIES
    paths = [path for pattern in (*patterns, f"folds/*/{INFO}") for path in sorted(folder.glob(pattern))]
    return {path.relative_to(folder).as_posix(): files.sha256(path) for path in paths}


def as_run(run: Run | str | Path) -> Run:
    return Run(run.path if isinstance(run, Run) else run)


def read_info(folder: Path) -> dict[str, Any]:
    try:
        info = json.loads((folder / INFO).read_bytes())
        version = int(info["format"])
        if version == 1:
            info = migrated_info(info)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"'{folder}' is no run folder: it has no {INFO}. Give a folder that a run wrote.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"'{folder / INFO}' is damaged, or is not octkeras's. Give another folder.") from None
    if version > FORMAT:
        raise UserError(f"'{folder}' has format {version}, and this octkeras reads up to {FORMAT}. Upgrade octkeras.")
    return info


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    files.write(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_table(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    files.write(path, to_csv(rows, columns))
