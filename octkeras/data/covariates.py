"""Patient records as a model's input: from a table's cells to numbers. Exported models carry a copy of this."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..support.errors import UserError
from ..support.wording import listed
from .dataset import Case
from .names import folded
from .readers.tables.headers import header_for, remark_of
from .typed_numbers import NotANumber, is_one_unit, read_numbers

FARTHEST = 5  # standard deviations; a number beyond them counts as lying there
Value = float | str | None  # a number, a category, or missing
_MISSING = re.compile(r"[-\u2013\u2014?.]*|#?n[/.]?a\.?|nan|null|missing|unknown|not (known|done|given|recorded)")


@dataclass(frozen=True)
class Covariate:
    """One column as it was learned: a number, which is standardized, or a category, which is one-hot encoded."""

    name: str
    categories: Sequence[str] | None = None  # None for a number
    mean: float = 0  # which also stands in for a missing number
    deviation: float = 1
    unit: str = ""
    marks_missing: bool = False  # a missing value sets an input of its own, the last
    remark: str = ""  # in brackets in a number's header, where a unit usually stands

    @property
    def width(self) -> int:
        """How many of the model's inputs it fills."""
        return (1 if self.categories is None else len(self.categories)) + self.marks_missing

    def encoded(self, values: Sequence[Value]) -> np.ndarray:
        """From its values to (cases, width). A category that was not learned has only zeros."""
        if self.categories is None:
            own = np.nan_to_num((np.array(values, float) - self.mean) / self.deviation).clip(-FARTHEST, FARTHEST)
        else:
            own = np.array(values, object)[:, None] == np.array(self.categories, object)
        return np.column_stack([own, [value is None for value in values]])[:, : self.width].astype(np.float32)

    def doubt(self, value: Value) -> str | None:
        """The reason, if there is one, for a person to look at a case with this value. It does not give the value."""
        if value is None:
            return None if self.marks_missing else f"its {self.name} is missing"
        if isinstance(value, str):
            is_usual = value in (self.categories or ())
        else:
            is_usual = abs(value - self.mean) <= FARTHEST * self.deviation
        return None if is_usual else f"its {self.name} is unlike the training data"


def encoded(covariates: Sequence[Covariate], cases: Sequence[Case]) -> np.ndarray:
    """From cases `with_records` to the model's input `records`, with the covariates side by side."""
    return np.hstack([each.encoded([case.records[each.name] for case in cases]) for each in covariates])


def doubts_of(covariates: Sequence[Covariate], cases: Sequence[Case]) -> list[list[str]]:
    """For each case, the reasons for a person to look that lie in its records."""
    return [list(filter(None, (each.doubt(case.records[each.name]) for each in covariates))) for case in cases]


def with_records(covariates: Sequence[Covariate], cases: Sequence[Case]) -> list[Case]:
    """The cases with these columns read into their `records`. A column that is absent or mistyped is refused."""
    names = [each.name for each in covariates]
    if not names or not cases:
        return list(cases)
    if absent := lacking(names, cases):
        raise UserError(
            f"This model also reads each patient's records, and the data has no column {listed(absent, 10)}. "
            f"Give a table with the columns image, {', '.join(names)}. A cell may be empty."
        )
    rows = zip(*(_values(each, cases) for each in covariates), strict=True)
    return [replace(case, records=dict(zip(names, row, strict=True))) for case, row in zip(cases, rows, strict=True)]


def cells(cases: Sequence[Case], name: str) -> list[str]:
    """Each case's cell in a column; empty where its value is missing."""
    return [_known(case.columns.get(header_for(name, tuple(case.columns)) or "", _own(case, name))) for case in cases]


def lacking(names: Sequence[str], cases: Sequence[Case]) -> list[str]:
    """Those of the names that mean no column of these cases."""
    tables = {tuple(case.columns) for case in cases}
    absent = (name for name in names if not any(header_for(name, headers) for headers in tables))
    return [name for name in absent if not any(_own(case, name) for case in cases)]


def numbers_in(name: str, cases: Sequence[Case], unit: str = "") -> tuple[list[float | None], str]:
    """Each case's number in a column, and the unit that its cells name, which must be `unit` if that is given."""
    texts = cells(cases, name)
    try:
        numbers, own = read_numbers([f"0 {unit}", *texts] if unit else texts)
    except NotANumber as fault:
        raise UserError(
            f"The column '{name}' holds numbers, but for {cases[texts.index(fault.cell)].id} it has "
            f"'{fault.cell:.40}', which {fault}. Mend that cell, or leave it empty."
        ) from None
    return list(map(numbers.get, texts)), own


def remark_in(name: str, cases: Sequence[Case]) -> str:
    """The remark in brackets in a column's header, or an empty text."""
    return max(remark_of(header_for(name, headers) or "") for headers in {tuple(case.columns) for case in cases})


def _values(covariate: Covariate, cases: Sequence[Case]) -> Sequence[Value]:
    if covariate.categories is None:
        if not is_one_unit([covariate.remark, remark := remark_in(covariate.name, cases)]):
            raise UserError(
                f"This model learned {covariate.name} as '{covariate.remark}', and the header here says '{remark}'. "
                "Convert the values if they differ, and mend the header."
            )
        return numbers_in(covariate.name, cases, covariate.unit)[0]
    return [folded(text) or None for text in cells(cases, covariate.name)]


@lru_cache(maxsize=2**16)
def _known(cell: str) -> str:
    return "" if _MISSING.fullmatch(folded(cell)) else cell.strip()


def _own(case: Case, name: str) -> str:
    """A table's eyes are a fact of the case, and not among its `columns`."""
    return (case.eye or "") if folded(name) == "eye" else ""
