"""Find the columns of the records that give the label away, and numbers that look like codes or typing errors."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...support.wording import counted
from ..dataset import Case, Dataset
from .findings import Finding
from .shortcuts import Clue, one_case_each, shortcuts_among

MIN_SKILL = 0.8  # a balanced accuracy of 90%; a true risk factor is far below it
_FAR = 5  # times the span of the middle 80% of the values, beyond its end
_RISK = (
    "If it was recorded after the label or because of it, as a treatment is, the figures are too good, "
    "and it must be left out of --covariates."
)


def covariate_findings(dataset: Dataset, groups: Mapping[str, str]) -> Iterator[Finding]:
    """From a data set whose cases have their records, to the findings on those."""
    cases, names = one_case_each(dataset, groups), list(dataset.cases[0].records)
    clues = [clue for name in names for clue in _clues(name, cases)]
    yield from (Finding("shortcut", message, []) for message in shortcuts_among(dataset, cases, clues, MIN_SKILL))
    for name in names:
        yield from _far_numbers(name, dataset.cases)


def _clues(name: str, cases: Sequence[Case]) -> Iterator[Clue]:
    values = [case.records[name] for case in cases]
    yield Clue(f"column '{name}'", values, any(isinstance(value, float) for value in values), _RISK)
    yield Clue(f"emptiness of the column '{name}'", [value is None for value in values], False, _RISK)


def _far_numbers(name: str, cases: Sequence[Case]) -> Iterator[Finding]:
    numbers = {case.id: value for case in cases if isinstance(value := case.records[name], float)}
    low, high = np.quantile(list(numbers.values()) or [0], [0.1, 0.9], method="nearest")
    reach = _FAR * (high - low)
    if far := [image for image, value in numbers.items() if reach and not low - reach <= value <= high + reach]:
        yield Finding(
            "far-numbers",
            f"Most of the column '{name}' lies from {low:g} to {high:g}, and it is far outside for "
            f"{counted(len(far), 'image')}, such as {numbers[far[0]]:g} for {far[0]}. That counts as measured: "
            "mend a typing error or another unit, and empty a cell that stands for a missing value.",
            far,
        )
