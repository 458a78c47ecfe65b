"""Starting Keras, which takes seconds. A command does so only once it has checked its input."""

from functools import cache

from ..support.notices import without_notices


@cache
def start_keras() -> str:
    """Import Keras and look for GPUs, without TensorFlow's notices. Returns the name of the device."""
    with without_notices():
        from .devices import device

        return device().name
