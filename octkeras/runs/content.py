"""All that a run or an evaluation has to store. The writer and the report work from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..data.audit.seen import SeenPatients
from ..data.dataset import Case, Omission
from ..evaluation.ablation import ablation
from ..evaluation.levels import at_level, eyes_if_followed
from ..evaluation.metrics import score
from ..evaluation.predictions import Predictions
from ..evaluation.suspects import Suspect
from ..recipe import Recipe
from .record import Record


@dataclass(frozen=True)
class Mistake:
    """One wrong answer, for the report to show."""

    image: str
    label: str
    predicted: str
    confidence: float | None  # a number has none
    pictures: Sequence[bytes] = ()  # JPEGs: the scan, then its heat maps


@dataclass(frozen=True)
class Setup:
    """What is known before training."""

    recipe: Recipe
    split: Sequence[Case]  # each with the part that it is in; none in an evaluation
    omitted: Sequence[Omission]


@dataclass(frozen=True)
class RunContent:
    """The record, predictions and tables of one run or evaluation, and the metrics that follow from them."""

    record: Record
    setup: Setup
    scans: Predictions  # of the test scans; in a run that has none, of the validation scans
    by: Sequence[str] = ()  # the columns of the subgroups
    validation: Predictions | None = None  # at the record's level
    history: Sequence[dict[str, Any]] = ()
    trials: Sequence[dict[str, Any]] = ()
    mistakes: Sequence[Mistake] = ()
    seen: SeenPatients | None = None
    suspects: Sequence[Suspect] | None = None  # None in an evaluation

    @cached_property
    def predictions(self) -> Predictions:
        """The test predictions at the run's level, which are what the figures score."""
        return at_level(self.scans, self.record.level, self.record.policy)

    @property
    def result(self) -> dict[str, Any]:
        """The block of metrics.json that the report is about."""
        return self.metrics[self.record.scored_on]

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """metrics.json."""
        policy, marks = self.record.policy, self.record.marks
        test = score(self.predictions, policy, self.by)
        if self.record.level == "eye" and (eyes := eyes_if_followed(self.predictions.cases)):
            test["eyes"] = eyes
        if self.scans.alone:
            test["inputs"] = ablation(self.scans, policy, self.record.level)
        if not self.record.tested:
            return {"validation": {**test, "optimistic": True}, **marks}
        if self.validation is None:  # `evaluate --json` prints the one block, which then needs the marks
            return {"test": {**test, **marks}, **marks}
        return {"test": test, "validation": {**score(self.validation, policy), "optimistic": True}, **marks}
