"""The one place that writes a run's results, and that applies --pseudonymize to all of them."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.dataset import SYNTHETIC_MARKER
from ..evaluation.suspects import SUSPECT_COLUMNS
from ..support import files
from ..support.arrays import write_arrays
from ..support.spreadsheet import write_csv
from ..tasks.task import joined_labels
from .content import RunContent, Setup
from .pseudonyms import pseudonymized, pseudonymized_setup
from .record import MARKS, RECORD_FILE, Status
from .run import PROBABILITIES
from .seen_file import write_seen

if TYPE_CHECKING:
    from ..models.network import Network

_HISTORY = ("stage", "epoch", "loss", "val_loss", "val_accuracy", "score", "learning_rate", "l2", "kept")
_HASHED = ("*.npz", "split.csv", "predictions.csv", "predictions_by_*.csv", f"folds/*/{RECORD_FILE}")


def write_status(folder: Path, status: Status) -> None:
    """Write the folder's run.json."""
    files.write_json(folder / RECORD_FILE, status.model_dump(mode="json"))


def write_setup(folder: Path, setup: Setup, synthetic: bool, pseudonymize: bool) -> None:
    """Write the split and the recipe before training, so that the user can look at them meanwhile."""
    _write_setup(folder, pseudonymized_setup(setup) if pseudonymize else setup)
    if synthetic:  # the tables have no place to say so
        files.write(folder / SYNTHETIC_MARKER, MARKS["synthetic"] + "\n")


def write_results(folder: Path, content: RunContent, report: Callable[[Path, RunContent], None] | None) -> None:
    """Write the content's tables and metrics into the folder, and its report if a function for that is given.

    run.json comes last, so that a run that says that it is finished is whole.
    """
    if content.record.pseudonymized:
        content = pseudonymized(content)
    record, scans = content.record, content.scans
    _write_setup(folder, content.setup)
    rows = scans.rows(record.policy)
    for column in ("volume", "eye"):
        if any(getattr(case, column) for case in scans.cases):
            rows = [{**row, column: getattr(case, column)} for row, case in zip(rows, scans.cases, strict=True)]
    write_csv(folder / "predictions.csv", rows)
    if record.level != "scan":
        write_csv(folder / f"predictions_by_{record.level}.csv", content.predictions.rows(record.policy))
    # The tables are rounded, and a log-loss or an AUROC turns on the smallest probabilities.
    arrays = {"scan": scans.probabilities, record.level: content.predictions.probabilities}
    write_arrays(folder / PROBABILITIES, arrays | {name: own.probabilities for name, own in scans.alone.items()})
    if content.seen:
        write_seen(folder, content.seen)
    if content.suspects is not None:
        write_csv(folder / "suspects.csv", list(map(asdict, content.suspects)), SUSPECT_COLUMNS)
    if content.history:
        write_csv(folder / "history.csv", content.history, _HISTORY)
    files.write_json(folder / "metrics.json", content.metrics)
    if report:
        report(folder, content)
    hashed = [path for pattern in _HASHED for path in sorted(folder.glob(pattern)) if not path.name.startswith(".")]
    hashes = {path.relative_to(folder).as_posix(): files.sha256(path) for path in hashed}
    write_status(folder, record.model_copy(update={"sha256": hashes}))


def write_model(folder: Path, network: "Network") -> tuple[str, str | None]:
    """Write model.keras and, if its layers allow it, model.onnx. Returns their hashes."""
    from ..models.onnx.graph import to_onnx
    from ..models.onnx.layers import Unsupported

    with files.atomic_path(folder / "model.keras", durable=True) as partial:
        network.model().save(partial)
    try:
        files.write(folder / "model.onnx", to_onnx(network.model(with_features=True)).SerializeToString())
    except Unsupported:
        return files.sha256(folder / "model.keras"), None
    return files.sha256(folder / "model.keras"), files.sha256(folder / "model.onnx")


def _write_setup(folder: Path, setup: Setup) -> None:
    write_csv(folder / "left_out.csv", list(map(asdict, setup.omitted)), ["image", "reason", "detail"])
    if setup.split:
        rows = [
            {"image": case.id, "patient": case.patient, "label": joined_labels(case.labels), "split": case.split}
            for case in setup.split
        ]
        write_csv(folder / "split.csv", rows)
        files.write(folder / "recipe.yaml", setup.recipe.to_yaml())
