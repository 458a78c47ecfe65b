"""From a `--by` column of measurements, such as ages, to a few ranges of similar size with round limits."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..data.covariate_kinds import is_numeric
from ..data.covariates import cells, numbers_in
from ..data.dataset import Case
from ..data.names import folded
from ..data.readers.tables.headers import header_for

RANGE = re.compile(r"under (-?[\d.]+)|(-?[\d.]+) (?:to under -?[\d.]+|or over)")
_MOST_VALUES = 10  # a column with no more keeps a group for each
_NAMES_CODES = re.compile(r"\b(site|cent(re|er)|hospital|clinic|device|scanner|grader|group|id|code)\b")


def with_ranges(cases: Sequence[Case], by: Sequence[str]) -> Sequence[Case]:
    """The cases, with a range in place of each number in those of the columns that hold measurements."""
    headers = tuple(dict.fromkeys(header for case in cases for header in case.columns)) if by else ()
    for header in filter(None, (header_for(name, headers) for name in by)):
        texts = cells(cases, header)
        if len(set(texts) - {""}) > _MOST_VALUES and is_numeric(texts) and not _holds_codes(header, texts):
            ranges = _ranges(cases, numbers_in(header, cases)[0])
            pairs = zip(cases, ranges, strict=True)
            cases = [replace(case, columns={**case.columns, header: own}) for case, own in pairs]
    return cases


def in_order(group: str) -> tuple[float, str]:
    """The key by which ranges are sorted from the lowest, and other groups after them by name."""
    match = RANGE.fullmatch(group)
    return math.inf if not match else -math.inf if match[1] else float(match[2]), group


def _holds_codes(header: str, texts: Sequence[str]) -> bool:
    """Whether its numbers only name things, as the header says, or as 1, 2, 3 and so on suggest."""
    values = set(texts) - {""}
    is_counted = any(values == set(map(str, range(first, first + len(values)))) for first in (0, 1))
    header = folded(header.replace("_", " "))
    return bool(_NAMES_CODES.search(header)) or (is_counted and not re.search(r"\bage\b", header))


def _ranges(cases: Sequence[Case], numbers: Sequence[float | None]) -> list[str]:
    """The limits are the quartiles, rounded. A patient counts once for each value, however many scans they have."""
    distinct = {(case.patient or case.id, number) for case, number in zip(cases, numbers, strict=True)}
    values = np.array([number for _, number in distinct if number is not None])
    quartiles = np.quantile(values, [0.25, 0.5, 0.75])
    if not np.ptp(quartiles):  # most are one value, as 0 is for injections
        quartiles = np.quantile(np.unique(values), [0.25, 0.5, 0.75])
    step = _round_step(np.ptp(quartiles) / 2.5)
    limits = [limit for limit in np.unique((quartiles / step).round() * step).round(12) if limit > values.min()]
    limits = limits or [np.unique(values)[1]]
    shown = [np.format_float_positional(limit + 0.0, trim="-") for limit in limits]
    names = [f"under {shown[0]}", *(f"{low} to under {high}" for low, high in pairwise(shown)), f"{shown[-1]} or over"]
    return ["" if number is None else names[np.searchsorted(limits, number, "right")] for number in numbers]


def _round_step(most: float) -> float:
    """The largest of 1, 2 and 5 times a power of ten that is no more than this."""
    power = 10.0 ** math.floor(math.log10(most))
    return max((power * factor for factor in (2, 5) if power * factor <= most), default=power)
