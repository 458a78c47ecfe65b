"""From the images that a caller gave to those that can be read, with the hashes that the cache knows them by."""

from dataclasses import dataclass, replace
from functools import cached_property

from ...data.audit.survey import Traits, survey
from ...data.dataset import Case, ImageRef, Omission
from ...data.formats.images import digest, fault_of
from ...support.console import with_progress
from ...support.threads import in_threads
from .given_images import GivenImages

_JUDGED = 16  # about so many cases tell whether all are photographs


@dataclass(frozen=True)
class CheckedImages:
    """The readable cases, their images' digests, and all that was left out."""

    cases: list[Case]
    digests: dict[ImageRef, str]
    omitted: list[Omission]

    @cached_property
    def modality(self) -> str:
        """What `train` would take them for: photographs, if most are in colour."""
        some = self.cases[:: max(len(self.cases) // _JUDGED, 1)]
        if "oct" not in some[0].images:
            return "fundus"
        colour = [isinstance(found, Traits) and found.colour for found in survey(some, None).values()]
        return "fundus" if 2 * sum(colour) > len(colour) else "oct"

    def taken_for(self, modality: str) -> list[Case]:
        """The cases, with each lone image as one of this modality. A table does not say which it lists."""
        return [
            replace(case, images={modality: next(iter(case.images.values()))}) if len(case.images) == 1 else case
            for case in self.cases
        ]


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
