"""--pseudonymize. Names are keyed hashes: a plain hash of a patient number is undone by trying all the numbers."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock

from .. import files
from ..data.dataset import Case, Omission
from ..data.names import folded
from ..errors import UserError
from ..recipe import Recipe
from ..run import Run
from .job import without_paths

Naming = Callable[[str], str]
KEY_CHECK = "the key"  # its pseudonym, in run.json, shows whether a run was made with this user's key
CACHE_NOTE = "The cache is not pseudonymized: it can hold scans, without their names, until `octkeras cache --clear`."
# Many patients can share a surname, so no count shows that a value is safe. Only these headers and values do.
_HARMLESS_HEADER = re.compile(
    r"sex|gender|eye|age( (group|band|range|decade))?|decade|ethnicity|site|cent(re|er)|hospital|clinic|country"
    r"|device|scanner|vendor|manufacturer|quality|grade|stage|severity|(sub)?group( .+)?"
)
_HARMLESS_VALUE = re.compile(
    r"|[fmyn01]|(fe)?male|other|unknown|od|os|left|right|yes|no|true|false|\d\d? ?(-|to) ?\d\d?|[<>]=? ?\d\d|\d\d\+"
)


def naming(pseudonymize: bool) -> Naming:
    """How a name is stored. Even a plain one changes if it is not valid Unicode."""
    if not pseudonymize:
        return lambda text: text.encode(errors="backslashreplace").decode()
    key = _key()
    return lambda text: "x" + hmac.digest(key, text.encode(errors="backslashreplace"), "sha256").hex()[:15]


def masked(signatures: np.ndarray, digests: Sequence[str]) -> np.ndarray:
    """Noise without the key; a second call undoes it. Each set of images has its own mask."""
    mask = hashlib.shake_256(_key() + "".join(digests).encode()).digest(signatures.size)
    return signatures ^ np.frombuffer(mask, np.uint8).reshape(signatures.shape)


def has_key_of(run: Run) -> bool:
    return not run.info["pseudonymized"] or naming(True)(KEY_CHECK) == run.info["pseudonym_check"]


def naming_of(run: Run) -> Naming:
    """How this run names images and patients."""
    if not has_key_of(run):
        raise UserError(
            f"'{run.path}' was pseudonymized with another key than '{_key_file()}', so its patients cannot be "
            "matched with yours. Copy that key here or, to evaluate on other patients, add --other-patients."
        )
    return naming(run.info["pseudonymized"])


def renamed(case: Case, name: Naming) -> Case:
    return replace(
        case, id=name(case.id), patient=case.patient and name(case.patient), volume=case.volume and name(case.volume)
    )


def private_columns(cases: Sequence[Case], columns: Sequence[str]) -> list[str]:
    """Those of the `--by` columns whose values may name or number a person."""
    return [
        column
        for column in columns
        if not _HARMLESS_HEADER.fullmatch(folded(column.replace("_", " ")))
        and not all(_HARMLESS_VALUE.fullmatch(folded(case.columns.get(column, ""))) for case in cases)
    ]


def with_hidden_values(cases: Sequence[Case], column: str) -> list[Case]:
    """The groups stay as they were: letter case and surrounding spaces do not count, and an empty cell stays empty."""
    name = naming(True)
    values = [case.columns.get(column, "").strip().casefold() for case in cases]
    return [
        replace(case, columns={**case.columns, column: value and name(value)})
        for case, value in zip(cases, values, strict=True)
    ]


def shown_omissions(omitted: Sequence[Omission], pseudonymize: bool) -> list[Omission]:
    """A detail can name another file, and the order of the real names would give them away."""
    if not pseudonymize:
        return list(omitted)
    name = naming(pseudonymize)
    return sorted((Omission(name(each.image), each.reason) for each in omitted), key=lambda each: each.image)


def weights_without_paths(weights: Sequence[dict[str, Any]], recipe: Recipe) -> list[dict[str, Any]]:
    """`weights` of run.json."""
    return [
        facts if branch == public else {**facts, "backbone": public.backbone, "source": "a file of the user's"}
        for facts, branch, public in zip(weights, recipe.branches, without_paths(recipe).branches, strict=True)
    ]


def _key() -> bytes:
    path = _key_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            files.write(path, secrets.token_hex(32))
            path.chmod(0o600)
    return path.read_bytes()


def _key_file() -> Path:
    return platformdirs.user_data_path("octkeras") / "pseudonyms.key"
