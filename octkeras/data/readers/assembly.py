"""What all readers share: how people spell things, and the last step from cases to a data set."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...support.errors import UserError
from ...tasks.classes import Classes
from ...tasks.findings import Findings
from ...tasks.task import LABEL_SEPARATOR
from ..dataset import SYNTHETIC_MARKER, Case, Dataset, Omission, label_counts
from ..formats.slices import join_slices
from ..names import folded
from .grouping import grouped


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


def is_marked_synthetic(folders: Iterable[Path]) -> bool:
    return any((folder / SYNTHETIC_MARKER).is_file() for folder in folders)


def assemble(source: Path, cases: Sequence[Case], omitted: list[Omission], findings: Sequence[str]) -> Dataset:
    """From cases to a data set: sorted, and with one spelling of each class and patient."""
    if not (cases := join_slices(cases, omitted)):
        raise UserError(f"'{source}' gives no usable image. {_why(omitted)}")
    if piped := next((name for name in findings if LABEL_SEPARATOR in name), None):
        raise UserError(f"The finding '{piped}' has a | in its name, which joins findings in our tables. Rename it.")
    classes = commonest_spellings(label_counts(cases).elements())
    patients = commonest_spellings(case.patient or "" for case in cases)

    def respelled(case: Case) -> Case:
        labels, patient = case.labels and tuple(map(classes.__getitem__, case.labels)), patients[case.patient or ""]
        return replace(case, labels=labels, patient=patient or None)

    names = tuple(sorted({*classes.values(), *(classes.get(name, name) for name in findings)}))
    once = {(item.image, item.reason): item for item in reversed(omitted)}  # an image may have several rows
    cases, task = sorted(map(respelled, cases), key=lambda case: case.id), (Findings if findings else Classes)(names)
    return Dataset(source, cases, task, omitted=[once[key] for key in sorted(once)])


def _why(omitted: Sequence[Omission]) -> str:
    groups = grouped((item.reason, item) for item in omitted)
    reasons = (f"{len(own):,} {reason}, such as '{own[0].image}' ({own[0].detail})" for reason, own in groups.items())
    return f"Left out: {'; '.join(reasons)}. Mend these, or check the path."
