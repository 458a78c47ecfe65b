"""Scans as they were supplied, beside what a model sees of them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest

from ..data.audit.findings import Finding
from ..data.dataset import Case
from ..data.formats.images import Unreadable, read_image
from ..data.names import shuffle_key
from ..data.prepare import Input, prepare_and_judge
from ..data.prepare.find_scan import REMARKS
from ..recipe import Recipe
from ..runs.content import RunContent
from ..tasks.task import joined_labels
from .html_pages import thumbnail

_LONGEST_SIDE = 420


@dataclass(frozen=True)
class Preview:
    """One image before and after preparation."""

    image: str
    label: str
    remarks: Sequence[str]
    supplied: bytes  # JPEG
    prepared: bytes


def previews_of_run(content: RunContent) -> list[Preview]:
    """Six of a run's images. None with --pseudonymize: a scan is personal, and a screenshot may show a name."""
    if content.record.pseudonymized:
        return []
    return list(previews(content.scans.cases, content.record.findings, content.setup.recipe, 6))


def previews(cases: Sequence[Case], findings: Sequence[Finding], recipe: Recipe, count: int) -> Iterator[Preview]:
    """Up to `count` varied cases, before and after the recipe's preparation."""
    modality, size = recipe.inputs[0]
    spec = Input(modality, size, recipe.prepare)
    for case in _varied([case for case in cases if case.images], findings)[:count]:
        with suppress(Unreadable):  # it was moved since it was read
            picture = read_image(case.images.get(modality) or next(iter(case.images.values())))
            pixels, quality = prepare_and_judge(picture, spec)
            supplied, prepared = thumbnail(picture, _LONGEST_SIDE), thumbnail(pixels, _LONGEST_SIDE)
            yield Preview(case.id, joined_labels(case.labels), quality.remarks, supplied, prepared)


def _varied(cases: Sequence[Case], findings: Sequence[Finding]) -> list[Case]:
    """In turn, one of each kind that the audit remarked on, and one of each class."""
    remarked = {image: finding.kind for finding in findings if finding.kind in REMARKS for image in finding.images}
    kinds: dict[object, list[Case]] = {kind: [] for kind in REMARKS}
    for case in sorted(cases, key=lambda case: shuffle_key(case.id, 0)):
        kinds.setdefault(remarked.get(case.id, case.labels), []).append(case)
    return list(filter(None, chain.from_iterable(zip_longest(*kinds.values()))))
