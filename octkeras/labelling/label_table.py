"""The label table that `suggest` and `label` write. It is DATA as it stands, and each change goes to disk at once."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ..data import gradings
from ..data.dataset import ImageRef
from ..data.gradings import EARLIER, FORMER_NAMES, GRADER, NAMES, NO_OPINION, Grading, Layout, Opinion, Row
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
from .table_file import TableFile

MOST_CLASSES = 35  # one key each
NO_LABEL = frozenset(map(folded, MISSING))
_FACTS = ("fundus", "patient", "eye", "visit", "volume")
_Json = TypeVar("_Json", list[Any], dict[str, Any])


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
        if not name or folded(name) in NO_LABEL:
            raise UserError(f"A table reads '{name}' as no label. Give another name.")
        if findings and (is_own_column(name) or LABEL_SEPARATOR in name):
            raise UserError(f"A finding heads a column, and '{name}' cannot. Give another name.")
    return Classes(names) if classes else Findings(names)


def is_own_column(name: str) -> bool:
    return folded(name) in ("image", "label", "split", *_FACTS) or gradings.is_bookkeeping(name)


def new_row(pool: Pool, scan: int, folder: Path, split: str) -> Row:
    """A scan's unlabelled row for a table in `folder`. It states the patient, whom a few names might not show."""
    case = pool.cases[scan]
    fundus = _cell(case.images["fundus"], folder) if len(case.images) > 1 else None
    facts = dict(zip(_FACTS, (fundus, case.patient, case.eye, case.visit, case.volume), strict=True))
    facts[gradings.SLICE] = str(pool.slice_number(scan) or "")
    return {"image": _cell(pool.image(scan), folder), "split": split, **{key: own for key, own in facts.items() if own}}


def _cell(image: ImageRef, folder: Path) -> str:
    folder = folder.resolve()
    path = Path(os.path.relpath(image.path, folder)) if image.path.drive == folder.drive else image.path
    return path.as_posix() if image.frame is None else f"{path.as_posix()}#{image.frame}"


@dataclass(frozen=True)
class Response:
    """What a grader says of a scan. No `labels` is "cannot grade", and no `note` keeps the one that is there."""

    labels: Sequence[str] | None
    note: str | None = None
    unsure: bool = False
    whole_eye: bool = False


class LabelTable(ABC):
    """The table at `path`, for the scans of `pool`. Its `task` has the given names, and then the table's others.

    `rows` and `gradings` are by their scan's row in the pool, in the order of labelling. Where a method takes a
    `grader`, None stands for whoever settles a disagreement.
    """

    _dropped: ClassVar[str | None] = None  # a column that the file loses

    def __init__(self, path: Path, pool: Pool, task: Task, grader: str = "") -> None:
        self.path, self._pool, self.file = path, pool, TableFile(path, (*task.classes, grader))
        self._numbers, self.other_rows = self._by_scan()
        self.rows = {scan: self.file.rows[number] for scan, number in self._numbers.items()}
        cells = {row.get(FORMER_NAMES, ""): None for row in self.file.rows}
        self.former_names = {old: str(new) for cell in cells for old, new in _json_in(cell, {}).items()}
        self.task = self._with_stored_names([name for name in map(self._current_name, task.classes) if name])
        self.gradings = self._read(self.rows)
        self.revision = 0  # counts the writes
        self.owner = next(iter(self.graders()), "")  # of the labels that name no grader

    @abstractmethod
    def ticked(self, opinion: Opinion) -> Labels:
        """The names that an opinion gives, even if other findings are not graded yet."""

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def _cells(self, labels: Sequence[str] | None) -> Row: ...

    @abstractmethod
    def _task_of(self, names: Sequence[str]) -> Task: ...

    @abstractmethod
    def _with_stored_names(self, given: Sequence[str]) -> Task: ...

    @abstractmethod
    def _renaming(self, old: str, new: str) -> tuple[dict[int, Row], dict[str, str]]:
        """The file's rows that change, and the columns' new names, for `rename`."""

    def labels_of(self, scan: int) -> Labels | None:
        """The labels that are learned. None if the scan has none, or waits to be graded again."""
        opinion = self.grading(scan).standing
        return None if opinion.answer is None or opinion.is_ungradable else self.ticked(opinion)

    def grading(self, scan: int) -> Grading:
        return self.gradings.get(scan) or Grading()

    def is_test(self, scan: int) -> bool:
        return is_test_row(self.rows.get(scan, {}))

    def graders(self) -> list[str]:
        """Those who are named in the table, in the order of their first rows."""
        return distinct([opinion.grader for grading in self.gradings.values() for opinion in grading.opinions])

    def opinion_in(self, grading: Grading, grader: str | None) -> Opinion:
        """A grader's opinion. One with no name is the owner's or, if it is a mere note, anybody's."""
        if grader is None:
            return grading.settlement
        key, unnamed = folded(grader), NO_OPINION
        for opinion in grading.opinions:
            if folded(opinion.grader) == key:
                return opinion
            if not opinion.grader and (not opinion.is_begun or key == folded(self.owner)):
                unnamed = opinion
        return unnamed

    def cells_for(self, response: Response, old: Opinion, grader: str, *, answers: bool = True) -> Row:
        """The cells of the opinion that replaces `old`. Unless the response `answers`, only its note is taken."""
        note = old.note if response.note is None else response.note.strip()
        cells = dict(old.cells)
        if answers:
            cells |= {**self._cells(response.labels), gradings.EXTENT: gradings.WHOLE_EYE if response.whole_eye else ""}
            if response.labels is None:
                note = "; ".join(filter(None, (gradings.CANNOT_GRADE, note)))
                cells = {key: cell for key, cell in cells.items() if key not in self.layout.removed}
        now = datetime.now(UTC).isoformat(timespec="seconds")
        unsure = "yes" if response.unsure else ""
        return cells | {gradings.NOTE: note, gradings.UNSURE: unsure, GRADER: grader, gradings.TIME: now}

    def with_opinion(self, row: Row, grader: str | None, cells: Row, *, undoing: bool = False) -> Row:
        """The row with new cells for a grader's opinion. The one that they replace moves to `earlier_answers`.

        `undoing` is the reverse: the cells come back from there, and the replaced opinion is dropped.
        """
        layout = self.layout
        grading, new = layout.read(row), layout.opinion(cells)
        old, settlement = self.opinion_in(grading, grader), new if grader is None else grading.settlement
        earlier = _json_in(row.get(EARLIER, ""), []) or list(filter(None, [row.get(EARLIER)]))  # or a user's text
        if undoing:
            earlier = [each for each in earlier if each != new.cells]
        elif old.is_begun or (old.note and old.note != new.note):
            earlier.append(old.cells)
        if settlement.cells and settlement.answer is None and grader:  # it is of names that have changed since
            earlier, settlement = [*earlier, settlement.cells], NO_OPINION
        opinions = [
            new if each is old else replace(each, cells={GRADER: self.owner} | each.cells) for each in grading.opinions
        ]
        row = layout.written(row, Grading([*opinions, new] if grader and not old.cells else opinions, settlement))
        if grader and old.is_begun and old.answer is None and row.get(gradings.COMPARED):  # as was the comparison
            row[gradings.COMPARED] = ""
        return row | {EARLIER: _json_cell(earlier)} if earlier or EARLIER in row else row

    def put(self, rows: Mapping[int, Row]) -> None:
        """Store some scans' rows, all or none of them."""
        added = (scan for scan in rows if scan not in self._numbers)
        numbers = self._numbers | {scan: number for number, scan in enumerate(added, len(self.file.rows))}
        self._write({numbers[scan]: row for scan, row in rows.items()}, self.task, self.former_names, {})
        self._numbers = numbers
        self.rows = {scan: self.file.rows[number] for scan, number in numbers.items()}
        self.gradings = self.gradings | self._read({scan: self.rows[scan] for scan in rows})

    def rename(self, old: str, new: str) -> None:
        """Rename a class or finding in every grader's answers. With no `old` one is added, with no `new` removed.

        A removed name's answers stay in the table, and come back if it is added again.
        """
        new, names = " ".join(new.split()), self.task.classes
        if old not in names and (old or not new):
            raise UserError(f"There is no '{old}' among the {self.task.wording.plural}. Reload the page.")
        if not new and len(names) == 2:
            raise UserError(f"Two {self.task.wording.plural} must be left. Add another first, or rename this one.")
        if folded(new) in (folded(name) for name in names if name != old):
            raise UserError(f"There is a '{new}' already. Give another name.")
        if old and self._was_removed(new):
            raise UserError(f"'{new}' was removed, and its answers are kept. Add it again, or give another name.")
        task = self._task_of([name for name in (new if own == old else own for own in (*names, "")) if name])
        former = {name: own for name, own in self.former_names.items() if folded(name) != folded(new)}
        if old and folded(old) != folded(new):
            former[old] = new
        rows, columns = self._renaming(old, new)
        self._write(rows, task, former, columns)
        self.task, self.former_names = task, former
        self.rows = {scan: self.file.rows[number] for scan, number in self._numbers.items()}
        self.gradings = self._read(self.rows)

    def _write(self, rows: Mapping[int, Row], task: Task, former: Mapping[str, str], columns: dict[str, str]) -> None:
        """Each row states the names, so that they outlast any sorting and deleting in a spreadsheet."""
        names = {NAMES: gradings.names_cell(task.classes)}
        if former or self.file.has(FORMER_NAMES):
            names[FORMER_NAMES] = _json_cell(former)
        stale = {n: row for n, row in enumerate(self.file.rows) if row.get("image") and names.items() - row.items()}
        named = {number: row | names for number, row in {**stale, **rows}.items()}
        first = [name for name in ("image", *task.columns, "split") if name not in columns.values()]
        self.file.write(named, first, without=self._dropped, renamed=columns)
        self.revision += 1

    def _read(self, rows: Mapping[int, Row]) -> dict[int, Grading]:
        layout = self.layout
        return {scan: layout.read(row) for scan, row in rows.items()}

    def _was_removed(self, name: str) -> bool:
        return any(folded(old) == folded(name) and not new for old, new in self.former_names.items())

    def _current_name(self, given: str) -> str:
        """What has become of a name on the page, so that the same command goes on; "" if it was removed."""
        successors, name = {folded(old): new for old, new in self.former_names.items()}, given
        while folded(name) in successors:
            name = successors.pop(folded(name))
        if name != given:
            say(f"On the page, '{given}' was " + (f"renamed '{name}'." if name else "removed. It can be added there."))
        return name

    def _by_scan(self) -> tuple[dict[int, int], list[Row]]:
        """The number of each scan's row in the file, and the rows whose image is none of the pool's."""
        numbers: dict[int, int] = {}
        others, places = [], []
        for number, row in enumerate(self.file.rows):
            if not row.get("image"):
                continue
            cell = row["image"].strip().replace("\\", "/")
            if (scan := self._scan_named(cell)) is None:
                others.append(row)
                places.append(self.path.parent / cell)
            elif numbers.setdefault(scan, number) != number:
                raise UserError(f"'{self.path}' lists '{row['image']}' twice. Delete one of the rows.")
        if names := [row["image"] for row in others]:
            absent = f"'{self.path}' names {counted(len(names), 'scan')} that DATA does not hold: {listed(names)}."
            if not numbers and not self._pool.could_have_held(places):
                raise UserError(f"{absent} Write the paths relative to the table, or give another --labels.")
            say(f"{absent} Their rows are kept.")
        return numbers, others

    def _scan_named(self, cell: str) -> int | None:
        scan = self._pool.row_of(ImageRef(self.path.parent / cell))
        if scan is None and (frame := FRAME.fullmatch(cell)):
            return self._pool.row_of(ImageRef(self.path.parent / frame[1], int(frame[2])))
        return scan

    def _stated_names(self) -> list[str]:
        return gradings.names_in(row.get(NAMES, "") for row in self.file.rows)

    def _prefixes(self) -> list[str]:
        return gradings.prefixes_in(tuple(map(folded, self.file.columns)))

    def _flag_columns(self) -> list[str]:
        """The columns that hold only 0 and 1."""
        names = [name for name in self.file.columns if name and not is_own_column(name)]
        cells = {name: {row.get(folded(name), "") for row in self.file.rows} - {""} for name in names}
        return [name for name in names if cells[name] and cells[name] <= {"0", "1"}]


def is_test_row(row: Row) -> bool:
    """Whether a row's `split` puts it in the test set."""
    return _split_in(row.get("split", "")) == "test"


def distinct(names: Sequence[str]) -> list[str]:
    """The first spelling of each name."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(folded(name), name)
    return [name for key, name in first.items() if key]


def _json_in(cell: str, empty: _Json) -> _Json:
    """A cell's list or mapping, or `empty` if it holds none of that kind."""
    with suppress(ValueError):
        if isinstance(value := json.loads(cell), type(empty)):
            return value
    return empty


def _json_cell(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


_split_in = lru_cache(maxsize=64)(split_named)  # each answer reads every row again, and few cells differ
