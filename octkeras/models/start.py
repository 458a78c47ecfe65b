"""Starts Keras, and returns the device's name. It takes seconds, so a command checks its input first."""

from functools import cache

from ..support.notices import without_notices


@cache
def start_keras() -> str:
    """Import Keras and look for GPUs, without TensorFlow's notices. Returns the name of the device."""
    with without_notices():
        from .devices import device

        return device().name
