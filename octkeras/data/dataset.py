"""A data set as a table of cases. Every reader produces one, and nothing after it knows a file layout."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..tasks.task import Labels, Task

SPLITS = ("train", "validation", "test")
SYNTHETIC_MARKER = "SYNTHETIC.txt"  # lies in a folder of generated phantoms


@dataclass(frozen=True, slots=True)
class ImageRef:
    """Where one 2-D image is: a whole file, a frame of a volume, or a row of an array in an archive."""

    path: Path
    frame: int | None = None
    member: str | None = None


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a fact about a case came from."""

    kind: str  # such as "file names" or "a table"; it holds none of the user's text
    detail: str = ""  # the same with the user's names, such as "the column 'MRN' of labels.csv"

    def __str__(self) -> str:
        return self.detail or self.kind


@dataclass(frozen=True, slots=True)
class Case:
    """One row of a data set: an image, or a scan and its photograph, with all that is known of it."""

    id: str  # unique: the image's path relative to DATA with forward slashes, and `#<frame>` inside a volume
    images: Mapping[str, ImageRef]  # by modality: "oct", "fundus" or both
    labels: Labels | None = None  # one class, or any number of findings; None if nobody has labelled it
    patient: str | None = None
    eye: str | None = None  # "OD" or "OS"
    volume: str | None = None  # unique in the data set
    split: str | None = None  # as given with the data: one of SPLITS
    columns: Mapping[str, str] = field(default_factory=dict)  # the user's other columns
    links: tuple[str, ...] = ()  # names that may be a patient's: they keep cases on one side, and claim nothing
    origins: Mapping[str, Origin] = field(default_factory=dict, compare=False)  # by field; else the file itself
    healthy: bool = False  # its label is known to mean no disease; set when a job is planned
    position: int | None = None  # the slice's place in its volume, from 0; None where the order is not known
    slices: int | None = None  # how many its volume should have, where an export says
    visit: str | None = None  # an ISO date, or the user's own name for the visit
    other_kind: str | None = None  # where its file says that it is no macular B-scan: what it is, in words
    person: str | None = field(default=None, compare=False)  # tells apart people who may have one patient id
    records: Mapping[str, float | str | None] = field(default_factory=dict, compare=False)  # a model's covariates, read

    def with_facts(self, origin: Origin, **facts: Any) -> "Case":
        """A copy with those of these fields that are not empty, and a note of where they came from."""
        known = {name: value for name, value in facts.items() if value or value == 0}
        return replace(self, **known, origins={**self.origins, **dict.fromkeys(known, origin)}) if known else self


@dataclass(frozen=True, slots=True)
class Omission:
    """A file or row that is left out, and why. None may vanish without one of these."""

    image: str
    reason: str  # such as "unreadable", "missing", "unlabelled", "conflicting-labels", "leak"
    detail: str = ""
    row: Case | None = field(default=None, compare=False, repr=False)  # what a table says of whose it is

    def __str__(self) -> str:
        return f"Left out {self.image} ({self.reason})" + (f": {self.detail}" if self.detail else "")


@dataclass(frozen=True)
class Dataset:
    """The cases of DATA, their task, and what was left out in reading them."""

    source: Path  # DATA, absolute
    cases: Sequence[Case]  # in order of id, all with the same modalities
    task: Task
    synthetic: bool = False
    omitted: Sequence[Omission] = ()
    known_flaws: Sequence[str] = ()  # from its manifest
    healthy: str | None = None  # the class that its manifest calls healthy, as spelled there
    notes: Sequence[str] = ()  # on how it was read, such as a table that was not used
    unlisted: Sequence[str] = ()  # scans beside those of a table that was given as DATA, and no part of the data
    unlabelled: Sequence[Case] = ()  # rows that were left out for want of a label; their ids still count

    @property
    def modalities(self) -> tuple[str, ...]:
        return tuple(self.cases[0].images)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    def targets(self, cases: Sequence[Case]) -> np.ndarray:
        """From cases to their float32 targets, cases x outputs."""
        return self.task.targets(case.labels for case in cases).astype(np.float32)

    def strata(self, cases: Sequence[Case]) -> np.ndarray:
        """From cases to a mask, cases x strata, by which to split them."""
        return np.column_stack(list(self.task.strata(self.targets(cases)).values()))

    def classes_of(self, cases: Sequence[Case]) -> Sequence[Case]:
        """The cases, for a count by class. A number is no class, so its cases then all have the same empty label."""
        return cases if self.classes else [replace(case, labels=()) for case in cases]


def label_counts(cases: Iterable[Case]) -> Counter[str]:
    """From cases to the number that have each label."""
    return Counter(label for case in cases for label in case.labels or ())


def is_marked_synthetic(folders: Iterable[Path]) -> bool:
    """Whether any of the folders holds generated phantoms."""
    return any((folder / SYNTHETIC_MARKER).is_file() for folder in folders)
