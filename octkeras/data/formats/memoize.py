"""Memoizing what was learned from a file, until the file changes."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

Value = TypeVar("Value")


class MemoizedPerFile(Generic[Value]):
    """A decorator: a function of a path runs once for each state of that file, however many threads ask."""

    _all: ClassVar[list["MemoizedPerFile[Any]"]] = []

    def __init__(self, compute: Callable[..., Value]) -> None:
        self._compute = compute
        self._locks: dict[tuple[Any, ...], threading.Lock] = {}
        self._values: dict[tuple[Any, ...], Value] = {}
        self._all.append(self)

    @classmethod
    def forget_all(cls) -> None:
        """For a server, whose files are gone after each request. No file may be in reading."""
        for each in cls._all:
            each._locks, each._values = {}, {}

    def __call__(self, path: Path, *arguments: str) -> Value:
        state = path.stat()
        key = (path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns, *arguments)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = self._compute(path, *arguments)
            return self._values[key]
