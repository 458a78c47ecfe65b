"""Find the flaws in a data set, leave out what cannot be used, and group what must not be split."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256

import numpy as np

from ..errors import UserError
from .copies import SIGNATURE_BYTES, find_copies, joined
from .dataset import SPLITS, Case, Dataset, ImageRef, Omission
from .shortcuts import find_shortcuts
from .survey import Traits, survey
from .wording import counted, listed

_WHY_OMITTED = {
    "unreadable": "that cannot be read",
    "missing": "that the table lists but that cannot be found",
    "unlabelled": "with no label",
    "unpaired": "with no matching scan or fundus photograph of the same eye",
    "second-copy": "in a second copy of the data set",
    "unlisted": "that the table does not list",
    "conflicting-labels": "where the same picture has different labels, so that one of them must be wrong",
}


@dataclass
class Finding:
    kind: str
    message: str
    images: list[str]


@dataclass(frozen=True)
class Audit:
    dataset: Dataset  # the usable cases; the rest are in its `omitted`
    findings: list[Finding]
    groups: dict[str, str]  # by case id; cases linked by patient, volume or copies share a name
    digests: dict[ImageRef, str]
    signatures: dict[ImageRef, np.ndarray]
    colour: bool  # most images of the first modality are colour photographs
    fingerprint: str

    def signatures_of(self, cases: Sequence[Case]) -> np.ndarray:
        """An array of cases x modalities x bytes. `copies_of` takes it, and answers for each image in turn."""
        rows = [self.signatures[case.images[modality]] for case in cases for modality in self.dataset.modalities]
        return np.array(rows, np.uint8).reshape(len(cases), len(self.dataset.modalities), SIGNATURE_BYTES)

    def summary(self) -> dict:
        """What `audit --json` prints. Counts are of usable cases."""
        cases = self.dataset.cases
        labels = Counter(label for case in cases for label in case.labels)
        splits = Counter(case.split for case in cases)
        return {
            "images": len(cases),
            "patients": len({case.patient for case in cases if case.patient}) or None,
            "classes": {name: labels[name] for name in self.dataset.classes},
            "splits": {name: splits[name] for name in SPLITS if splits[name]},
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
        example = "".join(f" ({o.image}: {o.detail})" for o in list(unreadable.values())[:1])
        raise UserError(f"No image in '{dataset.source}' can be read{example}. Copy or export the scans again.")

    likely, certain = _copy_numbers(traits)
    lead = "oct" if "oct" in dataset.modalities else dataset.modalities[0]
    conflicts = _conflicts(readable, lead, certain)
    usable = [case for case in readable if case.id not in conflicts]
    present = {label for case in usable for label in case.labels}
    cleaned = replace(
        dataset,
        cases=usable,
        classes=tuple(name for name in dataset.classes if name in present),
        omitted=[*dataset.omitted, *unreadable.values(), *conflicts.values()],
    )
    all_groups = _groups(cases, likely)
    groups = {case.id: all_groups[case.id] for case in usable}
    kept = {ref: traits[ref] for case in usable for ref in case.images.values()}
    findings = [
        *_omissions(cleaned.omitted),
        *_duplicates(readable, likely),
        *_leaks(usable, groups),
        *(Finding("shortcut", message, []) for message in find_shortcuts(cleaned, groups, kept)),
        *_blanks(usable, kept),
        *_absent_ids(usable),
    ]
    return Audit(
        dataset=cleaned,
        findings=findings,
        groups=groups,
        digests={ref: found.digest for ref, found in kept.items()},
        signatures={ref: found.signature for ref, found in kept.items()},
        colour=2 * sum(kept[case.images[dataset.modalities[0]]].colour for case in usable) > len(usable),
        fingerprint=_fingerprint(usable, kept),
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
    """In a pair only the scan counts: one fundus photograph may well go with scans that are graded differently."""
    examples: dict[int, dict[frozenset[str], Case]] = defaultdict(dict)
    for case in cases:
        examples[copies[case.images[modality]]].setdefault(frozenset(case.labels), case)
    conflicts = {}
    for case in cases:
        others = (c for labels, c in examples[copies[case.images[modality]]].items() if labels != set(case.labels))
        if other := next(others, None):
            detail = f"labelled {_label(case)}, but its copy {other.id} is labelled {_label(other)}"
            conflicts[case.id] = Omission(case.id, "conflicting-labels", detail)
    return conflicts


def _label(case: Case) -> str:
    return " and ".join(case.labels) or "as having no finding"


def _groups(cases: Sequence[Case], copies: Mapping[ImageRef, int]) -> dict[str, str]:
    """Connected cases, each set named after its first id."""

    def ties(case: Case) -> list[Hashable]:
        named = [(kind, name) for kind, name in (("patient", case.patient), ("volume", case.volume)) if name]
        return [*named, *(copies[ref] for ref in case.images.values() if ref in copies)]

    firsts = joined(np.arange(len(cases)), _links(map(ties, cases)))
    return {case.id: cases[first].id for case, first in zip(cases, firsts, strict=True)}


def _omissions(omitted: Sequence[Omission]) -> Iterator[Finding]:
    by_reason = defaultdict(list)
    for omission in omitted:
        by_reason[omission.reason].append(omission)
    for reason, members in by_reason.items():
        example = f" For example {members[0].image}: {members[0].detail.rstrip('.')}." if members[0].detail else ""
        message = f"Left out {counted(len(members), 'image')} {_WHY_OMITTED.get(reason, f'as {reason}')}.{example}"
        yield Finding(reason, message, [omission.image for omission in members])


def _duplicates(cases: Sequence[Case], copies: Mapping[ImageRef, int]) -> Iterator[Finding]:
    """One finding a modality, with the copies of each picture next to one another."""
    for modality in cases[0].images:
        by_picture = defaultdict(list)
        for case in cases:
            by_picture[copies[case.images[modality]]].append(case)
        # One file that a patient's paired cases share is no copy.
        sets = [s for s in by_picture.values() if len({(case.images[modality], case.patient) for case in s}) > 1]
        if not sets:
            continue
        noun = "fundus photograph" if modality == "fundus" else "scan"
        crossing = sum(len({case.patient for case in members if case.patient}) > 1 for members in sets)
        patients = f", {crossing:,} of them under different patient ids" if crossing else ""
        yield Finding(
            "duplicate",
            f"Found {counted(len(sets), noun)} stored more than once, exactly or slightly altered{patients}. "
            f"For example {listed([case.id for case in sets[0]])}. Copies are kept on one side of the split.",
            [case.id for members in sets for case in members],
        )


def _leaks(cases: Sequence[Case], groups: Mapping[str, str]) -> Iterator[Finding]:
    sides = defaultdict(set)
    for case in cases:
        if case.split:
            sides[groups[case.id]].add(case.split)
    crossing = [case for case in cases if case.split and len(sides[groups[case.id]]) > 1]
    tested = [case for case in crossing if "test" in sides[groups[case.id]]]
    if tested:
        inside = sum(case.split == "test" for case in tested)
        yield Finding(
            "leak",
            f"The given split has the same patients or scans in {counted(inside, 'test image')} and "
            f"{counted(len(tested) - inside, 'other image')}, which would make test figures too good. "
            "By default, training keeps the test split and leaves the others out.",
            [case.id for case in tested],
        )
    if validated := [case.id for case in crossing if "test" not in sides[groups[case.id]]]:
        yield Finding(
            "leak",
            f"The given training and validation splits share the patients or scans of {len(validated):,} images. "
            "By default, they all go to training.",
            validated,
        )


def _blanks(cases: Sequence[Case], traits: Mapping[ImageRef, Traits]) -> Iterator[Finding]:
    if blank := [case.id for case in cases if any(traits[ref].blank for ref in case.images.values())]:
        message = f"Found {counted(len(blank), 'blank image')}, such as {blank[0]}. Check the export, or remove them."
        yield Finding("blank", message, blank)


def _absent_ids(cases: Sequence[Case]) -> Iterator[Finding]:
    if absent := [case.id for case in cases if not case.patient]:
        everywhere = len(absent) == len(cases)
        yield Finding(
            "no-patient-ids",
            f"There is no patient id for {'any image' if everywhere else counted(len(absent), 'image')}. One person's "
            "scans may then be in both training and test, which makes figures too good. "
            "Give the ids in a `patient` column of a label table.",
            [] if everywhere else absent,
        )


def _fingerprint(cases: Sequence[Case], traits: Mapping[ImageRef, Traits]) -> str:
    content = sha256()
    for case in cases:
        digests = sorted((modality, traits[ref].digest) for modality, ref in case.images.items())
        content.update(
            json.dumps([case.id, digests, sorted(case.labels), case.patient, case.volume, case.split]).encode()
        )
    return content.hexdigest()
