"""From the images that a caller gave to those that can be read, with the hashes that the cache knows them by."""

from dataclasses import dataclass
from functools import cached_property

from ...data.audit.modality import modality_of, taken_for
from ...data.dataset import Case, ImageRef, Omission
from ...data.formats.images import digest, fault_of
from ...support.console import with_progress
from ...support.threads import in_threads
from .given_images import GivenImages


@dataclass(frozen=True)
class CheckedImages:
    """The readable cases, their images' digests, and all that was left out."""

    cases: list[Case]
    digests: dict[ImageRef, str]
    omitted: list[Omission]

    @cached_property
    def modality(self) -> str:
        return modality_of(self.cases)

    def taken_for(self, modality: str) -> list[Case]:
        return taken_for(modality, self.cases)


def checked(given: GivenImages) -> CheckedImages:
    """Read each image once, and leave out the cases that have one that cannot be read."""
    refs = [ref for case in given.cases for ref in case.images.values()]
    faults = dict(zip(refs, with_progress("Checking the images", in_threads(fault_of, refs), len(refs)), strict=True))
    cases, omitted = [], list(given.omitted)
    for case in given.cases:
        if fault := next(filter(None, map(faults.get, case.images.values())), None):
            omitted.append(Omission(case.id, "unreadable", fault))
        else:
            cases.append(case)
    return CheckedImages(cases, {ref: digest(ref) for ref in refs if not faults[ref]}, omitted)
