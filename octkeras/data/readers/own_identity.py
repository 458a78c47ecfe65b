"""The patient, eye and visit that one path shows by itself, whatever other scans come with it.

`identity.py` tests each clue against a whole data set, which a few scans cannot bear out. Here only the plainest count.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ...support.grouping import grouped
from ..dataset import Case
from ..names import eye_named
from .clues import FILE_NAMES, FOLDER_NAMES, PATHS, RANKS, CasePath, Token, path_of, paths_of, with_eyes
from .identity import LIKE_A_DATE
from .visits import own_visit

_ID = re.compile(r"[A-Za-z]{0,3}\d+")
_YEAR = re.compile(r"199\d|20[0-3]\d")
_LARGEST_RUNNING_NUMBER = 999  # up to here an id may start again in each folder


def with_own_identities(cases: Sequence[Case]) -> list[Case]:
    """The cases, with what each one's own header and whole path say, and nothing that was inferred from the others."""
    return [_identified(path_of(_without_inferences(case))) for case in cases]


def with_missing_identities(cases: Sequence[Case]) -> list[Case]:
    """The cases, where those that got no patient from the data set have that of their own path."""
    found = {path.case.id: _identified(path) for path in paths_of(cases) if not path.case.patient}
    people = grouped({(case.patient, case.person) for case in found.values() if case.patient})
    sure = {name: case for name, case in found.items() if case.patient and len(people[case.patient]) == 1}
    return [sure.get(case.id, case) for case in cases]


def _without_inferences(case: Case) -> Case:
    inferred = [
        fact for fact in ("patient", "eye", "visit") if case.origins.get(fact) in (FILE_NAMES, FOLDER_NAMES, PATHS)
    ]
    patient = case.patient and case.patient.removesuffix(f"-{case.person}")  # added only beside another person
    return replace(case, **{"patient": patient, **dict.fromkeys(inferred)})  # type: ignore[arg-type]


def _identified(path: CasePath) -> Case:
    case = path.case
    if not case.patient and (token := _patient(path)):
        case = case.with_facts(path.origin(token), patient=token.text)
        if int(re.sub(r"\D", "", token.text)) <= _LARGEST_RUNNING_NUMBER:
            above = (part.strip() for part in path.parts[: token.depth] if not (eye_named(part) or _is_a_visit(part)))
            case = replace(case, person="/".join(filter(None, above)))
    [path] = with_eyes([path], "short" if case.patient else "plain")
    if not case.eye and path.eye:
        case = case.with_facts(path.origin(path.eye), eye=eye_named(path.eye.text))
    return case if case.visit else case.with_facts(PATHS, visit=own_visit(path.dated, bool(case.patient)))


def _patient(path: CasePath) -> Token | None:
    after_class = path.by("after-class")
    if after_class and after_class.before == "-" and not _is_a_visit(after_class.text):
        return after_class
    return (
        path.by("site-and-patient") or path.by("patient-word") or path.by("short-word-and-eye") or _before_the_eye(path)
    )


def _before_the_eye(path: CasePath) -> Token | None:
    """The one number in the nearest name before the eye. A folder named like a year is no patient's."""
    found = takewhile(bool, (path.by(f"before-eye-{rank}") for rank in RANKS))
    names = [
        token for token in found if token and not (_is_a_visit(token.text) or _is_a_visit(path.parts[token.depth]))
    ]
    numbers = [token for token in names if token.depth == names[0].depth and not token.text.isalpha()]
    if len(numbers) != 1 or not _ID.fullmatch(numbers[0].text):
        return None
    return None if path.origin(numbers[0]) == FOLDER_NAMES and _YEAR.fullmatch(numbers[0].text) else numbers[0]


def _is_a_visit(name: str) -> bool:
    return own_visit(name, True) == name or (len(name) == 8 and bool(LIKE_A_DATE.fullmatch(name)))
