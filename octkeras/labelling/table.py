"""The label table that `suggest` and `label` write. It is DATA as it stands, and each change goes to disk at once."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from ..data.dataset import ImageRef
from ..data.names import folded, split_named
from ..data.readers.manifest import MISSING
from ..support.errors import UserError
from ..support.spreadsheet import read_csv, write_csv
from ..support.wording import counted, listed
from ..tasks.classes import Classes
from ..tasks.findings import Findings
from ..tasks.task import LABEL_SEPARATOR, Labels, Task
from .pool import Pool

Row = dict[str, str]
CANNOT_GRADE = "cannot grade"  # in the column `note`, beside an empty label
MOST_CLASSES = 35  # one key each
_FACTS = ("fundus", "patient", "eye", "volume")
_OWN_COLUMNS = ("image", "label", "split", *_FACTS, "note", "labelled_by", "labelled_at")
_FRAME = re.compile(r"(.+)#(\d+)")


def task_of(classes: Sequence[str], findings: Sequence[str]) -> Task:
    """The names, checked, so that the table is read back as it was meant."""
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
    """For a table in `folder`. It states the patient, whom a few file names alone might not show."""
    case = pool.cases[scan]
    fundus = _cell(case.images["fundus"], folder) if len(case.images) > 1 else None
    facts = zip(_FACTS, (fundus, case.patient, case.eye, case.volume), strict=True)
    return {"image": _cell(pool.image(scan), folder), "split": split, **{name: fact for name, fact in facts if fact}}


def _cell(image: ImageRef, folder: Path) -> str:
    folder = folder.resolve()
    path = Path(os.path.relpath(image.path, folder)) if image.path.drive == folder.drive else image.path
    return path.as_posix() if image.frame is None else f"{path.as_posix()}#{image.frame}"


def columns_of(rows: Iterable[Row], task: Task) -> list[str]:
    targets = ["label"] if task.exclusive else task.classes
    return list(dict.fromkeys(["image", *targets, "split", *(column for row in rows for column in row)]))


def read_rows(path: Path) -> list[Row]:
    try:
        return read_csv(path, needed=["image"])
    except UserError:
        raise UserError(
            f"Cannot add to '{path}'. Save it as CSV UTF-8, with commas and a column `image`, or name a new table."
        ) from None


class LabelTable:
    """`rows` are by their scan's row in the pool, in the order of labelling. The user's own columns are kept."""

    def __init__(self, path: Path, pool: Pool, task: Task) -> None:
        self.path, self._pool = path, pool
        self._state = self._state_on_disk()
        stored = read_rows(path) if self._state else []
        self.rows = self._by_scan(stored)
        self.task = self._with_stored_names(task, stored)

    def labels_of(self, scan: int) -> Labels | None:
        """None if the scan has no label, or if a finding was added since it got one."""
        row = self.rows.get(scan, {})
        if self.task.exclusive:
            return _class_in(row.get("label", ""), self.task.classes)
        return self.ticked(scan) if all(row.get(name) for name in self.task.classes) else None

    def ticked(self, scan: int) -> Labels:
        return tuple(name for name in self.task.classes if self.rows.get(scan, {}).get(name) == "1")

    def is_answered(self, scan: int) -> bool:
        return self.labels_of(scan) is not None or self.rows.get(scan, {}).get("note") == CANNOT_GRADE

    def is_test(self, scan: int) -> bool:
        return _split_in(self.rows.get(scan, {}).get("split", "")) == "test"

    def cells_for(self, labels: Labels | None) -> Row:
        if self.task.exclusive:
            return {"label": labels[0] if labels else ""}
        return {name: "" if labels is None else str(int(name in labels)) for name in self.task.classes}

    def put(self, scan: int, row: Row) -> None:
        """If the file cannot be written, nothing changes here either."""
        if self._state_on_disk() != self._state:
            raise UserError(f"Another program has changed '{self.path}'. Start `octkeras label` again, to read it.")
        rows = {**self.rows, scan: row}
        write_csv(self.path, list(rows.values()), columns_of(rows.values(), self.task))
        self.rows, self._state = rows, self._state_on_disk()

    def _state_on_disk(self) -> tuple[int, int] | None:
        state = self.path.stat() if self.path.exists() else None
        return (state.st_size, state.st_mtime_ns) if state and state.st_size else None

    def _by_scan(self, stored: Sequence[Row]) -> dict[int, Row]:
        rows: dict[int, Row] = {}
        foreign = []
        for row in stored:
            scan = self._scan_named(row["image"].replace("\\", "/"))
            if scan is None:
                foreign.append(row["image"])
            elif rows.setdefault(scan, row) is not row:
                raise UserError(f"'{self.path}' lists '{row['image']}' twice. Delete one of the rows.")
        if foreign:
            raise UserError(
                f"'{self.path}' names {counted(len(foreign), 'scan')} that DATA does not hold: {listed(foreign)}. "
                "Write the paths relative to the table, or give another --labels."
            )
        return rows

    def _scan_named(self, cell: str) -> int | None:
        scan = self._pool.row_of(ImageRef(self.path.parent / cell))
        if scan is None and (frame := _FRAME.fullmatch(cell)):
            return self._pool.row_of(ImageRef(self.path.parent / frame[1], int(frame[2])))
        return scan

    def _with_stored_names(self, task: Task, stored: Sequence[Mapping[str, str]]) -> Task:
        """Classes and findings that were added in an earlier sitting come back."""
        header = list(stored[0]) if stored else []
        labels = [row["label"].strip() for row in stored if row.get("label", "").strip()]
        flags = [name for name in header if name not in _OWN_COLUMNS and _holds_flags(stored, name)]
        if task.exclusive:
            if flags[1:] and "label" not in header:
                raise UserError(f"'{self.path}' holds findings. Give --findings, or another --labels.")
            named = {*map(folded, task.classes), *map(folded, MISSING)}
            more = {folded(label): label for label in labels if folded(label) not in named}
            return task_of([*task.classes, *more.values()], ())
        if labels:
            raise UserError(f"'{self.path}' holds one class a scan. Give --classes, or another --labels.")
        for name in task.classes:
            if any(row.get(name, "") not in ("", "0", "1") for row in stored):
                raise UserError(f"The column '{name}' of '{self.path}' holds more than 0 and 1. Write only those.")
        # An empty `label`, as `suggest` writes it, would hide the findings from `train`.
        self.rows = {scan: {key: row[key] for key in row if key != "label"} for scan, row in self.rows.items()}
        return task_of((), list(dict.fromkeys([*task.classes, *flags])))


# Each answer reads every row again, and few cells differ.
_split_in = lru_cache(maxsize=64)(split_named)


@lru_cache(maxsize=1024)
def _class_in(cell: str, classes: Labels) -> Labels | None:
    return tuple(name for name in classes if folded(name) == folded(cell)) or None


def _holds_flags(rows: Sequence[Mapping[str, str]], column: str) -> bool:
    cells = {row[column] for row in rows} - {""}
    return bool(cells) and cells <= {"0", "1"}
