"""What a finished run holds, as the objects that made it."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..data.dataset import Case
from ..data.prepare import Input
from ..errors import UserError
from ..evaluation.decisions import FINDING_SEPARATOR, Policy
from ..evaluation.predictions import Predictions
from ..inference.familiarity import read_arrays, read_familiarity
from ..onnx_runner import Runner, onnx_runner
from ..run import INFO, PROBABILITIES, Run, not_its_own
from ..spreadsheet import read_csv
from .job import Job
from .pseudonyms import naming

if TYPE_CHECKING:
    from ..models.network import Network

ROUNDED = (
    "An earlier octkeras stored probabilities to six places, which can move a log-loss or an AUROC made from them."
)


def policy_of(run: Run) -> Policy:
    run.file("metrics.json")
    return Policy(**run.info["policy"])


def network_of(run: Run) -> "Network":
    from ..models.network import load_network

    network = load_network(run.file("model.keras"), run.recipe, run.info["multilabel"])
    if run.migrated:  # it has no hash of this file
        width = sum(branch.outputs[0].shape[-1] for branch in network.branches)
        read_familiarity(run.file("familiarity.npz")).require_width(width)
    return network


def runner_of(run: Run, consider_gpu: bool = False) -> Runner:
    """From prepared pixels to probabilities and features. With the run's own ONNX graph, Keras need not start."""
    if run.info["onnx_sha256"] and (run.path / "model.onnx").exists() and not (consider_gpu and _has_gpu()):
        return onnx_runner(run.file("model.onnx").read_bytes())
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


def scored_predictions(run: Run, level: str = "scan") -> Predictions:
    """After cross-validation, each case comes with the operating points of the fold that predicted it."""
    if run.info["folds"]:
        records = [run.file(f"folds/{number + 1}/{INFO}") for number in range(run.info["folds"])]
        return _pooled([Run(record.parent) for record in records], level)
    path = run.file("predictions.csv" if level == "scan" else f"predictions_by_{level}.csv")
    columns, multilabel = [f"p_{name}" for name in run.classes], run.info["multilabel"]
    rows = read_csv(path, needed=("image", "patient", "label", "unfamiliar", *columns))

    def labels(text: str) -> tuple[str, ...]:
        return tuple(filter(None, text.split(FINDING_SEPARATOR))) if multilabel else (text,)

    cases = [
        Case(r["image"], {}, labels(r["label"]), r["patient"] or None, volume=r.get("volume") or None) for r in rows
    ]
    if not run.migrated:
        probabilities = read_arrays(run.file(PROBABILITIES))[level]
    else:
        try:
            probabilities = np.array([[float(row[column]) for column in columns] for row in rows])
        except ValueError:
            raise not_its_own(path) from None
        if not rows or (level == run.info["level"] and len(rows) != run.metrics["test"]["n"]):
            raise not_its_own(path)
    unfamiliar = np.array([row["unfamiliar"] == "true" for row in rows])
    return Predictions(cases, tuple(run.classes), multilabel, probabilities, unfamiliar)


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
