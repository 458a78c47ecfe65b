"""From scans' predictions to a worklist: a row for each patient and visit, with what needs attention first."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..data.dataset import Case, Omission
from ..data.readers.own_identity import stated_id
from ..evaluation.answers import Answer
from ..evaluation.change import Noise, with_courses
from ..evaluation.decisions import Policy
from ..evaluation.levels import at_level, groups_of, needs_healthy
from ..evaluation.predictions import Predictions
from ..support.grouping import grouped

# In the order of attention. A model that knows no healthy class has only "answered" where others have two.
STATUSES = ("finding", "unsure", "failed", "answered", "clear")


@dataclass(frozen=True)
class Scan:
    """One scan's own answer, as the table of scans has it."""

    answer: Answer
    abnormal: bool

    @property
    def case(self) -> Case:
        return self.answer.case


@dataclass(frozen=True)
class Entry:
    """What a row says of one eye, volume or lone scan. Without scans, it stands for files that failed."""

    answer: Answer
    status: str
    level: str = "scan"
    scans: Sequence[Scan] = ()
    failed: dict[str, Omission] = field(default_factory=dict)  # by name
    severity: int = 0
    extremity: float = 0  # a predicted number, signed so that its long tail is the high end

    @cached_property
    def first(self) -> Scan | None:
        """The scan to look at first."""
        return next((scan for scan in self.scans if scan.case.id == self.answer.decided_by), (*self.scans, None)[0])

    @cached_property
    def series(self) -> list[list[Scan]]:
        """The scans of each volume in their order, and the loose ones together."""
        volumes = grouped((scan.case.volume, scan) for scan in self.scans).values()
        return [sorted(scans, key=lambda scan: scan.case.position or 0) for scans in volumes]

    @property
    def reasons(self) -> list[str]:
        """The answer's reasons, with scans by the numbers that the viewer gives them."""
        if not self.answer.why or len(self.series) != 1 or len(self.scans) < 2:
            return list(self.answer.why)
        noun, cases = "slice" if self.scans[0].case.volume else "scan", [scan.case for scan in self.series[0]]
        numbers = {
            case.id: f"{noun} {1 + (n if case.position is None else case.position)}" for n, case in enumerate(cases)
        }
        ids = re.compile(rf"(?:{'|'.join(map(re.escape, numbers))})(?=,|:| and )")
        return [ids.sub(lambda match: numbers[match[0]], reason) for reason in self.answer.why]

    @property
    def undated_folders(self) -> int:
        """In how many folders an eye's scans lie, if nothing says that they are of one visit."""
        is_undated = self.level == "eye" and not self.answer.case.visit
        return len({posixpath.dirname(scan.case.id) for scan in self.scans if is_undated})

    @property
    def urgency(self) -> tuple[int, float, float]:
        """A sort key. Of findings the surest come first, and of the rest the least sure or the most extreme."""
        confidence = self.answer.confidence or 0
        worst = self.severity or self.extremity
        return STATUSES.index(self.status), -worst, -confidence if self.severity else confidence


@dataclass(frozen=True)
class Row:
    """A patient at one visit; or a volume or file that does not say whose it is."""

    name: str
    case: Case  # any of its own, for the patient and the visit
    entries: Sequence[Entry]  # the most urgent first
    shares_id: bool = False  # with another person's row


@dataclass(frozen=True)
class Worklist:
    """All that a page of answers lists."""

    rows: Sequence[Row] = ()
    unused: Sequence[Omission] = ()  # files that are no scans
    domain_shift: bool = False
    on_visits: Sequence[str] = ()  # sentences on the eyes' changes

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for row in self.rows for entry in row.entries]

    def answers(self) -> Iterator[Answer]:
        """The rows of its table: each answer, and each file that got none."""
        named: set[str] = set()
        for entry in self.entries:
            if entry.status == "failed":
                yield from (scan.answer for scan in entry.scans)
            else:
                yield entry.answer
            yield from (_no_answer(entry.answer.case, each) for name, each in entry.failed.items() if name not in named)
            named.update(entry.failed)
        yield from (_no_answer(Case("", {}), each) for each in self.unused)


def worklist(
    scans: Predictions,
    policy: Policy,
    omitted: Sequence[Omission],
    level: str | None = None,
    find_noise: Callable[[], Noise | None] = lambda: None,
) -> Worklist:
    """From scans' predictions and the files left out, to the worklist of their answers at `level`.

    By default each scan counts for its eye if it names one, else for its volume, and else stands alone.
    """
    own = [Scan(answer, bool(_severity(answer, policy))) for answer in scans.answers(policy)]
    diagnosed = [scan for scan in own if scan.answer.predicted is not None]
    parts = grouped(((level,) if level else _own_level(case), row) for row, case in enumerate(scans.cases))
    entries: list[Entry] = []
    for (own_level, *facts), rows in parts.items():
        unread = [case for case in scans.unread if not facts or case.person in (None, facts[0])]
        part = replace(scans.subset(rows), unread=unread)
        entries += _answered(part, [diagnosed[row] for row in rows], policy, str(own_level))
    eyes = [n for n, entry in enumerate(entries) if entry.level == "eye"]
    followed, on_visits = with_courses([entries[n].answer for n in eyes], policy, find_noise)
    for n, answer in zip(eyes, followed, strict=True):
        entries[n] = replace(entries[n], answer=answer)
    others = (scan for scan in own if scan.answer.predicted is None)
    kinds = grouped(((scan.case.volume or scan.case.id, scan.answer.why), scan) for scan in others)
    entries += [Entry(members[0].answer, "failed", scans=members) for members in kinds.values()]
    entries += _with_no_answer(scans.unread, omitted, entries)
    failed = {name for entry in entries for name in entry.failed}
    unused = [each for each in omitted if _file_of(each) not in failed]
    return Worklist(_rows(entries), unused, scans.domain_shift, on_visits)


def _own_level(case: Case) -> tuple[str | None, ...]:
    """With the person and the visit, so that neither a name nor an answer depends on other eyes."""
    if case.patient and case.eye:
        return "eye", case.person, case.visit
    return ("volume", case.person, case.visit) if case.volume else ("scan",)


def _answered(part: Predictions, scans: Sequence[Scan], policy: Policy, level: str) -> Iterator[Entry]:
    if level == "scan" or (policy.healthy is None and needs_healthy(part.cases, level, policy)):
        level, units = "scan", [(scan.answer, [scan]) for scan in scans]
    else:
        members = ([scans[row] for row in rows] for rows in groups_of(part.cases, level).values())
        units = list(zip(at_level(part, level, policy).answers(policy), members, strict=True))
    task = policy.task
    knows_health = not task.healthy_candidates or not task.severity(policy.healthy, policy.positive).all()
    for answer, own in units:
        severity = _severity(answer, policy)
        sure = "clear" if not severity else "finding" if knows_health or policy.healthy == "" else "answered"
        extremity = 0.0
        if task.quantity and answer.estimate:
            sure, extremity = "answered", task.quantity.tail * answer.estimate.predicted
        yield Entry(answer, "unsure" if answer.unsure else sure, level, own, severity=severity, extremity=extremity)


def _severity(answer: Answer, policy: Policy) -> int:
    """0 for an answer that is healthy and screens negative."""
    ranks = policy.task.severity(policy.healthy, policy.positive)
    named = [name in (answer.predicted or ()) for name in policy.task.classes]
    return max(int(ranks[named].max(initial=0)), int(bool(answer.screen_positive)))


def _with_no_answer(unread: Sequence[Case], omitted: Sequence[Omission], entries: Sequence[Entry]) -> list[Entry]:
    """Add each failed file to the entry of its eye, and return new entries for those whose eye has none."""
    causes = {_file_of(each): each for each in omitted}
    pooled = (entry for entry in entries if entry.level != "scan")
    holders = grouped(
        (name, entry)
        for entry in pooled
        for name in {n for scan in entry.scans for n in _holders(scan.case, entry.level)}
    )
    alone: dict[object, Entry] = {}
    for case in unread:
        omission = causes[case.id]
        owners = [
            entry
            for level in ("eye", "patient")
            for name in _holders(case, level)
            for entry in holders.get(name, ())
            if case.visit in (None, entry.answer.case.visit) and case.person in (None, entry.answer.case.person)
        ]
        if not owners:
            place = posixpath.dirname(case.id) or case.id
            key = (case.patient or place, case.person, case.eye, case.visit)
            owners = [alone.setdefault(key, Entry(Answer(case, ()), "failed"))]
        for entry in owners:
            entry.failed[case.id] = omission
    return list(alone.values())


def _holders(case: Case, level: str) -> Iterator[object]:
    if case.volume:
        yield case.volume
    if case.patient and (level == "patient" or (level == "eye" and case.eye)):
        yield case.patient, case.eye if level == "eye" else None


def _file_of(omission: Omission) -> str:
    return omission.image.removeprefix("the rest of ")


def _no_answer(owner: Case, omission: Omission) -> Answer:
    case = Case(omission.image, {}, patient=owner.patient, eye=owner.eye, visit=owner.visit, person=owner.person)
    return Answer(case, (f"no answer: {omission.detail or omission.reason}",))


def _rows(entries: Sequence[Entry]) -> list[Row]:
    def owner(entry: Entry) -> tuple[str, str | None, str | None]:
        case = entry.answer.case
        many = len(entry.failed) > 1 and not entry.scans
        name = stated_id(case) or (posixpath.dirname(case.id) if many else entry.status == "failed" and case.volume)
        return name or case.id, case.person, case.visit

    ordered = sorted(entries, key=lambda entry: (entry.urgency, entry.answer.case.id))
    rows = grouped((owner(entry), entry) for entry in ordered)
    known = {key[:2] for key, own in rows.items() if key[1] is not None or any(entry.scans for entry in own)}
    people = Counter(name for name, _ in known)
    return [Row(name, own[0].answer.case, own, people[name] > 1) for (name, *_), own in rows.items()]
