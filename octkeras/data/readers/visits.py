"""Visits, from the dates and names in a table's cells or in paths."""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from ...support.grouping import grouped
from ..names import folded, without_zeros

_FIRST_YEAR = 1995  # of OCT in clinics; an earlier date in a name is a birthday
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _MONTH = r"(?P<year>(?:19|20)\d\d)", rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DATES = tuple(
    re.compile(rf"(?<!\d){form}(?!\d)", re.IGNORECASE)
    for form in (
        rf"{_YEAR}([-_./])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        rf"(?P<first>\d\d?)([-_./])(?P<second>\d\d?)\2{_YEAR}",
        rf"(?P<day>\d\d?)[-_. ]*{_MONTH}[-_ ]?{_YEAR}",
        rf"(?<![a-z]){_MONTH}[-_ ](?P<day>\d\d?),?[-_ ]{_YEAR}",
    )
)
_DIGITS_ONLY = re.compile(rf"(?<!\d){_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:\d{{6}})?(?!\d)")
_TIME = re.compile(r"[ T]+\d\d?:\d\d.*")
_NAME = re.compile(
    r"(?<![^\W_])(?:(?:visite?|visita|session|ses|time[ _-]?point|day|week|wk|month|year)[ _-]?\d{1,3}"
    r"|\d{1,3}[ _-]?(?:days?|weeks?|months?)|baseline|screening|follow[ _-]?up(?:[ _-]?\d\d?)?"
    r"|(?:pre|post)[ _-]?(?:op|treatment|injection))(?![^\W_])",
    re.IGNORECASE,
)
_SHORT_NAME = re.compile(
    r"(?<![^\W_])(?:[vmwt]\d\d?|\d\d?[mw]|bl|fu\d?|pre|post|before|after|\d\d([-.])\d\d\1\d\d)(?![^\W_])"
    r"|(?<![^/])20[0-3]\d(?:[-_][01]\d)?(?=/)",
    re.IGNORECASE,
)
# Not `day -7`, whose sign counts, nor the served page's `drop2`, which says only when a file came,
# nor a long number, which may be a date with the day first.
_NUMBERED = re.compile(
    r"(?!drop)(?:(?P<before>[^\W\d_]+(?:[ _-][^\W\d_]+)*)[ _-]?)?(?P<number>\d{1,5})[ _-]?(?P<after>[^\W\d_]+?)?s?"
)


def visits_in_cells(cells: Sequence[str]) -> list[str]:
    """Each cell of a column as an ISO date, or else as it is typed, less any time of day.

    `03/04/2021` becomes a date only where another cell shows whether days or months come first.
    """
    matches = {cell: _dates_in(cell, (*_DATES, _DIGITS_ONLY)) for cell in set(cells)}
    day_first = _day_comes_first(match for found in matches.values() for match in found)
    spelled: dict[str, str] = {}
    visits = {}
    for cell in sorted(matches):
        name = (matches[cell] and _iso(matches[cell][0], day_first)) or _TIME.sub("", cell)
        visits[cell] = spelled.setdefault(folded(name), name)
    return [visits[cell] for cell in cells]


def visits_in_paths(paths: Sequence[str], patients: Sequence[str | None]) -> list[str]:
    """The visit that each path shows, or an empty text.

    Of names and dates, the kind that tells most of a patient's visits apart is taken. What may be something else,
    such as `V2` or `20210304`, counts only if the patient has two of them.
    """
    parts = {part for path in paths for part in path.split("/")}
    day_first = _day_comes_first(match for part in parts for match in _dates_in(part, _DATES))
    rules: list[tuple[Callable[[str], str], int]] = [
        (lambda path: _name_in(path, _NAME), 1),
        (lambda path: _date_in(path, _DATES, day_first), 1),
        (lambda path: _name_in(path, _SHORT_NAME), 2),
        (lambda path: _date_in(path, (_DIGITS_ONLY,), None), 2),
    ]
    visits: dict[int, str] = {}
    for patient, rows in grouped(zip(patients, range(len(paths)), strict=True)).items():
        most = 0
        for rule, fewest in rules if patient else rules[:2]:
            found = {row: rule(paths[row]) for row in rows}
            if (count := len(set(found.values()) - {""})) > most and count >= fewest:
                most = count
                visits |= found
    return [visits.get(row, "") for row in range(len(paths))]


def own_visit(path: str, has_patient: bool) -> str:
    """All that one path shows of a visit, or an empty text: with no others to go by, any of it may be what tells."""
    found = [_name_in(path, _NAME), _date_in(path, _DATES, None)]
    if has_patient:
        found += [_name_in(path, _SHORT_NAME), _date_in(path, (_DIGITS_ONLY,), None)]
    return " ".join(dict.fromkeys(filter(None, found)))


def is_same_visit(first: str, second: str) -> bool:
    """Whether two names may be one visit's, as `2`, `V2` and `visit 02` are."""
    one, other = (re.sub(r"^v(isit)?|[\W_]", "", without_zeros(folded(name))) for name in (first, second))
    return one == other


def in_time_order(visits: Collection[str]) -> list[str] | None:
    """One eye's visits from the first to the last, or None if their names do not show that.

    Dates do, and so do names that differ only in a number, such as `month 3` and `month 12`, after any `baseline`.
    """
    dates = {_date_in(visit, _DATES[:1], None): visit for visit in visits}
    if "" not in dates and len(dates) == len(visits):
        return [dates[date] for date in sorted(dates)]
    first = [visit for visit in visits if folded(visit) in ("baseline", "bl")]
    numbered = [(match, visit) for visit in visits if (match := _NUMBERED.fullmatch(folded(visit)))]
    by_number = {int(match["number"]): visit for match, visit in numbered}
    kinds = {(match["before"], match["after"]) for match, _ in numbered}
    if len(first) > 1 or len(kinds) > 1 or len(first) + len(by_number) < len(visits):
        return None
    return first + [by_number[number] for number in sorted(by_number)]


def _name_in(path: str, pattern: re.Pattern[str]) -> str:
    return " ".join(dict.fromkeys(match[0] for match in pattern.finditer(path)))


def _date_in(path: str, forms: tuple[re.Pattern[str], ...], day_first: bool | None) -> str:
    """The date nearest to the file: one further up may be the day of the export."""
    for part in reversed(path.split("/")):
        if dates := [match for match in _dates_in(part, forms) if int(match["year"]) >= _FIRST_YEAR]:
            latest = max(dates, key=lambda match: match["year"])
            return _iso(latest, day_first) or latest[0]
    return ""


@lru_cache(maxsize=4096)
def _dates_in(text: str, forms: tuple[re.Pattern[str], ...]) -> list[re.Match[str]]:
    if not re.search(r"(?:19|20)\d\d", text):
        return []
    return [match for form in forms for match in form.finditer(text) if _iso(match, True) or _iso(match, False)]


def _day_comes_first(dates: Iterable[re.Match[str]]) -> bool | None:
    orders = {bool(_iso(match, True)) for match in dates if not (_iso(match, True) and _iso(match, False))}
    return orders.pop() if len(orders) == 1 else None


def _iso(match: re.Match[str], day_first: bool | None) -> str | None:
    """None if there is no such day, or if it depends on an order that is not known."""
    parts = match.groupdict()
    if "first" in parts:
        if day_first is None:
            return None
        parts["day"], parts["month"] = (parts["first"], parts["second"])[:: 1 if day_first else -1]
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS.index(folded(parts["month"])) + 1
    with suppress(ValueError):
        return datetime.date(int(parts["year"]), month, int(parts["day"])).isoformat()
    return None
