"""A model's probabilities beside the truth. Scoring, `predict` and exported models all answer with these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.dataset import Case, Omission
from ..tasks.task import Task
from .answers import LOW_CONFIDENCE, UNFAMILIAR, Answer, Estimate, table
from .decisions import Policy, Verdicts, verdicts


class Undiagnosed(NamedTuple):
    """A picture that is not of the model's kind. It stands apart from the cases, so nothing pools or scores it."""

    case: Case
    why: str
    place: int  # among all the answers


@dataclass(frozen=True)
class Predictions:
    """Cases with a model's probabilities for them. With a `Policy` it gives decisions, answers and table rows."""

    cases: Sequence[Case]
    task: Task
    probabilities: np.ndarray  # one row for each case, one column for each class; or the one predicted number
    unfamiliar: np.ndarray | None = None
    policies: Sequence[Policy] = ()  # after cross-validation: for each case, that of the fold that predicted it
    decided_by: Sequence[str] = ()  # for a volume, an eye or a patient: the slice that decided it
    unfamiliar_columns: np.ndarray | None = None  # for each scan, from left to right: above 0 where it is unfamiliar
    domain_shift: bool = False  # as a group, the cases are unlike the training data
    doubts: Sequence[tuple[str, ...]] = ()  # for each case, the reasons to look at it, but for a low confidence
    undiagnosed: Sequence[Undiagnosed] = ()
    unread: Sequence[Case] = ()  # scans that gave no picture, with what is known of whose they are
    margins: Sequence[float] = ()  # of each number's interval, where that is not its policy's for one scan
    # Where a model reads records: what its "records" and its "image" give alone, row for row, each with its policies.
    alone: Mapping[str, "Predictions"] = field(default_factory=dict)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    @property
    def unscored(self) -> list[Omission]:
        """The pictures with no diagnosis, for the list of what a run or an evaluation left out."""
        return [Omission(each.case.id, "not-oct", each.why) for each in self.undiagnosed]

    def doubts_of(self, row: int) -> tuple[str, ...]:
        if self.doubts:
            return self.doubts[row]
        return (UNFAMILIAR,) if self.unfamiliar is not None and self.unfamiliar[row] else ()

    def verdicts(self, policy: Policy) -> Verdicts:
        """The decision for each case: by its own fold's policy after cross-validation, and else by `policy`."""
        doubted = np.fromiter(map(bool, self.doubts), bool) if self.doubts else self.unfamiliar
        found = verdicts(policy, self.probabilities, doubted)
        owners = np.array([id(own) for own in self.policies])
        for own in {id(own): own for own in self.policies}.values():
            theirs, rows = verdicts(own, self.probabilities, doubted), owners == id(own)
            for name, values in vars(found).items():
                values[rows] = getattr(theirs, name)[rows]
        return found

    def intervals(self, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high end of each predicted number's 90% interval."""
        assert self.task.quantity
        policies, values = self.policies or [policy] * len(self.cases), self.probabilities[:, 0]
        margins = np.array(self.margins or [own.margin(value) for own, value in zip(policies, values, strict=True)])
        return self.task.quantity.possible(values - margins), values + margins

    def answers(self, policy: Policy) -> list[Answer]:
        """One for each case, and one for each picture with no diagnosis."""
        decided = self.verdicts(policy)
        answers = [
            Answer(
                case,
                self.doubts_of(row) + (LOW_CONFIDENCE,) * bool(decided.uncertain[row]),
                probabilities=dict(zip(self.task.outputs, self.probabilities[row].tolist(), strict=True)),
                unfamiliar=self.unfamiliar is not None and bool(self.unfamiliar[row]),
                decided_by=self.decided_by[row] if self.decided_by else None,
                **said,
            )
            for row, (case, said) in enumerate(zip(self.cases, self._said(policy, decided), strict=True))
        ]
        for each in self.undiagnosed:
            answers.insert(each.place, Answer(each.case, (each.why,), unfamiliar=True))
        return answers

    def _said(self, policy: Policy, decided: Verdicts) -> list[dict[str, Any]]:
        """For each case, the fields of its answer that hold a number, or else a decision."""
        if quantity := self.task.quantity:
            estimates = map(Estimate._make, np.column_stack([self.probabilities, *self.intervals(policy)]).tolist())
            return [{"predicted": (quantity.text(each.predicted),), "estimate": each} for each in estimates]
        return [
            {
                "predicted": self.task.labels(decided.chosen[row]),
                "confidence": float(decided.confidence[row]),
                "screen_positive": bool(decided.screen_positive[row]),
            }
            for row in range(len(self.cases))
        ]

    def rows(self, policy: Policy) -> list[dict[str, Any]]:
        """The table of the cases that are scored."""
        return table(replace(self, undiagnosed=()).answers(policy), policy, pooled=bool(self.decided_by))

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
            doubts=self.doubts and [self.doubts[row] for row in rows],
            margins=self.margins and [self.margins[row] for row in rows],
            alone={name: own.subset(rows) for name, own in self.alone.items()},
            undiagnosed=(),
            unread=(),
        )


def _unit(case: Case) -> str:
    if case.patient:
        return f"patient {case.patient}"
    return f"volume {case.volume}" if case.volume else f"image {case.id}"
