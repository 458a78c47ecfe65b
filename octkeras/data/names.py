"""When two names are the same, and what a file's name says of its patient."""

import re
import unicodedata

_KERMANY_NAME = re.compile(r"(?:CNV|DME|DRUSEN|NORMAL)-(\d+)-\d+(?!\d)", re.IGNORECASE)
_CLASS_PATIENT_NUMBER = re.compile(r"(.+)-(\d+)-\d+\.\w+")


def folded(text: str) -> str:
    """The form in which spellings that differ by letter case or spacing are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def patient_in_name(path: str, label: str) -> str | None:
    """The bare id in `<class>-<patient>-<n>`: one patient can appear under several classes."""
    name = path.rpartition("/")[2]
    if match := _KERMANY_NAME.match(name):
        return match[1]
    match = _CLASS_PATIENT_NUMBER.fullmatch(name)
    return match[2] if match and folded(match[1]) == folded(label) else None
