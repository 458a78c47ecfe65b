"""The label table that `suggest` and `label` write. It is DATA as it stands, and each change goes to disk at once."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from ..data.dataset import ImageRef
from ..data.names import folded, split_named
from ..data.readers.manifest import MISSING
from ..data.readers.tables.locating import FRAME
from ..support.console import say
from ..support.errors import UserError
from ..support.wording import counted, listed
from ..tasks.classes import Classes
from ..tasks.findings import Findings
from ..tasks.task import LABEL_SEPARATOR, Labels, Task
from .pool import Pool
from .table_file import Row, TableFile

CANNOT_GRADE = "cannot grade"  # at the start of the column `note`, beside an empty label
MOST_CLASSES = 35  # one key each
_FACTS = ("fundus", "patient", "eye", "visit", "volume")
_NAMES = "labelled_among"  # the column of the classes or findings, in the order of their keys
_EARLIER = "earlier_answers"  # the column of a scan's replaced answers: a JSON list of their cells, the oldest first
_OWN_COLUMNS = ("image", "label", "split", *_FACTS, "note", "labelled_by", "labelled_at", _NAMES, _EARLIER)
_BAR = "\N{FULLWIDTH VERTICAL LINE}"  # stands for a | inside a class's name


def task_of(classes: Sequence[str], findings: Sequence[str]) -> Task:
    """The task of either `classes` or `findings`. Names that a table would not read back as meant are refused."""
    if bool(classes) == bool(findings):
        raise UserError("Give either --classes, for one answer a scan, or --findings, for any number.")
    names = tuple(" ".join(name.split()) for name in classes or findings)
    if not 2 <= len(names) <= MOST_CLASSES:
        raise UserError(f"Give 2 to {MOST_CLASSES} names. For one finding, give --classes present absent.")
    if len(set(map(folded, names))) < len(names):
        raise UserError("Two of the names are the same but for letter case. Give each once.")
    for name in names:
        if not name or folded(name) in map(folded, MISSING):
            raise UserError(f"A table reads '{name}' as no label. Give another name.")
        if findings and (folded(name) in _OWN_COLUMNS or LABEL_SEPARATOR in name):
            raise UserError(f"A finding heads a column, and '{name}' cannot. Give another name.")
    return Classes(names) if classes else Findings(names)


def new_row(pool: Pool, scan: int, folder: Path, split: str) -> Row:
    """A scan's unlabelled row for a table in `folder`. It states the patient, whom a few names might not show."""
    case = pool.cases[scan]
    fundus = _cell(case.images["fundus"], folder) if len(case.images) > 1 else None
    facts = zip(_FACTS, (fundus, case.patient, case.eye, case.visit, case.volume), strict=True)
    return {"image": _cell(pool.image(scan), folder), "split": split, **{name: fact for name, fact in facts if fact}}


def _cell(image: ImageRef, folder: Path) -> str:
    folder = folder.resolve()
    path = Path(os.path.relpath(image.path, folder)) if image.path.drive == folder.drive else image.path
    return path.as_posix() if image.frame is None else f"{path.as_posix()}#{image.frame}"


class LabelTable(ABC):
    """The table at `path`, for the scans of `pool`. Its `task` has the given names, and then the table's others.

    `rows` are by their scan's row in the pool, in the order of labelling.
    """

    _dropped: ClassVar[str | None] = None  # a column that the file loses

    def __init__(self, path: Path, pool: Pool, task: Task) -> None:
        self.path, self._pool, self._file = path, pool, TableFile(path)
        self._numbers, self.other_rows = self._by_scan()
        self.rows = {scan: self._file.rows[number] for scan, number in self._numbers.items()}
        self.task = self._with_stored_names(task.classes)

    @abstractmethod
    def labels_of(self, scan: int) -> Labels | None:
        """The scan's labels. None if it has none, or if a finding was added since it got them."""

    @abstractmethod
    def with_name(self, name: str) -> Task:
        """The table's task with one more class or finding."""

    @abstractmethod
    def _cells(self, labels: Labels | None) -> Row: ...

    @abstractmethod
    def _with_stored_names(self, given: Labels) -> Task: ...

    def ticked(self, scan: int) -> Labels:
        """The findings that the scan's row marks as present, even if others are not graded yet."""
        return tuple(name for name in self.task.classes if self.rows.get(scan, {}).get(_key(name)) == "1")

    def is_answered(self, scan: int) -> bool:
        return self.labels_of(scan) is not None or _is_ungradable(self.rows.get(scan, {}))

    def is_test(self, scan: int) -> bool:
        return is_test_row(self.rows.get(scan, {}))

    def answered(self, row: Row, labels: Labels | None, grader: str) -> Row:
        """The row with a new answer; None is "cannot grade". An answer that it had moves to `earlier_answers`."""
        cells = self._cells(labels)
        if any(map(row.get, cells)) or _is_ungradable(row):
            replaced = {key: row[key] for key in (*cells, "note", "labelled_by", "labelled_at") if row.get(key)}
            cells[_EARLIER] = json.dumps([*_earlier_answers(row), replaced], ensure_ascii=False)
        note = row.get("note", "")
        if _is_ungradable(row):
            note = note.removeprefix(CANNOT_GRADE).removeprefix("; ")
        if labels is None:
            note = f"{CANNOT_GRADE}; {note}" if note else CANNOT_GRADE
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return row | cells | {"note": note, "labelled_by": grader, "labelled_at": now}

    def put(self, scan: int, row: Row, task: Task | None = None) -> None:
        """Store a scan's row, and with it a `task` of more names. If the file cannot be written, nothing changes."""
        task, stored = task or self.task, self._file.rows
        numbers = {**self._numbers, scan: self._numbers.get(scan, len(stored))}
        names = LABEL_SEPARATOR.join(name.replace(LABEL_SEPARATOR, _BAR) for name in task.classes)
        rows = {number: own for number, own in enumerate(stored) if own.get("image") and own.get(_NAMES) != names}
        rows[numbers[scan]] = row
        named = {number: own | {_NAMES: names} for number, own in rows.items()}
        self._file.write(named, ["image", *task.columns, "split"], without=self._dropped)
        self.task, self._numbers = task, numbers
        self.rows = {scan: self._file.rows[number] for scan, number in numbers.items()}

    def _by_scan(self) -> tuple[dict[int, int], list[Row]]:
        """The number of each scan's row in the file, and the rows whose image is none of the pool's."""
        numbers: dict[int, int] = {}
        others = []
        for number, row in enumerate(self._file.rows):
            if not row.get("image"):
                continue
            scan = self._scan_named(row["image"].strip().replace("\\", "/"))
            if scan is None:
                others.append(row)
            elif numbers.setdefault(scan, number) != number:
                raise UserError(f"'{self.path}' lists '{row['image']}' twice. Delete one of the rows.")
        if names := [row["image"] for row in others]:
            absent = f"'{self.path}' names {counted(len(names), 'scan')} that DATA does not hold: {listed(names)}."
            if not numbers:
                raise UserError(f"{absent} Write the paths relative to the table, or give another --labels.")
            say(f"{absent} Their rows are kept.")
        return numbers, others

    def _scan_named(self, cell: str) -> int | None:
        scan = self._pool.row_of(ImageRef(self.path.parent / cell))
        if scan is None and (frame := FRAME.fullmatch(cell)):
            return self._pool.row_of(ImageRef(self.path.parent / frame[1], int(frame[2])))
        return scan

    def _stated_names(self) -> list[str]:
        """The names in the column `labelled_among`."""
        cells = dict.fromkeys(row[_NAMES] for row in self._file.rows if row.get(_NAMES))
        return [name.replace(_BAR, LABEL_SEPARATOR) for cell in cells for name in cell.split(LABEL_SEPARATOR) if name]

    def _flag_columns(self) -> list[str]:
        """The columns that hold only 0 and 1."""
        names = [name for name in self._file.columns if name and folded(name) not in _OWN_COLUMNS]
        cells = {name: {row.get(_key(name), "") for row in self._file.rows} - {""} for name in names}
        return [name for name in names if cells[name] and cells[name] <= {"0", "1"}]


class ClassTable(LabelTable):
    """A table with each scan's class in the column `label`."""

    def labels_of(self, scan: int) -> Labels | None:
        return _class_in(self.rows.get(scan, {}).get("label", ""), self.task.classes)

    def with_name(self, name: str) -> Task:
        return task_of([*self.task.classes, name], ())

    def _cells(self, labels: Labels | None) -> Row:
        return {"label": labels[0] if labels else ""}

    def _with_stored_names(self, given: Labels) -> Task:
        if not self._file.has("label") and (self._stated_names() or self._flag_columns()[1:]):
            raise UserError(
                f"'{self.path}' holds findings. Give --findings; or, if its 0/1 columns are none, add a column `label`."
            )
        used = [row.get("label", "") for row in self.rows.values()]
        return task_of(_distinct([*given, *self._stated_names(), *used]), ())


class FindingTable(LabelTable):
    """A table with a column of 0 and 1 for each finding."""

    _dropped = "label"  # empty from `suggest`, it would hide the findings from `train`

    def labels_of(self, scan: int) -> Labels | None:
        row = self.rows.get(scan, {})
        return self.ticked(scan) if all(row.get(_key(name)) for name in self.task.classes) else None

    def with_name(self, name: str) -> Task:
        task = task_of((), [*self.task.classes, name])
        if any(row.get(folded(name)) for row in self._file.rows):
            raise UserError(f"The table has a column '{name}' of its own. Give another name, or list it in --findings.")
        return task

    def _cells(self, labels: Labels | None) -> Row:
        return {_key(name): "" if labels is None else str(int(name in labels)) for name in self.task.classes}

    def _with_stored_names(self, given: Labels) -> Task:
        keys = list(map(folded, self._file.columns))
        if any(row.get("label", "").strip() for row in self._file.rows):
            raise UserError(f"'{self.path}' holds one class a scan. Give --classes, or another --labels.")
        stored = [name for name in self._stated_names() if self._file.has(name)]
        if not stored and {"split", "labelled_at"} <= set(keys):
            # Before it stated its findings, `label` put them between these two columns, and the user's own after.
            between = keys[keys.index("image") : keys.index("split")]
            stored = [name for name in self._flag_columns() if folded(name) in between]
        names = _distinct([*given, *stored])
        for name in names:
            if any(row.get(_key(name), "") not in ("", "0", "1") for row in self.rows.values()):
                raise UserError(f"The column '{name}' of '{self.path}' holds more than 0 and 1. Write only those.")
        if further := names[len(given) :]:
            say(f"Further findings from '{self.path}': {', '.join(further)}.")
        return task_of((), names)


def is_test_row(row: Row) -> bool:
    """Whether a row's `split` puts it in the test set."""
    return _split_in(row.get("split", "")) == "test"


def _is_ungradable(row: Row) -> bool:
    return row.get("note", "").startswith(CANNOT_GRADE)


def _earlier_answers(row: Row) -> list[object]:
    """A row's replaced answers. Text that a user typed in their place counts as one."""
    cell = row.get(_EARLIER) or "[]"
    try:
        answers = json.loads(cell)
    except ValueError:
        return [cell]
    return answers if isinstance(answers, list) else [cell]


def _distinct(names: Sequence[str]) -> list[str]:
    """The first spelling of each name, without those that mean no label."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(folded(name), name)
    return [name for key, name in first.items() if key and key not in map(folded, MISSING)]


# Each answer reads every row again, and few cells differ.
_key = lru_cache(maxsize=256)(folded)
_split_in = lru_cache(maxsize=64)(split_named)


@lru_cache(maxsize=1024)
def _class_in(cell: str, classes: Labels) -> Labels | None:
    return tuple(name for name in classes if folded(name) == folded(cell)) or None
