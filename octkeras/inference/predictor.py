"""The one path from cases to answers: embed them, then `predictions_from`. Exported models carry a copy of this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..data.dataset import Case, Omission
from ..data.find_scan import about_remarks
from ..data.formats.images import Unreadable, read_image
from ..data.prepare import Input, prepare
from ..evaluation.predictions import Predictions
from ..models.onnx.runner import Runner
from ..support.errors import UserError
from ..tasks.task import Task
from .familiarity import SMALLEST_GROUP, Familiarity, agreement

_GATHERED = 64  # cases whose familiarity is judged at once
SYNTHETIC_WARNING = "This model was trained on synthetic phantoms. It says nothing about real scans."
FROM_ELSEWHERE = (
    "As a group, these images are unlike the training data, as those of another device or hospital are. The model's "
    "own figures may not hold for them. With about 20 labelled images a class, `octkeras adapt` fits it to them."
)


class Embedded(NamedTuple):
    """What a model makes of some cases, with a row for each."""

    cases: Sequence[Case]
    features: np.ndarray
    probabilities: np.ndarray
    columns: np.ndarray | None = None  # the column maps, if the model has them


def predictions_from(embedded: Iterable[Embedded], task: Task, familiarity: Familiarity) -> Predictions:
    """Collect the probabilities and flag unfamiliar cases. Features are dropped as they come, to save memory."""
    cases: list[Case] = []
    probabilities, unfamiliar, where = [], [], []
    units: set[str] = set()
    departures = np.zeros(len(familiarity.mean))
    for some in _gathered(embedded):
        cases += some.cases
        probabilities.append(some.probabilities.astype(np.float64))
        unfamiliar.append(familiarity.unfamiliar(some.features))
        if familiarity.columns and some.columns is not None:
            where.append(familiarity.columns.excess(some.columns))
            unfamiliar[-1] |= where[-1].any(axis=1)
        for case, departure in zip(some.cases, familiarity.departures(some.features), strict=True):
            if (unit := case.patient or case.volume or case.id) not in units:  # one eye's scans agree anywhere
                units.add(unit)
                departures += departure
    if not cases:
        raise UserError("No image could be read. Check the paths, and the messages above.")
    return Predictions(
        cases,
        task,
        np.concatenate(probabilities),
        np.concatenate(unfamiliar),
        unfamiliar_columns=np.concatenate(where) if where else None,
        from_elsewhere=len(units) >= SMALLEST_GROUP and agreement(departures, len(units)) > familiarity.group_limit,
    )


def _gathered(embedded: Iterable[Embedded]) -> Iterator[Embedded]:
    """Each large product of matrices waits for cores that the network is using, so there must be few of them."""
    waiting: list[Embedded] = []
    for some in embedded:
        waiting.append(some)
        if sum(len(each.cases) for each in waiting) >= _GATHERED:
            yield _joined(waiting)
            waiting = []
    if waiting:
        yield _joined(waiting)


def _joined(parts: Sequence[Embedded]) -> Embedded:
    columns = [part.columns for part in parts if part.columns is not None]
    return Embedded(
        [case for part in parts for case in part.cases],
        np.concatenate([part.features for part in parts]),
        np.concatenate([part.probabilities for part in parts]),
        np.concatenate(columns) if columns else None,
    )


def embed_files(
    model: Runner,
    inputs: Sequence[Input],
    cases: Sequence[Case],
    left_out: Callable[[Omission], object],
    say: Callable[[str], object],
) -> Iterator[Embedded]:
    """Straight from the image files, with no cache. `left_out` gets the unreadable; `say` hears what was put right."""
    faults: dict[str, str] = {}
    remarks: dict[str, Sequence[str]] = {}

    def load(case: Case) -> list[np.ndarray]:
        try:
            return [
                prepare(picture_for(case, spec), spec, lambda own: remarks.update({case.id: own})) for spec in inputs
            ]
        except Unreadable as error:
            faults[case.id] = str(error)
            return [np.zeros(spec.shape, np.uint8) for spec in inputs]

    for case, (probabilities, features, *columns) in zip(cases, model(load, cases), strict=True):
        if case.id in faults:
            left_out(Omission(case.id, "unreadable", faults[case.id]))
        else:
            yield Embedded([case], features[None], probabilities[None], columns[0][None] if columns else None)
    for _, sentence, _ in about_remarks(remarks):
        say(sentence)


def picture_for(case: Case, spec: Input) -> np.ndarray:
    """The case's image of the input's modality, or its only image."""
    return read_image(case.images.get(spec.modality) or next(iter(case.images.values())))


def prepared(case: Case, inputs: Sequence[Input]) -> list[np.ndarray]:
    return [prepare(picture_for(case, spec), spec) for spec in inputs]
