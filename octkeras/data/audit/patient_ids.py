"""The ids by which two images count as one patient's, within a data set and between two."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ..dataset import Case
from ..names import PATIENT_WORDS, SHORT_PATIENT_WORDS, eye_named, folded, loose_id, names_a_batch
from ..readers.clues import without_dates

_FIRST_NUMBER = re.compile(
    rf"(?<![^\W_])(?P<mark>(?:{PATIENT_WORDS}|{SHORT_PATIENT_WORDS})[ _#-]?(?=\d))?(?P<id>[^\W\d_]*\d[^\W_]*)",
    re.IGNORECASE,
)
_LONG_NUMBER = re.compile(r"[1-9]\d{4}")  # two data sets seldom share one by chance
_MOST_IMAGES, _LARGEST_SHARE = 12, 0.2  # a short number on more images than both is a site's or a class's


def stated_ids(case: Case) -> set[str]:
    """A case's patient, links and volume, each in the form that its usual spellings share."""
    ids = {loose_id(name) for name in (case.patient, *case.links) if name}
    return ids | {f"volume/{loose_id(case.volume)}"} if case.volume else ids


def possible_ids(cases: Sequence[Case]) -> list[set[str]]:
    """Each case's stated ids, and what in its path may be a patient's number.

    With one scan a patient, `1222_OD_3` could be a running number, and the readers claim no patient.
    Another data set's `1222_OD_4` must still be taken for the same person.
    """
    in_paths = [set(_ids_in_path(case)) for case in cases]
    counts = Counter(name for names in in_paths for name in names)
    most = max(_MOST_IMAGES, _LARGEST_SHARE * len(cases))

    def is_telling(name: str, case: Case) -> bool:
        return bool(_LONG_NUMBER.search(name)) or (not case.patient and counts[name] <= most)

    return [
        stated_ids(case) | {name for name in names if is_telling(name, case)}
        for case, names in zip(cases, in_paths, strict=True)
    ]


def _ids_in_path(case: Case) -> Iterator[str]:
    *folders, file = case.id.partition("#")[0].split("/")
    labels = set(map(folded, case.labels or ()))
    for folder in map(without_dates, folders[-3:]):
        if re.search(r"\d", folder) and folded(folder) not in labels and not names_a_batch(folder):
            yield loose_id(folder)
    stem = without_dates(file.rpartition(".")[0] or file)
    if match := _FIRST_NUMBER.search(stem):
        rest = re.findall(r"[^\W_]+", stem[match.end() :])
        has_slice_or_eye = any(eye_named(word) or re.search(r"\d", word) for word in rest)
        if has_slice_or_eye or match["mark"] or _LONG_NUMBER.search(match["id"]):
            yield loose_id(match["id"])
    for number in re.finditer(r"\d+(?=[\W_]+(?P<next>[^\W_]+))", stem):  # an id of several parts, as in `A-12_OD`
        if eye_named(number["next"]) or re.search(r"\d", number["next"]):
            yield loose_id(stem[: number.end()])
