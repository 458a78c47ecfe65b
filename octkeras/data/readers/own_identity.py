"""The patient, eye and visit that one path shows by itself, whatever other scans come with it.

`identity.py` tests each clue against a whole data set, which a few scans cannot bear out. Here only the plainest count.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ...support.grouping import grouped
from ..dataset import Case
from ..names import eye_named, folded
from .clues import FILE_NAMES, FOLDER_NAMES, PATHS, RANKS, CasePath, Token, path_of, paths_of, with_eyes
from .identity import LIKE_A_DATE
from .visits import own_visit

_ID = re.compile(r"[A-Za-z]{0,3}\d+")
_YEAR = re.compile(r"199\d|20[0-3]\d")
_COUNTED = r"(?<![^\W_])(?:image|img|picture|b?scan|slice|frame)s?[ _-]*"  # before a number that is nobody's
_LARGEST_RUNNING_NUMBER = 999  # up to here an id may start again in each folder
_SHORTEST_RUN = 3


def with_own_identities(cases: Sequence[Case]) -> list[Case]:
    """The cases, with what each one's own header and whole path say, and nothing that was inferred from the others."""
    return [_identified(path_of(_without_inferences(case))) for case in cases]


def with_missing_identities(cases: Sequence[Case]) -> list[Case]:
    """The cases, where those that got no patient from the data set have that of their own path.

    An id is not filled in if it may be two people's, or if it looks like a slice's number.
    """
    paths = paths_of(cases)
    found = [case for path in paths if not path.case.patient and (case := _identified(path)).patient]
    people = grouped({(case.patient, case.person) for case in found})
    folders = grouped(((posixpath.dirname(case.id), case.person), case) for case in found).values()
    plausible = (case for some in folders if not _count_slices(some) for case in some)
    sure = {case.id: case for case in plausible if len(people[case.patient]) == 1}
    return [sure.get(path.case.id) or _with_person(path) for path in paths]


def with_own_eyes(cases: Sequence[Case]) -> Sequence[Case]:
    """The cases; or, if none has a patient and an eye, with those of their own paths, where each id is one person's.

    A data set passes over a folder that holds all its scans, and that of one patient who is followed does.
    """
    if any(case.patient and case.eye for case in cases):
        return cases
    own = with_own_identities(cases)
    people = grouped({(case.patient, case.person) for case in own if case.patient})
    return own if all(len(persons) == 1 for persons in people.values()) else cases


def stated_id(case: Case) -> str | None:
    """A case's patient, less what a data set adds to the id beside another person who has it."""
    return case.patient and case.patient.removesuffix(f"-{case.person}")


def _with_person(path: CasePath) -> Case:
    """A data set takes one id for one patient. A worklist must still know where it may be two people's."""
    token = _patient(path) if path.case.origins.get("patient") in (FILE_NAMES, FOLDER_NAMES) else None
    person = _person(path, token) if token and token.text == path.case.patient else None
    return path.case if person is None else replace(path.case, person=person)


def _count_slices(cases: Sequence[Case]) -> bool:
    """Whether the ids of one eye's files in a folder are small, differ, and have few gaps or none."""
    eyes = grouped((case.eye, _number(str(case.patient))) for case in cases).values()
    runs = (own for own in eyes if len(set(own)) == len(own) >= _SHORTEST_RUN and min(own) <= _LARGEST_RUNNING_NUMBER)
    return any(max(own) - min(own) < 1.2 * len(own) for own in runs)


def _without_inferences(case: Case) -> Case:
    inferred = [
        fact for fact in ("patient", "eye", "visit") if case.origins.get(fact) in (FILE_NAMES, FOLDER_NAMES, PATHS)
    ]
    facts = {"patient": stated_id(case), **dict.fromkeys(inferred)}
    return replace(case, **facts, person=None if "patient" in inferred else case.person)  # type: ignore[arg-type]


def _identified(path: CasePath) -> Case:
    case = path.case
    if not case.patient and (token := _patient(path)):
        case = replace(case.with_facts(path.origin(token), patient=token.text), person=_person(path, token))
    [path] = with_eyes([path], "short" if case.patient else "plain")
    if not case.eye and path.eye:
        case = case.with_facts(path.origin(path.eye), eye=eye_named(path.eye.text))
    return case if case.visit else case.with_facts(PATHS, visit=own_visit(path.dated, bool(case.patient)))


def _person(path: CasePath, token: Token) -> str | None:
    """What else a path says of whose it is: the words beside the id, and the folders if that may count or be a date."""
    names = _names_before_the_eye(path)
    is_bare = token in names  # no word says that it is an id
    words = [folded(name.text) for name in names if is_bare and name.depth == token.depth and name != token]
    if _is_small(token) or (is_bare and (_YEAR.fullmatch(token.text) or LIKE_A_DATE.fullmatch(token.text))):
        above = (part.strip() for part in path.parts[: token.depth] if not (eye_named(part) or _is_a_visit(part)))
        return "/".join(filter(None, (*above, *words)))
    return "/".join(words) or None


def _patient(path: CasePath) -> Token | None:
    after_class = path.by("after-class")
    if after_class and after_class.before == "-" and not _is_a_visit(after_class.text):
        return after_class
    return (
        path.by("site-and-patient") or path.by("patient-word") or path.by("short-word-and-eye") or _before_the_eye(path)
    )


def _before_the_eye(path: CasePath) -> Token | None:
    """The one number in the nearest name before the eye. A folder named like a year is no patient's."""
    names = _names_before_the_eye(path)
    numbers = [token for token in names if token.depth == names[0].depth and not token.text.isalpha()]
    if len(numbers) != 1 or not _ID.fullmatch(numbers[0].text):
        return None
    if _is_small(numbers[0]) and sum(bool(_ID.fullmatch(token.text)) for token in names) > 1:
        return None  # `5150/7_OD` may be a patient's slice, or a study's patient
    return None if path.origin(numbers[0]) == FOLDER_NAMES and _YEAR.fullmatch(numbers[0].text) else numbers[0]


def _names_before_the_eye(path: CasePath) -> list[Token]:
    """The nearest first, but for visits and the numbers of slices."""
    found = filter(None, takewhile(bool, (path.by(f"before-eye-{rank}") for rank in RANKS)))
    return [
        token
        for token in found
        if not (_is_a_visit(token.text) or _is_a_visit(path.parts[token.depth]))
        and not (token.text.isdecimal() and re.search(rf"(?i){_COUNTED}{token.text}(?!\d)", path.parts[token.depth]))
    ]


def _number(name: str) -> int:
    return int(re.sub(r"\D", "", name))


def _is_small(token: Token) -> bool:
    return _number(token.text) <= _LARGEST_RUNNING_NUMBER


def _is_a_visit(name: str) -> bool:
    return own_visit(name, True) == name or (len(name) == 8 and bool(LIKE_A_DATE.fullmatch(name)))
