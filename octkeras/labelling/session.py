"""One session at the labelling page: which scan comes next, and what becomes of each answer."""

import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ..data.names import loose_id, shuffle_key
from ..evaluation.decisions import Policy
from ..evaluation.predictions import Predictions
from ..evaluation.suspects import suspects
from ..support.errors import UserError
from ..tasks.task import Labels
from .acquisition import CENTRES, choose, spread_over_patients
from .features import Features
from .label_table import LabelTable, is_test_row, new_row
from .probe import Probe, fit_probe
from .progress import Progress, ProgressMeter
from .table_file import Row

TEST_EVERY = 5  # one patient in so many is kept from the model, and one scan in so many comes from those
BATCH = 8
_FEWEST_GROUPS = 10  # with fewer patients, none is set aside
_EXPLORE_UNTIL = 80  # labels; a class that has not appeared by then is no longer searched for


class AnsweredElsewhere(UserError):
    """The scan has an answer that the asking tab has not seen."""


@dataclass(frozen=True)
class _Answer:
    version: int
    action: str  # the page's name for it
    before: Row


class LabellingSession:
    """Hands out the scans of `features.pool`, and stores `grader`'s answers in `table`.

    The page's threads share it with one that calls `refit`, which no answer waits for.
    """

    def __init__(self, features: Features, table: LabelTable, grader: str, seed: int) -> None:
        pool = features.pool
        self.pool, self.features, self.table = pool, features, table
        self.progress = Progress()
        self.stale = threading.Event()  # there is news for `refit`
        self.lock = threading.RLock()
        self._grader, self._seed = grader, seed
        self._meter = ProgressMeter(features)
        self._probe: Probe | None = None
        self._suggested: list[int] = []
        self._suggested_among = 0  # how many scans had features then
        self._current: int | None = None
        self._skipped: set[int] = set()
        self._answers: dict[int, list[_Answer]] = {}  # each scan's in this session, for undo
        self._versions = count(1)
        self._in_test = self._test_patients()
        shuffled = sorted(range(len(pool)), key=lambda scan: shuffle_key(pool.cases[scan].id, seed))
        # By patient first, or those with many scans would lead the random sample.
        by_patient = sorted(shuffled, key=lambda scan: shuffle_key(pool.cases[pool.groups[scan]].id, seed + 1))
        order = spread_over_patients(pool, by_patient)
        self._random_test = [scan for scan in order if self._in_test[scan]]
        self._random_train = [scan for scan in order if not self._in_test[scan]]
        features.wanted = list(table.rows)

    def current(self) -> int | None:
        """The scan to label now, which stays the same until it is answered. None when there is none left."""
        with self.lock:
            if self._current is None or not self._is_open(self._current):
                self._current = next(self._candidates(self.table.rows), None)
            return self._current

    def upcoming(self) -> int | None:
        """The scan that is likely to follow the current one, for the page to load ahead."""
        with self.lock:
            current = self._current
            listed = {*self.table.rows, *([] if current is None else [current])}
            return next((scan for scan in self._candidates(listed) if scan != current), None)

    def version(self, scan: int) -> int:
        """The number of the scan's standing answer, so that a second tab cannot replace one that it has not seen."""
        answers = self._answers.get(scan)
        return answers[-1].version if answers else 0

    def answer(self, scan: int, version: int, names: Sequence[str] | None, action: str) -> Labels | None:
        """Store the labels, or with None that the scan cannot be graded. Returns the model's guess, if it may be shown.

        For a test scan it never is, since the label might then be corrected toward it. An `action` that comes again,
        because its reply was lost, replaces its own answer.
        """
        with self.lock:
            table, task = self.table, self.table.task
            if names is not None and not task.allows(names):
                raise UserError(f"That is no answer. The {task.wording.plural} are: {', '.join(task.classes)}.")
            earlier = self._answers.get(scan, [])
            if earlier and earlier[-1].action == action:
                earlier, before = earlier[:-1], earlier[-1].before
            elif version == self.version(scan):
                before = self._row(scan)
            else:
                raise AnsweredElsewhere("That scan has been answered in another tab meanwhile, and that answer stands.")
            self._put(scan, table.answered(before, None if names is None else tuple(names), self._grader))
            self._answers[scan] = [*earlier, _Answer(next(self._versions), action, before)]
            probe = self._probe
        if names is None or table.is_test(scan) or not probe or not self.features.ready[scan] or scan in probe.rows:
            return None
        return probe.answers(self.features.values[[scan]])[0]

    def skip(self, scan: int) -> None:
        """Ask no more for this scan in this session."""
        with self.lock:
            self._skipped.add(scan)
            self.stale.set()

    def undo(self, scan: int, action: str) -> None:
        """Take back the scan's skip, and its standing answer if `action` gave it. To repeat this changes nothing.

        The row stays, and so the scan keeps its side of the split.
        """
        with self.lock:
            answers = self._answers.get(scan)
            if answers and answers[-1].action == action:
                self._put(scan, answers[-1].before)
                answers.pop()
            self._skipped.discard(scan)
            if self._is_open(scan):
                self._current = scan

    def add_name(self, name: str) -> None:
        """Add a class or a finding to the table. After a new finding, the labelled scans come back to be graded."""
        with self.lock:
            scan = next(iter(self.table.rows), None)
            if scan is None:
                scan = self.current() or 0  # the names are kept in rows, so there must be one
            self.table.put(scan, self._row(scan), self.table.with_name(name))
            self.stale.set()

    def labels(self, *, test: bool) -> dict[int, Labels]:
        """The labels of the test scans, or of the training scans, by pool row."""
        with self.lock:
            found = {scan: self.table.labels_of(scan) for scan in self.table.rows if self.table.is_test(scan) == test}
            return {scan: labels for scan, labels in found.items() if labels is not None}

    def doubtful(self) -> tuple[list[int], int]:
        """The training scans whose label the model contradicts, the most doubtful first, and the number checked."""
        probe, labels = self._probe, self.labels(test=False)
        if not probe:
            return [], 0
        cases = [replace(self.pool.cases[scan], id=str(scan), labels=labels.get(scan)) for scan in probe.rows.tolist()]
        held_out = Predictions(cases, probe.task, probe.task.probabilities(probe.ridge.held_out))
        scans = [int(each.image) for each in suspects(held_out, Policy(probe.task))]
        return [scan for scan in scans if scan in labels], sum(case.labels is not None for case in cases)

    def refit(self) -> None:
        """Fit the probe to the labels so far, and choose the next batch when the last one runs low."""
        with self.lock:
            task, train_labels = self.table.task, self.labels(test=False)
            known = list({*self.table.rows, *([] if self._current is None else [self._current])})
            waiting = sum(self._is_open(scan) and scan not in known for scan in self._suggested)
            allowed = ~self._in_test
            allowed[list(self._skipped)] = False
        self._probe = probe = fit_probe(self.features, train_labels, task)
        ready = int(self.features.ready.sum())
        if waiting < 2 or ready > 2 * self._suggested_among:
            unseen = bool(probe and probe.task.classes != task.classes and len(train_labels) < _EXPLORE_UNTIL)
            size = max(BATCH, CENTRES - len(train_labels))
            self._suggested = choose(
                self.features, probe, size, known=known, allowed=allowed, explore=unseen, seed=self._seed
            )
            self._suggested_among = ready

    def measure(self) -> None:
        """Bring `progress` up to the latest probe."""
        probe, train_labels = self._probe, self.labels(test=False)
        if not probe:
            self.progress = Progress()
        elif train_labels.keys() >= set(probe.rows.tolist()):  # else a label was taken back, and a refit follows
            self.progress = self._meter.measure(probe, train_labels, self.labels(test=True), self.table.task)

    def _row(self, scan: int) -> Row:
        split = "test" if self._in_test[scan] else "train"
        return self.table.rows.get(scan) or new_row(self.pool, scan, self.table.path.parent, split)

    def _put(self, scan: int, row: Row) -> None:
        self.table.put(scan, row)
        self._skipped.discard(scan)
        if self._current == scan:
            self._current = None
        self.features.wanted = list(self.table.rows)
        self.stale.set()

    def _is_open(self, scan: int) -> bool:
        """Whether the scan still waits for an answer."""
        return not (self.table.is_answered(scan) or scan in self._skipped or scan in self.pool.unreadable)

    def _candidates(self, listed: Collection[int]) -> Iterator[int]:
        """The scans to ask for, in order: open rows, a test scan if one is due, the probe's choice, then any."""
        yield from (scan for scan in self.table.rows if self._is_open(scan) and self.pool.is_new(scan, ()))
        due = self._in_test[list(listed)].sum() < (len(listed) + 1) // TEST_EVERY
        for source in (self._random_test if due else (), self._suggested, self._random_train, self._random_test):
            yield from (scan for scan in source if scan not in listed and self._is_open(scan) and self._is_new(scan))

    def _is_new(self, scan: int) -> bool:
        if self.pool.is_new(scan, self.table.rows):
            return True
        self._skipped.add(scan)  # a copy is not looked at twice
        return False

    def _test_patients(self) -> np.ndarray:
        """A mask of the test patients' scans: a random fifth, but for those whose side the table already states."""
        pool, groups = self.pool, np.unique(self.pool.groups).tolist()
        shuffled = sorted(groups, key=lambda group: shuffle_key(f"test {pool.cases[group].id}", self._seed))
        drawn = set(shuffled[: len(groups) // TEST_EVERY] if len(groups) >= _FEWEST_GROUPS else ())
        of_patient = {loose_id(case.patient): pool.groups[n] for n, case in enumerate(pool.cases) if case.patient}
        rows = [(pool.groups[scan], row) for scan, row in self.table.rows.items()]
        rows += [(of_patient.get(loose_id(row.get("patient", "")), -1), row) for row in self.table.other_rows]
        test = {group for group, row in rows if is_test_row(row)}
        train = {group for group, row in rows if not is_test_row(row)}
        return np.isin(pool.groups, list((drawn - train) | test))
