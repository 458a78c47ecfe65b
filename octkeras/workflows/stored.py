"""What a finished run holds, as the objects that made it."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import files
from ..data.dataset import Case
from ..data.prepare import Input
from ..errors import UserError
from ..evaluation.decisions import FINDING_SEPARATOR, Policy
from ..evaluation.predictions import Predictions
from ..onnx_runner import Runner, onnx_runner
from ..run import Run
from ..spreadsheet import read_csv
from .job import Job
from .pseudonyms import naming

if TYPE_CHECKING:
    from ..models.network import Network


def policy_of(run: Run) -> Policy:
    run.file("metrics.json")
    return Policy(**run.info["policy"])


def network_of(run: Run) -> "Network":
    from ..models.network import load_network

    return load_network(run.file("model.keras"), run.recipe, run.info["multilabel"])


def runner_of(run: Run, consider_gpu: bool = False) -> Runner:
    """From prepared pixels to probabilities and features. With the run's own ONNX graph, Keras need not start."""
    graph = run.path / "model.onnx"
    if graph.exists() and files.sha256(graph) == run.info["onnx_sha256"] and not (consider_gpu and _has_gpu()):
        return onnx_runner(graph.read_bytes())
    from ..models.forward import runner

    return runner(network_of(run).model_with_features())


def _has_gpu() -> bool:
    from ..models.devices import device

    return device().gpu


def require_modalities(run: Run, given: Sized) -> None:
    if len({modality for modality, _ in run.recipe.inputs}) > len(given):
        raise UserError("This model needs a scan and a photograph of each eye. Give a table with `image` and `fundus`.")


def other_level(run: Run, level: str) -> list[str]:
    """A note, where the thresholds were fitted to another kind of decision."""
    own = run.info["level"]
    if level == own:
        return []
    return [f"This run's thresholds were fitted for {own}s, and their targets hold with --level {own}."]


def inputs_of(run: Run) -> list[Input]:
    return [Input(modality, size, run.recipe.prepare) for modality, size in run.recipe.inputs]


def read_predictions(path: Path, multilabel: bool) -> Predictions:
    rows = read_csv(path, needed=("image", "patient", "label", "unfamiliar"))
    classes = tuple(column.removeprefix("p_") for column in rows[0] if column.startswith("p_"))

    def labels(text: str) -> tuple[str, ...]:
        return tuple(filter(None, text.split(FINDING_SEPARATOR))) if multilabel else (text,)

    cases = [
        Case(r["image"], {}, labels(r["label"]), r["patient"] or None, volume=r.get("volume") or None) for r in rows
    ]
    probabilities = np.array([[float(row[f"p_{name}"]) for name in classes] for row in rows])
    return Predictions(cases, classes, multilabel, probabilities, np.array([r["unfamiliar"] == "true" for r in rows]))


def scored_predictions(run: Run, level: str = "scan") -> Predictions:
    """After cross-validation, each case comes with the operating points of the fold that predicted it."""
    if run.info["folds"]:
        return _pooled([Run(run.path / "folds" / str(number + 1)) for number in range(run.info["folds"])], level)
    name = "predictions.csv" if level == "scan" else f"predictions_by_{level}.csv"
    return read_predictions(run.file(name), run.info["multilabel"])


def pooled_folds(folds: Sequence[Run], job: Job) -> Predictions:
    """The folds' test predictions, for the cases of the job's data."""
    name, pooled = naming(job.reporting.pseudonymize), _pooled(folds, "scan")
    cases = {name(case.id): case for case in job.material.audit.dataset.cases}
    return replace(pooled, cases=[cases[case.id] for case in pooled.cases])


def _pooled(folds: Sequence[Run], level: str) -> Predictions:
    parts = [scored_predictions(fold, level) for fold in folds]
    return replace(
        parts[0],
        cases=[case for part in parts for case in part.cases],
        probabilities=np.concatenate([part.probabilities for part in parts]),
        unfamiliar=np.concatenate([np.asarray(part.unfamiliar) for part in parts]),
        policies=[
            policy for fold, part in zip(folds, parts, strict=True) for policy in [policy_of(fold)] * len(part.cases)
        ],
    )
