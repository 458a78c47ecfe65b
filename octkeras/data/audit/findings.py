"""What the audit tells the user, in plain words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import compress

import numpy as np

from ...support.grouping import grouped
from ...support.wording import counted, listed
from ...tasks.task import joined_labels
from ..dataset import Case, Dataset, ImageRef, Omission, label_counts
from ..names import folded, names_a_diagnosis, without_zeros, words_in
from ..prepare.find_scan import about_remarks
from .survey import Traits

_MOST_CLASSES = 100  # that a rare one is compared with
_FEWEST_VALUES = 10  # different ones, to tell an outlier by
_FAR = 1.5  # times the range of the usual values, past its ends
_WHY_OMITTED = {
    "unreadable": "that cannot be read",
    "missing": "that a table or an export lists but that cannot be found",
    "unlabelled": "with no label",
    "unpaired": "with no matching scan or fundus photograph of the same eye",
    "second-copy": "in a second copy of the data set",
    "unlisted": "that no class folder or table holds",
    "not-oct": "of another kind than a macular B-scan",
    "not-fundus": "of another kind than a fundus photograph",
    "conflicting-patients": "that the table gives to several patients",
    "conflicting-labels": "where the same picture has different labels, so that one of them must be wrong",
}


@dataclass
class Finding:
    """One flaw of a data set: its kind, a sentence on it, and the ids of its images."""

    kind: str
    message: str
    images: list[str]


def omitted_images(omitted: Sequence[Omission]) -> Iterator[Finding]:
    """From what was left out to a finding for each reason."""
    for reason, members in grouped((omission.reason, omission) for omission in omitted).items():
        example = f" For example {members[0].image}: {members[0].detail.rstrip('.')}." if members[0].detail else ""
        message = f"Left out {counted(len(members), 'image')} {_WHY_OMITTED.get(reason, f'as {reason}')}.{example}"
        yield Finding(reason, message, [omission.image for omission in members])


def unlisted(names: Sequence[str]) -> Iterator[Finding]:
    """From the scans that lie beside a table's to a finding, if there are any."""
    if names:
        message = f"The data is what the table lists. Its folders also hold {counted(len(names), 'other scan')}."
        yield Finding("unlisted", message, list(names))


def similar_classes(cases: Sequence[Case]) -> Iterator[Finding]:
    """From cases to a finding for each rare class whose name is nearly a common one's, so likely a typo."""
    sizes = label_counts(cases)
    common = [name for name, _ in sizes.most_common(_MOST_CLASSES)]
    for name, size in sizes.items():
        larger = (other for other in common if sizes[other] >= (2 if size == 1 else 4) * size)
        if meant := next((other for other in larger if _is_typo_for(name, other)), None):
            yield Finding(
                "similar-classes",
                f"The class '{name}' has only {counted(size, 'image')}, and its name is nearly '{meant}'. "
                "It counts as a class of its own: correct it if it is a typing error.",
                [case.id for case in cases if name in (case.labels or ())],
            )


def _is_typo_for(name: str, other: str) -> bool:
    """Whether `name` looks like `other` mistyped. `grade 1` for `grade 2` does not, nor `PDR` for `NPDR`."""
    name = re.sub(r"( - copy| copy| \(\d\))+$", "", name, flags=re.IGNORECASE)  # as a file manager renames a folder
    typed, meant = (without_zeros("".join(filter(str.isalnum, folded(text)))) for text in (name, other))
    if typed == meant:
        return True
    abbreviation = names_a_diagnosis(typed) and len(typed) < 5
    if abbreviation or words_in(name) == words_in(other) or min(len(typed), len(meant)) < 2:
        return False
    longer = max(len(typed), len(meant))
    alike = sum(block.size for block in SequenceMatcher(None, typed, meant).get_matching_blocks())
    return longer > 2 and longer - alike == 1


def outliers(dataset: Dataset) -> Iterator[Finding]:
    """From a regression's data to a finding of the values that lie far from all others, so likely typos or codes."""
    if not (quantity := dataset.task.quantity) or not dataset.cases:
        return
    values = dataset.task.targets(case.labels for case in dataset.cases)[:, 0]
    distinct = np.unique(values)  # so that a code such as 999 counts once, however often it stands
    trimmed = max(len(distinct) // 20, 1)
    if len(distinct) < _FEWEST_VALUES:
        return
    low, high = distinct[trimmed], distinct[-1 - trimmed]
    far = np.maximum(low - values, values - high) > _FAR * (high - low)
    if cases := list(compress(dataset.cases, far)):
        examples = listed([f"{joined_labels(case.labels)} ({case.id})" for case in cases])
        yield Finding(
            "outlier",
            f"Most values of {quantity.name} are from {low:g} to {high:g}, and far from those: {examples}. They are "
            "used as they are. Correct any typing error, and empty any cell whose number only marks a missing value.",
            [case.id for case in cases],
        )


def duplicates(cases: Sequence[Case], lead: str, copies: Mapping[ImageRef, int]) -> Iterator[Finding]:
    """From cases and their images' copy numbers to a finding for each modality, with copies listed together."""
    for modality in cases[0].images:
        by_picture = grouped((copies[case.images[modality]], case) for case in cases)
        sets = [members for members in by_picture.values() if _stored_twice(members, modality, modality == lead)]
        if not sets:
            continue
        noun = "fundus photograph" if modality == "fundus" else "scan"
        where = "" if modality == lead else "those that go with "
        crossing = sum(len({case.patient for case in members if case.patient}) > 1 for members in sets)
        patients = f", {crossing:,} of them under different patient ids" if crossing else ""
        yield Finding(
            "duplicate",
            f"Found {counted(len(sets), noun)} stored more than once, exactly or slightly altered{patients}. "
            f"For example {where}{listed([case.id for case in sets[0]])}. Copies are kept on one side of the split.",
            [case.id for members in sets for case in members],
        )


def _stored_twice(cases: Sequence[Case], modality: str, lead: bool) -> bool:
    """A fundus photograph that goes with several scans of one patient is no copy."""
    if lead:
        return len({(case.images[modality], case.patient) for case in cases}) > 1
    return len({case.patient or case.images[modality] for case in cases}) > 1


def leaks(cases: Sequence[Case], groups: Mapping[str, str]) -> Iterator[Finding]:
    """From cases and their groups to a finding for each way in which the given split parts a group."""
    sides = grouped({(groups[case.id], case.split) for case in cases if case.split})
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


def blanks(cases: Sequence[Case], traits: Mapping[ImageRef, Traits]) -> Iterator[Finding]:
    """From cases to a finding of their blank images, if there are any."""
    if blank := [case.id for case in cases if any(traits[ref].blank for ref in case.images.values())]:
        message = f"Found {counted(len(blank), 'blank image')}, such as {blank[0]}. Check the export, or remove them."
        yield Finding("blank", message, blank)


def as_saved(cases: Sequence[Case], traits: Mapping[ImageRef, Traits]) -> Iterator[Finding]:
    """From cases to findings of screenshots, negatives, turned scans, and pictures with no retina."""
    scans = {case.id: traits[case.images["oct"]] for case in cases if "oct" in case.images}
    remarks = {name: scan.remarks for name, scan in scans.items() if not scan.blank}
    return (Finding(*each) for each in about_remarks(remarks))


def absent_ids(cases: Sequence[Case], groups: Mapping[str, str], linked: Mapping[str, str]) -> Iterator[Finding]:
    """From cases to a finding of those with no patient id, if there are any."""
    if absent := [case.id for case in cases if not case.patient]:
        everywhere, alike = len(absent) == len(cases), ""
        if groups != linked:
            count = counted(len({groups[image] for image in absent}), "group")
            alike = f"Scans that look alike are kept on one side of a drawn split, in {count}, but that misses some. "
        yield Finding(
            "no-patient-ids",
            f"There is no patient id for {'any image' if everywhere else counted(len(absent), 'image')}. {alike}"
            "One person's scans may be in both training and test, which makes figures too good. "
            "Give the ids in a `patient` column of a label table.",
            [] if everywhere else absent,
        )
