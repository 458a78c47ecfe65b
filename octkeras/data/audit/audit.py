"""Find the flaws in a data set, leave out what cannot be used, and group what must not be split."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import Any

import numpy as np

from ...support.errors import UserError
from ...tasks.task import Labels
from ..dataset import SPLITS, Case, Dataset, ImageRef, Omission, label_counts
from ..names import loose_id
from ..readers.provenance import provenance
from .copies import SIGNATURE_BYTES, find_copies, joined
from .findings import (
    Finding,
    absent_ids,
    as_saved,
    blanks,
    duplicates,
    leaks,
    omitted_images,
    similar_classes,
    unlisted,
)
from .shortcuts import find_shortcuts
from .survey import Traits, survey


@dataclass(frozen=True)
class Audit:
    dataset: Dataset  # the usable cases; the rest are in its `omitted`
    findings: list[Finding]
    groups: dict[str, str]  # by case id; cases linked by patient, volume or copies share a name
    digests: dict[ImageRef, str]
    signatures: dict[ImageRef, np.ndarray]
    colour: bool  # most images of the first modality are colour photographs
    fingerprint: str
    absent: tuple[str, ...] = ()  # findings that are graded, and that no usable case has

    def signatures_of(self, cases: Sequence[Case]) -> np.ndarray:
        """An array of cases x modalities x bytes. `copies_of` takes it, and answers for each image in turn."""
        rows = [self.signatures[case.images[modality]] for case in cases for modality in self.dataset.modalities]
        return np.array(rows, np.uint8).reshape(len(cases), len(self.dataset.modalities), SIGNATURE_BYTES)

    def as_modality(self, modality: str) -> "Audit":
        """For data with one image a case: the same, with that image taken to be of this modality."""
        (own,) = self.dataset.modalities
        cases = [replace(case, images={modality: case.images[own]}) for case in self.dataset.cases]
        return replace(self, dataset=replace(self.dataset, cases=cases))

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


def audit_dataset(dataset: Dataset, progress: Callable[[int], None] | None = None) -> Audit:
    """Read every image once. `progress` is given the number of cases just done."""
    cases = sorted(dataset.cases, key=lambda case: case.id)
    surveyed = survey(cases, progress)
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
    conflicts = _conflicts(readable, lead, certain)
    usable = [case for case in readable if case.id not in conflicts]
    present = label_counts(usable)
    cleaned = replace(
        dataset,
        cases=usable,
        task=replace(dataset.task, classes=tuple(name for name in dataset.classes if name in present)),
        omitted=[*dataset.omitted, *unreadable.values(), *conflicts.values()],
    )
    all_groups = _groups(cases, likely)
    groups = {case.id: all_groups[case.id] for case in usable}
    kept = {ref: traits[ref] for case in usable for ref in case.images.values()}
    colour = 2 * sum(kept[case.images[dataset.modalities[0]]].colour for case in usable) > len(usable)
    findings = [
        *omitted_images(cleaned.omitted),
        *unlisted(dataset.unlisted),
        *similar_classes(usable),
        *duplicates(readable, lead, likely),
        *leaks(usable, groups),
        *(Finding("shortcut", message, []) for message in find_shortcuts(cleaned, groups, kept)),
        *blanks(usable, kept),
        *(() if colour else as_saved(usable, kept)),
        *absent_ids(usable),
    ]
    return Audit(
        dataset=cleaned,
        findings=findings,
        groups=groups,
        digests={ref: found.digest for ref, found in kept.items()},
        signatures={ref: found.signature for ref, found in kept.items()},
        colour=colour,
        fingerprint=_fingerprint(usable, kept),
        absent=tuple(name for name in dataset.classes if not dataset.task.exclusive and name not in present),
    )


def _links(keys_by_row: Iterable[Iterable[Hashable]]) -> np.ndarray:
    """Pairs of rows that tie each row to the first one with the same key."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, row), row) for row, keys in enumerate(keys_by_row) for key in keys]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2)


def _copy_numbers(traits: Mapping[ImageRef, Traits]) -> tuple[dict[ImageRef, int], dict[ImageRef, int]]:
    """Numbers that likely copies, and that certain copies, share. Blank images are copies of nothing."""
    same_file = _links([] if found.blank else [found.digest] for found in traits.values())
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


def _label(case: Case) -> str:
    return " and ".join(case.labels or ()) or "as having no finding"


def _groups(cases: Sequence[Case], copies: Mapping[ImageRef, int]) -> dict[str, str]:
    """Connected cases, each set named after its first id."""

    def ties(case: Case) -> list[Hashable]:
        names = (("patient", case.patient), ("volume", case.volume), *(("patient", name) for name in case.links))
        named = [(kind, loose_id(name)) for kind, name in names if name]
        return [*named, *(copies[ref] for ref in case.images.values() if ref in copies)]

    firsts = joined(np.arange(len(cases)), _links(map(ties, cases)))
    return {case.id: cases[first].id for case, first in zip(cases, firsts, strict=True)}


def _fingerprint(cases: Sequence[Case], traits: Mapping[ImageRef, Traits]) -> str:
    content = sha256()
    for case in cases:
        digests = sorted((modality, traits[ref].digest) for modality, ref in case.images.items())
        facts = [case.id, digests, sorted(case.labels or ()), case.patient, case.eye, case.volume, case.split]
        content.update(json.dumps(facts).encode())
    return content.hexdigest()
