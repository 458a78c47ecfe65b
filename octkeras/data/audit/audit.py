"""Find the flaws in a data set, leave out what cannot be used, and group what must not be split."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from ...support.errors import UserError
from ...tasks.task import Labels
from ..dataset import SPLITS, Case, Dataset, ImageRef, Omission, label_counts
from ..readers.provenance import provenance
from . import findings
from .copies import SIGNATURE_BYTES, find_copies, joined, pairs_by_key
from .findings import Finding
from .look_alikes import THUMBNAIL_BYTES, find_look_alikes
from .patient_ids import stated_ids
from .shortcuts import find_shortcuts
from .survey import Traits, survey


@dataclass(frozen=True)
class Audit:
    """A data set's usable cases, its flaws, the groups that no split may part, and the images' hashes."""

    dataset: Dataset  # the usable cases; the rest are in its `omitted`
    findings: list[Finding]
    groups: dict[str, str]  # by case id; linked cases and look-alikes share a name, and no drawn split parts them
    linked: dict[str, str]  # the same for cases of one patient or volume, and for copies; parting those is a leak
    digests: dict[ImageRef, str]
    signatures: dict[ImageRef, np.ndarray]
    colour: bool  # most images of the first modality are colour photographs
    fingerprint: str
    absent: tuple[str, ...] = ()  # findings that are graded, and that no usable case has
    thumbnails: dict[str, np.ndarray] = field(default_factory=dict)  # by digest, of the B-scans

    def digests_of(self, cases: Iterable[Case]) -> set[str]:
        """From cases to the digests of all their images."""
        return {self.digests[ref] for case in cases for ref in case.images.values()}

    def thumbnails_of(self, cases: Sequence[Case]) -> tuple[list[Case], np.ndarray]:
        """Those of the cases that have a thumbnail, and an array of cases x bytes."""
        scans = [case for case in cases if "oct" in case.images and self.digests[case.images["oct"]] in self.thumbnails]
        rows = [self.thumbnails[self.digests[scan.images["oct"]]] for scan in scans]
        return scans, np.array(rows, np.uint8).reshape(-1, THUMBNAIL_BYTES)

    def signatures_of(self, cases: Sequence[Case]) -> np.ndarray:
        """From cases to their signatures, as cases x modalities x bytes, which `copies_of` takes."""
        rows = [self.signatures[case.images[modality]] for case in cases for modality in self.dataset.modalities]
        return np.array(rows, np.uint8).reshape(len(cases), len(self.dataset.modalities), SIGNATURE_BYTES)

    def as_modality(self, modality: str) -> "Audit":
        """The same audit, with each case's one image taken to be of this modality."""
        (own,) = self.dataset.modalities
        cases = [replace(case, images={modality: case.images[own]}) for case in self.dataset.cases]
        return replace(self, dataset=replace(self.dataset, cases=cases))

    def labels_in_words(self) -> str:
        """The size of each class, or the range of a number."""
        task = self.dataset.task
        return task.describe(task.targets(case.labels for case in self.dataset.cases))

    def summary(self) -> dict[str, Any]:
        """What `audit --json` prints. Counts are of usable cases."""
        cases = self.dataset.cases
        labels = label_counts(cases)
        splits = Counter(case.split for case in cases)
        return {
            "images": len(cases),
            "patients": len({case.patient for case in cases if case.patient}) or None,
            "classes": {name: labels[name] for name in self.dataset.classes},
            "splits": {name: splits[name] for name in SPLITS if splits[name]},
            "read": [asdict(source) for source in provenance(cases)],
            "notes": list(self.dataset.notes),
            "findings": [asdict(finding) for finding in self.findings],
        }


def audit_dataset(dataset: Dataset, progress: Callable[[int], None] | None = None, cache: Path | None = None) -> Audit:
    """From a data set to its `Audit`. Each image is read once; `progress` gets the number of cases just done."""
    cases = sorted(dataset.cases, key=lambda case: case.id)
    surveyed = survey(cases, progress, cache)
    traits = {ref: found for ref, found in surveyed.items() if isinstance(found, Traits)}
    unreadable = {
        case.id: Omission(case.id, "unreadable", str(surveyed[ref]))
        for case in cases
        for ref in case.images.values()
        if ref not in traits
    }
    readable = [case for case in cases if case.id not in unreadable]
    if not readable:
        first = next(iter(unreadable.values()), None)
        example = f" ({first.image}: {first.detail})" if first else ""
        raise UserError(f"No image in '{dataset.source}' can be read{example}. Copy or export the scans again.")

    likely, certain = _copy_numbers(traits)
    lead = "oct" if "oct" in dataset.modalities else dataset.modalities[0]
    unusable = _conflicts(readable, lead, certain) | _strays(dataset.classes_of(readable), lead, traits)
    usable = [case for case in readable if case.id not in unusable]
    present = label_counts(usable)
    cleaned = replace(
        dataset,
        cases=usable,
        task=replace(dataset.task, classes=tuple(name for name in dataset.classes if name in present)),
        omitted=[*dataset.omitted, *unreadable.values(), *unusable.values()],
    )
    groups, linked = ({case.id: names[case.id] for case in usable} for names in _groups(cases, likely, traits))
    kept = {ref: traits[ref] for case in usable for ref in case.images.values()}
    colour = 2 * sum(kept[case.images[dataset.modalities[0]]].colour for case in usable) > len(usable)
    flaws = [
        *findings.omitted_images(cleaned.omitted),
        *findings.unlisted(dataset.unlisted),
        *findings.similar_classes(dataset.classes_of(usable)),
        *findings.outliers(cleaned),
        *findings.duplicates(readable, lead, likely),
        *findings.leaks(usable, linked),
        *(Finding("shortcut", message, []) for message in find_shortcuts(cleaned, linked, kept)),
        *findings.blanks(usable, kept),
        *(() if colour else findings.as_saved(usable, kept)),
        *findings.absent_ids(usable, groups, linked),
    ]
    return Audit(
        dataset=cleaned,
        findings=flaws,
        groups=groups,
        linked=linked,
        digests={ref: found.digest for ref, found in kept.items()},
        signatures={ref: found.signature for ref, found in kept.items()},
        colour=colour,
        fingerprint=_fingerprint(usable, kept),
        absent=tuple(name for name in dataset.classes if name not in dataset.task.covered_by(present)),
        thumbnails={found.digest: found.thumbnail for found in kept.values() if found.thumbnail is not None},
    )


def _copy_numbers(traits: Mapping[ImageRef, Traits]) -> tuple[dict[ImageRef, int], dict[ImageRef, int]]:
    """Numbers that likely copies, and that certain copies, share. Blank images are copies of nothing."""
    same_file = pairs_by_key([] if found.blank else [found.digest] for found in traits.values())
    likely, certain = (
        dict(zip(traits, joined(numbers, same_file).tolist(), strict=True))
        for numbers in find_copies(np.array([found.signature for found in traits.values()]))
    )
    return likely, certain


def _conflicts(cases: Sequence[Case], modality: str, copies: Mapping[ImageRef, int]) -> dict[str, Omission]:
    """The copies of one picture that have different labels. Of a pair only the scan counts."""
    examples: dict[int, dict[Labels | None, Case]] = defaultdict(dict)
    for case in cases:
        examples[copies[case.images[modality]]].setdefault(case.labels, case)
    conflicts = {}
    for case in cases:
        others = (c for labels, c in examples[copies[case.images[modality]]].items() if labels != case.labels)
        if other := next(others, None):
            detail = f"labelled {_label(case)}, but its copy {other.id} is labelled {_label(other)}"
            conflicts[case.id] = Omission(case.id, "conflicting-labels", detail)
    return conflicts


def _strays(cases: Sequence[Case], modality: str, traits: Mapping[ImageRef, Traits]) -> dict[str, Omission]:
    """The photographs, localizers and circles among macular scans. Where they are most of a class, they are meant."""
    if 2 * sum(traits[case.images[modality]].colour for case in cases) > len(cases):
        return {}
    kinds = {case.id: case.other_kind or traits[case.images[modality]].other_kind for case in cases}
    total, others = Counter(case.labels for case in cases), Counter(case.labels for case in cases if kinds[case.id])
    return {
        case.id: Omission(case.id, "not-oct", f"it is {kinds[case.id]}")
        for case in cases
        if kinds[case.id] and 2 * others[case.labels] <= total[case.labels]
    }


def _label(case: Case) -> str:
    return " and ".join(case.labels or ()) or "as having no finding"


def _groups(
    cases: Sequence[Case], copies: Mapping[ImageRef, int], traits: Mapping[ImageRef, Traits]
) -> tuple[dict[str, str], dict[str, str]]:
    """`Audit.groups` and `Audit.linked`. Each set of cases is named after its first id."""
    keys = ([*stated_ids(case), *(copies[ref] for ref in case.images.values() if ref in copies)] for case in cases)
    certain = joined(np.arange(len(cases)), pairs_by_key(keys))
    thumbnails: dict[int, tuple[int, np.ndarray]] = {}  # a row and a thumbnail for each picture and its copies
    uses = Counter(name for case in cases for name in stated_ids(case))
    for row, case in enumerate(cases):
        if case.patient or any(uses[name] > 1 for name in stated_ids(case)):
            continue  # but an id that ties no two scans may be a running number
        ref = case.images.get("oct")
        if ref and ref in traits and (thumbnail := traits[ref].thumbnail) is not None:
            thumbnails.setdefault(copies[ref], (row, thumbnail))
    rows = np.array([row for row, _ in thumbnails.values()], int)
    groups, linked = (
        {case.id: cases[first].id for case, first in zip(cases, joined(certain, rows[pairs]), strict=True)}
        for pairs in find_look_alikes(np.array([thumbnail for _, thumbnail in thumbnails.values()]))
    )
    return groups, linked


def _fingerprint(cases: Sequence[Case], traits: Mapping[ImageRef, Traits]) -> str:
    content = sha256()
    for case in cases:
        digests = sorted((modality, traits[ref].digest) for modality, ref in case.images.items())
        facts = [case.id, digests, sorted(case.labels or ()), case.patient, case.eye, case.volume, case.split]
        content.update(json.dumps(facts).encode())
    return content.hexdigest()
