"""The command-line arguments that several commands share, and the forms that Typer does not read itself."""

import os
import re
from collections.abc import Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..support.errors import UserError

Data = Annotated[
    Path | None,
    Argument(metavar="[DATA]", help="A folder, label table, .npz or manifest. Without it: synthetic phantoms."),
]
RunFolder = Annotated[Path, Argument(metavar="RUN")]
Set = Annotated[list[str] | None, Option(metavar="PATH=VALUE", help="Change a setting, as in head.units=256.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The table's column to predict.")]
Regression = Annotated[bool, Option("--regression", help="That column is a number, and no class.")]
Level = Annotated[str | None, Option(metavar="scan|volume|eye|patient", help="What one decision is about.")]
ByColumn = Annotated[list[str] | None, Option(metavar="COLUMN...", help="Also give figures by these columns.")]
Covariates = Annotated[
    list[str] | None, Option(metavar="COLUMN...", help="Columns of the table, such as age, to read beside the image.")
]
Healthy = Annotated[str | None, Option(metavar="CLASS|none", help="The class that means no disease, for --level.")]
Pseudonymize = Annotated[
    bool,
    Option(
        "--pseudonymize",
        help="Keep scans, file names, patient ids and paths out of the output folder. "
        "The cache still holds scans, without names, until `octkeras cache --clear`.",
    ),
]
TensorBoard = Annotated[bool, Option("--tensorboard", help="Log the epochs for TensorBoard, in RUN/tensorboard.")]
Unlabelled = Annotated[Path | None, Option(metavar="DATA", help="More images, with no labels, to learn from too.")]
OtherPatients = Annotated[bool, Option("--other-patients", help="Equal ids are not the same people.")]
Map = Annotated[list[str] | None, Option(metavar="MODEL_CLASS=DATA_CLASS...", help="Rename or merge.")]
Order = Annotated[list[str] | None, Option(metavar="LOW ... HIGH", help="The classes are grades, in this order.")]
Positive = Annotated[list[str] | None, Option(metavar="CLASS...", help="Fix a screening threshold for these.")]
Sensitivity = Annotated[float | None, Option(help="That the threshold aims at; 0.95 by default.")]
CacheDir = Annotated[Path | None, Option(metavar="DIR", help="By default OCTKERAS_CACHE, or the user's cache.")]
Ray = Annotated[str | None, Option(metavar="[ADDRESS]", help="Spread the work over Ray; alone, on this machine.")]
TimeLimit = Annotated[float | None, Option(metavar="MINUTES", help="Stop then, so that the command can continue.")]

_TRAINING = {
    "out": Annotated[Path | None, Option(metavar="RUN", help="The run folder; by default under runs/.")],
    "seed": Annotated[int | None, Option(help="Of the split and the training; 0 by default.")],
    "epochs": Annotated[int | None, Option(help="The most epochs of each stage.")],
    "set": Set,
    "weights": Annotated[str | None, Option(metavar="FILE|none", help="Your own weights, or none.")],
    "label": Label,
    "regression": Regression,
    "order": Order,
    "covariates": Covariates,
    "unlabelled": Unlabelled,
    "shots": Annotated[int | None, Option(help="Labelled images a class, for training and validation together.")],
    "split": Annotated[str | None, Option(metavar="patient|given|third", help="`given` keeps a split that leaks.")],
    "split_from": Annotated[Path | None, Option(metavar="RUN", help="Use that run's split.")],
    "folds": Annotated[int | None, Option(help="Cross-validate by patient, then fit on everything.")],
    "positive": Positive,
    "sensitivity": Sensitivity,
    "level": Level,
    "healthy": Healthy,
    "by": ByColumn,
    "pseudonymize": Pseudonymize,
    "cache_dir": CacheDir,
    "ray": Ray,
    "time_limit": TimeLimit,
    "resume_from": Annotated[Path | None, Option(metavar="RUN", help="Continue from a read-only earlier output.")],
    "tensorboard": TensorBoard,
}
_FLAGS = (Pseudonymize, Regression, TensorBoard)
SHARED = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=False if kind in _FLAGS else None, annotation=kind)
    for name, kind in _TRAINING.items()
]
_TAKE_SEVERAL = (
    "--positive",
    "--order",
    "--by",
    "--map",
    "--exclude",
    "--only",
    "--classes",
    "--findings",
    "--covariates",
)


def expanded(words: Sequence[str]) -> list[str]:
    """The command line's words as Typer reads them: `--positive A B` repeats its flag, and a bare `--ray` is local."""
    result: list[str] = []
    repeated = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-"):
            repeated = word if word in _TAKE_SEVERAL else None
        elif repeated and result[-1] != repeated and not _is_path(word):
            result.append(repeated)
        result.append(word)
        if word == "--ray" and following not in ("auto", "local") and not re.fullmatch(r".+:\d+", following):
            result.append("local")
    return result


def _is_path(word: str) -> bool:
    """Whether a word after `--positive A B` is DATA. A bare word is not, since a class's folder has its name."""
    return (Path(word).name != word or bool(Path(word).suffix)) and os.path.exists(word)  # noqa: PTH110


def for_python(given: Mapping[str, Any]) -> dict[str, Any]:
    """From a command's parsed arguments to those of its Python function, where --set and --map are dictionaries."""
    from ..recipe import parse_setting

    named = {name: value for name, value in given.items() if name not in ("set", "map", "as_json")}
    if "set" in given:
        named["settings"] = dict(map(parse_setting, given["set"] or ()))
    if "map" in given:
        named["mapping"] = _pairs(given["map"])
    return named


def _pairs(texts: Sequence[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        ours, equals, theirs = text.partition("=")
        if not equals or found.setdefault(ours, theirs) != theirs:
            raise UserError(f"Cannot use --map {text}. Write MODEL_CLASS=DATA_CLASS, once for each class of the model.")
    return found
