import pytest

from octkeras.data.typed_numbers import NotANumber, read_numbers


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["0.3", "-0.1", "\u22120.2", "+1", ".5", "2.", "1.5E-03"], [0.3, -0.1, -0.2, 1, 0.5, 2, 0.0015], ""),
        (["0,3", "1,250", "7"], [0.3, 1.25, 7], ""),
        (["0,3", "0.4"], [0.3, 0.4], ""),
        (["1,250", "12.5"], [1250, 12.5], ""),
        (["1.250", "12,5", "1.234,5"], [1250, 12.5, 1234.5], ""),
        (["1,250", "1,250,000"], [1250, 1250000], ""),
        (["1.250", "2.125", "3"], [1.25, 2.125, 3], ""),
        (["1 250", "1\u00a0250,5", "1'250"], [1250, 1250.5, 1250], ""),
        (["250 µm", "301um", "280", "275 Microns"], [250, 301, 280, 275], "μm"),
        (["7,2 %", "6.5%"], [7.2, 6.5], "%"),
        (["53 mmol/mol", "48"], [53, 48], "mmol/mol"),
        (["0.12 mm³"], [0.12], "mm3"),
    ],
)
def test_numbers_are_read_as_their_typist_meant_them(cells, values, unit):
    assert read_numbers([*cells, ""]) == (dict(zip(cells, values, strict=True)), unit)


@pytest.mark.parametrize(
    ("cells", "why"),
    [
        (["538", "2,484"], "thousands or decimals"),
        (["538", "2.484"], "thousands or decimals"),
        (["250 µm", "0.3 mm"], "one unit"),
        (["3", "<5"], "limit"),
        (["0.3", "20/40"], "logMAR"),
        (["0.3", "CF"], "no number"),
        (["3", "1.2.3"], "no number"),
        (["3", "2024-03-01"], "no number"),
        (["3", "250-300"], "no number"),
        (["3", "inf"], "no number"),
        (["3", "1e99"], "too large"),
    ],
)
def test_a_cell_that_may_mean_something_else_is_named(cells, why):
    with pytest.raises(NotANumber, match=why) as error:
        read_numbers(cells)
    assert error.value.cell == cells[-1]
