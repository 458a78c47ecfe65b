"""--time-limit. Long loops call `check` at the points from which a run can resume."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

_end: ContextVar[float] = ContextVar("end", default=math.inf)


class TimeIsUp(Exception):
    pass


@contextmanager
def within(minutes: float | None) -> Iterator[None]:
    token = _end.set(_end.get() if minutes is None else monotonic() + 60 * minutes)
    try:
        yield
    finally:
        _end.reset(token)


def is_set() -> bool:
    return _end.get() < math.inf


def check() -> None:
    if monotonic() > _end.get():
        raise TimeIsUp
