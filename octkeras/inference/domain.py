"""A model's domain: the kinds of picture that it was trained on, and so gives a diagnosis for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..data.dataset import Case
from ..data.formats.images import read_image
from ..data.prepare.quality import Quality, quality_of
from ..support.threads import in_threads

_SAMPLE = 16  # pictures of each label
_MACULAR_DISEASE = re.compile(r"cnv|dme|drusen|amd|csr|macula", re.IGNORECASE)


@dataclass(frozen=True)
class Domain:
    """What was usual in the training pictures. For plain macular B-scans, both are empty."""

    other_kinds: tuple[str, ...] = ()
    flaws: tuple[str, ...] = ()


def domain_of(cases: Sequence[Case]) -> Domain:
    """The domain of training cases, which come in a random order.

    One label alone may be that of another kind, as "ungradable" is.
    """
    samples: dict[object, list[Case]] = {}
    for case in cases:
        if len(own := samples.setdefault(case.labels[:1] if case.labels else (), [])) < _SAMPLE:
            own.append(case)
    kinds: set[str] = set()
    flaws: Counter[str] = Counter()
    for own in samples.values():
        judged = list(qualities(own))
        counts = Counter(
            kind for case, each in zip(own, judged, strict=True) for kind in {case.other_kind, each.other_kind}
        )
        kinds |= {kind for kind, count in counts.items() if kind and count > max(len(own) / 4, 1)}
        flaws.update(flaw for each in judged for flaw in each.flaws)
    most = sum(map(len, samples.values())) / 2
    return Domain(tuple(sorted(kinds)), tuple(sorted(flaw for flaw, count in flaws.items() if count > most)))


def qualities(cases: Sequence[Case]) -> Iterator[Quality]:
    """The quality of each case's B-scan, for cases whose prepared pixels come from the cache."""
    return in_threads(lambda case: quality_of(read_image(case.images["oct"])), cases)


def judge(
    case: Case, quality: Quality, domain: Domain | None, classes: Sequence[str], far: bool
) -> tuple[bool, list[str]]:
    """Whether the model gives this picture a diagnosis, and the reasons for a person to look at it.

    `far` says that the picture as a whole is unlike the training data. An earlier run did not store its `domain`.
    """
    usual = domain or Domain()
    flaws = [flaw for flaw in quality.flaws if flaw not in usual.flaws]
    kind = case.other_kind or quality.other_kind
    if not kind or kind in usual.other_kinds:
        return True, flaws
    # With no domain, its pictures may have been photographs of these diseases, but no scans of the disc.
    by_its_classes = bool(case.other_kind) and any(map(_MACULAR_DISEASE.search, classes))
    macular = not domain.other_kinds if domain else by_its_classes
    if macular or far:
        return False, [f"no diagnosis: it is {kind}"]
    return True, [f"it is {kind}", *flaws]
