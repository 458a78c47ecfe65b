"""A finished run's stored predictions, reported at another level or by other columns. The run stays as it is."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...data.audit.audit import Audit
from ...data.dataset import Case, Omission
from ...evaluation.decisions import Policy
from ...evaluation.suspects import Suspect
from ...runs.content import RunContent, Setup
from ...runs.lock import differences, locked
from ...runs.pseudonyms import naming_of
from ...runs.record import FORMAT, RECORD_FILE, EvaluationFacts
from ...runs.run import Run, typed_rows
from ...runs.stored_predictions import folds_of, stored_predictions
from ...runs.writer import write_results
from ...support.cache import key_of
from ...support.console import say
from ...support.errors import UserError
from ...support.spreadsheet import read_csv
from ..plan.job import Job, Reporting
from ..plan.new_run import slug
from ..plan.report_options import manifest_healthy, notes_on_use, with_healthy

_REPORTED = ("level", "by", "subgroups")  # the parts of a request that may differ from the run's


def asks_another_report(job: Job, folder: Path) -> bool:
    """Whether the folder holds this job's finished run, but for its level or its subgroups."""
    if not (folder / RECORD_FILE).exists() or not (run := Run(folder)).finished:
        return False
    changed = differences(run.status, job.request)
    if not changed or not set(changed) <= set(_REPORTED) or run.record.evaluation:
        return False
    return not run.record.search or run.record.search.trials >= job.trials


def report_again(run: Run, audit: Audit, asked: Reporting, healthy: str | None, out: Path | None = None) -> Run:
    """From a run and its own data, to a folder with its report as `asked`. No model or threshold is fitted again."""
    cases = _own_cases(run, audit)
    policy = with_healthy(
        run.record.policy, list(cases.values()), asked.level, healthy, manifest_healthy(audit.dataset)
    )
    request = {**run.record.request, **{name: getattr(asked, name) for name in _REPORTED}, "healthy": policy.healthy}
    request |= {"model": run.record.model_sha256, "data": audit.fingerprint}
    folder = out or run.path / "evaluations" / slug(f"own-data-by-{asked.level}-{key_of(request)[:6]}")
    with locked(folder, request) as status:
        say(f"Nothing is trained, and the run in '{run.path}' stays as it is. Its predictions are reported again.")
        if status.finished:
            return Run(folder)
        notes = [*notes_on_use(run, asked.level), *filter(None, [run.record.cautions.get("rounding")])]
        if audit.fingerprint != run.record.data.fingerprint:
            notes.append("The data has changed since training. The labels and the predictions here are the run's.")
        for note in notes:
            say(note)
        from ...report.page import write_report  # matplotlib takes a second to start

        changes = {"request": request, "level": asked.level, "notes": [*run.record.notes, *notes]}
        for fold in folds_of(run):  # so that `compare` finds each case with its own fold's thresholds
            content = _content(fold, audit, cases, policy, changes)
            write_results(folder / fold.path.relative_to(run.path), content, report=None)
        write_results(folder, replace(_content(run, audit, cases, policy, changes), by=asked.by), write_report)
    return Run(folder)


def _own_cases(run: Run, audit: Audit) -> dict[str, Case]:
    """The data's cases by their names in the run, with the labels that it had. Other data is refused."""
    name, task = naming_of(run.record), run.record.task
    present, cases = {name(case.id): case for case in audit.dataset.cases}, {}
    for row in run.split:
        case = present.get(row["image"])
        if case is None or (name(case.patient) if case.patient else "") != row["patient"]:
            raise UserError(
                f"'{audit.dataset.source}' has changed since '{run.path}' was trained: {row['image']} "
                f"{'has another patient id' if case else 'is missing'}. Restore the data, or train again."
            )
        cases[row["image"]] = replace(case, labels=task.labels_in(row["label"]))
    return cases


def _content(run: Run, audit: Audit, cases: Mapping[str, Case], aims: Policy, changes: Mapping[str, Any]) -> RunContent:
    """What the run stored, with the data's own cases, and with no model."""
    record, scans, name = run.record, stored_predictions(run), naming_of(run.record)
    # The writer gives any pseudonyms again, so it needs the names behind them.
    names = (*(case.id for case in audit.dataset.cases), *(each.image for each in audit.dataset.omitted))
    behind = {name(own): own for own in names}

    def real(image: str) -> str:
        return behind.get(image, image)

    policy = record.policy
    if policy.healthy != aims.healthy:
        policy = replace(policy, healthy=aims.healthy, level_calibration={})
    record = record.model_copy(
        update={
            **changes,
            "format": FORMAT,
            "policy": policy,
            "findings": [replace(each, images=list(map(real, each.images))) for each in record.findings],
            "evaluation": EvaluationFacts(run=str(run.path), map={}, excluded=[]),
            "model_sha256": None,
            "onnx_sha256": None,
        }
    )
    split = [replace(cases[row["image"]], split=row["split"]) for row in run.split]
    left_out = read_csv(run.file("left_out.csv"), ("image", "reason", "detail"))
    omitted = [Omission(real(row["image"]), row["reason"], row["detail"]) for row in left_out]
    doubted = read_csv(run.path / "suspects.csv") if (run.path / "suspects.csv").exists() else []
    method = {"method": record.adaptation.method} if record.adaptation else {}  # history.csv lacks it
    return RunContent(
        record,
        Setup(run.recipe, split, omitted),
        replace(scans, cases=[cases[case.id] for case in scans.cases]),
        history=[row | method for row in typed_rows(run.history)],
        trials=run.trials,
        suspects=[Suspect(real(row["image"]), row["label"], row["predicted"], float(row["doubt"])) for row in doubted],
    )
