"""Counts and lists as they stand in a sentence."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    """A number and its noun, such as "1,200 scans"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """The first names and a count of the rest, such as "a, b, c and 4 more"."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
