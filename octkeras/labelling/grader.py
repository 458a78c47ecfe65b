"""One person at the labelling page: which scan they get next, what becomes of their answers, and what they may see."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from ..data.gradings import COMPARED, Opinion, Row, names_cell, names_in
from ..data.names import folded, shuffle_key
from ..support.errors import UserError
from ..tasks.task import Labels
from .label_table import Response
from .session import LabellingSession

_versions = count(1)


class AnswerStands(UserError):
    """The scan has an answer that this request may not replace."""


@dataclass(frozen=True)
class _Change:
    version: int
    action: str  # the page's name for it
    before: Row  # the cells of the opinion that it replaced
    former_names: Mapping[str, str]  # once these have changed, `before` may not fit the table


class Grader:
    """The person `name` in a session, in any number of tabs. Where they are `settling`, they answer for all graders.

    Scans that only others have answered come first. Nothing here gives away those answers but `reveal`.
    """

    def __init__(self, session: LabellingSession, name: str) -> None:
        self.name, self._session, self._table = name, session, session.table
        self.grades_theirs = True  # else the graders share the work
        self._key = folded(name)
        self.skipped = session.skipped.setdefault(self._key, set())
        self._changes: dict[tuple[int, bool], list[_Change]] = {}  # by scan, and by whether they settle it

    def opinion(self, scan: int, *, settling: bool = False) -> Opinion:
        return self._table.opinion_in(self._table.grading(scan), None if settling else self.name)

    def version(self, scan: int, *, settling: bool = False) -> int:
        """The number of the scan's standing answer, so that a second tab cannot replace one that it has not seen."""
        if settling:  # any grader may have done it
            return hash(tuple(self.opinion(scan, settling=True).cells.items())) % 2**31
        changes = self._changes.get((scan, False))
        return changes[-1].version if changes else 0

    def current(self) -> int | None:
        """The scan to label now, which stays the same until it is answered. None when there is none left."""
        with self._session.lock:
            scan = self._session.shown.get(self._key)
            if scan is None or not self._is_open(scan):
                scan = self._session.shown[self._key] = next(self._candidates(self._table.rows), None)
            return scan

    def upcoming(self) -> int | None:
        """The scan that is likely to follow the current one, for the page to load ahead."""
        with self._session.lock:
            current = self._session.shown.get(self._key)
            listed = dict.fromkeys([*self._table.rows, *([] if current is None else [current])])
            return next((scan for scan in self._candidates(listed) if scan != current), None)

    def theirs(self) -> list[int]:
        """The scans that others have answered, and that wait for this grader."""
        return [scan for scan in self._table.rows if self._is_theirs(scan) and self._is_open(scan)]

    @property
    def is_blind(self) -> bool:
        """Whether the grader is at work on others' scans, and must see nothing that was learned from their answers."""
        return self.grades_theirs and bool(self.theirs())

    def grade_theirs(self, wanted: bool) -> None:
        with self._session.lock:
            self.grades_theirs, self._session.shown[self._key] = wanted, None

    def reveal(self, scans: Collection[int]) -> list[int]:
        """Those of the scans on which graders have disagreed. From now on this grader can only settle them."""
        with self._session.lock:
            contested = list(filter(self._is_contested, scans))
            rows = {
                scan: self._table.rows[scan] | {COMPARED: names_cell([*self._comparers(scan), self.name])}
                for scan in contested
                if not self.has_seen(scan)
            }
            if rows:
                self._session.put(rows)
            return contested

    def has_seen(self, scan: int) -> bool:
        """Whether `reveal` has given the grader this scan, in any session."""
        return self._key in map(folded, self._comparers(scan))

    def has_compared(self, scan: int) -> bool:
        """Whether the others' answers may be known to the grader, whose own would then no longer be independent."""
        if self._table.grading(scan).is_settled and self.opinion(scan).answer:
            return True
        return self._is_contested(scan) and self.has_seen(scan)

    def answer(self, versions: Mapping[int, int], response: Response, action: str, *, settling: bool = False) -> int:
        """Store a response for the scans whose `versions` the page has, and return for how many it was taken.

        An `action` that comes again, because its reply was lost, replaces its own answers, for whichever slices.
        """
        with self._session.lock:
            task = self._table.task
            if response.labels is not None and not task.allows(response.labels):
                raise UserError(f"That is no answer. The {task.wording.plural} are: {', '.join(task.classes)}.")
            self._take_back(action)
            scans = [scan for scan in versions if self.has_compared(scan) == settling]
            if not scans:
                raise AnswerStands(
                    "The graders agree on that scan." if settling else "That scan has been compared. Settle it there."
                )
            self._store({scan: versions[scan] for scan in scans}, response, action, settling=settling, answers=True)
            self.skipped.difference_update(scans)
            return len(scans)

    def guess(self, scan: int) -> Labels | None:
        """The model's answer for a scan that the grader has just answered, unless it would give away another's."""
        return None if self.is_blind or len(self._table.grading(scan).opinions) > 1 else self._session.guess(scan)

    def skip(self, scan: int, version: int, response: Response, action: str) -> None:
        """Ask no more for this scan in this session. A note or "unsure" is stored with no answer."""
        with self._session.lock:
            self._take_back(action)  # an answer whose reply was lost, and which the page has called not saved
            if self._is_open(scan, skipped_too=True):
                if response.note is not None or response.unsure:
                    self._store({scan: version}, response, action, settling=False, answers=False)
                self.skipped.add(scan)
                self._session.stale.set()

    def undo(self, scan: int, action: str) -> None:
        """Go back to a scan, and take back what `action` stored if all of it stands. To repeat this changes nothing.

        The rows stay, and so the scans keep their side of the split.
        """
        with self._session.lock:
            self._take_back(action)
            self.skipped.discard(scan)
            if self._is_open(scan):
                self._session.shown[self._key] = scan

    def _take_back(self, action: str) -> None:
        places = [place for place, own in self._changes.items() if any(each.action == action for each in own)]
        if places and all(self._can_undo(*place, action) for place in places):
            self._session.put({scan: self._row_before(scan, settling) for scan, settling in places})
            for place in places:
                self._changes[place].pop()

    def _store(
        self, versions: Mapping[int, int], response: Response, action: str, *, settling: bool, answers: bool
    ) -> None:
        table, who, rows, changes = self._table, None if settling else self.name, {}, {}
        for scan, version in versions.items():
            if version != self.version(scan, settling=settling):
                raise AnswerStands("That scan has been answered in another tab meanwhile, and that answer stands.")
            row, earlier = self._session.row(scan), self._changes.get((scan, settling), [])
            old = table.opinion_in(table.layout.read(row), who)
            rows[scan] = table.with_opinion(row, who, table.cells_for(response, old, self.name, answers=answers))
            changes[scan, settling] = [*earlier, _Change(next(_versions), action, old.cells, table.former_names)]
        self._session.put(rows)
        self._changes |= changes
        if self._session.shown.get(self._key) in rows:
            self._session.shown[self._key] = None

    def _can_undo(self, scan: int, settling: bool, action: str) -> bool:
        changes = self._changes.get((scan, settling))
        if not changes or (changes[-1].action, changes[-1].former_names) != (action, self._table.former_names):
            return False
        if settling:
            return folded(self.opinion(scan, settling=True).grader) == self._key
        return not self.has_compared(scan)

    def _row_before(self, scan: int, settling: bool) -> Row:
        cells = self._changes[scan, settling][-1].before
        return self._table.with_opinion(self._table.rows[scan], None if settling else self.name, cells, undoing=True)

    def _comparers(self, scan: int) -> list[str]:
        return names_in([self._table.rows[scan].get(COMPARED, "")])

    def _is_contested(self, scan: int) -> bool:
        grading = self._table.grading(scan)
        return grading.is_disputed or grading.is_settled

    def _is_theirs(self, scan: int) -> bool:
        return self._table.grading(scan).standing.is_begun and not self.opinion(scan).is_begun

    def _is_open(self, scan: int, *, skipped_too: bool = False) -> bool:
        """Whether the scan still waits for this grader's answer."""
        passed_over = scan in self._session.pool.unreadable or (scan in self.skipped and not skipped_too)
        return not passed_over and self.opinion(scan).answer is None and not self.has_compared(scan)

    def _candidates(self, listed: Collection[int]) -> Iterator[int]:
        """The scans to ask for, in order: those that others have answered, open rows, and then new ones."""
        session, pool = self._session, self._session.pool
        # Shuffled, since the order in which the model chose them hints at the answers.
        theirs = sorted(self.theirs() if self.grades_theirs else (), key=lambda scan: shuffle_key(str(scan), 0))
        yield from (scan for scan in theirs if pool.is_new(scan, ()))
        taken = set() if self.grades_theirs else {scan for key, scan in session.shown.items() if key != self._key}
        own = (scan for scan in self._table.rows if self._is_open(scan) and not self._is_theirs(scan))
        yield from (scan for scan in own if scan not in taken and pool.is_new(scan, ()))
        yield from session.unlisted(listed, lambda scan: scan not in taken and self._is_open(scan))
