"""What a level of folders stands for: classes, cases, or only the way in which the scans were filed."""

import re
from collections.abc import Collection

from ..names import PATIENT_WORDS, SHORT_PATIENT_WORDS, folded, names_a_batch, names_a_diagnosis, words_in

_MOST_UNKNOWN_CLASSES = 8  # of which none names a diagnosis or a grade
_CASE_NAME = re.compile(
    rf"(?<![^\W_])(?:{PATIENT_WORDS}|{SHORT_PATIENT_WORDS}|eye|vol|volume)[\W_]*(?:id)?[\W_]*\d|^\d{{3,}}$"
)
_CLASS_WORDS = frozenset({"class", "label", "category", "grade", "stage", "level", "type"})


def are_cases(names: Collection[str]) -> bool:
    """Whether folders with these names each hold one patient, eye or visit."""
    if any(_CLASS_WORDS.intersection(words_in(name)) for name in names):
        return False
    if 2 * sum(bool(_CASE_NAME.search(folded(name))) for name in names) > len(names):
        return True
    differ_by_number = 2 * len({tuple(words_in(name)) for name in names}) <= len(names)  # AMD1, AMD2, AMD3
    return len(names) > _MOST_UNKNOWN_CLASSES and (differ_by_number or not any(map(names_a_diagnosis, names)))


def are_batches(names: Collection[str]) -> bool:
    """Whether these folders are sites, visits, eyes and the like."""
    return not any(map(names_a_diagnosis, names)) and all(map(names_a_batch, names))


def are_diagnoses(names: Collection[str]) -> bool:
    return any(map(names_a_diagnosis, names)) and not are_cases(names)
