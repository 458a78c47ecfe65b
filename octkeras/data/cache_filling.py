"""Other processes survey and prepare new images into the cache, while a command's own starts Keras.

Threads cannot: the import holds the interpreter's lock. Nor can `multiprocessing`, which would run the user's script
again. Whatever these processes leave undone is done later, as with any cache miss.
"""

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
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
    # Each process would unpack a volume or an archive again.
    cases = [case for case in cases if all(ref.frame is None for ref in case.images.values())]
    disk = traits_cache(cache, len(cases))
    if len(cases) < FEWEST or not disk or is_surveyed(cases[-1], disk):
        return
    reading, writing = os.pipe()  # takes a byte for each case. Once it is closed, the processes end.
    with ExitStack() as stack:
        command = [sys.executable, "-P", "-m", __name__]
        processes = [Popen(command, stdin=PIPE, stdout=writing, stderr=DEVNULL) for _ in range(_PROCESSES)]
        os.close(writing)
        for process in processes:
            stack.enter_context(process)
        done = stack.enter_context(os.fdopen(reading, "rb", buffering=0))
        advance = stack.enter_context(progress_bar("Preparing the images", len(cases)))
        for number, process in enumerate(processes):
            assert process.stdin
            with suppress(OSError), process.stdin:
                pickle.dump((cases[number::_PROCESSES], recipe, cache), process.stdin)
        meanwhile()
        while some := done.read(len(cases)):
            advance(len(some))


def _fill(cases: Sequence[Case], recipe: Recipe, cache: Path) -> None:
    cv2.setNumThreads(1)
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
    _fill(*pickle.load(sys.stdin.buffer))
