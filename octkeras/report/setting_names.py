"""A recipe's settings as a manuscript names them."""

from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from .wording import setting

_NAMES = {
    "prepare": "preparation steps",
    "head.units": "width of the hidden layers",
    "head.layers": "number of hidden layers",
    "head.activation": "activation function",
    "head.batch_norm": "batch normalization in the head",
    "head.standardize": "feature standardization",
    "branches.size": "input size",
    "branches.weights": "initial weights",
    "branches.pooling.depths": "number of pooled depths",
    "branches.pooling.max_depths": "number of max-pooled depths",
    "branches.pooling.bands": "number of pooling bands",
    "branches.pooling.centre": "pooled share of the width",
    "branches.pooling.root": "square root of the features",
    "stages.l2": "L2 penalty",
    "stages.penalty": "ridge penalty",
    "stages.epochs": "limit on epochs",
    "stages.trainable": "trained layers",
    "stages.balance": "class weighting",
    "stages.batch_norm": "batch normalization in the backbone",
    "augment.views": "number of augmented views",
}
_VALUES = {"adam": "Adam", "rmsprop": "RMSprop", "sgd": "SGD", "adadelta": "Adadelta"}
_VALUES |= {"relu": "ReLU", "elu": "ELU", "leaky_relu": "leaky ReLU"}


def setting_name(path: str) -> str:
    """A setting's path in words: `stages.last.learning_rate` is the "learning rate"."""
    first, *rest = (part for part in path.lower().split(".") if part not in ("last", "all") and not part.isdigit())
    if name := _NAMES.get(".".join([first, *rest])):
        return name
    words = " ".join(rest or [first]).replace("_", " ")
    return f"augmentation by {words}" if first == "augment" and rest else words


def chosen_settings(values: Mapping[str, Any], inside: str = "") -> Iterator[str]:
    """Each of the `values` in words, such as "0.001 for the learning rate". A group of settings gives each of them."""
    for key, value in values.items():
        path = f"{inside}{key}"
        if isinstance(value, Mapping):
            yield from chosen_settings(value, f"{path}.")
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            yield from chosen_settings({str(position): part for position, part in enumerate(value)}, f"{path}.")
        else:
            yield f"{value_name(value)} for the {setting_name(path)}"


def value_name(value: Any) -> str:
    """A setting's value in words."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        separator = " x " if all(isinstance(part, int) for part in value) else ", "
        return separator.join(map(value_name, value)) or "none"
    if isinstance(value, str):
        return _VALUES.get(value, PurePath(value).name)  # a manuscript is no place for the user's folders
    return setting(value) or "none"
