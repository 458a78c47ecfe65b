"""The file of an experiment: its rows, its seeds, and the setting that it varies."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from ...recipe import Settings
from ...support.errors import UserError, unknown
from .new_run import slug
from .other_data import EvaluationOptions


class GridRow(Settings):
    """One row of the table: a recipe, and changes to it."""

    name: str
    recipe: str
    settings: dict[str, Any] = Field(default_factory=dict)
    trials: Annotated[int, Field(ge=0)] = 0  # with any, search the recipe's space, as `tune --recipe` does
    published: float | list[float | None] | None = None  # the paper's figure, or one for each value of `vary`

    def published_in(self, column: int) -> float | None:
        if not isinstance(self.published, list):
            return self.published
        return self.published[column] if column < len(self.published) else None


class Vary(Settings):
    """One setting, and its value in each column of the table."""

    setting: str
    values: Annotated[list[Any], Field(min_length=1)]


class External(Settings):
    """A second data set, on which the runs at the last value of `vary` are scored."""

    map: dict[str, str] = Field(default_factory=dict)
    exclude: list[str] = Field(default_factory=list)
    label: str | None = None
    other_patients: bool = False
    metric: str = "accuracy"
    third: bool = False

    @property
    def options(self) -> EvaluationOptions:
        shared = self.model_dump(include={"label", "other_patients", "third"})
        return EvaluationOptions(self.map, tuple(self.exclude), report=False, **shared)


class Grid(Settings):
    """An experiment's file. Each row is trained with each seed and each value of `vary`."""

    description: str = ""
    metric: str = "accuracy"
    further_metrics: list[str] = Field(default_factory=list)  # each gets rows of its own
    seeds: Annotated[list[int], Field(min_length=1)] = [0, 1, 2]  # noqa: RUF012 (pydantic copies it)
    settings: dict[str, Any] = Field(default_factory=dict)  # for every row
    vary: Vary | None = None
    rows: Annotated[list[GridRow], Field(min_length=1)]  # the others are tested against the first
    published_on: str = ""  # the data behind the paper's figures
    external: External = External()

    def chosen_rows(self, only: Sequence[str]) -> list[GridRow]:
        known = [slug(row.name) for row in self.rows]
        if len(set(known)) < len(known):
            raise UserError("Two rows of the experiment have the same name. Rename one.")
        for name in only:
            if slug(name) not in known:
                raise unknown("row", name, [row.name for row in self.rows])
        return [row for row in self.rows if not only or slug(row.name) in map(slug, only)]

    def heading(self, column: int) -> str:
        """The name of one value of `vary`, such as "shots 20"."""
        if not self.vary:
            return ""
        value = self.vary.values[column]
        return f"{self.vary.setting.rpartition('.')[2]} {'all' if value is None else value}"
