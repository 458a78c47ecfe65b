"""Run folders of formats 1 and 2, read as the present format. No other module knows how they differ.

It happens in memory, and no stored file is changed. What an old format leaves open or got wrong is in the record's
`migration`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.audit.copies import SIGNATURE_BYTES
from ..data.audit.look_alikes import THUMBNAIL_BYTES
from ..data.audit.patient_ids import possible_ids
from ..data.audit.seen import SeenPatients
from ..data.dataset import SPLITS, Case
from ..evaluation.answers import LOW_CONFIDENCE, UNFAMILIAR
from ..evaluation.healthy import inferred_healthy
from ..recipe import NOT_IN_A_REQUEST, Branch, Recipe, Stage, flattened
from ..support.cache import key_of
from ..training.fallback import Outcome
from .record import Record

_OWN_SIZES = {"inceptionv3": [299, 299], "xception": [299, 299], "efficientnetb3": [300, 300]}  # it left them unsaid
_SEEN_ARRAYS = {"digests": ("S", 1), "signatures": ("u", 3)}  # the kind of each, and its dimensions
_ROUNDED = (
    "An earlier octkeras stored probabilities to six places, which can move a log-loss or an AUROC made from them."
)
_UNRECORDED = (
    "An earlier octkeras did not record the patient ids of a first run or of unlabelled images. `evaluate` leaves out "
    "those images and their copies, but not their patients' other scans. Train again for that."
)
# The names that format 1 took to be healthy.
_GUESSED_HEALTHY = re.compile(
    r"(normal|healthy|control|negative)(e|s|es)?([ _-](eye|retina|macula|control)s?)?|non?[ _-].+|none|no|nor|wnl|0",
    re.IGNORECASE,
)


def migrated_record(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json of any format, as the present one has it. Its `format` still says how it is stored."""
    for version, migrate in ((1, _from_format_1), (2, _from_format_2)):
        if stored["format"] <= version:
            stored = migrate(stored)
    return stored


def _from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    steps = stored["recipe"]["prepare"] if stored.get("recipe") else []
    if {"flatten", "crop"} & set(steps) and "find-scan" not in steps:
        steps.append("dark-vitreous")  # its model learned from these pixels
    if stored.get("validation") and stored["recipe"]["stages"][-1].get("refit"):  # it did not store why not
        stored["fine_tuning"] = Outcome.KEPT if stored["validation"] == "held-out" else Outcome.NO_GAIN
    if stored.get("adaptation") or stored.get("model_labelled"):
        stored["migration"] = {"cautions": {"patients": _UNRECORDED}}
    return stored


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    request = dict(stored["request"])
    new = {"recipe": None, **stored, "command": request["command"], "request": request}
    if "policy" in stored:
        policy = {"unsure_below" if name == "refer_below" else name: value for name, value in stored["policy"].items()}
        new["policy"] = {**policy, "task": "findings" if policy["multilabel"] else "classes"}
        new["data"] = {**stored["data"], "read": [], "notes": []}
    for branch in new["recipe"]["branches"] if new["recipe"] else ():
        branch["size"] = branch["size"] or _OWN_SIZES.get(branch["backbone"])
    for name in [name for name, value in request.items() if name.endswith(".size") and not value]:
        request[name] = _OWN_SIZES.get(request[name.replace(".size", ".backbone")])
    if "stages.0.solver" in request:
        request = new["request"] = _default_settings(request) | request
    if "reporting" in request:  # an evaluation, whose positive classes are the run's and no part of the request
        request["reporting"] = {**request["reporting"], "positive": [], "healthy": None}
    if request["command"] != "experiment":
        guessed = _guessed_healthy(stored)
        new["migration"] = {
            "unasked": ["healthy"],
            "had_other_defaults": request["command"] == "train",
            "guessed_healthy": guessed,
            "cautions": _cautions(stored, guessed),
        }
    return new


def _default_settings(request: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a recipe with as many branches and stages. A setting that format 1 lacks had its default."""
    branches, stages = (sum(name.endswith(own) for name in request) for own in (".backbone", ".solver"))
    recipe = Recipe(branches=(Branch(),) * branches, stages=(Stage(),) * stages)
    unsaid = NOT_IN_A_REQUEST | {"covariates"}  # a request names those only where there are some
    return dict(flattened(recipe.model_dump(mode="json", exclude=unsaid)))


def migrated_column(name: str) -> str:
    """Today's name for a column of a table of predictions of any format."""
    return "unsure" if name == "refer" else name


def migrated_predictions(rows: Sequence[Mapping[str, str]], record: Record) -> list[dict[str, str]]:
    """The rows of a run's table of predictions, of any format, with today's columns."""
    new = [{migrated_column(name): cell for name, cell in row.items()} for row in rows]
    for row in new if record.format < 3 else ():
        row["why"] = UNFAMILIAR if row["unfamiliar"] == "true" else LOW_CONFIDENCE if row["unsure"] == "true" else ""
        if "screen_positive" in row and record.format == 1:
            predicted = record.task.labels_in(row["predicted"])
            row["screen_positive"] = "true" if set(record.policy.positive) & set(predicted) else row["screen_positive"]
    return new


def rounded_probabilities(rows: Sequence[Mapping[str, str]], record: Record) -> np.ndarray | None:
    """The probabilities in a table's rows, for a format that has no probabilities.npz; else None."""
    if record.format > 1:
        return None
    return np.array([[float(row[f"p_{name}"]) for name in record.classes] for row in rows])


def migrated_seen(
    arrays: Mapping[str, np.ndarray], split: Sequence[Mapping[str, str]], record: Record
) -> SeenPatients | None:
    """The seen patients, from split.csv and a seen.npz of format 1 or 2, which has no ids. None if they do not fit."""
    trained = [Case(row["image"], {}, patient=row["patient"] or None) for row in split if row["split"] != "test"]
    if {name: (array.dtype.kind, array.ndim) for name, array in arrays.items()} != _SEEN_ARRAYS:
        return None
    cases, _, length = arrays["signatures"].shape
    if length != SIGNATURE_BYTES or (record.format == 1 and cases != len(trained)):  # format 1 has no hash of the file
        return None
    hidden = record.pseudonymized
    return SeenPatients(
        ids=frozenset() if hidden else frozenset().union(*possible_ids(trained)),
        pseudonyms=frozenset(case.patient for case in trained if case.patient and hidden),
        digests=frozenset(digest.decode(errors="replace") for digest in arrays["digests"]),
        signatures=arrays["signatures"].reshape(-1, SIGNATURE_BYTES),
        thumbnails=np.zeros((0, THUMBNAIL_BYTES), np.uint8),
    )


def is_own_split(rows: Sequence[Mapping[str, str]], record: Record) -> bool:
    """Whether these rows of split.csv are the run's. Later formats hash the file, and pass here.

    Format 1 hashes only its images' names, which tells nothing if those are pseudonyms or escaped.
    """
    if record.format > 1 or record.pseudonymized or any("\\" in row["image"] for row in rows):
        return True
    parts = [sorted(row["image"] for row in rows if row["split"] == part) for part in SPLITS]
    return key_of(parts)[:12] == record.request["the split"]


def _guessed_healthy(stored: Mapping[str, Any]) -> list[str] | None:
    """The classes that format 1 took to be healthy; None where no figure or threshold rests on that."""
    if not stored.get("finished") or stored.get("level", "scan") == "scan" or stored["multilabel"]:
        return None
    others = [name for name in stored["classes"] if name not in stored["policy"]["positive"]]
    return [name for name in others if _GUESSED_HEALTHY.fullmatch(name)] if len(others) > 1 else None


def _cautions(stored: Mapping[str, Any], guessed: list[str] | None) -> dict[str, str]:
    cautions = {"rounding": _ROUNDED}
    if guessed is not None and guessed != [inferred_healthy(stored["classes"])]:
        cautions["healthy"] = (
            f"An earlier octkeras scored this run's {stored['level']}s and fixed its thresholds with "
            f"{' and '.join(guessed) or 'no class'} taken as healthy. If that is wrong, train again with --healthy."
        )
    if stored.get("policy", {}).get("screening_threshold") is not None:
        cautions["screening"] = (
            "This run's stored screening figures are from an earlier octkeras, in which a predicted positive could "
            "screen negative. `octkeras evaluate` gives today's."
        )
    return cautions
