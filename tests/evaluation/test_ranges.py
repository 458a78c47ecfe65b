"""`--by` on a column of measurements."""

import numpy as np
import pytest

from octkeras.data.dataset import Case
from octkeras.evaluation.metrics import subgroups
from octkeras.evaluation.ranges import with_ranges
from octkeras.runs.pseudonyms import private_columns


def groups(header, cells, typed=None):
    cases = [Case(str(n), {}, patient=str(n), columns={header: str(cell)}) for n, cell in enumerate(cells)]
    cases = with_ranges(cases, [typed or header])
    return subgroups(cases, [typed or header])[header], cases


def test_ages_make_a_few_round_ranges_in_order():
    ages = [*range(31, 90), "", "NA"]
    found, _ = groups("Age (years)", ages, typed="age")
    assert list(found) == ["under 50", "50 to under 60", "60 to under 70", "70 or over", "(not given)"]
    assert [ages[row] for row in found["50 to under 60"]] == list(range(50, 60))
    assert found["(not given)"] == [59, 60]


def test_decimal_commas_and_units_are_read_and_a_range_is_no_name():
    found, cases = groups("hba1c", [f"{value:.1f} %".replace(".", ",") for value in np.arange(5.5, 9.55, 0.1)])
    assert list(found) == ["under 6.5", "6.5 to under 7.5", "7.5 to under 8.5", "8.5 or over"]
    assert not private_columns(cases, ["hba1c"])


def test_a_column_that_is_mostly_zero_still_has_ranges():
    found, _ = groups("injections", [0] * 80 + list(range(2, 30, 2)))
    assert 2 <= len(found) <= 4 and min(map(len, found.values())) > 0


@pytest.mark.parametrize(
    ("header", "cells"), [("site", range(101, 130, 2)), ("ward", range(1, 16)), ("age", range(60, 70))]
)
def test_codes_and_few_values_keep_a_group_each(header, cells):
    assert set(groups(header, cells)[0]) == set(map(str, cells))
