"""Starts Keras, and returns the device's name. It takes seconds, so a command checks its input first."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ..support.notices import without_notices


@cache
def start_keras() -> str:
    """Import Keras and look for GPUs, without TensorFlow's notices. Returns the name of the device."""
    with without_notices(), _without_collections():
        from .devices import device

        return device().name


@contextmanager
def _without_collections() -> Iterator[None]:
    """The import makes a million lasting objects. To search them for garbage took a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # they are now in the oldest generation, which is rarely searched
        if was_enabled:
            gc.enable()
