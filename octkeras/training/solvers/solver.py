"""What every solver is given, what it returns, and what the rest of the package may ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ...data.dataset import Case
from ...data.pixel_cache import View
from ...evaluation.calibration import calibrated, fit_temperature, log_loss
from ...recipe import Recipe, Stage
from ...support.sampling import sample
from ...tasks.task import Wording
from ..cross_validation import CrossValidation
from ..partial_results import UNCACHED, PartialResults

if TYPE_CHECKING:
    from ...data.audit.audit import Audit
    from ..unfrozen import Unfrozen

Row = dict[str, Any]  # of history.csv
MANY_CASES = 10_000  # past these, a pass over the features takes seconds, and their column maps a gigabyte


class Diverged(Exception):
    """The loss stopped being a number before any usable epoch."""


@dataclass(frozen=True)
class Problem:
    """One stage to fit."""

    recipe: Recipe
    position: int  # of the stage in the recipe
    unfrozen: "Unfrozen"  # the features or activations, and the layers after them, which no other fit shares
    audit: "Audit"
    cases: Sequence[Case]  # to learn from
    validation: Sequence[Case]
    memoize: Callable[[object, Callable[[], Any]], Any]  # (name, compute); fits on the same features share the result
    results: PartialResults = UNCACHED  # of its frozen features, if there are many
    checkpoint: Path | None = None
    to_beat: float | None = None  # the best trial's score
    rates: Sequence[float] | None = None  # of each epoch of an earlier fit, which is repeated with no validation

    @property
    def stage(self) -> Stage:
        return self.recipe.stages[self.position]

    @property
    def cv(self) -> CrossValidation:
        """The targets, weights and folds of the cases to learn from."""
        balance, seed = self.stage.balance, self.recipe.seed
        return self.memoize(("folds", balance), lambda: CrossValidation.of(self.audit, self.cases, balance, seed))

    def features(self, rows: Sequence[int], view: int) -> Iterator[np.ndarray]:
        """From the rows of some cases and the number of a view, to what enters the head, in chunks."""
        return self.unfrozen.features([self.cases[row] for row in rows], View(view))

    def figures(self, logits: np.ndarray) -> Row:
        """From the cases' out-of-fold logits to a row of history."""
        return validation_figures(self.audit, logits, self.cases)


def standardizing_cases(cases: Sequence[Case]) -> Sequence[Case]:
    """The cases whose features' mean and variance standardize them all."""
    return sample(cases, MANY_CASES) if len(cases) > MANY_CASES else cases


def validation_figures(audit: "Audit", logits: np.ndarray, cases: Sequence[Case]) -> Row:
    """From held-out logits to a row of history. `score` is the log-loss after calibration, as the model will have."""
    task, targets = audit.dataset.task, audit.dataset.targets(cases)
    if not np.isfinite(logits).all():
        return {"score": float("nan"), "val_accuracy": float("nan")}
    return {
        "val_loss": log_loss(task, logits, targets),
        "val_accuracy": task.accuracy(calibrated(task, logits), targets),
        "score": log_loss(task, logits / fit_temperature(task, logits, targets), targets),
    }


@dataclass(frozen=True)
class Solution:
    """A fitted stage."""

    weights: Sequence[tuple[Any, np.ndarray]]  # variables of the problem's model, each with its fitted value
    held_out: Sequence[Case]
    logits: np.ndarray  # of those cases, from weights that were not fitted on them
    history: Sequence[Row]
    kept: Row  # the row of those weights
    status: str = "ok"


class Solver(ABC):
    """One way to fit a stage: from a `Problem` to its `Solution`."""

    name: ClassVar[str]
    noun: ClassVar[str]  # what methods.md calls the thing that it fits; "{probe}" is the task's word
    iterative: ClassVar[bool]  # it trains any layer, in epochs; if not, it fits the head's linear layer alone
    cross_validates: ClassVar[bool]  # it needs no validation split, so as the last stage it learns from that too
    settings: ClassVar[tuple[str, ...]]  # those of a stage that have an effect, and so are worth searching

    @abstractmethod
    def solve(self, problem: Problem) -> Solution: ...

    @abstractmethod
    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool, wording: Wording) -> Iterator[str]:
        """Sentences for methods.md, the first without its "We". `refitted`: the fit was repeated on all the data."""

    def supplement(self, stage: Stage) -> Iterator[str]:
        """Sentences for the supplement of methods.md: what it takes to repeat the stage, but not to follow it."""
        yield from ()

    def check(self, recipe: Recipe, position: int) -> None:  # noqa: B027 (most recipes suit most solvers)
        """Raise a UserError if it cannot fit this stage of the recipe."""
