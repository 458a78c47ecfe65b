"""`octkeras predict`: a row for each image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..data.dataset import Case, ImageRef, Omission
from ..data.formats.slices import about_lone_slices
from ..data.readers.discovery import HEATMAPS_MARKER
from ..data.readers.identity import with_identities
from ..data.readers.own_identity import with_missing_identities, with_own_eyes
from ..data.readers.provenance import where_facts_came_from
from ..data.readers.tables.locating import Locator
from ..engine.plan.options import PathLike
from ..engine.plan.other_data import require_modalities
from ..engine.plan.records import with_records_for
from ..engine.plan.report_options import notes_on_use, with_healthy
from ..engine.predict.given_images import Images, given_images
from ..engine.predict.heatmap_files import write_heatmaps
from ..evaluation.answers import CHANGE_COLUMNS, table
from ..evaluation.change import with_courses
from ..evaluation.decisions import Policy, prediction_columns
from ..evaluation.levels import at_level, require_ids
from ..evaluation.predictions import Predictions
from ..inference.predictor import DOMAIN_SHIFT, SYNTHETIC_WARNING, embed_files, predictions_for_files, require_answers
from ..inference.stored_model import detector_of, explainer_of, runner_of
from ..runs.lock import require_free
from ..runs.migrations import migrated_column
from ..runs.record import RECORD_FILE
from ..runs.run import Run, as_run
from ..runs.stored_predictions import stored_noise
from ..support import files
from ..support.console import say, with_progress
from ..support.errors import UserError
from ..support.spreadsheet import read_csv, to_csv, write_csv
from ..support.wording import counted
from ..tasks.task import joined_labels
from ..web.answers import Answers, noting_remarks, require_page_path
from ..web.views import for_one_page, views_of
from ..web.worklist import worklist

_PAIRED_COLUMNS = {"file": "oct", "fundus": "fundus"}
_OPTIONAL_COLUMNS = {*_PAIRED_COLUMNS, "why", "visit", *CHANGE_COLUMNS}  # an earlier table may lack these


def predict(
    run: Run | PathLike,
    *paths: Images,
    out: PathLike | None = None,
    heatmaps: PathLike | None = None,
    report: PathLike | None = None,
    level: str | None = None,
    healthy: str | None = None,
) -> list[dict[str, Any]]:
    """Give a run's answer for each image. A file that cannot be read has no row, and is named on standard error.

    Args:
        run: A finished run, or its folder.
        *paths: Images, volumes and folders, which are searched recursively; or one table, as a paired model needs,
            and one with covariates. Also a DataFrame, or a list of paths or of NumPy arrays.
        out: A CSV file to write the rows to. With its `label` column filled in, it is DATA.
        heatmaps: A folder for pictures of where the model looked.
        report: An HTML file for the worklist, with its scans and heat maps, which needs no other file.
        level: "volume", "eye" or "patient", for one row for each of those at each visit. An eye's row also gives
            its change since its last visit, and whether that is larger than the model's noise.
        healthy: The class that means no disease, or "none", for a `level`, if the run does not know it.

    Returns:
        Rows with the columns of predictions.csv, ready for a DataFrame. They are in the order given, and `image` is
        the path or cell as it was given; for an array, its position. What is no macular B-scan has no diagnosis:
        its `predicted` is empty, and its numbers are None.

    Example:
        >>> rows = octkeras.predict("runs/mine", "new-scans")
        >>> rows[0]["predicted"], rows[0]["unsure"], rows[0]["why"]
    """
    run = as_run(run)
    run.file("model.keras")
    policy, inputs = run.record.policy, run.inputs
    if report is not None:
        require_page_path(Path(report).expanduser())
    asked_level, level = level and level.lower(), (level or "scan").lower()
    columns = prediction_columns(policy, pooled=level != "scan")
    if heatmaps is not None:
        require_free(Path(heatmaps).expanduser(), HEATMAPS_MARKER)
    modality = min(spec.modality for spec in inputs)
    with given_images(paths, modality, folders_as_volumes=level != "scan", covariates=run.covariates) as given:
        cases = with_records_for(run, with_own_eyes(given.cases) if level == "eye" else given.cases)
        if cases:
            require_modalities(run, cases[0].images)
            require_ids(cases, level)
            policy = with_healthy(policy, cases, level, healthy, given.healthy)
        if out is not None:
            out = Path(out).expanduser()
            _require_replaceable(out, columns, _units(cases, policy, level) if cases else [])
        if run.record.synthetic:
            say(SYNTHETIC_WARNING)
        is_grouped = level != "scan" or (report is not None and not asked_level)
        if is_grouped and (sources := list(where_facts_came_from(cases))):
            say("\n".join(["Grouped like this:", *sources]))
        notes = list(about_lone_slices(cases))
        for note in (*notes_on_use(run, level), *given.omitted, *notes):
            say(str(note))
        model = runner_of(run, len(cases))
        omitted = list(given.omitted)

        def leave_out(omission: Omission) -> None:
            say(str(omission))
            omitted.append(omission)

        remarks: dict[str, Sequence[str]] = {}
        embedded = noting_remarks(embed_files(model, inputs, cases, leave_out, say, run.covariates), remarks)
        embedded = with_progress("Predicting", embedded, len(cases))
        scans = predictions_for_files(embedded, policy.task, detector_of(run), cases, omitted)
        require_answers(scans)
        answers = at_level(scans, level, policy).answers(policy)
        find_noise = cache(partial(stored_noise, run, policy))
        answers, on_visits = with_courses(answers, policy, find_noise) if level == "eye" else (answers, [])
        rows, answered = table(answers, policy, pooled=level != "scan"), [answer.case for answer in answers]
        if level == "scan":
            order = given.answers(answered)
            rows, answered = [{**rows[n], "image": image} for n, image in order], [answered[n] for n, _ in order]
        say("\n".join([_summary(rows, level), *on_visits]))
        if scans.domain_shift:
            say(DOMAIN_SHIFT)
        if out is not None:
            write_csv(out, _with_files(rows, answered, out.parent) if level == "scan" else rows)
        if report is not None:
            listed = worklist(scans, policy, omitted, asked_level, find_noise)
            pictured = [scan for scan, _ in for_one_page(listed.entries)]
            views = views_of(listed.entries, pictured, explainer_of(run), [spec.modality for spec in inputs], policy)
            files.write(Path(report).expanduser(), Answers(run, policy, listed, views, remarks, notes).as_page())
        if heatmaps is not None:
            write_heatmaps(run, scans, Path(heatmaps).expanduser())
    return rows


def _summary(rows: Sequence[Mapping[str, Any]], level: str) -> str:
    diagnosed = [row for row in rows if row.get("confidence", row.get("low")) is not None]
    unsure, unfamiliar = (sum(row[column] for row in diagnosed) for column in ("unsure", "unfamiliar"))
    noun = "image" if level == "scan" else level
    if level in ("eye", "patient") and any(str(row["image"]).endswith(f" ({row.get('visit')})") for row in diagnosed):
        noun = "eye visit" if level == "eye" else "visit"
    units, rest = counted(len(diagnosed), noun), len(rows) - len(diagnosed)
    others = f" No diagnosis for {counted(rest, 'picture')} of another kind than the model's." if rest else ""
    return f"{units}: {unsure} unsure, of which {unfamiliar} unlike the training data.{others}"


def _with_files(rows: Sequence[Mapping[str, Any]], cases: Sequence[Case], folder: Path) -> list[dict[str, Any]]:
    """The rows, each with its case's files as seen from `folder`, so that the table, filled in, is DATA there."""
    locator = Locator(folder.resolve())

    def cell(ref: ImageRef) -> str:
        if ref.member:  # an array has no file of its own
            return ""
        name = locator.exact(str(ref.path.absolute()), ".")
        name = f"./{name}" if name.startswith(tuple("=+-@'")) else name  # which a spreadsheet would take for a formula
        return name if ref.frame is None else f"{name}#{ref.frame}"

    columns = _PAIRED_COLUMNS if len(cases[0].images) > 1 else {"file": next(iter(cases[0].images))}
    return [
        {**row, "image": str(row["image"]), **{column: cell(case.images[kind]) for column, kind in columns.items()}}
        for row, case in zip(rows, cases, strict=True)
    ]


def _units(cases: Sequence[Case], policy: Policy, level: str) -> Sequence[Case]:
    """The scans, volumes, eyes or patients that can have a row, with their labels. These need no model."""
    units = list(cases)
    for some in (cases, [replace(case, visit=None) for case in cases]):  # an earlier table has no visits
        blank = Predictions(some, policy.task, np.zeros((len(cases), len(policy.task.outputs))))
        units += at_level(blank, level, policy).cases
    return units


def _require_replaceable(out: Path, columns: Sequence[str], units: Sequence[Case]) -> None:
    """Only an earlier table of predictions is replaced, and only if nobody has filled in labels or ids."""
    if out.is_dir():
        raise UserError(f"'{out}' is a folder. Give --out a file name, such as predictions.csv.")
    if not out.exists() or not out.stat().st_size:
        return
    with out.open("rb") as file:
        header = file.readline(100_000).strip().decode(errors="replace")
    names = [migrated_column(name) for name in header.split(",") if name not in _OPTIONAL_COLUMNS]
    ours = ",".join(names) == to_csv([], [name for name in columns if name not in _OPTIONAL_COLUMNS]).strip()
    of_a_run = out.name == "predictions.csv" and (out.parent / RECORD_FILE).exists()
    if not ours or of_a_run or _was_filled_in(read_csv(out), units):
        raise UserError(
            f"'{out}' exists, and holds something that this command would not write again. Give another --out."
        )


def _was_filled_in(rows: Sequence[Mapping[str, str]], units: Sequence[Case]) -> bool:
    """Whether a row has a patient, a visit or a label that neither today's input nor its own path gives."""
    by_id = defaultdict(list)
    named = with_identities([Case(row["image"], {}) for row in rows])
    for unit in (*units, *named, *with_missing_identities(named)):
        by_id[unit.id].append({"patient": unit.patient, "visit": unit.visit, "label": joined_labels(unit.labels)})
    return any(
        row.get(column, "") not in ("", *(known[column] for known in by_id[row["image"]]))
        for row in rows
        for column in ("patient", "visit", "label")
    )
