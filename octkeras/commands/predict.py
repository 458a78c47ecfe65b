"""`octkeras predict`: a row for each image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Case, Omission
from ..data.readers.discovery import HEATMAPS_MARKER, find_images
from ..data.readers.identity import with_identities
from ..data.readers.read import read_dataset
from ..data.readers.tables.sheets import TABLE_SUFFIXES
from ..engine.matching import require_modalities
from ..engine.options import PathLike
from ..engine.reporting import notes_on_use, with_healthy
from ..evaluation.decisions import Policy, prediction_columns
from ..evaluation.levels import at_level, group_at_level
from ..evaluation.predictions import Predictions
from ..inference.heatmap_names import map_names
from ..inference.predictor import SYNTHETIC_WARNING, embed_files, predictions_from
from ..inference.stored_model import explainer_of, familiarity_of, runner_of
from ..runs.lock import require_free
from ..runs.migrations import migrated_column
from ..runs.record import RECORD_FILE
from ..runs.run import Run, as_run
from ..support import files
from ..support.console import counting, say, with_progress
from ..support.errors import UserError
from ..support.spreadsheet import read_csv, to_csv, write_csv
from ..support.wording import counted
from ..tasks.task import joined_labels
from ..web.answers import OfflinePage

_TABLES = TABLE_SUFFIXES | {".yaml", ".yml", ".npz"}
_WORTH_A_GPU = 2000  # images; fewer are done on the CPU in the time that Keras needs to start and load the model


def predict(
    run: Run | PathLike,
    *paths: PathLike,
    out: PathLike | None = None,
    heatmaps: PathLike | None = None,
    report: PathLike | None = None,
    level: str | None = None,
    healthy: str | None = None,
) -> list[dict[str, Any]]:
    """Give a run's answer for each image. A file that cannot be read has no row, and is named on standard error.

    Args:
        run: A finished run, or its folder.
        *paths: Images, volumes and folders, which are searched recursively; or one table, as a paired model needs.
        out: A CSV file to write the rows to.
        heatmaps: A folder for pictures of where the model looked.
        report: An HTML file for the answers and their heat maps, which needs no other file.
        level: "volume", "eye" or "patient", for one row for each of those.
        healthy: The class that means no disease, or "none", for a `level`, if the run does not know it.

    Returns:
        Rows with the columns of predictions.csv, ready for a DataFrame.

    Example:
        >>> rows = octkeras.predict("runs/mine", "new-scans")
        >>> rows[0]["predicted"], rows[0]["unsure"]
    """
    run = as_run(run)
    run.file("model.keras")
    policy, inputs = run.record.policy, run.inputs
    page = None if report is None else OfflinePage(Path(report).expanduser(), level and level.lower())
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
        _require_replaceable(Path(out).expanduser(), columns, _units(cases, policy, level) if cases else [])
    if run.record.synthetic:
        say(SYNTHETIC_WARNING)
    for note in (*notes_on_use(run, level), *omitted):
        say(str(note))
    model = runner_of(run, consider_gpu=len(cases) >= _WORTH_A_GPU)

    def leave_out(omission: Omission) -> None:
        say(str(omission))
        omitted.append(omission)

    embedded = embed_files(model, inputs, cases, leave_out)
    scans = predictions_from(with_progress("Predicting", embedded, len(cases)), policy.task, familiarity_of(run))
    rows = at_level(scans, level, policy).rows(policy)
    unsure, unfamiliar = sum(row["unsure"] for row in rows), sum(row["unfamiliar"] for row in rows)
    units = counted(len(rows), "image" if level == "scan" else level)
    say(f"{units}: {unsure} unsure, of which {unfamiliar} unlike the training data.")
    if out is not None:
        write_csv(Path(out).expanduser(), rows, columns)
    if page:
        page.write(run, scans, policy, omitted)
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
    """The scans, volumes, eyes or patients that will get a row, with their labels. These need no model."""
    blank = Predictions(cases, policy.task, np.zeros((len(cases), len(policy.task.classes))))
    return at_level(blank, level, policy).cases


def _require_replaceable(out: Path, columns: Sequence[str], units: Sequence[Case]) -> None:
    """Only an earlier table of predictions is replaced, and only if nobody has filled in labels or ids."""
    if out.is_dir():
        raise UserError(f"'{out}' is a folder. Give --out a file name, such as predictions.csv.")
    if not out.exists() or not out.stat().st_size:
        return
    with out.open("rb") as file:
        header = file.readline(100_000).strip().decode(errors="replace")
    ours = ",".join(map(migrated_column, header.split(","))) == to_csv([], columns).strip()
    of_a_run = out.name == "predictions.csv" and (out.parent / RECORD_FILE).exists()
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
        if row["label"] not in ("", joined_labels(unit.labels)):
            return True
    return False


def _draw_maps(run: Run, scans: Predictions, folder: Path) -> None:
    from PIL import Image

    from ..inference.heat import overlay

    explainer = explainer_of(run)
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
