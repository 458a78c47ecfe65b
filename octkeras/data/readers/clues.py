"""Patients, eyes and visits from paths, by the clues that a manifest's `names` lists."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from ..dataset import Case, Origin
from ..names import (
    PATIENT_WORDS,
    SHORT_PATIENT_WORDS,
    eye_named,
    folded,
    is_filing_word,
    names_a_diagnosis,
    split_named,
    words_in,
)
from .visits import visits_in_paths

FILE_NAMES, FOLDER_NAMES = Origin("file names"), Origin("folder names")
FOLDERS_IN_A_TABLE = Origin("the folders that a table names")
PATHS = Origin("the names of folders and files")

YEAR, MONTH, DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TIME = r"[ _T-]?(?:[01]\d|2[0-3])[-_.:]?[0-5]\d[-_.:]?[0-5]\d"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?<![^\W_])(?:{YEAR}([-_.])(?:0?[1-9]|1[0-2])\1[0-3]?\d|[0-3]?\d([-_.])[0-3]?\d\2{YEAR}"
    rf"|\d\d([-.])(?:{MONTH}\3\d\d|{DAY}\3\d\d)"
    rf"|[0-3]?\d[-_ ]?{_MONTH_NAME}[-_ ]?{YEAR}|{YEAR}{MONTH}{DAY}(?={_TIME}))(?:{_TIME})?(?!\d)",
    re.IGNORECASE,
)
_AFTER_CLASS = re.compile(r"(?P<label>.+?)([-_])(?P<id>\d+)\2\d+")
_PATIENT_WORD = re.compile(
    rf"(?<![^\W_])(?:{PATIENT_WORDS})[ _#-]*(?:id|no|nr)?[ _#.-]*([a-z]{{0,3}}\d+)(?![^\W_])", re.IGNORECASE
)
_SHORT_WORD = re.compile(rf"(?<![^\W_])((?:{SHORT_PATIENT_WORDS})[ _-]?\d+)(?![^\W_])", re.IGNORECASE)
_LONG_NUMBER = re.compile(r"(?<![^\W_])(([A-Za-z]{0,3})0*[1-9]\d{4,})(?![^\W_])")
_GLUED_EYE = re.compile(r"(?<=\d)(OD|OS|OI|[RL]E?)(?![^\W\d_])")
_WORD = re.compile(r"([^\W_]+)")
_KERMANY_CLASSES = ("cnv", "dme", "drusen", "normal")
_PLAIN_EYES = ("od", "os", "right", "left", "righteye", "lefteye")
RANKS = range(1, 10)  # of the names before an eye, and of long numbers


@dataclass(frozen=True)
class Names:
    """Which clues in paths to trust: a part of the manifest, and a dataclass as exported folders lack pydantic."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 (pydantic reads it)
    ids: dict[str, Literal["patient", "link"]] = field(default_factory=dict)  # by clue; the first that fits counts
    eyes: Literal["plain", "short", "none"] = "plain"  # `OD` and `left` are plain; `short` adds `L`, `OI` and the like
    visits: bool = True
    numbered_in_each_class: bool = False  # CNV's patient 1 is not DME's


class Token(NamedTuple):
    """A piece of a path, and the text around it in its folder's or file's name."""

    text: str
    depth: int
    before: str = ""
    after: str = ""


@dataclass(slots=True)
class CasePath:
    """A case's path, less its suffix, its class folder, and any folder that holds all the cases."""

    case: Case
    dated: str
    parts: list[str]  # folders, and last the file, without their dates
    eye: Token | None  # None if it names both
    found: dict[str, Token | None] = field(default_factory=dict)  # by clue, so that each is tried once

    def by(self, clue: str) -> Token | None:
        """From a clue's name to the id that it finds in this path, or None."""
        if clue not in self.found:
            self.found[clue] = CLUES[clue](self)
        return self.found[clue]

    @property
    def file(self) -> str:
        return self.case.id.partition("#")[0]

    @property
    def classes(self) -> Sequence[str]:
        return self.case.labels or self.file.split("/")[-2:-1]

    @property
    def diagnosis_folder(self) -> str | None:
        return next(filter(_is_diagnosis, self.case.id.split("/")[:-1]), None)

    def tokens(self, pattern: re.Pattern[str]) -> Iterator[Token]:
        """Each match's first group, from the top folder down."""
        for depth, part in enumerate(self.parts):
            for match in pattern.finditer(part):
                yield Token(match[1], depth, part[: match.start()], part[match.end() :])

    def origin(self, token: Token) -> Origin:
        """From a token to whether it lay in a file's name or a folder's."""
        return FILE_NAMES if token.depth == len(self.parts) - 1 else FOLDER_NAMES


def paths_of(cases: Sequence[Case]) -> list[CasePath]:
    """The path of each case, less the folders that hold them all."""
    holding = Counter(folder for case in cases for folder in set(case.id.partition("#")[0].split("/")[:-1]))
    common = {folder for folder, count in holding.items() if count == len(cases)}
    return [path_of(case, common) for case in cases]


def path_of(case: Case, ignored: Collection[str] = ()) -> CasePath:
    """A case's path without the `ignored` folders, with its eye in any form."""
    *folders, file = case.id.partition("#")[0].split("/")
    labels = set(map(folded, case.labels or ()))
    folders = [folder for folder in folders if folder not in ignored and folded(folder) not in labels]
    dated = [*folders, file.rpartition(".")[0] or file]
    parts = list(map(without_dates, dated))
    eyes = [token for depth, part in enumerate(parts) for token in _eyes_in(part, depth)]
    eyes = [token for token in eyes if token.text.lower() in _PLAIN_EYES] or eyes
    eye = eyes[0] if len({eye_named(token.text) for token in eyes}) == 1 else None
    return CasePath(case, "/".join(dated), parts, eye)


def with_eyes(paths: Sequence[CasePath], eyes: str) -> Sequence[CasePath]:
    """The paths, with only the eyes that `Names.eyes` allows."""
    if eyes == "short":
        return paths
    allowed = _PLAIN_EYES if eyes == "plain" else ()
    return [
        replace(path, eye=None, found={}) if path.eye and path.eye.text.lower() not in allowed else path
        for path in paths
    ]


def with_names(paths: Sequence[CasePath], names: Names) -> list[Case]:
    """The paths' cases, with the facts that `names` finds there. What a table or a header gave stays."""
    cases = [_with_id_and_eye(path, names) for path in with_eyes(paths, names.eyes)]
    if not names.visits:
        return cases
    owners = [case.patient or next(iter(case.links), None) for case in cases]
    visits = visits_in_paths([path.dated for path in paths], owners)
    pairs = zip(cases, visits, strict=True)
    return [case.with_facts(PATHS, visit=own) if own and not case.visit else case for case, own in pairs]


def _with_id_and_eye(path: CasePath, names: Names) -> Case:
    case = path.case
    if not case.eye and path.eye:
        case = case.with_facts(path.origin(path.eye), eye=eye_named(path.eye.text))
    for clue, kind in () if case.patient else names.ids.items():
        if token := path.by(clue):
            if kind == "link" or token.text.isalpha():  # several people may have one surname
                return replace(case, links=(*case.links, token.text))
            case = case.with_facts(path.origin(token), patient=token.text)
            break
    if names.numbered_in_each_class and case.patient and path.diagnosis_folder:
        return replace(case, patient=f"{path.diagnosis_folder} {case.patient}", links=(*case.links, case.patient))
    return case


@lru_cache(maxsize=1024)
def without_dates(part: str) -> str:
    """A name with blanks for its dates, and with an eye set apart from the number before it."""
    return _DATE.sub(" ", _GLUED_EYE.sub(r"_\1_", part))


_is_diagnosis = lru_cache(maxsize=1024)(names_a_diagnosis)


@lru_cache(maxsize=1024)
def _eyes_in(part: str, depth: int) -> list[Token]:
    return [Token(word, depth) for word in _WORD.findall(part) if word.isalpha() and eye_named(word)]


def _after_class(path: CasePath) -> Token | None:
    """`CNV-1016042-3`. The id stands alone, since one patient can appear under several classes."""
    match = _AFTER_CLASS.match(path.parts[-1])
    if match and folded(match["label"]) in (*_KERMANY_CLASSES, *map(folded, path.classes)):
        return Token(match["id"], len(path.parts) - 1, match[2])
    return None


def _site_and_patient(path: CasePath) -> Token | None:
    """`subject_01-007`, where the first number alone is a site's."""
    token = next(path.tokens(_PATIENT_WORD), None)
    number = token and re.match(r"-\d{3,}", token.after)
    return token._replace(text=token.text + number[0]) if token and number else None


def _short_word(path: CasePath) -> Token | None:
    """`P012`. In `0012_p2` it is a page or a position."""
    token = next(path.tokens(_SHORT_WORD), None)
    return None if not token or re.search(r"\d", token.before) or any(path.tokens(_PATIENT_WORD)) else token


def _before_eye(rank: int, path: CasePath) -> Token | None:
    """`1222_OD_3` or `1222/OD/3`: the name of this rank, in the eye's part of the path and then above it."""
    if not path.eye:
        return None
    labels = {word for label in path.case.labels or () for word in words_in(label)}
    names = []
    for depth in range(path.eye.depth, -1, -1):
        words = _WORD.findall(path.parts[depth])
        words = words[: words.index(path.eye.text)] if depth == path.eye.depth else words
        for previous, word in zip(("", *words), words, strict=False):
            counts_something_else = is_filing_word(previous) and word.isdigit() and len(word) < 3
            is_class = word.isalpha() and (folded(word) in labels or _is_diagnosis(word))
            is_filing = is_filing_word(word.rstrip("0123456789")) or split_named(word)
            if not (counts_something_else or is_class or is_filing):
                names.append(Token(word, depth))
    return next(iter(names[rank - 1 :]), None)


def _long_number(rank: int, path: CasePath) -> Token | None:
    """`1237000_21017_0_0` or `Edema-1102486-2`: of the long numbers that do not end the path, the one of this rank."""
    inner = (token for token in path.tokens(_LONG_NUMBER) if token.after.strip() or token.depth < len(path.parts) - 1)
    numbers = [token for token in inner if not is_filing_word(token.text.rstrip("0123456789"))]
    return next(iter(numbers[rank - 1 :]), None)


CLUES: dict[str, Callable[[CasePath], Token | None]] = {
    "after-class": _after_class,
    "patient-word": lambda path: next(path.tokens(_PATIENT_WORD), None),
    "site-and-patient": _site_and_patient,
    "short-word": _short_word,
    "short-word-and-eye": lambda path: path.eye and _short_word(path),
    **{f"before-eye-{rank}": partial(_before_eye, rank) for rank in RANKS},
    **{f"long-number-{rank}": partial(_long_number, rank) for rank in RANKS},
}
