"""The file of an experiment: its rows, its seeds, and the setting that it varies."""

from typing import Annotated, Any

from pydantic import Field

from ..recipe import Settings
from .matching import EvaluationOptions


class GridRow(Settings):
    name: str
    recipe: str
    settings: dict[str, Any] = Field(default_factory=dict)
    published: float | list[float | None] | None = None  # the paper's figure, or one for each value of `vary`


class Vary(Settings):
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
    def asked(self) -> EvaluationOptions:
        return EvaluationOptions(
            self.map,
            tuple(self.exclude),
            label=self.label,
            other_patients=self.other_patients,
            third=self.third,
            report=False,
        )


class Grid(Settings):
    description: str = ""
    metric: str = "accuracy"
    seeds: Annotated[list[int], Field(min_length=1)] = [0, 1, 2]  # noqa: RUF012 (pydantic copies it)
    settings: dict[str, Any] = Field(default_factory=dict)  # for every row
    vary: Vary | None = None
    rows: Annotated[list[GridRow], Field(min_length=1)]  # the others are tested against the first
    published_on: str = ""  # the data behind the paper's figures
    external: External = External()
