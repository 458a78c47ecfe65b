"""What a row of the labelling page's table says: each grader's opinion, and how a disagreement was settled.

The plain columns hold the label that is learned: the settled one, or else the first answer. Every other opinion has
the same columns behind a prefix, as in `grader2_label`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..support.wording import counted, listed
from ..tasks.task import LABEL_SEPARATOR
from .dataset import Case
from .names import folded

Row = dict[str, str]  # cells by their column's folded name

GRADER, TIME, NOTE, UNSURE = "labelled_by", "labelled_at", "note", "marked_unsure"
EXTENT, WHOLE_EYE = "labelled_for", "whole eye"
SETTLER, SLICE = "settled_by", "slice_number"
COMPARED = "compared_by"  # those who have seen how the graders disagree
NAMES = "labelled_among"  # the classes or findings, in the order of their keys
FORMER_NAMES = "former_names"  # JSON: from each to its successor, or to "" if it was removed
EARLIER = "earlier_answers"  # JSON: the cells of each replaced opinion, the oldest first
REMOVED = "removed_"  # starts the columns that keep the answers of a removed class or finding
CANNOT_GRADE = "cannot grade"  # starts the note, beside an empty label
_BESIDE_THE_LABEL = (NOTE, UNSURE, EXTENT, GRADER, TIME)
_BOOKKEEPING = {*_BESIDE_THE_LABEL, SETTLER, COMPARED, SLICE, NAMES, FORMER_NAMES, EARLIER}
_PREFIX = re.compile(r"grader(\d{1,3})_")
_BAR = "\N{FULLWIDTH VERTICAL LINE}"  # stands for a | inside a class's name


def is_from_the_page(columns: Iterable[str]) -> bool:
    """Whether a table with these columns, or a case that keeps them, was written by the labelling page."""
    return {GRADER, TIME} <= set(map(folded, columns))


def was_graded_on_the_page(case: Case) -> bool:
    return bool(case.columns.get(GRADER)) and is_from_the_page(case.columns)


def was_graded_as_a_slice(case: Case) -> bool:
    """Whether a grader gave the case's label to this very slice, and not to its whole eye."""
    return was_graded_on_the_page(case) and case.columns.get(EXTENT) != WHOLE_EYE


def is_bookkeeping(column: str) -> bool:
    """Whether a column of the page's table is about the grading, and so neither a target nor a fact of the scan."""
    key = folded(column)
    return key in _BOOKKEEPING or key.startswith(REMOVED) or bool(_PREFIX.match(key))


def names_cell(names: Sequence[str]) -> str:
    return LABEL_SEPARATOR.join(name.replace(LABEL_SEPARATOR, _BAR) for name in names)


def names_in(cells: Iterable[str]) -> list[str]:
    """From the cells of `labelled_among` or `compared_by` to the names that they state."""
    names = (name for cell in dict.fromkeys(cells) for name in cell.split(LABEL_SEPARATOR))
    return [name.replace(_BAR, LABEL_SEPARATOR) for name in dict.fromkeys(names) if name]


@lru_cache(maxsize=16)
def prefixes_in(keys: tuple[str, ...]) -> list[str]:
    """From a row's keys to the prefixes of its opinions, in order. The first is empty."""
    numbers = {match[0]: int(match[1]) for match in map(_PREFIX.match, keys) if match}
    return ["", *sorted(numbers, key=numbers.__getitem__)]


@dataclass(frozen=True)
class Opinion:
    """One grader's cells for one scan, without their prefix and without the empty ones."""

    cells: Row
    answer: tuple[str, ...] | None  # a folded cell for each target, all empty for "cannot grade"; None if any is due
    is_begun: bool  # it has an answer, or had one until a finding was added or its class was removed

    @property
    def grader(self) -> str:
        return self.cells.get(GRADER, "")

    @property
    def is_ungradable(self) -> bool:
        return self.answer is not None and not any(self.answer)

    @property
    def note(self) -> str:
        note = self.cells.get(NOTE, "")
        return note.removeprefix(CANNOT_GRADE).removeprefix("; ") if self.is_ungradable else note


NO_OPINION = Opinion({}, None, False)


@dataclass(frozen=True)
class Grading:
    """All that is said of one scan: the graders' opinions, the first one first, and the one that settles them."""

    opinions: Sequence[Opinion] = ()
    settlement: Opinion = NO_OPINION

    @property
    def standing(self) -> Opinion:
        """The opinion that is learned."""
        return self.settlement if self.settlement.cells or not self.opinions else self.opinions[0]

    @property
    def answered(self) -> list[Opinion]:
        return [opinion for opinion in self.opinions if opinion.answer is not None]

    @property
    def is_settled(self) -> bool:
        return self.settlement.answer is not None

    @property
    def is_disputed(self) -> bool:
        """Whether graders disagree, and nobody has settled it."""
        return not self.is_settled and len({opinion.answer for opinion in self.answered}) > 1

    @property
    def awaits_regrade(self) -> bool:
        return self.standing.is_begun and self.standing.answer is None


@dataclass(frozen=True)
class Layout:
    """Reads and writes rows whose label is in the columns `targets`, and whose `removed` columns have former ones."""

    targets: Sequence[str]
    removed: Sequence[str] = ()
    missing: Collection[str] = ()  # folded cells that mean no label

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.targets, *self.removed, *_BESIDE_THE_LABEL)

    def opinion(self, row: Mapping[str, str], prefix: str = "") -> Opinion:
        cells = {key: cell for key in self.keys if (cell := row.get(prefix + key))}
        answer = tuple("" if (cell := folded(cells.get(key, ""))) in self.missing else cell for key in self.targets)
        is_begun = any(answer) or any(map(cells.get, self.removed))
        if not is_begun and cells.get(NOTE, "").startswith(CANNOT_GRADE):
            return Opinion(cells, answer, True)
        return Opinion(cells, answer if all(answer) else None, is_begun)

    def read(self, row: Row) -> Grading:
        first, *others = (self.opinion(row, prefix) for prefix in prefixes_in(tuple(row)))
        others = [opinion for opinion in others if opinion.cells]
        if row.get(SETTLER) and others:
            return Grading(others, first)
        return Grading([first, *others] if first.cells else others)

    def written(self, row: Row, grading: Grading) -> Row:
        """The row with this grading in place of its own. An answer goes before one that waits to be given again."""
        settlement, opinions = grading.settlement, [each for each in grading.opinions if each.cells]
        opinions.sort(key=lambda each: (each.answer is None, not each.is_begun))
        places = {f"grader{number}_": opinion for number, opinion in enumerate(opinions, 1)}
        places = {"": settlement if settlement.cells else places.pop("grader1_", NO_OPINION), **places}
        cleared = {prefix + key for prefix in prefixes_in(tuple(row)) for key in (*self.keys, SETTLER)}
        row = {key: "" if key in cleared else cell for key, cell in row.items()}
        for prefix, opinion in places.items():
            cells = dict.fromkeys((*self.targets, NOTE, GRADER, TIME), "") | opinion.cells
            row |= {prefix + key: cell for key, cell in cells.items()}
        return row | {SETTLER: settlement.grader or "somebody"} if settlement.cells else row


def which_labels(gradings: Sequence[Grading]) -> Iterator[str]:
    """Sentences that say which of the graders' answers are learned."""
    used = [each for each in gradings if each.standing.answer is not None]
    twice = sum(len(each.answered) > 1 for each in used)
    settled, disputed = sum(each.is_settled for each in used), sum(each.is_disputed for each in used)
    if firsts := {each.standing.grader: None for each in used if each.standing.grader and not each.is_settled}:
        yield f"The {'first answers' if twice else 'labels'} are by {listed(list(firsts), 8)}."
    if twice:
        yield (
            f"Of {counted(twice, 'scan')} with several graders' answers, they agree on {twice - settled - disputed:,}. "
            f"The settled label is used for {settled:,}, and the first answer for {disputed:,} still to be settled."
        )
    if unsure := sum(UNSURE in each.standing.cells and not each.standing.is_ungradable for each in used):
        yield f"Labels that are marked unsure ({unsure:,}) are used like the others."
    if waiting := sum(each.awaits_regrade for each in gradings):
        yield f"Left out until graded again, after a change of the classes or findings: {counted(waiting, 'scan')}."
