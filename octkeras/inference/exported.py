"""Running an exported folder. The folder carries a copy of this file and of what it imports."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..data.covariates import Covariate, with_records
from ..data.dataset import Case, ImageRef, Omission
from ..data.prepare import Input
from ..data.readers.discovery import find_images
from ..data.readers.unread import without_own_photographs
from ..evaluation.answers import table
from ..evaluation.decisions import Policy
from ..models.batched import SMALLEST_BATCH, batched_runner
from ..models.onnx.runner import Runner, onnx_runner
from ..support import files
from ..support.errors import UserError
from ..support.shell import with_wildcards_expanded
from ..support.spreadsheet import print_csv
from .out_of_distribution import read_detector
from .predictor import DOMAIN_SHIFT, SYNTHETIC_WARNING, embed_files, predictions_for_files, require_answers
from .records_table import read_records_table

DESCRIPTION = "model.json"
MODEL_FILES = {"onnx": "model.onnx", "litert": "model.tflite", "savedmodel": "saved_model"}


def checksums(folder: Path, format: str) -> dict[str, str]:
    """The SHA-256 of each file that a model's answers come from, by its path in the folder."""
    model = folder / MODEL_FILES[format]
    paths = [model / "saved_model.pb", *model.glob("variables/variables.*")] if format == "savedmodel" else [model]
    present = filter(Path.is_file, [*paths, folder / "familiarity.npz"])
    return {path.relative_to(folder).as_posix(): files.sha256(path) for path in present}


def _checked_description(folder: Path) -> dict[str, Any]:
    """model.json, once the files beside it are known to be those that it was written for."""
    fix = "Copy the exported folder again, whole."
    try:
        described = json.loads((folder / DESCRIPTION).read_bytes())
        recorded, found = dict(described["sha256"]), checksums(folder, described["format"])
    except OSError as error:
        raise UserError(f"Cannot read '{error.filename}': {error.strerror}. {fix}") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"'{folder / DESCRIPTION}' is damaged, or is of another export. {fix}") from None
    for name, digest in recorded.items():
        if name not in found:
            raise UserError(f"'{folder / name}' is missing. {fix}")
        if found[name] != digest:
            raise UserError(
                f"'{folder / name}' is not the file that {DESCRIPTION} describes: "
                f"it is damaged, or one of the two is of another export. {fix}"
            )
    return described


def open_model(folder: Path, format: str) -> Runner:
    """The model of an exported folder, as a function from prepared pixels to its outputs."""
    path = folder / MODEL_FILES[format]
    if format == "onnx":
        return onnx_runner(path.read_bytes())
    if format == "litert":
        from ai_edge_litert.interpreter import Interpreter

        serve = Interpreter(model_content=path.read_bytes()).get_signature_runner("serving_default")
        return _signature_runner(serve, batch=1)  # as it was converted
    import tensorflow as tf

    model = tf.saved_model.load(str(path))  # the lambda keeps it, and so its variables, alive
    return _signature_runner(lambda **inputs: model.signatures["serving_default"](**inputs), SMALLEST_BATCH)


def main(folder: Path, arguments: Sequence[str]) -> int:
    """Print the table of predictions for the images in `arguments`, and return the script's exit status."""
    say, arguments = partial(print, file=sys.stderr), with_wildcards_expanded(arguments)
    try:
        described = _checked_description(folder)
        inputs = [Input(spec["modality"], tuple(spec["size"]), spec["steps"]) for spec in described["inputs"]]
        covariates = [Covariate(**each) for each in described["covariates"]]
        policy, (cases, omitted) = Policy.from_json(described["policy"]), _given(arguments, inputs, covariates)
        embedded = embed_files(open_model(folder, described["format"]), inputs, cases, omitted.append, say, covariates)
        detector = read_detector(folder / "familiarity.npz")
        predictions = predictions_for_files(embedded, policy.task, detector, cases, omitted)
        for omission in without_own_photographs(omitted, cases):
            say(omission)
        require_answers(predictions)
    except UserError as error:
        say(f"Error: {error}")
        return 2
    if described["synthetic"]:
        say(SYNTHETIC_WARNING)
    if predictions.domain_shift:
        say(DOMAIN_SHIFT)
    print_csv(table(predictions.answers(policy), policy))
    return 0


def _given(
    arguments: Sequence[str], inputs: Sequence[Input], covariates: Sequence[Covariate]
) -> tuple[list[Case], list[Omission]]:
    """The cases that the script's arguments name: images, pairs of them, or a table with the records."""
    modalities, paths = sorted({spec.modality for spec in inputs}), list(map(Path, arguments))
    paired = len(modalities) > 1
    if covariates:
        if len(paths) != 1 or paths[0].suffix.lower() not in (".csv", ".tsv", ".txt"):
            columns = ", ".join(["image", *["fundus"] * paired, *(each.name for each in covariates)])
            raise UserError(f"Usage: python predict.py TABLE.csv > out.csv, where the table has the columns {columns}")
        cases, omitted = read_records_table(paths[0], modalities)
        return with_records(covariates, cases), omitted
    if not arguments or arguments[0] in ("-h", "--help") or (paired and len(arguments) % 2):
        raise UserError(
            f"Usage: python predict.py {'SCAN FUNDUS [SCAN FUNDUS ...]' if paired else 'IMAGE...'} > out.csv"
        )
    return (_pairs(paths), []) if paired else find_images(paths, modalities[0])


def _pairs(paths: Sequence[Path]) -> list[Case]:
    return [
        Case(scan.as_posix(), {"oct": ImageRef(scan), "fundus": ImageRef(fundus)})
        for scan, fundus in zip(paths[::2], paths[1::2], strict=True)
    ]


def _signature_runner(serve: Callable[..., Any], batch: int) -> Runner:
    def forward(inputs: list[np.ndarray]) -> list[np.ndarray]:
        outputs = serve(**{f"input_{n}": array for n, array in enumerate(inputs)})
        return [np.asarray(outputs[f"output_{n}"]) for n in range(len(outputs))]

    return batched_runner(forward, batch)
