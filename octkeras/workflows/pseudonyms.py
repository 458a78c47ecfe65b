"""--pseudonymize. Names are keyed hashes: a plain hash of a patient number is undone by trying all the numbers."""

import hmac
import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import platformdirs
from filelock import FileLock

from .. import files
from ..data.dataset import Case
from ..errors import UserError
from ..run import Run

Naming = Callable[[str], str]
KEY_CHECK = "the key"  # its pseudonym, in run.json, shows whether a run was made with this user's key


def naming(pseudonymize: bool) -> Naming:
    if not pseudonymize:
        return str
    path = _key_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            files.write(path, secrets.token_hex(32))
            path.chmod(0o600)
    key = path.read_bytes()
    return lambda text: "x" + hmac.digest(key, text.encode(errors="backslashreplace"), "sha256").hex()[:15]


def naming_of(run: Run) -> Naming:
    """How this run names images and patients."""
    name = naming(run.info["pseudonymized"])
    if run.info["pseudonymized"] and name(KEY_CHECK) != run.info["pseudonym_check"]:
        raise UserError(
            f"'{run.path}' was pseudonymized with another key than '{_key_file()}', so its patients cannot be "
            "matched with yours. Copy that key here or, to evaluate on other patients, add --other-patients."
        )
    return name


def renamed(case: Case, name: Naming) -> Case:
    return replace(
        case, id=name(case.id), patient=case.patient and name(case.patient), volume=case.volume and name(case.volume)
    )


def _key_file() -> Path:
    return platformdirs.user_data_path("octkeras") / "pseudonyms.key"
