"""The cache of a long solver's partial results, such as a fold's sums. A stopped fit loses only the one under way."""

import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..support import deadline
from ..support.cache import DiskCache, has_room, key_of


@dataclass(frozen=True)
class PartialResults:
    """From a computation to its array, which is cached under all that was `given`. With no `cache`, none is."""

    cache: Path | None = None
    inputs: tuple[object, ...] = ()

    def given(self, *inputs: object) -> "PartialResults":
        """The results that also follow from these arrays, or values that JSON can hold."""
        return replace(self, inputs=(*self.inputs, *_hashed(inputs))) if self.cache else self

    def get(self, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The stored result, or else that of `compute`. The time limit may end the fit once it is stored."""
        if not self.cache:
            return compute()
        disk, key = DiskCache(self.cache, "sums"), key_of(self.inputs)
        if stored := disk.get(key):
            return np.load(io.BytesIO(stored))
        result = compute()
        if has_room(self.cache, result.nbytes):
            np.save(content := io.BytesIO(), result)
            disk.put(key, content.getvalue())
            deadline.check()
        return result


UNCACHED = PartialResults()


def _hashed(inputs: Sequence[object]) -> list[object]:
    return [(x.shape, hashlib.sha256(x.tobytes()).hexdigest()) if isinstance(x, np.ndarray) else x for x in inputs]
