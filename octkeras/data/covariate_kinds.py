"""What each column of the records is, a number or a category, and its encoder as some cases teach it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..support.errors import UserError, unknown
from ..support.wording import counted, listed
from .covariates import FARTHEST, Covariate, Value, cells, lacking, numbers_in, remark_in
from .dataset import Case
from .names import folded
from .readers.tables.headers import header_for
from .typed_numbers import NotANumber, read_numbers

FEWEST_PATIENTS = 3  # with a category, or with a value missing, for that to be learned
_MOST_CODES = 10  # so many values, of which some are no numbers, are categories such as 1, 2a and 2b
_MOST_CATEGORIES = 100


def covariates_of(names: Sequence[str], cases: Sequence[Case], groups: Mapping[str, str]) -> list[Covariate]:
    """From the names that a user typed, to each column's kind, not yet fitted. What cannot be learned is refused."""
    headers = tuple(dict.fromkeys(header for case in cases for header in case.columns))
    for name in lacking(names, cases):
        _refuse_absent(name, cases, headers)
    meant = Counter(header_for(name, headers) or name.casefold() for name in names)
    if twice := next((header for header, count in meant.items() if count > 1), None):
        raise UserError(f"--covariates names the column '{twice}' twice. Give it once.")
    return [_kind_of(name, cases, groups) for name in names]


def fitted(kind: Covariate, values: Sequence[Value], patients: Sequence[object]) -> Covariate:
    """The covariate with scikit-learn's encoder fitted on these values. A patient's equal values count once.

    It keeps a mean and a deviation, or the common categories, and so nothing that is one patient's.
    """
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    distinct = [value for _, value in dict.fromkeys(zip(patients, values, strict=True))]
    known = np.array([[value] for value in distinct if value is not None])
    blank = None if kind.categories is None else ()
    marks_missing = len(distinct) - len(known) >= FEWEST_PATIENTS
    kind = Covariate(kind.name, blank, unit=kind.unit, marks_missing=marks_missing, remark=kind.remark)
    if len(known) < FEWEST_PATIENTS:
        return replace(kind, marks_missing=True)
    if kind.categories is None:
        scaler = StandardScaler().fit(known)
        mean, deviation = float(scaler.mean_[0]), float(scaler.scale_[0])
        codes, counts = np.unique(known, return_counts=True)
        if len(codes) == 2 and counts.min() >= FEWEST_PATIENTS:  # a rare 1 among 0s was learned, and is no outlier
            deviation = max(deviation, float(np.ptp(codes)) / FARTHEST)
        return replace(kind, mean=mean, deviation=deviation)
    encoder = OneHotEncoder(min_frequency=FEWEST_PATIENTS).fit(known)
    [every], [rare] = encoder.categories_, encoder.infrequent_categories_
    common = tuple(np.setdiff1d(every, every[:0] if rare is None else rare).tolist())
    return replace(kind, categories=common, marks_missing=kind.marks_missing or not common)  # so that it has a width


def about_covariate(kind: Covariate, cases: Sequence[Case]) -> str:
    """How a column was read, for the user to check: "age: numbers from 31 to 88; missing for 4 images"."""
    known = [value for case in cases if (value := case.records[kind.name]) is not None]
    if not known:
        what = "empty"
    elif kind.categories is None:
        what = f"numbers from {min(known):g} to {max(known):g} {kind.unit}".strip()
    else:
        what = f"the categories {listed([str(value) for value, _ in Counter(known).most_common()], 8)}"
    gaps = f"; missing for {counted(len(cases) - len(known), 'image')}" if len(known) < len(cases) else ""
    return f"{kind.name}: {what}{gaps}"


def is_numeric(texts: Sequence[str]) -> bool:
    """Whether a column's cells are meant as numbers, though some may be mistyped."""
    counts = Counter(filter(None, texts))
    if len(counts) <= _MOST_CODES:
        return bool(counts) and _are_numbers(counts)
    return 2 * sum(count for text, count in counts.items() if _are_numbers([text.replace(",", ".")])) > counts.total()


def _are_numbers(texts: Iterable[str]) -> bool:
    try:
        read_numbers(texts)
    except NotANumber:
        return False
    return True


def _kind_of(name: str, cases: Sequence[Case], groups: Mapping[str, str]) -> Covariate:
    texts = cells(cases, name)
    pairs = {(groups[case.id], folded(text)) for case, text in zip(cases, texts, strict=True)}
    by_patient = Counter(text for _, text in pairs)
    if len(by_patient) < 2:
        state = "the same in every row" if texts[0] else "empty"
        raise UserError(f"The column '{name}' is {state}, so it tells nothing. Leave it out of --covariates.")
    if is_numeric(texts):
        return Covariate(name, unit=numbers_in(name, cases)[1], remark=remark_in(name, cases))
    del by_patient[""]
    common = [count for count in by_patient.values() if count >= FEWEST_PATIENTS]
    if 2 * sum(common) < by_patient.total() or len(common) > _MOST_CATEGORIES:
        raise UserError(
            f"The column '{name}' holds no numbers, and has {counted(len(by_patient), 'value')} that few patients "
            f"share, such as '{max(texts, key=bool):.40}'. Names, dates and notes cannot be learned: "
            "turn it into a number or a few categories, or leave it out of --covariates."
        )
    return Covariate(name, categories=())


def _refuse_absent(name: str, cases: Sequence[Case], headers: Sequence[str]) -> None:
    for fact, origin in cases[0].origins.items():
        if f"'{name.casefold()}'" in origin.detail.casefold():
            role = "label" if fact == "labels" else fact
            raise UserError(f"The column '{name}' gives the {role}, so it cannot be a covariate. Leave it out.")
    if not headers:
        raise UserError(f"The data has no column '{name}' for --covariates. Use a label table that has one.")
    raise unknown("column for --covariates", name, headers)
