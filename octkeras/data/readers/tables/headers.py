"""The usual names of a table's columns, by the role that each plays."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from ...names import PATIENT_WORDS, folded

ID_WORDS = "id|no|nr|num|number|code|key|identifier|hash"
_OCCASION = "visit|exam|examination|scan|study|acquisition|image|imaging|oct|capture|session|encounter|appointment"
# Patterns for a header's key, in order of preference.
_USUAL = {
    "image": "image imagepath imagefile imagename imagefilename filepath filename file path oct octimage octpath "
    "images img scan bscan imageid name",
    "fundus": "fundus fundusimage funduspath fundusfile",
    "patient": f"({PATIENT_WORDS})({ID_WORDS})?|pid "
    f".*({PATIENT_WORDS}|patienten|subj)({ID_WORDS})|(pat|pt|nhs|hospital)({ID_WORDS}) id({PATIENT_WORDS})|patientname",
    "eye": "eye laterality side odos osod rl lr",
    "visit": "(a?visit[ea]?|vis|session|timepoint|followup|encounter|event)(id|no|nr|num|number|name|code|label)?"
    f"|redcapeventname|week|month ({_OCCASION})?(date|datetime|datum|fecha)|date(of)?({_OCCASION})|untersuchungsdatum",
    "volume": "volume volumeid",
    "split": "split set subset partition",
    "label": "label labels class diagnosis disease",
}
_REMARK = re.compile(r"(?<=\w)\s*[(\[](.*)[)\]]$")
_PATTERNS = {role: list(map(re.compile, names.split())) for role, names in _USUAL.items()}


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """A header without case, spaces, punctuation, or a remark in brackets, as in `Eye (OD/OS)`."""
    return "".join(filter(str.isalnum, folded(_REMARK.sub("", name)))) or name


@lru_cache(maxsize=1024)
def header_for(name: str, headers: tuple[str, ...]) -> str | None:
    """The header that a typed name means: `hba1c` is `HbA1c (%)`, unless another header fits as well."""
    fitting = [each for each in headers if folded(each) == folded(name)]
    fitting = fitting or [each for each in headers if key_of(each) == key_of(name)]
    return fitting[0] if len(fitting) == 1 else None


def remark_of(name: str) -> str:
    """What a header has in brackets at its end, such as a unit; or an empty text."""
    return match[1].strip() if (match := _REMARK.search(name)) else ""


def usual_keys(role: str, keys: Collection[str]) -> list[str]:
    """Those of a header's keys that are usual for a role, the likeliest first."""
    return list(dict.fromkeys(key for pattern in _PATTERNS[role] for key in keys if pattern.fullmatch(key)))


def known_names(stated: Mapping[str, str | None], cells: Sequence[str]) -> int:
    """How many roles the cells of a row would fill, were it the header. `stated` has a manifest's names, by role."""
    keys = set(map(key_of, filter(None, cells)))
    return sum(key_of(name) in keys if (name := stated.get(role)) else bool(usual_keys(role, keys)) for role in _USUAL)
