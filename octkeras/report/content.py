"""What a report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..data.dataset import Omission
from ..evaluation.decisions import Policy
from ..evaluation.predictions import Predictions
from ..recipe import Recipe


@dataclass(frozen=True)
class Mistake:
    image: str
    label: str
    predicted: str
    confidence: float
    pictures: Sequence[bytes] = ()  # JPEGs: the scan, then its heat maps


@dataclass(frozen=True)
class ReportContent:
    info: dict[str, Any]  # run.json
    recipe: Recipe
    metrics: dict[str, Any]  # metrics.json
    predictions: Predictions  # those that metrics["test"] scores
    policy: Policy
    split: Sequence[dict[str, Any]] = ()  # the rows of split.csv; none in an external evaluation
    history: Sequence[dict[str, Any]] = ()
    trials: Sequence[dict[str, Any]] = ()
    omitted: Sequence[Omission] = ()
    mistakes: Sequence[Mistake] = ()
