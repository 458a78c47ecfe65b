"""Keywords that several functions share are described once, and shown in the `help()` of each."""

from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])


def documents_options(function: Documented, options: type) -> Documented:
    """The function, with the `Args` of these options in its docstring where it says `**options`."""
    shared = (options.__doc__ or "").partition("Args:")[2].strip()
    function.__doc__ = (function.__doc__ or "").replace("**options", shared)
    return function
