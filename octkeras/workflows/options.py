"""The options that `train`, `tune` and `finetune` share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from ..errors import UserError, unknown
from ..run import Run

Place = str | Path


class Options(TypedDict, total=False):
    """Each is the command-line option of that name. None is the same as leaving it out."""

    out: Place | None
    seed: int | None
    epochs: int | None
    settings: Mapping[str, Any] | None  # --set, by dotted path
    weights: Place | None
    label: str | None
    shots: int | None
    split: str | None
    split_from: Run | Place | None
    folds: int | None
    positive: Sequence[str] | None
    sensitivity: float | None
    level: str | None
    healthy: str | None  # a class, or "none"
    by: Sequence[str] | None
    pseudonymize: bool | None
    cache_dir: Place | None
    ray: str | None  # "local", or a cluster's address
    time_limit: float | None  # minutes
    resume_from: Place | None


def check(options: Options) -> None:
    for name in options:
        if name not in Options.__annotations__:
            raise unknown("option", name, Options.__annotations__)
    if options.get("sensitivity") is not None and not options.get("positive"):
        raise UserError("--sensitivity needs the classes to screen for. Add --positive CLASS.")
    if options.get("folds") is not None and options.get("split_from"):
        raise UserError("--folds draws its own splits of all the data. Leave out --split-from.")


def names(given: Sequence[str] | None) -> tuple[str, ...]:
    """A lone name is a list of one, not of letters."""
    return (given,) if isinstance(given, str) else tuple(given or ())
