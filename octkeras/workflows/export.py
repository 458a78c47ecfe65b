"""`octkeras export`: a folder that predicts without octkeras, checked before it is handed over."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import files
from ..claim import require_free
from ..data.audit import audit_dataset
from ..data.dataset import Case, label_mask
from ..data.phantom_sets import write_phantoms
from ..data.readers import read_dataset
from ..data.wording import counted
from ..errors import UserError, unknown
from ..evaluation.decisions import Policy, verdicts
from ..inference.exported import DESCRIPTION, MODEL_FILES, checksums, open_predictor
from ..inference.predictor import prepared
from ..inference.runtime import write_runtime
from ..onnx_runner import Runner
from ..report.card import model_card
from ..run import Run, as_run, write_json
from .job import without_paths
from .options import Place
from .pseudonyms import naming_of
from .stored import inputs_of, network_of, policy_of, runner_of

if TYPE_CHECKING:
    import keras

TOLERANCES = {"float32": 1e-3, "float16": 0.02, "int8": 0.05}  # the most that a probability may move
MAX_CHANGED = 0.01  # the share of the scans whose answer may change, rounded up: a near tie goes either way
_CHECKED, _SCORED = 16, 2000  # scans at most: against Keras, and against the run's float32 model
_ENGINES = {"onnx": "onnxruntime", "litert": "ai-edge-litert", "savedmodel": "tensorflow"}


@dataclass(frozen=True)
class Export:
    path: Path
    check: str  # what the check found, in words

    def __str__(self) -> str:
        return f"{self.check}\nExported: {self.path}"


def export(
    run: Run | Place, *, out: Place, format: str = "onnx", precision: str = "float32", data: Place | None = None
) -> Export:
    """Write the model, its thresholds, a model card and `predict.py`. `data` is the run's data, if it has moved."""
    run, out, format, precision = as_run(run), Path(out).expanduser(), format.lower(), precision.lower()
    _check_options(format, precision)
    require_free(out)
    run.file("model.keras")
    cases = _test_cases(run, data)
    if not cases and precision != "float32":
        raise UserError(f"What {precision} costs is measured on the run's scans, which cannot be found. Give --data.")
    from ..inference.formats import write_model
    from ..models.devices import exact_float32

    model = network_of(run).model_with_features()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=files.PARTIAL, dir=out) as draft:
        folder = Path(draft)
        write_model(model, folder / MODEL_FILES[format], format, precision)
        _write_companions(run, folder, format, precision)
        with exact_float32():
            check = _verify(run, model, folder, cases, precision)
        files.write(
            folder / "MODEL_CARD.md", model_card(run.info, without_paths(run.recipe), run.metrics["test"], check)
        )
        for path in folder.iterdir():
            path.rename(out / path.name)
    return Export(out, check)


def _check_options(format: str, precision: str) -> None:
    if format not in MODEL_FILES:
        raise unknown("format", format, MODEL_FILES)
    if precision not in TOLERANCES:
        raise unknown("precision", precision, TOLERANCES)
    if format == "savedmodel" and precision != "float32":
        raise UserError("A SavedModel is float32 only. For a smaller file, use --format onnx or litert.")
    if format == "litert" and not find_spec("ai_edge_litert"):
        raise UserError("A LiteRT export is checked with ai-edge-litert. Install octkeras with its `export` extra.")


def _test_cases(run: Run, data: Place | None) -> list[Case]:
    """Empty if the data is no longer where it was. A model fitted on everything has only its validation cases."""
    found, stored = [], run.info["data"]["path"]
    wanted = {row["image"] for row in run.split if row["split"] == ("validation" if run.info["folds"] else "test")}
    with suppress(*() if data else (UserError,)):
        if data or stored:
            name, dataset = naming_of(run), read_dataset(Path(data or stored), run.info["data"]["label"])
            tested = replace(dataset, cases=[case for case in dataset.cases if name(case.id) in wanted])
            found = list(audit_dataset(tested).dataset.cases) if tested.cases else []
    if data and not found:
        raise UserError(f"'{data}' holds none of the run's test scans. Give --data the DATA that it was trained on.")
    return [found[row] for row in np.random.default_rng(0).permutation(len(found))[:_SCORED]]


def _write_companions(run: Run, folder: Path, format: str, precision: str) -> None:
    described = {"format": format, "precision": precision, "synthetic": run.info["synthetic"], "classes": run.classes}
    inputs = [asdict(spec) for spec in inputs_of(run)]
    shutil.copyfile(run.file("familiarity.npz"), folder / "familiarity.npz")
    described |= {"inputs": inputs, "policy": asdict(policy_of(run)), "sha256": checksums(folder, format)}
    write_json(folder / DESCRIPTION, described)
    write_runtime(folder)
    needs = [f"{_ENGINES[format]}>={'.'.join(version(_ENGINES[format]).split('.')[:2])}"]
    files.write(
        folder / "requirements.txt", "\n".join([*needs, "numpy>=2", "opencv-python-headless>=4.8", "pillow>=10.1", ""])
    )


def _verify(run: Run, model: "keras.Model", folder: Path, cases: Sequence[Case], precision: str) -> str:
    from ..models.forward import keras_runner

    exported, inputs, policy = open_predictor(folder).run, inputs_of(run), policy_of(run)

    def probabilities(forward: Runner, some: Sequence[Case]) -> np.ndarray:
        return np.array([outputs[0] for outputs in forward(lambda case: prepared(case, inputs), some)])

    with tempfile.TemporaryDirectory() as phantoms:
        some = cases[:_CHECKED] or read_dataset(write_phantoms(Path(phantoms), "paired", patients=8, scans=1)).cases
        gap = _gap(probabilities(keras_runner(model), some), probabilities(exported, some), precision)
    kind = "scans of the run" if cases else "phantoms"
    text = f"On {len(some)} {kind}, probabilities are within {gap:.1g} of the Keras model's."
    if precision == "float32":
        return text
    before, after = probabilities(runner_of(run), cases), probabilities(exported, cases)
    gap, changed = _gap(before, after, precision), _changed_answers(policy, before, after, precision)
    truth = label_mask(cases, run.classes)
    accuracy = [f"{(verdicts(policy, each, None).chosen == truth).all(axis=1).mean():.1%}" for each in (before, after)]
    part = "training" if run.info["folds"] else "test"
    return (
        f"{text} On {len(cases):,} {part} scans, {precision} moves a probability by at most {gap:.2g}, "
        f"takes accuracy from {' to '.join(accuracy)} and changes {counted(changed, 'answer')}."
    )


def _gap(before: np.ndarray, after: np.ndarray, precision: str) -> float:
    """The most that a probability has moved, if that is tolerable."""
    gap = float(np.abs(after - before).max())
    if not gap <= TOLERANCES[precision]:
        raise _refusal(f"by {gap:.2g} in a probability, and {precision} may by {TOLERANCES[precision]}")
    return gap


def _changed_answers(policy: Policy, before: np.ndarray, after: np.ndarray, precision: str) -> int:
    """How many scans get another prediction or screening result, if that is tolerable."""
    old, new = verdicts(policy, before, None), verdicts(policy, after, None)
    changed = int(((old.chosen != new.chosen).any(axis=1) | (old.screen_positive != new.screen_positive)).sum())
    allowed = math.ceil(MAX_CHANGED * len(before))
    if changed > allowed:
        raise _refusal(f"in {changed} of {len(before):,} answers, and {precision} may in {allowed}")
    return changed


def _refusal(difference: str) -> UserError:
    return UserError(
        f"The exported model differs from the Keras model {difference}. Nothing was written. "
        "Try a higher --precision or another --format."
    )
