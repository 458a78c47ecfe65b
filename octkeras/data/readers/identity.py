"""Patients, eyes and visits from the names of files and folders. Each reading is checked against the whole data set."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ..dataset import Case, Origin
from ..names import (
    PATIENT_WORDS,
    SHORT_PATIENT_WORDS,
    eye_named,
    folded,
    is_filing_word,
    loose_id,
    names_a_batch,
    names_a_diagnosis,
    split_named,
    words_in,
)
from .visits import visits_in_paths

FILE_NAMES, FOLDER_NAMES = Origin("file names"), Origin("folder names")
FOLDERS_IN_A_TABLE = Origin("the folders that a table names")
_PATHS = Origin("the names of folders and files")
_FEWEST_PATIENTS = 6  # a short number with fewer values is more likely a site or a visit
_MOST_YEARS = 15

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TIME = r"[ _T-]?(?:[01]\d|2[0-3])[-_.:]?[0-5]\d[-_.:]?[0-5]\d"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PLAIN_DATE = re.compile(
    rf"(?<![^\W_])(?:{_YEAR}([-_.])(?:0?[1-9]|1[0-2])\1[0-3]?\d|[0-3]?\d([-_.])[0-3]?\d\2{_YEAR}"
    rf"|\d\d([-.])(?:{_MONTH}\3\d\d|{_DAY}\3\d\d)"
    rf"|[0-3]?\d[-_ ]?{_MONTH_NAME}[-_ ]?{_YEAR}|{_YEAR}{_MONTH}{_DAY}(?={_TIME}))(?:{_TIME})?(?!\d)",
    re.IGNORECASE,
)
# One id can look like this by chance. Nearly all of a data set's cannot.
_LIKE_A_DATE = re.compile(
    rf"(?:{_YEAR}|\d\d){_MONTH}{_DAY}|(?:{_DAY}{_MONTH}|{_MONTH}{_DAY})(?:{_YEAR}|\d\d)|{_YEAR}{_MONTH}"
)
_CLASS_PATIENT_NUMBER = re.compile(r"(?P<label>.+?)(?P<separator>[-_])(?P<id>\d+)\2\d+")
_KERMANY_CLASSES = ("cnv", "dme", "drusen", "normal")
_MARKED_ID = re.compile(
    rf"(?<![^\W_])(?:(?P<sure>{PATIENT_WORDS})[ _#-]*(?:id|no|nr)?[ _#.-]*(?P<id>[a-z]{{0,3}}\d+)"
    rf"|(?P<short>(?:{SHORT_PATIENT_WORDS})[ _-]?\d+))(?![^\W_])",
    re.IGNORECASE,
)
_LONG_NUMBER = re.compile(r"(?<![^\W_])(?P<letters>[A-Za-z]{0,3})0*[1-9]\d{4,}(?![^\W_])")
_GLUED_EYE = re.compile(r"(?<=\d)(OD|OS|OI|[RL]E?)(?![^\W\d_])")
_UNMISTAKABLE_EYES = ("od", "os", "right", "left", "righteye", "lefteye")


@dataclass(frozen=True, slots=True)
class _Path:
    """A case's path without its class folder, its suffix and its dates."""

    case: Case
    parts: tuple[str, ...]  # folders, and last the file
    whole: str  # the same, with the dates

    @property
    def file(self) -> str:
        return self.case.id.partition("#")[0]

    def origin(self, depth: int) -> Origin:
        return FILE_NAMES if depth == len(self.parts) - 1 else FOLDER_NAMES


@dataclass(frozen=True, slots=True)
class _Found:
    """What one path says, and in which of its parts."""

    path: _Path
    depth: int
    text: str
    sure: bool = True  # else it only keeps cases together


def with_identities(cases: Sequence[Case]) -> list[Case]:
    """The cases, with the patients, eyes and visits that their paths show. What a table or a header gave stays."""
    paths = _paths(cases)
    eyes = _eyes(paths)
    patients: dict[str, _Found] = {}
    for rule in (_after_the_class, _marked, _before_the_eye, _long_number):
        unnamed = [path for path in paths if not path.case.patient and path.case.id not in patients]
        patients |= {found.path.case.id: found for found in rule(unnamed, eyes)}
    result = []
    for case in cases:
        if (patient := patients.get(case.id)) and patient.sure:
            case = case.with_facts(patient.path.origin(patient.depth), patient=patient.text)
        elif patient:
            case = replace(case, links=(*case.links, patient.text))
        if not case.eye and (eye := eyes.get(case.id)):
            case = case.with_facts(eye.path.origin(eye.depth), eye=eye_named(eye.text))
        result.append(case)
    return _with_visits(_told_apart_by_class(result), paths)


def _with_visits(cases: list[Case], paths: Sequence[_Path]) -> list[Case]:
    owners = [case.patient or next(iter(case.links), None) for case in cases]
    visits = visits_in_paths([path.whole for path in paths], owners)
    return [
        case.with_facts(_PATHS, visit=visit) if visit and not case.visit else case
        for case, visit in zip(cases, visits, strict=True)
    ]


def _told_apart_by_class(cases: list[Case]) -> list[Case]:
    """Where each diagnosis's folder numbers its patients 1, 2, 3, equal numbers are other people. They stay linked."""
    folders = [next(filter(_is_diagnosis, case.id.split("/")[:-1]), None) for case in cases]
    numbers = defaultdict(set)
    for folder, case in zip(folders, cases, strict=True):
        numbers[folder].add(case.patient)
    counted_from_one = (
        {loose_id(name or "") for name in own} == set(map(str, range(1, len(own) + 1))) for own in numbers.values()
    )
    if None in numbers or len(numbers) < 2 or min(map(len, numbers.values())) < 3 or not all(counted_from_one):
        return cases
    return [
        replace(case, patient=f"{folder} {case.patient}", links=(*case.links, str(case.patient)))
        for folder, case in zip(folders, cases, strict=True)
    ]


_is_diagnosis = lru_cache(maxsize=1024)(names_a_diagnosis)


def _paths(cases: Sequence[Case]) -> list[_Path]:
    """A folder that holds all the cases tells none from another, so it is dropped too."""
    split = [case.id.partition("#")[0].split("/") for case in cases]
    holding = Counter(folder for parts in split for folder in set(parts[:-1]))
    paths = []
    for case, (*folders, file) in zip(cases, split, strict=True):
        labels = set(map(folded, case.labels or ()))
        folders = [folder for folder in folders if holding[folder] < len(cases) and folded(folder) not in labels]
        stem = file.rpartition(".")[0] or file
        paths.append(_Path(case, tuple(map(without_dates, (*folders, stem))), "/".join([*folders, stem])))
    return paths


@lru_cache(maxsize=1024)
def without_dates(part: str) -> str:
    return _PLAIN_DATE.sub(" ", _GLUED_EYE.sub(r"_\1_", part))


@lru_cache(maxsize=1024)
def _tokens(part: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", part))


def _eyes(paths: Sequence[_Path]) -> dict[str, _Found]:
    """By case. A short form such as `L` counts only if most paths name an eye, and both eyes occur."""
    found = []
    for path in paths:
        named = [
            _Found(path, depth, token)
            for depth, part in enumerate(path.parts)
            for token in _tokens(part)
            if token.isalpha() and eye_named(token)
        ]
        named = [each for each in named if each.text.lower() in _UNMISTAKABLE_EYES] or named
        if len({eye_named(each.text) for each in named}) == 1:
            found.append(named[0])
    if 2 * len(found) <= len(paths) or len({eye_named(each.text) for each in found}) < 2:
        found = [each for each in found if each.text.lower() in _UNMISTAKABLE_EYES]
    return {each.path.case.id: each for each in found}


def _after_the_class(paths: Sequence[_Path], eyes: dict[str, _Found]) -> list[_Found]:
    """`CNV-1016042-3`. The id stands alone, since one patient can appear under several classes."""
    found, hyphens = [], True
    for path in paths:
        match = _CLASS_PATIENT_NUMBER.match(path.parts[-1])
        if match and folded(match["label"]) in (*_KERMANY_CLASSES, *map(folded, _class_names(path))):
            found.append(_Found(path, len(path.parts) - 1, match["id"]))
            hyphens = hyphens and match["separator"] == "-"
    if not hyphens and not (_repeat(found) and _are_many(found)):
        return []
    return _unless_dates(found)


def _class_names(path: _Path) -> Sequence[str]:
    return path.case.labels or path.file.split("/")[-2:-1]


def _marked(paths: Sequence[_Path], eyes: dict[str, _Found]) -> list[_Found]:
    """`patient 12`; or `P012` and the like, where an eye goes with it or several files share it."""
    sure, short = [], []
    for path in paths:
        matches = [(depth, match) for depth, part in enumerate(path.parts) for match in _MARKED_ID.finditer(part)]
        if spelled_out := [
            _Found(path, depth, match["id"], sure=not re.match(r"-\d{3}", match.string[match.end() :]))  # site-patient
            for depth, match in matches
            if match["sure"]
        ]:
            sure.append(spelled_out[0])
        elif matches:
            depth, match = matches[0]
            if not re.search(r"\d", path.parts[depth][: match.start()]):  # in `0012_p2`, it is a page or a position
                short.append(_Found(path, depth, match["short"]))
    if _are_many(sure):
        sure = [replace(each, sure=True) for each in sure]
    elif not all(each.sure for each in sure):
        sure = []
    if len(short) > 2 * _FEWEST_PATIENTS and len({each.text for each in short}) < 3:
        return sure
    if 2 * len(short) <= len(paths) - len(sure) or not _repeat(short):
        short = [each for each in short if each.path.case.id in eyes]
    return sure + short


def _before_the_eye(paths: Sequence[_Path], eyes: dict[str, _Found]) -> list[_Found]:
    """`1222_OD_3` or `1222/OD/3`: the first name before the eye that behaves as a patient's would."""
    candidates = defaultdict(list)
    for path in paths:
        if eye := eyes.get(path.case.id):
            for rank, name in enumerate(_names_before(eye)):
                candidates[rank].append(name)
    unexplained = False  # then the name may be only a part of the id, as after a site's number
    for found in candidates.values():
        if 2 * len(found) <= len(paths) or _count_files(found) or not (found := _unless_dates(found)):
            continue
        if _are_many(found):
            return [replace(each, sure=each.sure and not unexplained and not each.text.isalpha()) for each in found]
        unexplained = unexplained or not all(each.text.isalpha() for each in found)
    return []


def _long_number(paths: Sequence[_Path], eyes: dict[str, _Found]) -> list[_Found]:
    """`1237000_21017_0_0` or `Edema-1102486-2`: the first long number that differs among paths, and ends none."""
    candidates = defaultdict(list)
    for path in paths:
        whole = "/".join(path.parts).rstrip()
        numbers = (each for each in _LONG_NUMBER.finditer(whole) if not is_filing_word(each["letters"]))
        for rank, match in enumerate(each for each in numbers if each.end() < len(whole)):
            candidates[rank].append(_Found(path, whole.count("/", 0, match.start()), match[0], sure=False))
    many = (found for found in candidates.values() if len({each.text for each in found}) >= _FEWEST_PATIENTS)
    return next(filter(None, map(_unless_dates, many)), [])


def _names_before(eye: _Found) -> Iterable[_Found]:
    """In the eye's part of the path, and then in each folder above it."""
    path = eye.path
    labels = {word for label in path.case.labels or () for word in words_in(label)}
    for depth in range(eye.depth, -1, -1):
        tokens = _tokens(path.parts[depth])
        if depth == eye.depth:
            tokens = tokens[: tokens.index(eye.text)]
        for previous, token in zip(("", *tokens), tokens, strict=False):
            counts_something_else = is_filing_word(previous) and token.isdigit() and len(token) < 3
            is_class = token.isalpha() and (folded(token) in labels or _is_diagnosis(token))
            if not (
                counts_something_else or is_class or is_filing_word(token.rstrip("0123456789")) or split_named(token)
            ):
                yield _Found(path, depth, token)


def _are_many(found: Sequence[_Found]) -> bool:
    ids = {each.text for each in found}
    return len(ids) >= _FEWEST_PATIENTS or (len(ids) > 1 and all(re.search(r"\d{4}", name) for name in ids))


def _repeat(found: Sequence[_Found]) -> bool:
    """An id that no two files share may as well be a running number."""
    return len({each.text for each in found}) < len({each.path.file for each in found})


def _count_files(found: Sequence[_Found]) -> bool:
    """Whether these are running numbers: none repeats, or they start again in each folder and repeat in none."""
    by_folder = defaultdict(list)
    for each in found:
        by_folder[tuple(each.path.file.split("/")[: each.depth - len(each.path.parts)])].append(each)
    restarting = [
        folder
        for folder, members in by_folder.items()
        if any(each.text.lstrip("0") in ("", "1") for each in members)
        and (members[0].depth or not _repeat(members))
        and not (folder and names_a_batch(folder[-1]))
    ]
    return not _repeat(found) or (len(restarting) > 1 and 2 * len(restarting) > len(by_folder))


def _unless_dates(found: list[_Found]) -> list[_Found]:
    """Patients may be numbered 2001, 2002 and so on. But a patient seldom has several diagnoses, and a year has."""
    classes = defaultdict(set)
    for each in found:
        classes[each.text].add(tuple(_class_names(each.path)))
    like_dates = [bool(_LIKE_A_DATE.fullmatch(name)) for name in classes if len(classes) > 2 or len(name) == 8]
    if sum(like_dates) > 0.9 * len(like_dates):
        return []
    if len(classes) > _MOST_YEARS or not all(re.fullmatch(r"199\d|20[0-2]\d", name) for name in classes):
        return found
    mixed = 2 * sum(len(own) > 1 for own in classes.values()) > len(classes)
    return [] if mixed else [replace(each, sure=False) for each in found]
