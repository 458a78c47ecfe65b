"""Inferring which clues in paths to trust, each against the whole data set. Scans with no manifest need it too."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ...support.grouping import grouped
from ..dataset import Case
from ..names import eye_named, loose_id, names_a_batch
from .clues import DAY, MONTH, RANKS, YEAR, CasePath, Names, Token, paths_of, with_eyes, with_names

_FEWEST_PATIENTS = 6  # a short number with fewer values is more likely a site or a visit
_MOST_YEARS = 15
# One id can look like this by chance. Nearly all of a data set's cannot.
LIKE_A_DATE = re.compile(rf"(?:{YEAR}|\d\d){MONTH}{DAY}|(?:{DAY}{MONTH}|{MONTH}{DAY})(?:{YEAR}|\d\d)|{YEAR}{MONTH}")

_Found = list[tuple[CasePath, Token]]
_Kind = Literal["patient", "link"]
_Ids = dict[str, _Kind]


def with_identities(cases: Sequence[Case]) -> list[Case]:
    """The cases, with the patients, eyes and visits that their paths show. What a table or a header gave stays."""
    paths = paths_of(cases)
    return with_names(paths, infer_names(paths))


def infer_names(paths: Sequence[CasePath]) -> Names:
    """From paths to the clues that they bear out. Short forms of eyes need most paths, and both eyes."""
    eyes = [eye_named(path.eye.text) for path in paths if path.eye]
    names = Names(eyes="short" if 2 * len(eyes) > len(paths) and len(set(eyes)) > 1 else "plain")
    paths = with_eyes(paths, names.eyes)
    patients = {path.case.id: path.case.patient for path in paths}
    unnamed = [path for path in paths if not path.case.patient]
    for rule in (_after_class, _patient_word, _short_word, _before_eye, _long_number):
        for clue, kind in rule(unnamed).items():
            names.ids[clue] = kind
            found = {path.case.id: token.text for path, token in _found(clue, unnamed)}
            patients |= found if kind == "patient" else {}
            unnamed = [path for path in unnamed if path.case.id not in found]
    return replace(names, numbered_in_each_class=_count_from_one_in_each_class(paths, patients))


def _found(clue: str, paths: Sequence[CasePath]) -> _Found:
    return [(path, token) for path in paths if (token := path.by(clue))]


def _after_class(paths: Sequence[CasePath]) -> _Ids:
    found = _found("after-class", paths)
    as_kermany_writes = all(token.before == "-" for _, token in found)
    kind = _unless_dates(found) if as_kermany_writes or (_repeat(found) and _are_many(found)) else None
    return {"after-class": kind} if kind else {}


def _patient_word(paths: Sequence[CasePath]) -> _Ids:
    """It always counts. Where it has few values and another number follows, those are sites."""
    found = _found("patient-word", paths)
    of_sites = not _are_many(found) and _found("site-and-patient", paths)
    return {"site-and-patient" if of_sites else "patient-word": "patient"} if found else {}


def _short_word(paths: Sequence[CasePath]) -> _Ids:
    """It counts where several files share it, or else where an eye goes with it."""
    found = _found("short-word", paths)
    if len(found) > 2 * _FEWEST_PATIENTS and len(_texts(found)) < 3:
        return {}
    if 2 * len(found) > len(paths) and _repeat(found):
        return {"short-word": "patient"}
    return {"short-word-and-eye": "patient"} if any(path.eye for path, _ in found) else {}


def _before_eye(paths: Sequence[CasePath]) -> _Ids:
    """The first name that behaves as a patient's would. After another number, it may be only a part of the id."""
    after_a_number = False
    for clue in (f"before-eye-{rank}" for rank in RANKS):
        found = _found(clue, paths)
        if 2 * len(found) <= len(paths):
            break
        if not _count_files(found) and (kind := _unless_dates(found)):
            numbers = not all(map(str.isalpha, _texts(found)))
            if _are_many(found):
                return {clue: kind if numbers and not after_a_number else "link"}
            after_a_number |= numbers
    return {}


def _long_number(paths: Sequence[CasePath]) -> _Ids:
    for clue in (f"long-number-{rank}" for rank in RANKS):
        found = _found(clue, paths)
        if len(_texts(found)) >= _FEWEST_PATIENTS and _unless_dates(found):
            return {clue: "link"}
        paths = [path for path, _ in found]
    return {}


def _texts(found: _Found) -> set[str]:
    return {token.text for _, token in found}


def _are_many(found: _Found) -> bool:
    ids = _texts(found)
    return len(ids) >= _FEWEST_PATIENTS or (len(ids) > 1 and all(re.search(r"\d{4}", name) for name in ids))


def _repeat(found: _Found) -> bool:
    """Whether two files share an id. Otherwise it may as well be a running number."""
    return len(_texts(found)) < len({path.file for path, _ in found})


def _count_files(found: _Found) -> bool:
    """Whether these are running numbers: none repeats, or they start again in each folder and repeat in none."""
    folders = (tuple(path.file.split("/")[: token.depth - len(path.parts)]) for path, token in found)
    by_folder = grouped(zip(folders, found, strict=True))
    restarting = sum(
        any(text.lstrip("0") in ("", "1") for text in _texts(members))
        and bool(members[0][1].depth or not _repeat(members))
        and not (folder and names_a_batch(folder[-1]))
        for folder, members in by_folder.items()
    )
    return not _repeat(found) or (restarting > 1 and 2 * restarting > len(by_folder))


def _unless_dates(found: _Found) -> _Kind | None:
    """What the ids may be taken for. 2001, 2002 and so on are years if most of them have several diagnoses."""
    classes = grouped({(token.text, tuple(path.classes)) for path, token in found})
    like_dates = [bool(LIKE_A_DATE.fullmatch(name)) for name in classes if len(classes) > 2 or len(name) == 8]
    if not found or sum(like_dates) > 0.9 * len(like_dates):
        return None
    if len(classes) > _MOST_YEARS or not all(re.fullmatch(r"199\d|20[0-2]\d", name) for name in classes):
        return "patient"
    return None if 2 * sum(len(own) > 1 for own in classes.values()) > len(classes) else "link"


def _count_from_one_in_each_class(paths: Sequence[CasePath], patients: dict[str, str | None]) -> bool:
    if not all(patients.values()):
        return False
    ids = grouped({(path.diagnosis_folder, str(patients[path.case.id])) for path in paths})
    counted = (set(map(loose_id, own)) == set(map(str, range(1, len(own) + 1))) for own in ids.values())
    return None not in ids and len(ids) > 1 and min(map(len, ids.values())) > 2 and all(counted)
