"""Runs of format 1, read as the present format. It happens in memory: no stored file is changed.

A migrated record has the key `migrated`, for what the old format leaves open or got wrong.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .data.dataset import SPLITS
from .evaluation.decisions import FINDING_SEPARATOR
from .evaluation.healthy import inferred_healthy
from .shelf import key_of

# The names that format 1 took to be healthy.
_GUESSED_HEALTHY = re.compile(
    r"(normal|healthy|control|negative)(e|s|es)?([ _-](eye|retina|macula|control)s?)?|non?[ _-].+|none|no|nor|wnl|0",
    re.IGNORECASE,
)


def migrated_info(info: Mapping[str, Any]) -> dict[str, Any]:
    """run.json of format 1, as format 2."""
    new = {**info, "format": 2}
    request = info.get("request", {})
    if "policy" in info:
        new["policy"] = {
            "unsure_below" if name == "refer_below" else name: value for name, value in info["policy"].items()
        }
    if "reporting" in request:  # an evaluation, whose positive classes are the run's and no part of the request
        new["request"] = {**request, "reporting": {**request["reporting"], "positive": [], "healthy": None}}
    if request.get("command") != "experiment":
        guessed = _guessed_healthy(info)
        new["migrated"] = {"unasked": ["healthy"], "guessed_healthy": guessed, "cautions": _cautions(info, guessed)}
    return new


def migrated_column(name: str) -> str:
    return "unsure" if name == "refer" else name


def migrated_predictions(rows: Sequence[Mapping[str, str]], info: Mapping[str, Any]) -> list[dict[str, str]]:
    new = [{migrated_column(name): cell for name, cell in row.items()} for row in rows]
    positive = set(info["policy"]["positive"])
    for row in new:
        predicted = row["predicted"].split(FINDING_SEPARATOR) if info["multilabel"] else [row["predicted"]]
        if "screen_positive" in row and positive.intersection(predicted):
            row["screen_positive"] = "true"
    return new


def is_own_split(rows: Sequence[Mapping[str, str]], info: Mapping[str, Any]) -> bool:
    """Format 1 has no hash of split.csv, but one of its images' names, unless those were changed for storing."""
    if info["pseudonymized"] or any("\\" in row["image"] for row in rows):
        return True
    parts = [sorted(row["image"] for row in rows if row["split"] == part) for part in SPLITS]
    return key_of(parts)[:12] == info["request"]["the split"]


def _guessed_healthy(info: Mapping[str, Any]) -> list[str] | None:
    """None where no figure or threshold rests on the guess."""
    if not info.get("finished") or info.get("level", "scan") == "scan" or info["multilabel"]:
        return None
    others = [name for name in info["classes"] if name not in info["policy"]["positive"]]
    return [name for name in others if _GUESSED_HEALTHY.fullmatch(name)] if len(others) > 1 else None


def _cautions(info: Mapping[str, Any], guessed: list[str] | None) -> dict[str, str]:
    cautions = {}
    if guessed is not None and guessed != [inferred_healthy(info["classes"])]:
        cautions["healthy"] = (
            f"An earlier octkeras scored this run's {info['level']}s and fixed its thresholds with "
            f"{' and '.join(guessed) or 'no class'} taken as healthy. If that is wrong, train again with --healthy."
        )
    if info.get("policy", {}).get("screening_threshold") is not None:
        cautions["screening"] = (
            "This run's stored screening figures are from an earlier octkeras, in which a predicted positive could "
            "screen negative. `octkeras evaluate` gives today's."
        )
    return cautions
