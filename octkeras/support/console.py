"""Progress, on standard error. Results go to standard output, and are the command line's to print."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")
_LOG_EVERY = 30  # seconds between lines where there is no terminal to draw a bar on
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str) -> None:
    """Print a line on standard error."""
    _console.print(text)


def duration(seconds: float) -> str:
    """Seconds in words, such as "4 min"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress_bar(task: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a task's progress, and yield a function to call with each number of items done."""
    columns = TextColumn(task, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    drawn = _console.file.isatty() or _console.is_jupyter  # a notebook tells its subprocesses to act as terminals
    logged, done, done_when_logged = monotonic(), 0, 0
    with Progress(*columns, console=_console, transient=True, disable=not drawn, redirect_stdout=False) as bar:
        row = bar.add_task(task, total=total)

        def advance(count: int) -> None:
            nonlocal logged, done, done_when_logged
            done += count
            bar.advance(row, count)
            seconds = monotonic() - logged
            if not drawn and count and seconds > _LOG_EVERY:
                pace = seconds / (done - done_when_logged)  # of late, since a continued run finds its first items done
                say(f"{task}: {done:,} of {total:,}, {duration(pace * (total - done))} left")
                logged, done_when_logged = monotonic(), done

        yield advance


def with_progress(task: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    """The items, with a progress bar that counts them as they are used."""
    with progress_bar(task, total) as advance:
        for item in items:
            yield item
            advance(1)
