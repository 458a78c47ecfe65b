"""Find things other than the retina that give a label away, such as the image size or the order of patient ids."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from ...support.wording import listed
from ..dataset import Case, Dataset, ImageRef
from ..names import shuffle_key
from .survey import Traits

MIN_SKILL = 0.5  # of the way from chance to perfect: a balanced accuracy of 75%
FALSE_ALARMS = 0.01  # the chance of any alarm on clean data
PERMUTATIONS = 5000
MAX_PATIENTS = 300  # a side; more would cost time and tell nothing new

_SEEN = "A model can learn this in place of the disease, and then fail on scans from elsewhere."
_SOURCE = "The classes may come from different periods, devices or sites, which a model can learn in place of disease."


class Clue(NamedTuple):
    """One property of the patients' images that may give their label away."""

    name: str
    values: Sequence[object]  # one for each patient; None where unknown
    ordered: bool  # a rule may then be a range of values, and otherwise any set of them
    risk: str = _SEEN


def find_shortcuts(dataset: Dataset, groups: Mapping[str, str], traits: Mapping[ImageRef, Traits]) -> list[str]:
    """From a data set to a message for each shortcut."""
    cases = one_case_each(dataset, groups)
    return shortcuts_among(dataset, cases, _clues(dataset, cases, traits)) if cases else []


def one_case_each(dataset: Dataset, groups: Mapping[str, str]) -> list[Case]:
    """One image stands for a patient, however many they have."""
    shuffled = sorted(dataset.cases, key=lambda case: shuffle_key(case.id, 0))
    return list({groups[case.id]: case for case in shuffled}.values())


def shortcuts_among(
    dataset: Dataset, cases: Sequence[Case], given: Iterable[Clue], least: float = MIN_SKILL
) -> list[str]:
    """A message for each of the clues whose skill at these cases' labels is at `least` so high."""
    strata = dataset.task.strata(dataset.targets(cases))
    clues = [clue for clue in given if len(set(clue.values) - {None}) > 1]
    scores: dict[tuple[str, str], dict[str, float]] = {}
    for clue in clues:
        known = np.array([value is not None for value in clue.values])
        codes = np.unique(np.array([value for value in clue.values if value is not None]), return_inverse=True)[1]
        for name, column in strata.items():
            skill = _skill(codes, column[known], clue.ordered, FALSE_ALARMS / (len(clues) * len(strata)))
            if skill >= least:
                best = scores.setdefault((clue.name, clue.risk), {})
                best[name] = max(skill, best.get(name, 0))
    return [
        f"The {name} alone gives away {_given_away(dataset, best)}: a rule on it is right "
        f"for up to {(1 + max(best.values())) / 2:.0%} of patients, where guessing gets 50% (balanced accuracy). {risk}"
        for (name, risk), best in scores.items()
    ]


def _given_away(dataset: Dataset, skills: Mapping[str, float]) -> str:
    if dataset.task.is_binary:
        return "the class"
    noun = dataset.task.wording.noun if len(skills) == 1 else dataset.task.wording.plural
    return f"the {noun} {listed(sorted(skills, key=lambda name: -skills[name]))}"


def _clues(dataset: Dataset, cases: Sequence[Case], traits: Mapping[ImageRef, Traits]) -> Iterator[Clue]:
    for modality in dataset.modalities:
        refs = [case.images[modality] for case in cases]
        found = [traits[ref] for ref in refs]
        noun = "fundus photograph" if modality == "fundus" else "image"
        yield Clue(f"{noun} size", [f"{t.width}x{t.height}" for t in found], False)
        yield Clue(f"{noun} size", [t.width for t in found], True)
        yield Clue(f"{noun} size", [t.height for t in found], True)
        formats = [f"{_format(ref)} {t.colour}" for ref, t in zip(refs, found, strict=True)]
        yield Clue(f"{noun} format (file type, colour or grey)", formats, False)
        yield Clue(f"{noun} background", [t.background for t in found], True)
        yield Clue(f"{noun} background", [t.white for t in found], True)
    paths = [PurePosixPath(case.id.partition("#")[0]) for case in cases]
    if not _labelled_by_folder(dataset, cases, paths):
        folders = _other_folders(paths, dataset.classes)
        for depth in range(min(4, max(map(len, folders)))):
            yield Clue("folder", ["/".join(parts[: depth + 1]) for parts in folders], False, _SOURCE)
    if any(case.patient for case in cases):
        yield Clue("order of the patient ids", [_number(case.patient or "") for case in cases], True, _SOURCE)
    elif len({path.parent for path in paths}) == 1:  # class folders often number their files class by class
        yield Clue("order of the file ids", [_number(path.stem) for path in paths], True, _SOURCE)


def _format(ref: ImageRef) -> str:
    suffix = ref.path.suffix.lower()
    return {".jpeg": ".jpg", ".tiff": ".tif"}.get(suffix, suffix)


def _number(text: str) -> float | None:
    digits = re.findall(r"[0-9]+", text)
    return float(max(digits, key=len)) if digits else None


def _labelled_by_folder(dataset: Dataset, cases: Sequence[Case], paths: Sequence[PurePosixPath]) -> bool:
    """Whether a manifest may have taken the labels from the folders. It can rename them, so names do not tell."""
    if not dataset.known_flaws and dataset.source.suffix.lower() not in (".yaml", ".yml"):
        return False
    labelled = {(path.parent, case.labels) for path, case in zip(paths, cases, strict=True)}
    return len(labelled) == len({path.parent for path in paths})


def _other_folders(paths: Sequence[PurePosixPath], classes: Sequence[str]) -> list[list[str]]:
    """The folders of each path, less those that are named after a class."""
    names = "|".join(re.escape(name.casefold()) for name in classes) or "(?!)"
    names_a_class = re.compile(rf"(?<![a-z])({names})(?![a-z])").search
    return [[part for part in path.parent.parts if not names_a_class(part.casefold())] for path in paths]


def _skill(codes: np.ndarray, positive: np.ndarray, ordered: bool, level: float) -> float:
    """How much better the best rule does than on shuffled labels, from 0 to 1; 0 if that is little or may be luck."""
    rows = np.concatenate([np.flatnonzero(side)[:MAX_PATIENTS] for side in (positive, ~positive)])
    rows = rows[np.argsort(codes[rows], kind="stable")]
    positive = positive[rows]
    if positive.all() or not positive.any():
        return 0
    starts = np.unique(codes[rows], return_index=True)[1]
    weights = np.where(positive, 1 / positive.sum(), -1 / (~positive).sum())[None]

    def youden(labellings: np.ndarray) -> np.ndarray:
        by_value = np.add.reduceat(labellings, starts, axis=1)
        return np.ptp(by_value.cumsum(axis=1), axis=1) if ordered else np.abs(by_value).sum(axis=1) / 2

    observed = youden(weights)[0]
    if observed < MIN_SKILL:
        return 0
    by_luck = youden(np.random.default_rng(0).permuted(weights.repeat(PERMUTATIONS, axis=0), axis=1))
    if (by_luck >= observed - 1e-9).mean() > level:
        return 0
    skill = float((observed - by_luck.mean()) / (1 - by_luck.mean()))
    return skill if skill >= MIN_SKILL else 0
