"""What all readers share: how people spell things, and the last step from cases to a data set."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...support.errors import UserError
from ...tasks.classes import Classes
from ...tasks.findings import Findings
from ..dataset import SYNTHETIC_MARKER, Case, Dataset, Omission, label_counts
from ..formats.slices import join_slices
from ..names import folded


def commonest_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Maps each text to the commonest one that differs from it only by letter case or spacing."""
    given = Counter(texts)
    counts: Counter[str] = Counter()
    for text, count in given.items():
        counts[" ".join(unicodedata.normalize("NFC", text).split())] += count
    chosen: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        chosen.setdefault(folded(text), text)
    return {text: chosen[folded(text)] for text in given}


def is_marked_synthetic(*folders: Path) -> bool:
    return any((folder / SYNTHETIC_MARKER).is_file() for folder in folders)


def assemble(
    source: Path, cases: Sequence[Case], omitted: Sequence[Omission], *, synthetic: bool, findings: Sequence[str] = ()
) -> Dataset:
    """Sort the cases, and merge spellings of classes and patients. `findings` are the classes of multi-label data."""
    omitted = list(omitted)
    cases = join_slices(cases, omitted)
    if not cases:
        raise UserError(f"'{source}' gives no usable image. {_why(omitted)}")
    spelled = commonest_spellings(label_counts(cases).elements())
    respelled = {
        labels: tuple(spelled[name] for name in labels) for labels in {case.labels for case in cases} if labels
    }
    cases = [replace(case, labels=respelled[case.labels]) if case.labels else case for case in cases]
    patients = commonest_spellings(case.patient or "" for case in cases)
    cases = [
        case if (own := patients[case.patient or ""] or None) == case.patient else replace(case, patient=own)
        for case in cases
    ]
    once = {(item.image, item.reason): item for item in reversed(omitted)}  # an image may have several rows
    return Dataset(
        source,
        sorted(cases, key=lambda case: case.id),
        task=Findings(tuple(sorted({*(spelled.get(name, name) for name in findings), *spelled.values()})))
        if findings
        else Classes(tuple(sorted(set(spelled.values())))),
        synthetic=synthetic,
        omitted=sorted(once.values(), key=lambda item: (item.image, item.reason)),
    )


def _why(omitted: Sequence[Omission]) -> str:
    examples = {item.reason: item for item in reversed(omitted)}
    counts = Counter(item.reason for item in omitted)
    reasons = (
        f"{n:,} {reason}, such as '{examples[reason].image}' ({examples[reason].detail})"
        for reason, n in counts.items()
    )
    return f"Left out: {'; '.join(reasons)}. Mend these, or check the path."
