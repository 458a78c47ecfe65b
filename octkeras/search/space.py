"""A search space: for some settings of a recipe, the values to choose from."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from .. import files
from ..errors import UserError
from ..recipe import Recipe, Settings, validated

Point = tuple[int, ...]  # the position of a choice for each setting
_NEED_HIDDEN_LAYERS = ("head.units", "head.activation")


class _SpaceFile(Settings):
    description: str = ""
    settings: Annotated[dict[str, Annotated[list[Any], Field(min_length=1, max_length=1000)]], Field(min_length=1)]


@dataclass(frozen=True)
class Space:
    """The first choice of each setting makes up the first trial."""

    choices: Mapping[str, list[Any]]
    ordered: Collection[str]  # the settings whose choices are all numbers

    @property
    def size(self) -> int:
        return math.prod(map(len, self.choices.values()))

    def settings(self, point: Point) -> dict[str, Any]:
        return {path: values[n] for (path, values), n in zip(self.choices.items(), point, strict=True)}

    def point(self, cells: Mapping[str, str]) -> Point:
        """The inverse of `as_cell` over a row of the trial log."""
        return tuple([as_cell(value) for value in values].index(cells[path]) for path, values in self.choices.items())

    def variants(self, recipe: Recipe) -> Iterator[Recipe]:
        """The first trial's recipe with each single choice in turn, so that a bad one is found at once."""
        first = self.settings((0,) * len(self.choices))
        for path, values in self.choices.items():
            yield from (recipe.with_settings({**first, path: value}) for value in values)


def as_cell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def load_space(name_or_path: str | Path | None, recipe: Recipe, pinned: Collection[str] = ()) -> Space:
    """The space around a recipe, less the `pinned` settings.

    The recipe's own value comes first. The recipe's own space gains that value if it lacks it.
    """
    path = files.locate("space", name_or_path or recipe.space)
    listed = validated(_SpaceFile, files.read_yaml(path), f"'{path}'").settings
    fixed = {place for setting in pinned for place in recipe.places(setting)}
    choices = {}
    for setting, values in listed.items():
        if setting.split(".")[0].lower() in ("seed", "split"):
            raise UserError(f"'{path}' searches '{setting}', which would change the split. Remove that line.")
        places = recipe.places(setting)
        idle = setting in _NEED_HIDDEN_LAYERS and not recipe.head.layers and "head.layers" not in listed
        probing = tuple(f"stages.{n}." for n, stage in enumerate(recipe.stages) if stage.solver == "probe")
        idle = idle or all(place.startswith(probing) and not place.endswith(("balance", "solver")) for place in places)
        if idle or any(f"{place}.".startswith(f"{other}.") for place in places for other in fixed):
            continue
        own = next(iter(places.values()))
        values = [_number(value) for value in values]
        values = [own, *values] if own in values or name_or_path is None else values
        choices[setting] = [value for n, value in enumerate(values) if value not in values[:n]]
    if not choices:
        raise UserError(
            "Every setting of the space is fixed or idle: there is nothing to search. Use `octkeras train`."
        )
    numeric = [setting for setting, values in choices.items() if all(type(v) in (int, float) for v in values)]
    return Space(choices, numeric)


def _number(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value
