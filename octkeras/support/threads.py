"""Threads for work that releases the interpreter's lock: decoding, OpenCV and ONNX Runtime."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 32)


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int = 0, threads: int | None = None
) -> Iterator[Result]:
    """The result of `work` for each item, in order. Only a few wait at a time, and `ahead` more, so memory is flat."""
    threads = threads or CORES
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 4 * threads + ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
