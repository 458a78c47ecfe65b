"""What the labelling page is told. Each view is for one grader, and holds no answer that they must not see."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import lru_cache
from itertools import groupby
from typing import Any

from ..data.gradings import TIME, UNSURE, Opinion
from ..labelling.agreement import Agreement, agreements
from ..labelling.background import Background
from ..labelling.grader import Grader
from ..labelling.label_table import LabelTable
from ..labelling.session import LabellingSession
from ..runs.pseudonyms import naming
from ..support.errors import UserError
from ..support.wording import counted

Json = dict[str, Any]
_text = naming(pseudonymize=False)  # a file's name need not be valid Unicode, and JSON must be


class Views:
    """The JSON that `grader`'s tabs get. The caller holds the session's lock."""

    def __init__(self, session: LabellingSession, background: Background, grader: Grader) -> None:
        self.grader, self._session, self._background = grader, session, background
        self._table, self._pool = session.table, session.pool
        self.has_trained = False  # the latest run is theirs, and they were warned that its report shows others' labels

    @property
    def may_see_report(self) -> bool:
        return self.has_trained or not self.grader.is_blind

    def next(self) -> Json:
        scan = self.grader.current()
        return {"scan": None if scan is None else self.scan(scan), "state": self.state()}

    def scan(self, scan: int) -> Json:
        """A scan with the slices of its volume. One that has been compared is to be settled, and shows all opinions."""
        grader, case = self.grader, self._pool.cases[scan]
        settling = grader.has_compared(scan)
        if settling and grader.is_blind and not grader.has_seen(scan):
            raise UserError("Somebody has settled that scan, so your answer stays as it is. Compare shows theirs.")
        slices = [
            {
                "id": own,
                "name": _text(self._pool.cases[own].id),
                "number": self._pool.slice_number(own),
                "version": grader.version(own, settling=settling),
                "locked": grader.has_compared(own) != settling,
                "opinions": self._opinions(own) if settling else [],
                **self._opinion(grader.opinion(own, settling=settling)),
            }
            for own in self._pool.slices_beside(scan)
        ]
        return {"id": scan, "eye": case.eye, "total": case.slices, "settling": settling, "slices": slices}

    def gallery(self) -> list[Json]:
        """Cards of the grader's own answers and skips, the skipped and then the latest first."""
        grader, is_blind = self.grader, self.grader.is_blind
        own = [scan for scan in self._table.rows if grader.opinion(scan).grader or grader.opinion(scan).is_begun]

        def content(scan: int) -> Json:
            is_known = not is_blind and self._table.grading(scan).is_settled and grader.has_compared(scan)
            settled = self._opinion(grader.opinion(scan, settling=True)) if is_known else None
            facts = {"skipped": scan in grader.skipped, "settled": settled}
            return self._opinion(grader.opinion(scan)) | facts

        def recency(card: Json) -> tuple[bool, int, str]:
            return card["skipped"], grader.version(card["id"]), grader.opinion(card["id"]).cells.get(TIME, "")

        return sorted(self._cards((scan, content(scan)) for scan in {*own, *grader.skipped}), key=recency, reverse=True)

    def disagreements(self) -> list[Json]:
        """Cards of the scans on which graders have disagreed, with their answers, which are thereby revealed."""

        def content(scan: int) -> Json:
            return {"opinions": self._opinions(scan), **self._opinion(self.grader.opinion(scan, settling=True))}

        cards = self._cards((scan, content(scan)) for scan in self.grader.reveal(self._table.rows))
        return sorted(cards, key=lambda card: card["answered"])

    def agreement(self) -> Json:
        pairs = _agreements(self._table, self._table.revision)
        disputed = sum(grading.is_disputed for grading in self._table.gradings.values())
        return {"pairs": list(map(asdict, pairs)), "disputed": disputed}

    def state(self) -> Json:
        session, background, grader, task = self._session, self._background, self.grader, self._table.task
        own = [opinion for opinion in map(grader.opinion, self._table.rows) if opinion.answer is not None]
        counts = Counter(name for opinion in own for name in self._table.ticked(opinion))
        theirs = len(grader.theirs())
        is_blind = grader.grades_theirs and theirs > 0
        run = background.run if background.run and self.may_see_report else None
        return {
            "checklist": task.allows(task.classes),  # several names can be ticked, and are then saved together
            "names": [{"name": name, "count": counts[name]} for name in task.classes],
            "grader": _text(grader.name),
            "graders": list(map(_text, self._table.graders())),
            "theirs": theirs,
            "gradesTheirs": grader.grades_theirs,
            # After each answer, it would tell a blind grader whether that was the other's too.
            "agreement": None if is_blind else self.agreement(),
            "labelled": sum(bool(each.answered) for each in self._table.gradings.values()),
            "own": len(own),
            "scans": len(self._pool) - len(self._pool.unreadable),
            "ready": int(session.features.ready.sum()),
            "table": _text(str(self._table.path)),
            "progress": None if is_blind else asdict(session.progress),
            "hasTestPatients": session.has_test_patients,
            "fault": _text(background.fault),
            "training": background.training,
            "trainingFault": _text(background.training_fault if self.has_trained else ""),
            "run": run and _text(str(run.path.absolute())),
            "reported": run and background.about_the_report(run),
        }

    def warnings(self) -> Iterator[str]:
        """Why training now may not be what the grader wants."""
        gradings = self._table.gradings.values()
        answered = sum(each.standing.answer is not None for each in gradings)
        if waiting := sum(each.awaits_regrade for each in gradings):
            yield (
                f"A regrade is under way. Training would leave out {counted(waiting, 'scan')} not yet graded again "
                f"since the {self._table.task.wording.plural} changed, and use the other {answered:,}."
            )
        if self.grader.is_blind:
            yield (
                f"You still have {counted(len(self.grader.theirs()), 'scan')} to grade blind. Training uses the first "
                "grader's answers for those, and the report shows some of them."
            )
            return
        if 0 < (twice := sum(len(each.answered) > 1 for each in gradings)) < answered:
            yield f"Only {twice:,} of {counted(answered, 'scan')} have a second grader's answer so far."
        if disputed := sum(each.is_disputed for each in gradings):
            yield f"Training would use the first grader's answer for {counted(disputed, 'unsettled disagreement')}."

    def _opinion(self, opinion: Opinion) -> Json:
        return {
            "answered": opinion.answer is not None,
            "labels": None if opinion.is_ungradable else self._table.ticked(opinion),
            "note": opinion.note,
            "unsure": UNSURE in opinion.cells,
        }

    def _opinions(self, scan: int) -> list[Json]:
        answered = self._table.grading(scan).answered if self.grader.has_compared(scan) else []
        return [{"grader": opinion.grader, **self._opinion(opinion)} for opinion in answered]

    def _cards(self, contents: Iterable[tuple[int, Json]]) -> Iterator[Json]:
        """A card for each scan, or for each run of neighbouring slices with the same content."""
        pool, content_of = self._pool, dict(contents)
        for volume in {pool.slices_beside(scan)[0]: pool.slices_beside(scan) for scan in content_of}.values():
            for content, run in groupby(volume, content_of.get):
                if content is not None and (scans := list(run)):
                    middle = scans[len(scans) // 2]
                    case, numbers = pool.cases[middle], [pool.slice_number(scans[0]), pool.slice_number(scans[-1])]
                    facts = {"name": _text(case.id), "eye": case.eye, "numbers": numbers}
                    yield {"id": middle, "scans": scans, **facts, **content}


@lru_cache(maxsize=1)
def _agreements(table: LabelTable, revision: int) -> list[Agreement]:
    """Each tab asks once a second."""
    return agreements(table.gradings.values())
