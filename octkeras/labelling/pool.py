"""The scans that can be labelled. A scan is known by its row in the pool."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..data.audit.copies import COPY, joined, likeness, pairs_by_key, signature
from ..data.audit.modality import modality_of, taken_for
from ..data.audit.patient_ids import stated_ids
from ..data.dataset import Case, ImageRef, Omission
from ..data.formats.images import Unreadable, read_image
from ..data.readers.provenance import how_it_was_read
from ..data.readers.unlabelled import read_all_scans
from ..support.console import say
from ..support.errors import UserError
from ..support.wording import counted


class Pool:
    """The unlabelled pool of active learning, made from cases. It knows their patients, volumes and copies."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.cases = cases
        self.modality = "oct" if "oct" in cases[0].images else "fundus"
        # Rows of one patient or volume share a number, which is the first of them.
        self.groups = joined(np.arange(len(cases)), pairs_by_key(map(stated_ids, cases)))
        self.unreadable: dict[int, str] = {}  # why, for those that have been tried
        self._signatures: dict[int, np.ndarray] = {}
        self._rows = {_place(self.image(row)): row for row in range(len(cases))}
        self._volumes = defaultdict(list)
        for row in sorted(range(len(cases)), key=lambda row: (cases[row].position or 0, self.image(row).frame or 0)):
            self._volumes[cases[row].volume].append(row)

    def __len__(self) -> int:
        return len(self.cases)

    def image(self, row: int) -> ImageRef:
        return self.cases[row].images[self.modality]

    def row_of(self, image: ImageRef) -> int | None:
        """The row of an image, by whichever link its folder is named; None if the pool does not hold it."""
        return self._rows.get(_place(image))

    def slices_beside(self, row: int) -> list[int]:
        """The rows of the scan's volume, in order."""
        volume = self.cases[row].volume
        return self._volumes[volume] if volume else [row]

    def slice_number(self, row: int) -> int | None:
        """The slice's number in its volume, from 1, as the device counts where that is known; None for a lone scan."""
        case, slices = self.cases[row], self.slices_beside(row)
        if len(slices) == 1 and (case.slices or 1) == 1:
            return None
        return 1 + (slices.index(row) if case.position is None else case.position)

    def could_have_held(self, paths: Iterable[Path]) -> bool:
        """Whether any of some files is gone from among the pool's scans, as a deleted one is."""
        folders = set(map(Path, {folder for folder, _, _ in self._rows}))
        folders |= {folder.parent for folder in folders} if len(folders) > 1 else set()  # a whole export may be gone
        gone = (path.resolve() for path in paths if not path.exists())
        return any(next(filter(Path.exists, path.parents), None) in folders for path in gone)

    def is_new(self, row: int, known: Iterable[int]) -> bool:
        """Whether the scan can be read, and is no copy of a known one."""
        own = self._signature(row)
        if own is None:
            return False
        others = [found for other in known if (found := self._signature(other)) is not None]
        return not others or likeness(np.array(others), own[None]).max() < COPY

    def leave_out(self, row: int, error: Unreadable) -> None:
        """Mark a scan as unreadable, and say so once."""
        if row not in self.unreadable:
            self.unreadable[row] = error.cause
            say(str(Omission(self.cases[row].id, "unreadable", error.cause)))

    def _signature(self, row: int) -> np.ndarray | None:
        if row not in self._signatures and row not in self.unreadable:
            try:
                self._signatures[row] = signature(read_image(self.image(row)))
            except Unreadable as error:
                self.leave_out(row, error)
        return self._signatures.get(row)


def read_pool(data: Path) -> Pool:
    """The pool of all scans in DATA. Only a few pictures are decoded, so that labelling can start at once."""
    dataset = read_all_scans(data)
    if any(ref.member is not None for ref in dataset.cases[0].images.values()):
        raise UserError(f"A label table cannot name the images inside '{data}'. Give a folder of scans.")
    # Its example of a label would give a second grader one of the first's answers.
    for line in how_it_was_read(replace(dataset, cases=[replace(case, labels=None) for case in dataset.cases])):
        say(line)
    for omission in dataset.omitted[:10]:
        say(str(omission))
    left_out = f"; {len(dataset.omitted):,} left out, which `octkeras audit` lists" if dataset.omitted else ""
    say(f"{counted(len(dataset.cases), 'scan')} to choose from{left_out}.")
    if any(case.labels is not None for case in dataset.cases):
        say("Labels that come with DATA are not used here: only those in the table of --labels are.")
    return Pool(taken_for(modality_of(dataset.cases), dataset.cases))


def _place(image: ImageRef) -> tuple[str, str, int]:
    return _real_folder(image.path.parent), image.path.name, image.frame or 0


_real_folder = lru_cache(maxsize=4096)(os.path.realpath)
