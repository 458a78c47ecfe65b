"""What all graders at the labelling page share: the table, the split, the model, and its choice of new scans."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

import numpy as np

from ..data.gradings import SLICE, Row
from ..data.names import loose_id, shuffle_key
from ..evaluation.decisions import Policy
from ..evaluation.predictions import Predictions
from ..evaluation.suspects import suspects
from ..support.console import say
from ..support.wording import counted
from ..tasks.task import Labels
from .acquisition import CENTRES, choose, spread_over_patients
from .features import Features
from .label_table import LabelTable, is_test_row, new_row
from .probe import Probe, fit_probe
from .progress import Progress, ProgressMeter

TEST_EVERY = 5  # one patient in so many is kept from the model, and one scan in so many comes from those
BATCH = 8
_FEWEST_GROUPS = 10  # with fewer patients, none is set aside
_EXPLORE_UNTIL = 80  # labels; a class that has not appeared by then is no longer searched for


class LabellingSession:
    """Hands out the scans of `features.pool`, and keeps the answers in `table`. `grader` has started it.

    The page's threads share it with one that calls `refit`, which no answer waits for.
    """

    def __init__(self, features: Features, table: LabelTable, grader: str, seed: int) -> None:
        pool = features.pool
        self.pool, self.features, self.table = pool, features, table
        self.progress = Progress()
        self.stale = threading.Event()  # there is news for `refit`
        self.lock = threading.RLock()
        self.grader, self._seed = grader, seed
        self.shown: dict[str, int | None] = {}  # each grader's current scan
        self.skipped: dict[str, set[int]] = {}  # by grader
        self._meter = ProgressMeter(features)
        self._probe: Probe | None = None
        self._suggested: list[int] = []
        self._suggested_among = 0  # how many scans had features then
        self._copies: set[int] = set()
        self._in_test = self._test_patients()
        shuffled = sorted(range(len(pool)), key=lambda scan: shuffle_key(pool.cases[scan].id, seed))
        # By patient first, or those with many scans would lead the random sample.
        by_patient = sorted(shuffled, key=lambda scan: shuffle_key(pool.cases[pool.groups[scan]].id, seed + 1))
        order = spread_over_patients(pool, by_patient)
        self._random_test = [scan for scan in order if self._in_test[scan]]
        self._random_train = [scan for scan in order if not self._in_test[scan]]
        features.wanted = list(table.rows)
        table.owner = table.owner or grader
        if unnamed := sum(each.standing.is_begun and not each.standing.grader for each in table.gradings.values()):
            say(f"{counted(unnamed, 'label')} with nobody in the column `labelled_by` will count as {table.owner}'s.")

    @property
    def has_test_patients(self) -> bool:
        return bool(self._random_test)

    def unlisted(self, listed: Collection[int], is_wanted: Callable[[int], bool]) -> Iterator[int]:
        """The wanted scans beyond those `listed`, in order: a test scan if one is due, the probe's choice, then any."""
        looks, known = self._one_a_look(listed), self._one_a_look(self.table.rows)
        due = self._in_test[looks].sum() < (len(looks) + 1) // TEST_EVERY
        for source in (self._random_test if due else (), self._suggested, self._random_train, self._random_test):
            for scan in source:
                if scan not in listed and scan not in self._copies and is_wanted(scan):
                    if self.pool.is_new(scan, known):
                        yield scan
                    else:
                        self._copies.add(scan)

    def row(self, scan: int) -> Row:
        """The scan's row, with the number of its slice, or a new one."""
        new = new_row(self.pool, scan, self.table.path.parent, "test" if self._in_test[scan] else "train")
        row = self.table.rows.get(scan, new)
        return row | {SLICE: new[SLICE]} if SLICE in new and not row.get(SLICE) else row

    def put(self, rows: Mapping[int, Row]) -> None:
        self.table.put(rows)
        self.features.wanted = list(self.table.rows)
        self.stale.set()

    def rename(self, old: str, new: str) -> None:
        """As `LabelTable.rename`. Scans come back to be graded after a new finding, or when their class is removed."""
        with self.lock:
            if not self.table.rows:  # the names are kept in rows, so there must be one
                scan = next(iter(self.shown.values()), None) or 0
                self.put({scan: self.row(scan)})
            self.table.rename(old, new)
            self._probe = None
            self.stale.set()

    def guess(self, scan: int) -> Labels | None:
        """The model's answer for a scan that is new to it. Never for a test scan, lest its label be bent toward it."""
        probe = self._probe
        if self.table.is_test(scan) or not probe or not self.features.ready[scan] or scan in probe.rows:
            return None
        return probe.answers(self.features.values[[scan]])[0]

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
            known = {*self.table.rows, *(scan for scan in self.shown.values() if scan is not None)}
            allowed = ~self._in_test
            allowed[list(self._copies.union(self.pool.unreadable, *self.skipped.values()))] = False
            waiting = sum(allowed[scan] and scan not in known for scan in self._suggested)
        probe = fit_probe(self.features, train_labels, task)
        with self.lock:
            self._probe = probe if task is self.table.task else None  # else it has the old names, and a refit follows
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
        with self.lock:
            probe, task = self._probe, self.table.task
            train_labels, test_labels = self.labels(test=False), self.labels(test=True)
        if not probe:
            self.progress = Progress()
        elif train_labels.keys() >= set(probe.rows.tolist()):  # else a label was taken back, and a refit follows
            self.progress = self._meter.measure(probe, train_labels, test_labels, task)

    def _one_a_look(self, scans: Iterable[int]) -> list[int]:
        """The first of each run of slices of one volume, since a whole eye is labelled at one look."""
        return [next(run) for _, run in groupby(scans, key=lambda scan: self.pool.cases[scan].volume or scan)]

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
