"""From a column of numbers as people type them, with decimal commas, thousands and units, to their values."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

_CELL = re.compile(
    r"(?P<sign>[-+]?) ?(?P<digits>\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|[\d.,]*\d\.?)(?P<exponent>[eE][-+]?\d{1,2})?"
    r" ?(?P<unit>(?:%|°|[^\W\d_]+[23]?)(?:[ /][^\W\d_]+[23]?)?\.?)?",
)
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_MICROMETRES = re.compile(r"[uμ]m|microns?|micromet(er|re)s?")


class NotANumber(ValueError):
    """A cell that cannot be read as a number. Its text says why, and follows "which"."""

    def __init__(self, cell: str, why: str) -> None:
        super().__init__(why)
        self.cell = cell


def read_numbers(cells: Iterable[str]) -> tuple[dict[str, float], str]:
    """From a column's cells, to the value of each that is not empty, and the unit that any of them names.

    The column as a whole shows whether a comma or a point marks thousands. Raises `NotANumber` where it does not.
    """
    parts = {cell: _parts(cell) for cell in dict.fromkeys(cells) if cell}
    thousands = _thousands_mark({cell: match["digits"] for cell, match in parts.items()})
    values = {}
    for cell, match in parts.items():
        digits = re.sub("[ ']", "", match["digits"])
        mark = _own_thousands_mark(digits) or (thousands if thousands and _GROUPED[thousands].fullmatch(digits) else "")
        try:
            values[cell] = float(match["sign"] + digits.replace(mark, "").replace(",", ".") + (match["exponent"] or ""))
        except ValueError:
            raise NotANumber(cell, "is no number") from None
        if not math.isfinite(values[cell]) or abs(values[cell]) > 1e15:
            raise NotANumber(cell, "is too large to be a measurement")
    return values, _unit({cell: match["unit"] for cell, match in parts.items() if match["unit"]})


def _parts(cell: str) -> re.Match[str]:
    text = unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip()
    if match := _CELL.fullmatch(text):
        return match
    if re.match(r"[<>≤≥]", text):
        raise NotANumber(cell, "is a limit, and no value")
    if re.fullmatch(r"\d+ ?/ ?\d+.{0,3}", text):
        raise NotANumber(cell, "is a fraction. Give an acuity in logMAR or in letters")
    raise NotANumber(cell, "is no number")


def _own_thousands_mark(digits: str) -> str:
    """The mark that one number shows to be of thousands: it stands twice, or before the other mark."""
    for mark, other in (".,", ",."):
        whole, decimal, _ = digits.partition(other)
        if _GROUPED[mark].fullmatch(whole) and (decimal or whole.count(mark) > 1):
            return mark
    return ""


def _thousands_mark(digits: dict[str, str]) -> str:
    """The mark of thousands in numbers such as 1,250, which could as well have three decimals; or none."""
    numbers = list(digits.values())
    for mark, other in (",.", ".,"):
        unclear = [cell for cell, own in digits.items() if _GROUPED[mark].fullmatch(own) and own.count(mark) == 1]
        if not unclear or _marks_decimals(mark, numbers):
            continue
        if mark in map(_own_thousands_mark, numbers) or _marks_decimals(other, numbers):
            return mark
        whole = [int(own) for own in numbers if own.isdecimal()]
        if mark == "," or 100 <= max(whole, default=0) < 1000:  # as 2.484 beside 538
            fix = f"Take out every thousands mark, or show that they are decimals by writing {digits[unclear[0]]}0"
            raise NotANumber(unclear[0], f"may have thousands or decimals after its '{mark}'. {fix}")
    return ""


def _marks_decimals(mark: str, numbers: Sequence[str]) -> bool:
    return any(
        mark in own and _own_thousands_mark(own) != mark and not _GROUPED[mark].fullmatch(own) for own in numbers
    )


def is_one_unit(units: Iterable[str]) -> bool:
    """Whether the units, of cells or of headers, are spellings of one. An empty one fits any."""
    return len({_plain(unicodedata.normalize("NFKC", unit)) for unit in units if unit}) < 2


def _plain(unit: str) -> str:
    return "μm" if _MICROMETRES.fullmatch(unit.lower()) else unit.lower().rstrip(".").removesuffix("s")


def _unit(units: dict[str, str]) -> str:
    """The one unit of the cells that name any."""
    found: dict[str, str] = {}
    for cell, unit in units.items():
        found.setdefault(_plain(unit), unit)
        if len(found) > 1:
            raise NotANumber(cell, f"is not in {next(iter(found.values()))}, as others are. Give all in one unit")
    return next(iter(found.values()), "")
