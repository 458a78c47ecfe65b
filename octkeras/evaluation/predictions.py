"""A model's probabilities beside the truth. Scoring, `predict` and exported models all answer with these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.dataset import Case
from ..tasks.task import Task, joined_labels
from .decisions import Policy, Verdicts, prediction_columns, verdicts


@dataclass(frozen=True)
class Predictions:
    cases: Sequence[Case]
    task: Task
    probabilities: np.ndarray  # one row for each case, one column for each class
    unfamiliar: np.ndarray | None = None
    policies: Sequence[Policy] = ()  # after cross-validation: for each case, that of the fold that predicted it
    decided_by: Sequence[str] = ()  # for a volume, an eye or a patient: the slice that decided it
    unfamiliar_columns: np.ndarray | None = None  # for each scan, from left to right: above 0 where it is unfamiliar
    from_elsewhere: bool = False  # as a group, the cases are unlike the training data

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    def verdicts(self, policy: Policy) -> Verdicts:
        """The decision for each case: by its own fold's policy after cross-validation, and else by `policy`."""
        found = verdicts(policy, self.probabilities, self.unfamiliar)
        owners = np.array([id(own) for own in self.policies])
        for own in {id(own): own for own in self.policies}.values():
            theirs, rows = verdicts(own, self.probabilities, self.unfamiliar), owners == id(own)
            for name, values in vars(found).items():
                values[rows] = getattr(theirs, name)[rows]
        return found

    def rows(self, policy: Policy) -> list[dict[str, Any]]:
        """The table of predictions, in plain Python values. Nothing is computed from these, since they are rounded."""
        decided = self.verdicts(policy)
        columns = [
            [case.id for case in self.cases],
            [case.patient for case in self.cases],
            [joined_labels(case.labels) for case in self.cases],
            [joined_labels(self.task.labels(mask)) for mask in decided.chosen],
            decided.confidence.round(6).tolist(),
            *np.asarray(self.probabilities, np.float64).round(6).T.tolist(),
            decided.unsure.tolist(),
            [False] * len(self.cases) if self.unfamiliar is None else np.asarray(self.unfamiliar, bool).tolist(),
        ]
        if policy.screening_threshold is not None:
            columns.append(decided.screen_positive.tolist())
        table = dict(zip(prediction_columns(policy), columns, strict=True))
        if self.decided_by:
            table["decided_by"] = self.decided_by
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

    @cached_property
    def targets(self) -> np.ndarray:
        """The truth, as a mask of the probabilities' shape."""
        return self.task.targets(case.labels for case in self.cases)

    @cached_property
    def units(self) -> np.ndarray:
        """For each case, the name of the independent unit that it belongs to."""
        return np.array([_unit(case) for case in self.cases], object)

    @property
    def interval_unit(self) -> str:
        """What the intervals count as independent: patients, or volumes or images where ids are missing."""
        if all(case.patient for case in self.cases):
            return "patient"
        return "volume" if all(case.patient or case.volume for case in self.cases) else "image"

    def subset(self, rows: Sequence[int]) -> "Predictions":
        index = np.asarray(rows, int)
        return replace(
            self,
            cases=[self.cases[row] for row in rows],
            probabilities=self.probabilities[index],
            unfamiliar=None if self.unfamiliar is None else self.unfamiliar[index],
            unfamiliar_columns=None if self.unfamiliar_columns is None else self.unfamiliar_columns[index],
            policies=self.policies and [self.policies[row] for row in rows],
            decided_by=self.decided_by and [self.decided_by[row] for row in rows],
        )


def _unit(case: Case) -> str:
    if case.patient:
        return f"patient {case.patient}"
    return f"volume {case.volume}" if case.volume else f"image {case.id}"
