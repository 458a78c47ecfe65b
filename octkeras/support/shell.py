"""What differs between the shells of Windows and of other systems."""

import glob
import os
import re
import shlex
import sys
from collections.abc import Iterable


def with_wildcards_expanded(words: Iterable[str]) -> list[str]:
    """The words, with each one like `scans/*.png` replaced by the paths that it matches, as Windows's shells do not."""
    expanded = []
    for word in words:
        is_pattern = re.search(r"\*|\?.*\.", word) and not os.path.lexists(word)
        pattern = os.path.expanduser(word).replace("[", "[[]")  # noqa: PTH111 (brackets are common in names)
        expanded += (is_pattern and sorted(glob.glob(pattern))) or [word]  # noqa: PTH207
    return expanded


def quoted(word: str) -> str:
    """The word, quoted for a command that the user is to paste. To cmd.exe, a single quote is a letter."""
    return f'"{word}"' if sys.platform == "win32" else shlex.quote(word)
