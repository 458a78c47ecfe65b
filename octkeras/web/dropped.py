"""All that has been dropped on the served page. It is kept in memory, as answers and pictures, and never as files."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path

import numpy as np

from ..data.dataset import Case, Omission
from ..data.formats.slices import about_lone_slices, unnumbered
from ..data.readers.discovery import find_images
from ..data.readers.own_identity import with_own_identities
from ..data.readers.slice_folders import with_eyes_as_volumes
from ..data.readers.unread import without_own_photographs
from ..evaluation.decisions import Policy
from ..evaluation.predictions import Predictions, Undiagnosed
from ..inference.predictor import Embedded, embed_files, predictions_for_files
from ..inference.stored_model import detector_of, explainer_of, runner_of
from ..runs.run import Run
from ..runs.stored_predictions import stored_noise
from ..support import files
from ..support.errors import UserError
from ..support.grouping import grouped
from .answers import Answers, noting_remarks
from .dropped_records import DroppedRecords
from .views import Views, views_of
from .worklist import worklist

MOST_SCANS = 10_000  # in the list, whose pictures then take about a gigabyte


@dataclass(frozen=True)
class _Diagnosed:
    case: Case
    probabilities: np.ndarray
    features: np.ndarray  # by which the whole list is judged as a group
    unfamiliar: bool
    doubts: tuple[str, ...]


class DroppedScans:
    """The scans of all drops. An eye's answer is that of all its scans, whichever drops they came in."""

    def __init__(self, run: Run, policy: Policy) -> None:
        self._run, self._policy = run, policy
        self._model, self._detector, self._explainer = runner_of(run), detector_of(run), explainer_of(run)
        self._find_noise = cache(partial(stored_noise, run, policy))
        self.progress = 0.0  # through the scans of the folder that is being added
        self.clear()

    def clear(self) -> None:
        self._diagnosed: list[_Diagnosed] = []
        self._undiagnosed: list[Undiagnosed] = []
        self._unread: list[Case] = []
        self._omitted: list[Omission] = []
        self._digests: dict[str, str] = {}  # of the files that were read, by name
        self._remarks: dict[str, Sequence[str]] = {}
        self._notes: list[str] = []
        self._views = Views()
        self._records = DroppedRecords(self._run)

    def add(self, folder: Path) -> None:
        """Answer for the files in a folder. One that is dropped again counts once, and mends an earlier failure."""
        self._records.take_tables(folder)
        digests, replaced = self._with_own_names(folder)
        inputs, policy = self._run.inputs, self._policy
        cases, omitted = find_images([folder], inputs[0].modality)
        cases, omitted = with_eyes_as_volumes(_identified(cases)), without_own_photographs(omitted, cases)
        if len({*self._views.scans, *(case.id for case in cases)}) > MOST_SCANS:
            raise UserError(f"The list can hold {MOST_SCANS:,} scans. Save it, clear it, and drop the rest again.")
        features: dict[str, np.ndarray] = {}
        remarks: dict[str, Sequence[str]] = {}
        with_rows, without = self._records.joined(cases)
        omitted += without
        outputs = embed_files(self._model, inputs, with_rows, omitted.append, lambda _: None, self._run.covariates)
        outputs = noting_remarks(self._counted(outputs, features, len(cases)), remarks)
        scans = predictions_for_files(outputs, policy.task, self._detector, cases, omitted)
        scans = replace(scans, unread=_identified(scans.unread))
        entries = worklist(scans, policy, omitted).entries
        own = [scan for entry in entries for scan in entry.scans]
        views = views_of(entries, own, self._explainer, [spec.modality for spec in inputs], policy)
        notes = list(about_lone_slices(cases))

        # Nothing fails from here on, so a drop counts wholly or not at all.
        failed = {_file_of(each.image) for each in omitted}
        self._forget({*digests, *failed, *replaced})
        self._remarks |= remarks
        flags = np.asarray(scans.unfamiliar).tolist()
        self._diagnosed += [
            _Diagnosed(case, scans.probabilities[row], features[case.id], flags[row], scans.doubts[row])
            for row, case in enumerate(scans.cases)
        ]
        self._undiagnosed += scans.undiagnosed
        self._unread += scans.unread
        self._omitted += [replace(each, detail=_cause(each, folder)) for each in omitted]
        answered = {_file_of(scan.case.id) for scan in own}
        self._digests |= {name: digest for name, digest in digests.items() if name in answered or name not in failed}
        self._notes = list(dict.fromkeys([*self._notes, *notes]))
        self._views = Views(self._views.scans | views.scans, self._views.volumes | views.volumes)

    def add_lost(self, names: Iterable[str]) -> None:
        """Note files that were dropped and did not arrive, unless they did."""
        known = {*self._digests, *(_file_of(each.image) for each in self._omitted)}
        lost = [name for name in dict.fromkeys(names) if name not in known]
        self._omitted += [Omission(name, "unreadable", "it did not reach the model. Drop it again") for name in lost]
        self._unread += _identified([Case(name, {}) for name in lost])

    def answers(self) -> Answers:
        """The list as it is now. Later drops do not change it."""
        task, scans = self._policy.task, sorted(self._diagnosed, key=lambda scan: _in_order(scan.case))
        cases = _without_clashing_positions([scan.case for scan in scans])
        probabilities = np.array([scan.probabilities for scan in scans]).reshape(len(scans), len(task.outputs))
        group = [Embedded(cases, np.array([scan.features for scan in scans]), probabilities)] if scans else []
        together = Predictions(
            cases,
            task,
            probabilities,
            np.array([scan.unfamiliar for scan in scans], bool),
            domain_shift=predictions_for_files(group, task, self._detector, [], []).domain_shift,
            doubts=[scan.doubts for scan in scans],
            undiagnosed=[each._replace(place=len(cases) + n) for n, each in enumerate(self._undiagnosed)],
            unread=self._unread,
        )
        listed = worklist(together, self._policy, self._omitted, find_noise=self._find_noise)
        return Answers(self._run, self._policy, listed, self._views, dict(self._remarks), self._notes)

    def _with_own_names(self, folder: Path) -> tuple[dict[str, str], list[str]]:
        """Leave a folder's files under their names in the list. Returns their digests, and the names that they replace.

        Where a name is in the list for other content, its volume moves to a folder. A file that comes with more or
        fewer of the folders around it keeps its longer name.
        """
        found = {
            path.relative_to(folder).as_posix(): files.sha256(path) for path in folder.rglob("*") if path.is_file()
        }
        known = grouped((digest, name) for name, digest in self._digests.items())
        earlier = {name: known.get(digest, []) for name, digest in found.items()}
        digests: dict[str, str] = {}
        for names in _read_together(found):
            if all(any(old.endswith(f"/{name}") for old in earlier[name]) for name in names):
                for name in names:
                    (folder / name).unlink()
                continue
            places = ("" if number == 1 else f"drop{number}/" for number in count(1))
            place = next(p for p in places if all(self._digests.get(p + n, found[n]) == found[n] for n in names))
            for name in names if place else ():
                os.renames(folder / name, folder / place / name)
            digests |= {place + name: found[name] for name in names}
        return digests, [old for name in found for old in earlier[name] if name.endswith(f"/{old}")]

    def _counted(self, outputs: Iterable[Embedded], features: dict[str, np.ndarray], total: int) -> Iterator[Embedded]:
        for some in outputs:
            features |= {case.id: own for case, own in zip(some.cases, some.features, strict=True)}
            self.progress = len(features) / total
            yield some

    def _forget(self, names: Collection[str]) -> None:
        self._diagnosed = [each for each in self._diagnosed if _file_of(each.case.id) not in names]
        self._undiagnosed = [each for each in self._undiagnosed if _file_of(each.case.id) not in names]
        self._unread = [case for case in self._unread if _file_of(case.id) not in names]
        self._omitted = [each for each in self._omitted if _file_of(each.image) not in names]
        self._digests = {name: digest for name, digest in self._digests.items() if name not in names}
        self._remarks = {scan: own for scan, own in self._remarks.items() if _file_of(scan) not in names}
        kept = {scan: own for scan, own in self._views.scans.items() if _file_of(scan) not in names}
        self._views = Views(kept, self._views.volumes)


def _read_together(names: Collection[str]) -> Iterable[list[str]]:
    """The files of each folder with an XML file, and elsewhere those of one patient that differ in a last number."""
    exports = {posixpath.dirname(name) for name in names if name.lower().endswith(".xml")}

    def kind(case: Case) -> object:
        folder = posixpath.dirname(case.id)
        return folder if folder in exports else (folder, unnumbered(Path(Path(case.id).stem)), case.patient)

    return grouped((kind(case), case.id) for case in with_own_identities([Case(name, {}) for name in names])).values()


def _identified(cases: Sequence[Case]) -> list[Case]:
    """With whose they are. An undated scan that came under an earlier one's name is of another visit."""
    return [
        replace(case, visit=drop[0]) if not case.visit and (drop := re.match(r"drop\d+(?=/)", case.id)) else case
        for case in with_own_identities(cases)
    ]


def _file_of(name: str) -> str:
    return re.sub(r"^the rest of |#\d+$", "", name)


def _in_order(case: Case) -> tuple[str, int]:
    return _file_of(case.id), next(iter(case.images.values())).frame or 0


def _without_clashing_positions(cases: Sequence[Case]) -> list[Case]:
    """The parts of a volume that came in several drops may each be numbered from 0. Its order is then not known."""
    places = Counter((case.volume, case.position) for case in cases if case.position is not None)
    clashing = {volume for (volume, _), number in places.items() if number > 1}
    return [replace(case, position=None, slices=None) if case.volume in clashing else case for case in cases]


def _cause(omission: Omission, folder: Path) -> str:
    """Without the temporary path, which means nothing to the reader."""
    cause = omission.detail.removeprefix(f"Cannot read '{folder / _file_of(omission.image)}': ")
    return cause.replace(f"{folder}{os.sep}", "")
