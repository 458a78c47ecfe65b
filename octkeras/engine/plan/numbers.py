"""Refusing the options that only classes give a meaning to, where a number is predicted."""

from collections.abc import Mapping
from typing import Any

from ...support.errors import UserError

_ONLY_FOR_CLASSES = {
    "order": "it ranks classes",
    "positive": "it names the classes to screen for",
    "sensitivity": "it sets a threshold for screening",
    "healthy": "it names a class",
    "shots": "it counts images by class",
    "unlabelled": "the model would label them by its confidence in a class",
    "map": "it renames classes",
    "exclude": "it names classes",
}


def refuse_class_options(given: Mapping[str, Any]) -> None:
    """Raise a `UserError` that names the first of a regression's options which needs classes."""
    for name, reason in _ONLY_FOR_CLASSES.items():
        value = given.get(name)
        if value is not None and not (isinstance(value, list | tuple | dict) and not value):
            raise UserError(
                f"--{name} has no meaning in a regression, which predicts a number: {reason}. Leave it out."
            )
