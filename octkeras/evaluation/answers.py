"""An answer: the decision, its evidence, and the reasons for a person to look. Tables and pages only show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..data.dataset import Case
from ..tasks.task import Labels, joined_labels
from .decisions import Policy, prediction_columns

LOW_CONFIDENCE = "low confidence"
UNFAMILIAR = "unlike the training data"
SLIGHTLY_UNFAMILIAR = "a little unlike the training data"
REASON_SEPARATOR = "; "
CHANGE_COLUMNS = ("last_visit", "change_in", "change", "noise", "changed", "last_unsure")


@dataclass(frozen=True)
class Course:
    """One eye's visits in order, as seen from one of them. It follows what has changed most since the last."""

    measure: str  # as `Task.measures` names it
    visits: Sequence[str]
    values: Sequence[float]
    unsure: Sequence[bool]
    place: int  # of this visit
    noise: float | None  # None where the run cannot tell

    @property
    def change(self) -> float | None:
        return self.values[self.place] - self.values[self.place - 1] if self.place else None

    @property
    def changed(self) -> bool | None:
        return None if self.change is None or self.noise is None else abs(self.change) > self.noise

    def cells(self) -> dict[str, Any]:
        """Those of `CHANGE_COLUMNS`; none at the first visit."""
        if self.change is None:
            return {}
        last, noise = self.place - 1, self.noise and round(self.noise, 6)
        cells = self.visits[last], self.measure, round(self.change, 6), noise, self.changed, self.unsure[last]
        return dict(zip(CHANGE_COLUMNS, cells, strict=True))


class Estimate(NamedTuple):
    """A predicted number, with its 90% interval."""

    predicted: float
    low: float
    high: float


@dataclass(frozen=True)
class Answer:
    """What a model says of one case, as a row of a table or a card of a page shows it."""

    case: Case  # a scan; or a volume, an eye or a patient at one visit
    why: tuple[str, ...]  # the reasons for a person to look
    predicted: Labels | None = None  # None where the model gives no diagnosis
    confidence: float | None = None
    probabilities: Mapping[str, float] = field(default_factory=dict)
    unfamiliar: bool = False
    screen_positive: bool | None = None
    decided_by: str | None = None  # of several scans, the one to look at
    estimate: Estimate | None = None  # of a number, whose text is then `predicted`
    course: Course | None = None  # of an eye with several visits

    @property
    def unsure(self) -> bool:
        return bool(self.why)

    def row(self, columns: Sequence[str]) -> dict[str, Any]:
        """Plain Python values. Nothing is computed from these, since they are rounded."""
        cells = {
            "image": self.case.id,
            "patient": self.case.patient,
            "label": joined_labels(self.case.labels),
            "predicted": joined_labels(self.predicted),
            "confidence": self.confidence and round(self.confidence, 6),
            **{f"p_{name}": round(probability, 6) for name, probability in self.probabilities.items()},
            "unsure": self.unsure,
            "unfamiliar": self.unfamiliar,
            "screen_positive": self.screen_positive,
            "why": REASON_SEPARATOR.join(self.why),
            "decided_by": self.decided_by,
            "visit": self.case.visit,
            **(self.course.cells() if self.course else {}),
        }
        if self.estimate:
            cells |= {name: float(f"{value:.7g}") for name, value in self.estimate._asdict().items()}
        return {column: cells.get(column) for column in columns}


def table(answers: Sequence[Answer], policy: Policy, pooled: bool = False) -> list[dict[str, Any]]:
    """A row for each answer. Those of volumes, eyes and patients are `pooled`."""
    columns = prediction_columns(policy, pooled)
    if any(answer.case.visit for answer in answers):
        columns.append("visit")
    if any(answer.course for answer in answers):
        columns += CHANGE_COLUMNS
    return [answer.row(columns) for answer in answers]
