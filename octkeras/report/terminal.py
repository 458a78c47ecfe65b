"""Results as the command line prints them."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..data.audit.audit import Audit
from ..data.readers.provenance import how_it_was_read
from ..evaluation.decisions import Policy
from ..evaluation.intervals import Interval
from ..runs.run import Run
from ..support.wording import counted, listed
from .numbers import summary_lines
from .records import what_records_add, which_columns_count
from .tables import detections
from .wording import NO_TEST, UNDEFINED, decimal, figure_caveats, percent, span

_CAVEATS = ("shortcut", "no-patient-ids", "similar-classes", "outlier")


def run_summary(run: Run) -> str:
    """A run's results, as lines for the terminal."""
    return "\n".join(_result_lines(run)) if run.finished else f"Not finished: {run.path}"


def audit_summary(audit: Audit) -> str:
    """An audit's counts and findings, as lines for the terminal."""
    summary = audit.summary()
    patients = f" of {counted(summary['patients'], 'patient')}" if summary["patients"] else ""
    lines = [*how_it_was_read(audit.dataset), "", f"{counted(summary['images'], 'usable image')}{patients}"]
    if audit.dataset.task.quantity:
        lines.append(f"Values: {audit.labels_in_words()}")
    for title in ("classes", "splits"):
        if summary[title]:
            lines.append(f"{title.capitalize()}: " + ", ".join(f"{name} {n:,}" for name, n in summary[title].items()))
    for finding in summary["findings"]:
        lines += ["", f"[{finding['kind']}] {finding['message']}"]
        if finding["images"]:
            lines.append(f"  {listed(finding['images'], 6)}")
    return "\n".join(lines if summary["findings"] else [*lines, "No flaws were found."])


def _result_lines(run: Run) -> Iterator[str]:
    record, test = run.record, run.metrics[run.record.scored_on]
    yield from record.warnings
    if record.adaptation:
        yield str(record.adaptation)
    if record.search:
        chosen = ", ".join(f"{path}={value}" for path, value in record.search.best.items())
        yield f"Best of {counted(record.search.trials, 'trial')}: {chosen}"
        if record.search.outcome:
            yield record.search.outcome
    if record.fine_tuning:
        yield record.fine_tuning.sentence
    elif record.command != "evaluate" and [row["epoch"] for row in run.history if row["kept"] == "true"][-1] == "0":
        yield "No epoch of the last stage was better on validation data, so the model is as it was before that stage."
    where = "Evaluation" if record.command == "evaluate" else "Cross-validated" if record.folds else "Test"
    where = where if record.tested else record.validation_name.capitalize()
    noun = record.scored_name(test)
    patients = f" of {counted(test['patients'], 'patient')}" if test["patients"] and noun != "patient" else ""
    cases = counted(test["n"], noun) + patients
    if record.task.quantity:
        yield from summary_lines(test, record.task.quantity, where, cases)
    else:
        yield from _class_lines(test, record.policy, where, cases)
    yield from what_records_add(test, record.task)
    yield from which_columns_count(record)
    unfamiliar = f"; unfamiliar {test['unfamiliar']['value']:.1%}" if record.tested else ""
    yield f"Unsure {test['referral']['share']['value']:.1%}{unfamiliar}"
    if not record.tested:
        yield f"Caution: There is no test split. {NO_TEST}"
    yield from (f"Caution: {finding.message}" for finding in record.findings if finding.kind in _CAVEATS)
    yield from (f"Caution: {caveat.text}" for caveat in figure_caveats(record, test))
    yield from (f"Caution: {text}" for text in record.cautions.values())
    yield f"Report: {run.path / 'report.html'}"


def _class_lines(test: Mapping[str, Any], policy: Policy, where: str, cases: str) -> Iterator[str]:
    yield f"{where} {policy.task.wording.accuracy} {_share(test['accuracy'])} on {cases}"
    yield f"Balanced accuracy {_share(test['balanced_accuracy'])}; intervals are 95%, {test['interval_unit']}-level"
    if "quadratic_kappa" in test:
        yield f"Quadratic kappa {_decimal(test['quadratic_kappa'])}"
    width = max(map(len, test["classes"]))
    for name, figures in test["classes"].items():
        yield f"  {name:<{width}}  {_detection(figures)}, AUROC {_decimal(figures['auroc'])}"
    for name, figures in test.get("cutoffs", {}).items():
        yield f"{name} or worse: {_detection(figures)}, AUROC {_decimal(figures['auroc'])}"
    if screening := test.get("screening"):
        yield f"Screening for {', '.join(screening['positive'])}: {_detection(screening)}"
    for column, groups in test.get("by", {}).items():
        for value, block in groups.items():
            yield f"  {column} {value}: {_share(block['accuracy'])}, n={block['n']}"
            for name, figures in detections(block, policy).items():
                yield f"    {name} (n={figures['n']}): {_detection(figures)}"


def _detection(figures: Mapping[str, Any]) -> str:
    return f"sensitivity {_share(figures['sensitivity'])}, specificity {_share(figures['specificity'])}"


def _share(figure: Interval) -> str:
    if figure["value"] is None:
        return UNDEFINED
    return percent(figure["value"]) + ("" if figure["low"] is None else f" ({span(figure).replace(' to', '% to')})")


def _decimal(figure: Interval) -> str:
    if figure["value"] is None:
        return UNDEFINED
    return decimal(figure["value"]) + ("" if figure["low"] is None else f" ({span(figure, share=False)})")
