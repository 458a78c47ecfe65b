"""`octkeras predict`: a row for each image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import files
from ..claim import require_free
from ..console import counting, say
from ..data.dataset import Case, Omission
from ..data.discovery import HEATMAPS_MARKER, find_images
from ..data.identity import with_identities
from ..data.readers import read_dataset
from ..data.readers.sheets import TABLE_SUFFIXES
from ..data.wording import counted
from ..errors import UserError
from ..evaluation.decisions import FINDING_SEPARATOR, Policy, prediction_columns
from ..evaluation.levels import at_level, group_at_level
from ..evaluation.predictions import Predictions
from ..inference.familiarity import read_familiarity
from ..inference.predictor import SYNTHETIC_WARNING, Predictor
from ..migration import migrated_column
from ..run import INFO, Run, as_run, write_table
from ..spreadsheet import read_csv, to_csv
from .map_names import map_names
from .options import Place
from .reporting import with_healthy
from .stored import inputs_of, network_of, other_level, policy_of, require_modalities, runner_of

_TABLES = TABLE_SUFFIXES | {".yaml", ".yml", ".npz"}
_WORTH_A_GPU = 2000  # images; fewer are done on the CPU in the time that Keras needs to start and load the model


def predict(
    run: Run | Place,
    *paths: Place,
    out: Place | None = None,
    heatmaps: Place | None = None,
    level: str | None = None,
    healthy: str | None = None,
) -> list[dict[str, Any]]:
    """Predict for images, folders (searched recursively), volumes, or one table, which paired models need.

    A file that cannot be read has no row, and is named on standard error. With a `level`, there is one row for
    each volume, eye or patient; `healthy` is then the class that means no disease, if the run does not know it.
    """
    run = as_run(run)
    run.file("model.keras")
    policy, inputs = policy_of(run), inputs_of(run)
    level = (level or "scan").lower()
    columns = prediction_columns(policy)
    if level != "scan":
        columns.append("decided_by")
    if heatmaps is not None:
        require_free(Path(heatmaps).expanduser(), HEATMAPS_MARKER)
    modality = min(spec.modality for spec in inputs)
    cases, omitted, healthy_in_data = _cases([Path(path).expanduser() for path in paths], modality)
    if cases:
        require_modalities(run, cases[0].images)
        group_at_level(cases, level)
        policy = with_healthy(policy, cases, level, healthy, healthy_in_data)
    if out is not None:
        _require_ours(Path(out).expanduser(), columns, _units(cases, policy, level) if cases else [])
    if run.info["synthetic"]:
        say(SYNTHETIC_WARNING)
    for note in other_level(run, level):
        say(note)
    if caution := run.migrated.get("cautions", {}).get("healthy"):
        say(caution)
    forward = runner_of(run, consider_gpu=len(cases) >= _WORTH_A_GPU)
    predictor = Predictor(forward, inputs, policy, read_familiarity(run.file("familiarity.npz")))
    with counting("Predicting", len(cases)) as advance:
        read, probabilities, unfamiliar = predictor.outputs(cases, omitted, say, advance)
    scans = Predictions(read, tuple(policy.classes), policy.multilabel, probabilities, unfamiliar)
    rows = _rows(scans, policy, level)
    doubts = (sum(row[flag] for row in rows) for flag in ("unsure", "unfamiliar"))
    units = counted(len(rows), "image" if level == "scan" else level)
    say("{}: {} unsure, of which {} unlike the training data.".format(units, *doubts))
    if out is not None:
        write_table(Path(out).expanduser(), rows, columns)
    if heatmaps is not None:
        _draw_maps(run, scans, Path(heatmaps).expanduser())
    return rows


def _cases(paths: Sequence[Path], modality: str) -> tuple[list[Case], list[Omission], str | None]:
    """The cases, what is left out, and the class that a manifest calls healthy."""
    if not paths:
        raise UserError("There is nothing to predict for. Give images, a folder or a table after the run.")
    if len(paths) == 1 and paths[0].is_file() and paths[0].suffix.lower() in _TABLES:
        dataset = read_dataset(paths[0], labelled=False)
        for note in dataset.notes:
            say(note)
        return list(dataset.cases), [each for each in dataset.omitted if each.reason != "unlisted"], dataset.healthy
    return *find_images(paths, modality), None


def _units(cases: Sequence[Case], policy: Policy, level: str) -> Sequence[Case]:
    """What the rows will be about, with the labels that they will show. No probability has a say in those."""
    blank = Predictions(cases, tuple(policy.classes), policy.multilabel, np.zeros((len(cases), len(policy.classes))))
    return at_level(blank, level, policy.positive, policy.healthy)[0].cases


def _require_ours(out: Path, columns: Sequence[str], units: Sequence[Case]) -> None:
    """Only an earlier table of predictions is replaced, and only if nobody has filled in labels or ids."""
    if out.is_dir():
        raise UserError(f"'{out}' is a folder. Give --out a file name, such as predictions.csv.")
    if not out.exists() or not out.stat().st_size:
        return
    with out.open("rb") as file:
        header = file.readline(100_000).strip().decode(errors="replace")
    ours = ",".join(map(migrated_column, header.split(","))) == to_csv([], columns).strip()
    of_a_run = out.name == "predictions.csv" and (out.parent / INFO).exists()
    if not ours or of_a_run or _was_filled_in(read_csv(out), units):
        raise UserError(
            f"'{out}' exists, and holds something that this command would not write again. Give another --out."
        )


def _was_filled_in(rows: Sequence[Mapping[str, str]], units: Sequence[Case]) -> bool:
    """Whether a row has a patient or a label that neither today's input nor its own path gives."""
    by_id = {unit.id: unit for unit in units}
    for row, named in zip(rows, with_identities([Case(row["image"], {}) for row in rows]), strict=True):
        unit = by_id.get(row["image"], named)
        if row["patient"] not in ("", unit.patient, named.patient):
            return True
        if row["label"] not in ("", FINDING_SEPARATOR.join(unit.labels)):
            return True
    return False


def _rows(scans: Predictions, policy: Policy, level: str) -> list[dict[str, Any]]:
    if level == "scan":
        return scans.rows(policy)
    decided, slices = at_level(scans, level, policy.positive, policy.healthy)
    return [{**row, "decided_by": image} for row, image in zip(decided.rows(policy), slices, strict=True)]


def _draw_maps(run: Run, scans: Predictions, folder: Path) -> None:
    from PIL import Image

    from ..inference.heatmaps import Explainer, overlay

    explainer = Explainer(network_of(run))
    if not explainer.has_maps:
        raise UserError(
            "This model's backbone gives a vector, not a map, so it has no heat maps. Leave out --heatmaps."
        )
    files.write(folder / HEATMAPS_MARKER, "")
    names, classes = map_names([case.id for case in scans.cases]), scans.probabilities.argmax(axis=1).tolist()
    with counting("Drawing heat maps", len(names)) as advance:
        for start in range(0, len(names), 8):
            some = slice(start, start + 8)
            for name, maps in zip(names[some], explainer.maps(scans.cases[some], classes[some]), strict=True):
                for position, (picture, heat) in enumerate(maps):
                    ending = f".branch-{position}.png" if len(maps) > 1 else ".png"
                    with files.publishing(folder / f"{name}{ending}") as partial:
                        Image.fromarray(overlay(picture, heat)).save(partial)
                advance(1)
