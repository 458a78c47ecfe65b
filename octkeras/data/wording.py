"""Counts and lists as they stand in a sentence, and the warnings that go with a figure."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


MARKS = {
    "synthetic": "Synthetic data: these figures say nothing about real scans.",
    "leaking": "Leaking split: patients or images are on both sides, so these figures are too high.",
}
