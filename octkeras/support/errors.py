"""The one kind of error that is the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in the input. The message gives the cause and the fix; the command line exits with status 2."""


class BadValue(UserError, ValueError):
    """A `UserError` from a piece that is used within Keras or scikit-learn, whose callers expect a ValueError."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """The error for a name that is not among the `known` ones."""
    choices = list(known)
    close = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")
