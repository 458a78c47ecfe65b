"""Other processes survey and prepare new images into the cache, while a command's own starts Keras or runs a backbone.

Threads cannot: the import, and half of the preparing, hold the interpreter's lock. Nor can `multiprocessing`, which
would run the user's script again. Whatever these processes leave undone is done later, as with any cache miss.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import cv2

from ..recipe import Recipe
from ..support.cache import has_room
from ..support.console import progress_bar
from ..support.threads import CORES
from .audit.survey import Traits, inspect, is_surveyed, traits_cache
from .dataset import Case, ImageRef
from .pixel_cache import PixelCache
from .prepare import Input

FEWEST = 300  # cases; fewer do not pay for the processes' start
_MOST_PREPARED = 2000  # cases. Of more, a split may use few, and the disk may be needed for activations.
_PROCESSES = min(CORES, 8)


def fill_cache(cases: Sequence[Case], recipe: Recipe, cache: Path, meanwhile: Callable[[], object]) -> None:
    """If many cases are new to the cache, store their traits and the recipe's pixels, and call `meanwhile`."""
    cases = _in_own_files(cases)
    disk = traits_cache(cache, len(cases))
    if len(cases) < FEWEST or not disk or is_surveyed(cases[-1], disk):
        return
    with (
        _in_processes(_fill, cases, recipe, cache) as wait,
        progress_bar("Preparing the images", len(cases)) as advance,
    ):
        meanwhile()
        for case in cases:
            wait(case)
            advance(1)


@contextmanager
def preparing(pixels: PixelCache, cases: Sequence[Case]) -> Iterator[Callable[[Case], None]]:
    """If many of the cases' pixels are not stored, store them in this order. Yields a function that waits for one's."""
    new = [case for case in _in_own_files(cases) if not pixels.has(case)] if pixels.storing else []
    with _in_processes(_prepare, new if len(new) >= FEWEST else [], pixels) as wait:
        yield wait


def _in_own_files(cases: Sequence[Case]) -> list[Case]:
    """Each process would unpack a volume or an archive again."""
    return [case for case in cases if all(ref.frame is None for ref in case.images.values())]


@contextmanager
def _in_processes(work: Callable[..., None], cases: Sequence[Case], *given: object) -> Iterator[Callable[[Case], None]]:
    """Share the cases out to `work(cases, *given)`, and yield a function that waits for each, to be called in order.

    A process writes a byte for each case. Once its pipe is closed, that ends it.
    """
    command, count = [sys.executable, "-P", "-m", __name__], min(_PROCESSES, len(cases))
    with ExitStack() as stack:
        processes = [stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)) for _ in range(count)]
        for number, process in enumerate(processes):
            assert process.stdin
            with suppress(OSError), process.stdin:
                pickle.dump((work, cases[number::count], *given), process.stdin)
        pipes = {case.id: process.stdout for case, process in zip(cases, cycle(processes))}

        def wait(case: Case) -> None:
            if pipe := pipes.pop(case.id, None):
                pipe.read(1)

        yield wait


def _prepare(cases: Sequence[Case], pixels: PixelCache) -> None:
    for case in cases:
        pixels.view(case)
        os.write(1, b".")


def _fill(cases: Sequence[Case], recipe: Recipe, cache: Path) -> None:
    disk, digests = traits_cache(cache, len(cases)), dict[ImageRef, str]()
    specs = [Input(modality, size, recipe.prepare) for modality, size in recipe.inputs]
    size = _MOST_PREPARED * sum(3 * height * width for _, (height, width) in recipe.inputs)
    caches = [PixelCache(spec, recipe.augment, digests, cache) for spec in specs if has_room(cache, size)]
    for number, case in enumerate(cases):
        for modality, ref in case.images.items():
            traits = inspect(ref, modality, disk)
            if isinstance(traits, Traits) and not traits.colour and number < _MOST_PREPARED / _PROCESSES:
                digests[ref] = traits.digest
                for pixels in caches:
                    if pixels.spec.modality == modality:
                        pixels.view(case)
        os.write(1, b".")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    work, *arguments = pickle.load(sys.stdin.buffer)
    work(*arguments)
