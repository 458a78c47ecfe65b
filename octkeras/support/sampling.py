"""A fixed random sample, for what a part of the data shows as well as the whole."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def sample(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of the items, shuffled, and the same ones each time."""
    return [items[row] for row in np.random.default_rng(0).permutation(len(items))[:count]]
