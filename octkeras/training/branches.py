"""Branches are built once a process, and put back to their first weights for each fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import keras
import numpy as np

from ..models.builders import build_branch
from ..models.devices import device
from ..models.weights import Weights
from ..recipe import Branch
from .gradient import Diverged, moving_variables


class Reusable:
    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self._first: dict[int, tuple[keras.Variable, np.ndarray]] = {}

    def remember(self) -> None:
        """Call before training: notes the first value of each variable that is now trainable."""
        for variable in moving_variables(self.model):
            if id(variable) not in self._first:
                self._first[id(variable)] = variable, np.array(variable.numpy())

    def restore(self) -> None:
        for variable, value in self._first.values():
            variable.assign(value)


def fresh_branch(branch: Branch, position: int, weights: Weights | None, seed: int) -> Reusable:
    """As `build_branch` would give it. The model is valid until the next call with the same arguments."""
    drawn = weights is None or branch.attention != "none" or branch.projection
    built = _built(branch, position, weights, seed if drawn else 0)
    built.restore()
    return built


@contextmanager
def forgotten_on_failure() -> Iterator[None]:
    """Under JAX, `fit` takes all the values out of a model, and a step that fails does not put them back."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Diverged):
            _built.cache_clear()
        raise


@lru_cache(maxsize=4)
def _built(branch: Branch, position: int, weights: Weights | None, seed: int) -> Reusable:
    with device().scope():
        return Reusable(build_branch(branch, f"branch_{position}", weights, seed))
