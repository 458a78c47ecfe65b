"""A model's answers for a reader who did not make it: as a served page's list, as one offline page, and as a table."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import jinja2

from ..data.prepare.find_scan import NO_RETINA, REMARKS
from ..data.readers.clues import FILE_NAMES, FOLDER_NAMES
from ..evaluation.answers import CHANGE_COLUMNS
from ..evaluation.decisions import Policy, prediction_columns
from ..inference.predictor import SYNTHETIC_WARNING, Embedded
from ..report.html_pages import environment, is_replaceable
from ..report.numbers import amount
from ..report.wording import backbone_caveats, in_prose, interval_caveats, percent, span
from ..runs.run import Run
from ..support.errors import UserError
from ..support.spreadsheet import to_csv
from ..support.wording import counted
from .course_chart import chart_of
from .dropped_records import table_needed
from .views import Views, embedded, for_one_page, for_viewer
from .worklist import STATUSES, Worklist

_HERE = Path(__file__).parent
_SCRIPTS = ("common.js", "viewer.js", "worklist.js")


@dataclass(frozen=True)
class Answers:
    """A run's worklist with its pictures, ready to be shown or saved."""

    run: Run
    policy: Policy
    worklist: Worklist
    views: Views
    remarks: Mapping[str, Sequence[str]]  # by scan: what had to be put right in its picture
    notes: Sequence[str] = ()

    def as_list(self, addresses: Mapping[bytes, str]) -> dict[str, str]:
        """The HTML of the served page's two parts, whose pictures are at these `addresses`."""
        return {part: self._render(f"{part}.html", addresses) for part in ("about", "answers")}

    def as_page(self) -> str:
        """One HTML file that needs no other."""
        entries = self.worklist.entries
        modules = ((_HERE / "static" / name).read_text(encoding="utf-8") for name in _SCRIPTS)
        script = "".join(re.sub(r"^import .*\n", "", module, flags=re.MULTILINE) for module in modules)
        return self._render(
            "page.html",
            embedded(entries, self.views),
            script=script,
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
            table=self.as_table(),
            unpictured=sum(len(entry.scans) for entry in entries) - len(for_one_page(entries)),
        )

    def as_table(self) -> bytes:
        """A CSV file with the columns of `predict --level eye`. Excel knows UTF-8 only by the mark at its start."""
        columns = [*prediction_columns(self.policy, pooled=True), "visit"]
        columns += CHANGE_COLUMNS if any(entry.answer.course for entry in self.worklist.entries) else ()
        rows = (
            answer.row(columns) | {"eye": answer.case.eye, "person": answer.case.person}
            for answer in self.worklist.answers()
        )
        return to_csv(rows, [*columns, "eye", "person"]).encode("utf-8-sig", "backslashreplace")

    def _render(self, template: str, addresses: Mapping[bytes, str], **more: Any) -> str:
        entries, record = self.worklist.entries, self.run.record
        counts = Counter(entry.status for entry in entries)
        facts = {
            "about": about_model(self.run),
            "model": f"{self.run.path.resolve().name} ({(record.model_sha256 or 'no checksum')[:12]})",
            "date": datetime.now().astimezone().strftime("%Y-%m-%d %H:%M"),
            "policy": self.policy,
            "quantity": self.policy.task.quantity,
            "worklist": self.worklist,
            "views": self.views,
            "counts": {status: counts[status] for status in STATUSES if counts[status]},
            "for_viewer": lambda entry: for_viewer(entry, self.views, addresses),
            "chart_of": lambda course: chart_of(course, self.policy.task),
            "cautions": list(self._cautions()),
            "notes": list(self._notes()),
        }
        return _templates().get_template(template).render(facts | more).encode(errors="backslashreplace").decode()

    def _cautions(self) -> Iterator[str]:
        """What bears on the accuracy, and stands beside it."""
        record = self.run.record
        yield from [SYNTHETIC_WARNING] if record.synthetic else record.warnings
        if self.worklist.domain_shift:
            yield (
                "As a group, these scans are unlike those that the model learnt from, as another device's or "
                "hospital's are. Its accuracy may not hold for them."
            )
        if backbone_caveats(record):
            yield "If it was tested on the public Kermany scans, it had probably seen some of those patients before."
        yield from (caveat.text for caveat in interval_caveats(record, self.run.metrics[record.scored_on]))
        if "healthy" in record.cautions:
            yield "This model's figures rest on a guess at which class is the healthy one. Ask whoever trained it."

    def _notes(self) -> Iterator[str]:
        entries, own = self.worklist.entries, self.run.record.level
        diagnosed = {scan.case.id for entry in entries if entry.status != "failed" for scan in entry.scans}
        for kind, (what, _) in REMARKS.items():
            if names := sorted(name for name in diagnosed if kind in self.remarks.get(name, ())):
                remedy = "An answer for it may mean nothing" if kind == NO_RETINA else "The model saw each put right"
                yield f"Found {counted(len(names), 'picture')} {what}, such as {names[0]}. {remedy}."
        yield from self.notes
        yield from self.worklist.on_visits
        cases = (scan.case for entry in entries for scan in entry.scans if scan.case.patient)
        if case := next((case for case in cases if case.origins.get("patient") in (FILE_NAMES, FOLDER_NAMES)), None):
            yield f"Patients were read from the names of files or folders, such as {case.patient} from {case.id}."
        levels = {entry.level for entry in entries if len(entry.scans) > 1 and entry.status != "failed"}
        quantity = self.policy.task.quantity
        if levels:
            how = "it is their mean" if quantity else "the most abnormal ones decide it"
            yield f"Where an answer rests on several scans, {how}."
        if entries and (levels or {"scan"}) != {own}:
            figures = "error was" if quantity else "accuracy and its limit for being unsure were"
            yield f"The model's {figures} found for single {own}s."
        if quantity and entries:
            first = "lowest" if quantity.tail_is_low else "highest"
            yield f"Beside each value is its 90% interval. After any that are unsure, the {first} come first."
        elif any(entry.status == "answered" for entry in entries):
            yield "This model does not know which class is the healthy one, so each scan has its own answer."


def noting_remarks(outputs: Iterable[Embedded], remarks: dict[str, Sequence[str]]) -> Iterator[Embedded]:
    """Pass on a model's outputs, and add to `remarks` what was put right in each picture."""
    for some in outputs:
        remarks |= {case.id: own.remarks for case, own in zip(some.cases, some.qualities, strict=False) if own.remarks}
        yield some


def about_model(run: Run) -> str:
    """What a run's model does, and how well."""
    record, figures = run.record, run.metrics[run.record.scored_on]
    purpose = f"This model {record.task.wording.verb} {in_prose(record.task.outputs)}."
    if run.covariates:
        purpose += f" It also reads each patient's records, from {table_needed(run)}."
    if record.synthetic:
        return purpose
    trial = "In its test" if record.tested else "In validation, with no separate test,"
    caution = "Other devices and patients can give other results."
    cases = counted(figures["n"], record.scored_name(figures))
    if quantity := record.task.quantity:
        error = amount(figures["mae"], quantity, "95% interval ")
        guess = f"Always guessing the mean was off by {quantity.text(figures['baseline_mae']['value'])}."
        return f"{purpose} {trial} it was off by {error} on average, in {cases}. {guess} {caution}"
    accuracy = figures["accuracy"]
    share = f"{percent(accuracy['value'])} of {cases} (95% interval {span(accuracy)})"
    return f"{purpose} {trial} its answer was right for {share}. {caution}"


def require_page_path(path: Path) -> None:
    """Refuse a `path` for `predict --report` that is no web page's, or that holds anything but an earlier one."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report writes a web page, and '{path}' is none. Give a name with .html.")
    if not is_replaceable(path, "predict"):
        raise UserError(f"'{path}' exists, and is no page of predictions. Give another --report.")


@cache
def _templates() -> jinja2.Environment:
    return environment(_HERE / "templates", _HERE / "static")
