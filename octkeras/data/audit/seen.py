"""The one record of which patients a model has seen, and the test of whether a scan is one of theirs."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

import numpy as np

from ..dataset import Case
from ..names import spellings_of
from .audit import Audit
from .copies import SIGNATURE_BYTES, copies_of
from .look_alikes import near_identical_to
from .patient_ids import possible_ids

SAME_ID = "the same id"


@dataclass(frozen=True)
class SeenPatients:
    """A set of patients, as the ids, digests and signatures that can show another scan to be theirs."""

    ids: frozenset[str]
    pseudonyms: frozenset[str]  # of further ids, in a pseudonymized run
    digests: frozenset[str]  # of their images
    signatures: np.ndarray  # images x bytes, which find altered copies
    thumbnails: np.ndarray  # scans x bytes, which find near-identical slices

    @classmethod
    def of(cls, audit: Audit, cases: Sequence[Case]) -> "SeenPatients":
        """The patients of these cases, with every image of theirs that the audited data has."""
        patients = {audit.linked[case.id] for case in cases}
        everyone = {case.id: case for case in (*audit.dataset.cases, *cases)}.values()
        theirs, ids = [], set()
        for case, own in zip(everyone, possible_ids(list(everyone)), strict=True):
            if audit.linked[case.id] in patients:
                theirs.append(case)
                ids |= own
        signatures = audit.signatures_of(theirs).reshape(-1, SIGNATURE_BYTES)
        _, thumbnails = audit.thumbnails_of(theirs)
        return cls(frozenset(ids), frozenset(), frozenset(audit.digests_of(theirs)), signatures, thumbnails)

    def __or__(self, other: "SeenPatients") -> "SeenPatients":
        return SeenPatients(
            self.ids | other.ids,
            self.pseudonyms | other.pseudonyms,
            self.digests | other.digests,
            np.unique(np.concatenate([self.signatures, other.signatures]), axis=0),
            np.unique(np.concatenate([self.thumbnails, other.thumbnails]), axis=0),
        )

    def recognize(
        self, audit: Audit, cases: Sequence[Case], pseudonym: Callable[[str], str] = str, images_only: bool = False
    ) -> dict[str, str]:
        """From cases to those that are these patients': by case id, what shows it, in words.

        `pseudonym` gives an id's form in `pseudonyms`. With `images_only`, equal ids and likeness count for nothing.
        """
        shown = {}
        if not images_only:
            scans, thumbnails = audit.thumbnails_of(cases)
            for scan, is_alike in zip(scans, near_identical_to(self.thumbnails, thumbnails), strict=True):
                if is_alike:
                    shown[scan.id] = "a near-identical scan"
            for case, ids in zip(cases, possible_ids(cases), strict=True):
                if ids & self.ids or self._has_pseudonym(case, ids, pseudonym):
                    shown[case.id] = SAME_ID
        shown |= dict.fromkeys(copies_among(audit, cases, self.digests, self.signatures), "this image, or a copy")
        patients = {audit.linked[image] for image in shown}
        return {case.id: shown.get(case.id, "a related image") for case in cases if audit.linked[case.id] in patients}

    def _has_pseudonym(self, case: Case, ids: set[str], pseudonym: Callable[[str], str]) -> bool:
        """A pseudonym may be that of an id as it was typed, so the usual spellings are tried too."""
        if not self.pseudonyms:
            return False
        return not self.pseudonyms.isdisjoint(map(pseudonym, ids | spellings_of(case.patient) if case.patient else ids))


def copies_among(audit: Audit, cases: Sequence[Case], digests: Set[str], signatures: np.ndarray) -> set[str]:
    """The ids of those cases that have an image with one of these digests, or a copy by one of these signatures."""
    if not cases:
        return set()
    altered = copies_of(signatures, audit.signatures_of(cases)).reshape(len(cases), -1)
    return {
        case.id for case, own in zip(cases, altered, strict=True) if own.any() or audit.digests_of([case]) & digests
    }
