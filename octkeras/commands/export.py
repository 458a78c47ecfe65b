"""`octkeras export`: a folder that predicts without octkeras, checked before it is handed over."""

import shutil
import tempfile
from dataclasses import asdict, dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ..data.dataset import Case
from ..data.formats.images import fault_of
from ..data.readers.sources import Data, read_data
from ..engine.plan.options import PathLike
from ..engine.plan.records import with_records_for
from ..inference.export_check import TOLERANCES, check_export
from ..inference.exported import DESCRIPTION, MODEL_FILES, checksums
from ..inference.runtime import write_runtime
from ..inference.stored_model import detector_of
from ..models.start import start_keras
from ..report.card import model_card
from ..runs.lock import require_free
from ..runs.pseudonyms import hidden_covariates, naming_of
from ..runs.run import Run, as_run
from ..support import files
from ..support.errors import UserError, unknown

_MOST_SCANS = 2000  # on which a lower precision is checked
_REQUIREMENTS = "numpy>=2\nopencv-python-headless>=4.8\npillow>=10.1\n"
_ENGINES = {"onnx": "onnxruntime", "litert": "ai-edge-litert", "savedmodel": "tensorflow"}


@dataclass(frozen=True)
class Export:
    """What `export` returns: the exported folder, and the result of its check."""

    path: Path
    check: str  # what the check found, in words

    def __str__(self) -> str:
        return f"{self.check}\nExported: {self.path}"


def export(
    run: Run | PathLike,
    *,
    out: PathLike,
    format: str = "onnx",
    precision: str = "float32",
    data: Data | None = None,
) -> Export:
    """Write a folder that predicts without octkeras: the model, its thresholds, a model card and `predict.py`.

    Args:
        run: A finished run, or its folder.
        out: A new or empty folder.
        format: "onnx", "litert" or "savedmodel".
        precision: "float32", or for a smaller file "float16" or "int8".
        data: The run's data, if it has moved. The export is checked on its test scans.

    Returns:
        The folder as `path`, and what the check found as `check`.

    Example:
        >>> octkeras.export("runs/mine", out="handover")
    """
    run, out, format, precision = as_run(run), Path(out).expanduser(), format.lower(), precision.lower()
    _check_options(format, precision)
    require_free(out)
    run.file("model.keras")
    if hidden := hidden_covariates(run.record):
        raise UserError(
            f"This model knows the values of '{hidden[0]}' only by their pseudonyms, and your key must not be handed "
            f"over. Train without that column or, if its values name nobody, call it 'group {hidden[0]}'."
        )
    cases = _test_cases(run, data)
    if not cases and precision != "float32":
        raise UserError(f"What {precision} costs is measured on the run's scans, which cannot be found. Give --data.")
    start_keras()
    from ..inference.export_formats import write_exported_model
    from ..models.devices import exact_float32

    model = run.network().model(with_features=True)
    detector_of(run).require_width(model.outputs[1].shape[-1])
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="octkeras-export-") as draft:  # not in `out`, where a kill would leave it
        folder = Path(draft)
        write_exported_model(model, folder / MODEL_FILES[format], format, precision)
        _write_supporting_files(run, folder, format, precision)
        with exact_float32():
            check = check_export(run, model, folder, cases, format, precision)
        files.write(folder / "MODEL_CARD.md", model_card(run, check))
        _copy_to(folder, out)
    return Export(out, check)


def _copy_to(draft: Path, out: Path) -> None:
    """Copy the draft's files to `out`, or none if that fails. model.json comes last, as nothing runs without it.

    A file that was moved would stay readable by its owner alone on Windows.
    """
    require_free(out)
    for leftover in out.glob(f"{files.PARTIAL}*"):
        _remove(leftover)
    try:
        for path in sorted(filter(Path.is_file, draft.rglob("*")), key=lambda path: path.name == DESCRIPTION):
            target = out / path.relative_to(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    except BaseException:
        for path in draft.iterdir():
            _remove(out / path.name)
        raise


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _check_options(format: str, precision: str) -> None:
    if format not in MODEL_FILES:
        raise unknown("format", format, MODEL_FILES)
    if precision not in TOLERANCES:
        raise unknown("precision", precision, TOLERANCES)
    if format == "savedmodel" and precision != "float32":
        raise UserError("A SavedModel is float32 only. For a smaller file, use --format onnx or litert.")
    if format == "litert" and not find_spec("ai_edge_litert"):
        raise UserError("A LiteRT export is checked with ai-edge-litert. Install octkeras with its `export` extra.")


def _test_cases(run: Run, data: Data | None) -> list[Case]:
    """The scans to check the export on: test scans, or validation scans after --folds. Empty if the data has moved."""
    found, source = [], run.record.data.path if data is None else data
    part = "validation" if run.record.folds else run.record.scored_on
    wanted = {row["image"] for row in run.split if row["split"] == part}
    try:
        if source is not None:
            name, dataset = naming_of(run.record), read_data(source, run.record.data.label, regression=not run.classes)
            cases = with_records_for(run, dataset.cases)
            tested = sorted((case for case in cases if name(case.id) in wanted), key=lambda case: case.id)
            found = [case for case in tested if not any(map(fault_of, case.images.values()))]
    except UserError:
        if data is not None:
            raise
    if data is not None and not found:
        raise UserError(
            f"'{dataset.source}' holds none of the run's test scans. Give --data the DATA that it was trained on."
        )
    return [found[row] for row in np.random.default_rng(0).permutation(len(found))[:_MOST_SCANS]]


def _write_supporting_files(run: Run, folder: Path, format: str, precision: str) -> None:
    described = {"format": format, "precision": precision, "synthetic": run.record.synthetic, "classes": run.classes}
    inputs = [asdict(spec) for spec in run.inputs]
    shutil.copyfile(run.file("familiarity.npz"), folder / "familiarity.npz")
    described |= {"inputs": inputs, "policy": run.record.policy.to_json(), "sha256": checksums(folder, format)}
    described["covariates"] = list(map(asdict, run.covariates))
    files.write_json(folder / DESCRIPTION, described)
    write_runtime(folder)
    major, minor, *_ = version(_ENGINES[format]).split(".")
    files.write(folder / "requirements.txt", f"{_ENGINES[format]}>={major}.{minor}\n{_REQUIREMENTS}")
