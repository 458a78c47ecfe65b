"""--pseudonymize: a run's content in, a copy that names nobody out.

Names become keyed hashes, since a plain hash of a patient number is undone by trying all the numbers.
"""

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

from ..data.audit.findings import Finding
from ..data.audit.seen import SeenPatients
from ..data.covariates import Covariate
from ..data.dataset import Case, Omission
from ..data.names import folded
from ..data.readers.manifest import shipped_manifests
from ..evaluation.ranges import RANGE
from ..recipe import Recipe
from ..support import files
from ..support.console import say
from ..support.errors import UserError
from .content import Mistake, RunContent, Setup
from .record import Record

Naming = Callable[[str], str]
KEY_CHECK = "the key"  # its pseudonym, in run.json, shows whether a run was made with this user's key
CACHE_NOTE = "The cache is not pseudonymized: it can hold scans, without their names, until `octkeras cache --clear`."
_PSEUDONYM = re.compile(r"x[0-9a-f]{15}")
_OWN_FILE = "a file of the user's"
# Many patients can share a surname, so no count shows that a value is safe. Only these headers and values do.
_HARMLESS_HEADER = re.compile(
    r"sex|gender|eye|age( (group|band|range|decade))?|decade|ethnicity|site|cent(re|er)|hospital|clinic|country"
    r"|device|scanner|vendor|manufacturer|quality|grade|stage|severity|(sub)?group( .+)?"
)
_HARMLESS_VALUE = re.compile(
    r"|[fmyn01]|(fe)?male|other|unknown|od|os|left|right|yes|no|true|false|\d\d? ?(-|to) ?\d\d?|[<>]=? ?\d\d|\d\d\+"
)


def naming(pseudonymize: bool) -> Naming:
    """The function from a name to its stored form: a pseudonym, or the name with invalid Unicode escaped."""
    if not pseudonymize:
        return lambda text: text.encode(errors="backslashreplace").decode()
    key = _key()
    return lambda text: "x" + hmac.digest(key, text.encode(errors="backslashreplace"), "sha256").hex()[:15]


def masked(seen: SeenPatients) -> SeenPatients:
    """The seen patients with their signatures and thumbnails encrypted by the user's key, or else decrypted."""
    size = seen.signatures.size  # each set of images has its own key stream
    stream = hashlib.shake_256(_key() + "".join(sorted(seen.digests)).encode()).digest(size + seen.thumbnails.size)
    mask = np.frombuffer(stream, np.uint8)
    return replace(
        seen,
        signatures=seen.signatures ^ mask[:size].reshape(seen.signatures.shape),
        thumbnails=seen.thumbnails ^ mask[size:].reshape(seen.thumbnails.shape),
    )


def has_key_of(record: Record) -> bool:
    """Whether this user's key is the one that the run was pseudonymized with, or the run needs none."""
    return not record.pseudonymized or naming(True)(KEY_CHECK) == record.pseudonym_check


def naming_of(record: Record) -> Naming:
    """The function from an image's or a patient's name to its stored form in this run."""
    if not has_key_of(record):
        raise UserError(
            f"That run was pseudonymized with another key than '{_key_file()}', so its patients cannot be "
            "matched with yours. Copy that key here or, to evaluate on other patients, add --other-patients."
        )
    return naming(record.pseudonymized)


def pseudonymized(content: RunContent) -> RunContent:
    """A copy that names nobody. Only the parts listed here are copied, so a new part is withheld by default."""
    name, setup = naming(True), pseudonymized_setup(content.setup)
    scans = replace(content.scans, cases=[_renamed(case, name) for case in content.scans.cases])
    scans = scans.subset(sorted(range(len(scans.cases)), key=lambda row: scans.cases[row].id))
    for column in private_columns(scans.cases, content.by):
        say(f"The values of '{column}' may be names, so they get pseudonyms. If none is, call it 'group {column}'.")
        scans = replace(scans, cases=[_with_hidden_value(case, column, name) for case in scans.cases])
    return RunContent(
        record=_pseudonymized_record(content.record, content.setup.recipe, name),
        setup=setup,
        scans=scans,
        by=content.by,
        validation=content.validation,  # only its figures are stored
        history=content.history,
        trials=content.trials,
        mistakes=[Mistake(name(each.image), each.label, each.predicted, each.confidence) for each in content.mistakes],
        suspects=content.suspects and [replace(each, image=name(each.image)) for each in content.suspects],
        seen=content.seen and _pseudonymized_patients(content.seen, name),
    )


def pseudonymized_setup(setup: Setup) -> Setup:
    """A copy that names nobody. Rows are sorted by pseudonym, since their order would give the names away."""
    name = naming(True)
    split = sorted((_renamed(case, name) for case in setup.split), key=lambda case: case.id)
    omitted = sorted((Omission(name(each.image), each.reason) for each in setup.omitted), key=lambda each: each.image)
    return Setup(without_paths(setup.recipe), split, omitted)


def without_paths(recipe: Recipe) -> Recipe:
    """The recipe with the user's weight and backbone files named by their endings alone."""
    settings = {}
    for position, branch in enumerate(recipe.branches):
        for setting, suffix in (("backbone", Path(branch.backbone).suffix), ("weights", Path(branch.weights).suffix)):
            if suffix:
                settings[f"branches.{position}.{setting}"] = f"own{suffix}"
    return recipe.with_settings(settings)


def _pseudonymized_record(record: Record, recipe: Recipe, name: Naming) -> Record:
    withheld = "The audit found this. Its details can hold names, and are withheld; `octkeras audit` shows them."
    public, sources = without_paths(recipe), [replace(each, detail=each.kind, example="") for each in record.data.read]
    published_flaws = {flaw for manifest in shipped_manifests().values() for flaw in manifest.known_flaws}
    changes: dict[str, Any] = {
        "recipe": public,
        "data": record.data.model_copy(update={"path": None, "read": sources, "notes": []}),
        "findings": [Finding(each.kind, withheld, sorted(map(name, each.images))) for each in record.findings],
        "weights": [
            facts if own == shown else facts.model_copy(update={"backbone": shown.backbone, "source": _OWN_FILE})
            for facts, own, shown in zip(record.weights, recipe.branches, public.branches, strict=True)
        ],
        "evaluation": record.evaluation and record.evaluation.model_copy(update={"run": None}),
        "pseudonym_check": name(KEY_CHECK),
    }
    if not published_flaws.issuperset(record.known_flaws):
        changes["known_flaws"] = ["The manifest lists known flaws. They can hold names, and are withheld."]
    return record.model_copy(update=changes)


def _pseudonymized_patients(seen: SeenPatients, name: Naming) -> SeenPatients:
    return masked(replace(seen, ids=frozenset(), pseudonyms=seen.pseudonyms | set(map(name, seen.ids))))


def _renamed(case: Case, name: Naming) -> Case:
    patient, volume = case.patient and name(case.patient), case.volume and name(case.volume)
    return replace(case, id=name(case.id), patient=patient, volume=volume, visit=case.visit and name(case.visit))


def private_columns(cases: Sequence[Case], columns: Sequence[str]) -> list[str]:
    """Those of the `--by` columns whose values may name or number a person."""
    return [
        column
        for column in columns
        if not _HARMLESS_HEADER.fullmatch(folded(column.replace("_", " ")))
        and not all(_is_harmless(case.columns.get(column, "")) for case in cases)
    ]


def _is_harmless(value: str) -> bool:
    return bool(_HARMLESS_VALUE.fullmatch(folded(value)) or RANGE.fullmatch(value))


def private_covariates(kinds: Sequence[Covariate], cases: Sequence[Case]) -> list[str]:
    """The same of the covariates. Numbers need no pseudonyms, since only their mean and deviation are stored."""
    names = [kind.name for kind in kinds if kind.categories is not None]
    read = [replace(case, columns={name: str(case.records[name] or "") for name in names}) for case in cases]
    return private_columns(read, names)


def hidden_covariates(record: Record) -> list[str]:
    """The covariates whose categories a run knows only by their pseudonyms."""
    covariates = record.fusion.covariates if record.fusion else ()
    return [each.name for each in covariates if any(map(_PSEUDONYM.fullmatch, each.categories or ()))]


def with_hidden_records(cases: Sequence[Case], columns: Sequence[str], name: Naming) -> list[Case]:
    """The cases, with pseudonyms for the categories in these columns of their records."""

    def hidden(case: Case) -> Case:
        own = {column: name(str(value)) for column in columns if (value := case.records[column]) is not None}
        return replace(case, records={**case.records, **own})

    return list(map(hidden, cases))


def _with_hidden_value(case: Case, column: str, name: Naming) -> Case:
    """The groups stay as they were: letter case and surrounding spaces do not count, and an empty cell stays empty."""
    value = case.columns.get(column, "").strip().casefold()
    return replace(case, columns={**case.columns, column: value and name(value)})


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
