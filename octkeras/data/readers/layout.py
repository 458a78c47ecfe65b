"""What a level of folders stands for: classes, cases, or only the way in which the scans were filed."""

import re
from collections.abc import Callable, Collection

from ..names import PATIENT_WORDS, SHORT_PATIENT_WORDS, eye_named, folded, is_filing_word, names_a_diagnosis, words_in

_MOST_NUMBERED_CLASSES = 12  # the ETDRS scale has about so many levels
_MOST_UNKNOWN_CLASSES = 20
_CASE_NAME = re.compile(rf"(?:{PATIENT_WORDS}|{SHORT_PATIENT_WORDS}|eye|vol|volume)[\W_]*(?:id)?[\W_]*\d.*")
_CLASS_WORDS = frozenset({"class", "label", "category", "grade", "stage", "level", "type"})


def are_cases(names: Collection[str]) -> bool:
    """Whether folders with these names each hold one patient, eye or visit."""
    if any(_CLASS_WORDS.intersection(words_in(name)) for name in names):
        return False
    if _most(names, lambda name: _CASE_NAME.fullmatch(folded(name))):
        return True
    if len(names) > 2 and _most(names, lambda name: re.search(r"\d{3}", name)):
        return not _most(names, names_a_diagnosis) or _share_their_words(names)
    if len(names) > _MOST_NUMBERED_CLASSES and _most(names, lambda name: re.search(r"\d", name)):
        return _share_their_words(names) or not any(map(names_a_diagnosis, names))
    return len(names) > _MOST_UNKNOWN_CLASSES and not any(map(names_a_diagnosis, names))


def only_file_scans(names: Collection[str]) -> bool:
    """Whether these folders are batches, sites, visits, eyes and the like."""
    return not any(map(names_a_diagnosis, names)) and all(map(_is_filing_name, names))


def are_diagnoses(names: Collection[str]) -> bool:
    return any(map(names_a_diagnosis, names)) and not are_cases(names)


def _is_filing_name(name: str) -> bool:
    return bool(eye_named(name) or re.fullmatch(r"(19|20)\d\d", name) or any(map(is_filing_word, words_in(name))))


def _share_their_words(names: Collection[str]) -> bool:
    """As `AMD1`, `AMD2` and `AMD3` do."""
    return 2 * len({tuple(words_in(name)) for name in names}) <= len(names)


def _most(names: Collection[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(bool(test(name)) for name in names) > len(names)
