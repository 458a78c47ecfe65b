"""A search space: for some settings of a recipe, the values to choose from."""

import itertools
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ..recipe import Recipe, Settings, validated
from ..resolve import INTERACTING, Draft, resolve
from ..support import yaml_files
from ..support.errors import UserError
from ..training.solvers.registry import solver_of
from .members import require_members

Point = tuple[int, ...]  # the position of a choice for each setting
MAX_COMBINATIONS = 5000  # of the choices that have to be checked together
NESTED_POOLING = ("pooling.depths", "pooling.max_depths")  # a smaller value gives some of a larger one's features
_NEED_HIDDEN_LAYERS = ("head.units", "head.activation")


class _SpaceFile(Settings):
    description: str = ""
    settings: Annotated[dict[str, Annotated[list[Any], Field(min_length=1, max_length=1000)]], Field(min_length=1)]


@dataclass(frozen=True)
class Space:
    """The values to choose from for each setting, by dotted path. The first of each make up the first trial."""

    choices: Mapping[str, list[Any]]
    draft: Draft  # what a trial's choices are applied to

    @property
    def size(self) -> int:
        """How many different trials there are."""
        return math.prod(map(len, self.choices.values()))

    @cached_property
    def cross_validates(self) -> bool:
        """Whether the search is `cross-validated`. Scores must be comparable, so one `held-out` trial decides."""
        return all(is_cross_validated(recipe, self.draft) for recipe in self.variants)

    @property
    def initial_points(self) -> list[Point]:
        """The first trials: every first choice, and then the same on each other backbone, in the order listed."""
        first = (0,) * len(self.choices)
        points = [first]
        for axis, (path, values) in enumerate(self.choices.items()):
            if path.endswith(".backbone"):
                points += [(*first[:axis], choice, *first[axis + 1 :]) for choice in range(1, len(values))]
        return points

    def for_data(self, draft: Draft) -> "Space":
        """The space once the draft knows its data, which may call for another backbone than the recipe's own."""
        before, now = (resolve(each).branches[0].backbone for each in (self.draft, draft))
        choices = dict(self.choices)
        for path in choices:
            if path.endswith(".backbone") and before != now:
                choices[path] = list(dict.fromkeys(now if name == before else name for name in choices[path]))
        return Space(choices, draft)

    def settings(self, point: Point) -> dict[str, Any]:
        """The values that a point chooses, by dotted path."""
        return {path: values[n] for (path, values), n in zip(self.choices.items(), point, strict=True)}

    def point(self, trial: Mapping[str, Any]) -> Point:
        """The point of a row of the trial log, whose choices may be values or text."""
        return tuple(list(map(as_cell, values)).index(as_cell(trial[path])) for path, values in self.choices.items())

    def recipe(self, settings: Mapping[str, Any]) -> Recipe:
        """What a trial with these choices trains."""
        return resolve(self.draft, settings)

    @cached_property
    def variants(self) -> list[Recipe]:
        """The recipe of each choice, and of each combination that could be invalid. A bad one is refused by name."""
        first = self.settings((0,) * len(self.choices))
        interacting = {path: values for path, values in self.choices.items() if _interacts(path, values)}
        if math.prod(map(len, interacting.values())) > MAX_COMBINATIONS:
            raise UserError(
                f"The space has over {MAX_COMBINATIONS:,} combinations of {', '.join(interacting)}, "
                "which are too many to check. Remove some of those choices."
            )
        alone = [{path: value} for path, values in self.choices.items() for value in values]
        together = [dict(zip(interacting, each, strict=True)) for each in itertools.product(*interacting.values())]
        recipes = []
        for chosen in (*alone, *together):
            settings = {**first, **chosen}
            try:
                recipes.append(self.recipe(settings))
            except UserError as error:
                named = ", ".join(f"{path}={as_cell(settings[path])}" for path in {**interacting, **chosen})
                raise UserError(f"The search cannot try {named}. {error} Or take that out of the space.") from None
        if all(is_cross_validated(recipe, self.draft) for recipe in recipes):
            # A recipe file that names the strategy itself may hold early stopping, which is then for `train`.
            own = {} if self.draft.own.get("search") else self.draft.own
            require_members(recipes, [own, self.draft.settings, *alone])
        return recipes


def is_cross_validated(recipe: Recipe, draft: Draft) -> bool:
    """Whether a recipe, resolved from this draft, names the strategy `cross-validated`.

    One that names none is cross-validated if, as it was written, it starts with a probe and trains no backbone.
    """
    if recipe.search:
        return recipe.search == "cross-validated"
    stages = draft.recipe.stages
    return not solver_of(stages[0]).iterative and all(stage.trainable == "head" for stage in stages)


def _interacts(path: str, values: list[Any]) -> bool:
    is_whole_part = any(isinstance(value, dict | list) for value in values)
    return is_whole_part or not INTERACTING.isdisjoint(path.strip().lower().split("."))


def as_cell(value: Any) -> str:
    """A choice as the text that the trial log has for it."""
    return value if isinstance(value, str) else json.dumps(value)


def load_space(name_or_path: str | Path | None, draft: Draft) -> Space:
    """A shipped space or a file, or with None the recipe's own, less the settings that the user has set.

    The recipe's own value comes first. The recipe's own space gains that value if it lacks it.
    """
    listed = _listed(name_or_path or resolve(draft).space)
    return _around(draft, listed, add_own=name_or_path is None)


def default_space(draft: Draft, backbones: bool = False) -> Space:
    """What `tune` searches without --space. If it cross-validates, that is the space `head`, and `backbones` too."""
    recipe = resolve(draft)
    if recipe.space != "extract" or not is_cross_validated(recipe, draft):
        return load_space(None, draft)
    listed = (_listed("backbones") if backbones else {}) | _listed("head")
    for setting in [setting for setting in listed if setting.endswith(NESTED_POOLING)]:
        (own,) = recipe.places(setting).values()
        listed[setting] = [value for value in listed[setting] if value < own]  # more would need a pass of its own
    return _around(draft, {setting: values for setting, values in listed.items() if values}, add_own=True)


def _listed(name_or_path: str | Path) -> dict[str, list[Any]]:
    path = yaml_files.locate("space", name_or_path)
    listed = validated(_SpaceFile, yaml_files.read_yaml(path), f"'{path}'").settings
    for setting in listed:
        if setting.split(".")[0].lower() in ("seed", "split", "search", "oracle", "covariates"):
            raise UserError(f"'{path}' searches '{setting}', which all trials must share. Remove that line.")
    return listed


def _around(draft: Draft, listed: Mapping[str, list[Any]], add_own: bool) -> Space:
    recipe = resolve(draft)
    fixed = {place for setting in draft.settings for place in recipe.places(setting)}
    choices = {}
    for setting, values in listed.items():
        places = recipe.places(setting)
        idle = setting in _NEED_HIDDEN_LAYERS and not recipe.head.layers and "head.layers" not in listed
        idle = idle or all(_ignored_by_solver(recipe, place) for place in places)
        if idle or any(f"{place}.".startswith(f"{other}.") for place in places for other in fixed):
            continue
        own = next(iter(places.values()))
        values = [_number(value) for value in values]
        values = [own, *values] if own in values or (add_own and own is not None) else values
        choices[setting] = [value for n, value in enumerate(values) if value not in values[:n]]
    if not choices:
        raise UserError(
            "Every setting of the space is fixed or idle: there is nothing to search. Use `octkeras train`."
        )
    return Space(choices, draft)


def _ignored_by_solver(recipe: Recipe, place: str) -> bool:
    match place.split("."):
        case ["stages", position, setting, *_]:
            return setting not in solver_of(recipe.stages[int(position)]).settings
    return False


def _number(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value
