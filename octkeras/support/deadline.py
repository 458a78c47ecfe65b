"""--time-limit. Long loops call `check` at the points from which a run can resume."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

from .console import say

_end: ContextVar[float] = ContextVar("end", default=math.inf)


class TimeIsUp(Exception):
    """Raised by `check`, and caught by `within`."""


@contextmanager
def within(minutes: float | None) -> Iterator[None]:
    """A block that ends, with a message, at the first `check` after so many minutes. None sets no limit."""
    token = _end.set(_end.get() if minutes is None else monotonic() + 60 * minutes)
    try:
        yield
    except TimeIsUp:
        say("The time limit is reached. The same command continues from here.")
    finally:
        _end.reset(token)


def is_set() -> bool:
    """Whether a time limit applies."""
    return _end.get() < math.inf


def check() -> None:
    """Raise `TimeIsUp` if the time limit has passed."""
    if monotonic() > _end.get():
        raise TimeIsUp
