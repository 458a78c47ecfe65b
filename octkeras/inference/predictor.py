"""The one path from cases to answers: embed them, then `predictions_from`. Exported models carry a copy of this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ..data.covariates import Covariate, doubts_of, encoded
from ..data.dataset import Case, Omission
from ..data.formats.images import Unreadable, read_image
from ..data.prepare import Input, prepare, prepare_and_judge
from ..data.prepare.find_scan import about_remarks
from ..data.prepare.quality import Quality
from ..data.readers.unread import unread_scans
from ..evaluation.answers import SLIGHTLY_UNFAMILIAR, UNFAMILIAR
from ..evaluation.predictions import Predictions, Undiagnosed
from ..models.onnx.runner import Runner
from ..support.errors import UserError
from ..tasks.task import Task
from .domain import judge
from .out_of_distribution import SMALLEST_GROUP, OutOfDistributionDetector, agreement

_GATHERED = 64  # cases that the detector judges at once
_SLIGHT = 0.25  # an excess of a column that about one ordinary scan in thirty has, and few pass
_SLIGHTLY_FAR = 1.1  # times the limit of a whole image; a healthy export's noisiest slices lie at that limit
SYNTHETIC_WARNING = "This model was trained on synthetic phantoms. It says nothing about real scans."
DOMAIN_SHIFT = (
    "As a group, these images are unlike the training data, as those of another device or hospital are. The model's "
    "own figures may not hold for them. With about 20 labelled images a class, `octkeras adapt` fits it to them."
)


class Embedded(NamedTuple):
    """What a model makes of some cases, with a row for each."""

    cases: Sequence[Case]
    features: np.ndarray
    probabilities: np.ndarray
    columns: np.ndarray | None = None  # the column maps, if the model has them
    qualities: Sequence[Quality] = ()  # of the B-scans, if the model takes any
    doubts: Sequence[Sequence[str]] = ()  # that lie in the records, if the model reads any


def predictions_from(embedded: Iterable[Embedded], task: Task, detector: OutOfDistributionDetector) -> Predictions:
    """The cases' probabilities and doubts, for scoring. Pictures that get no diagnosis are set apart."""
    scans = _collected(embedded, task, detector)
    if not scans.cases:
        example = "".join(f" ({each.case.id}: {each.why})" for each in scans.undiagnosed[:1])
        raise UserError(f"No image is a macular B-scan, which this model needs{example}. Give other data.")
    return scans


def predictions_for_files(
    embedded: Iterable[Embedded],
    task: Task,
    detector: OutOfDistributionDetector,
    cases: Sequence[Case],
    omitted: Sequence[Omission],
) -> Predictions:
    """The predictions for what `embed_files` yields, with the `cases` that it `omitted` as unread.

    There may be no case with a diagnosis.
    """
    scans = _collected(embedded, task, detector)
    return replace(scans, unread=unread_scans(cases, omitted))


def require_answers(scans: Predictions) -> None:
    """Refuse predictions for which no image could be read."""
    if not scans.cases and not scans.undiagnosed:
        raise UserError("No image could be read. Check the paths, and the messages above.")


def _collected(embedded: Iterable[Embedded], task: Task, detector: OutOfDistributionDetector) -> Predictions:
    """Features are dropped as they come, to save memory."""
    cases: list[Case] = []
    undiagnosed: list[Undiagnosed] = []
    probabilities, unfamiliar, where, doubts = [], [], [], []
    units: set[str] = set()
    departures = np.zeros(len(detector.mean))
    for some in _gathered(embedded):
        far, departure = detector.unfamiliar(some.features), detector.departures(some.features)
        very_far = detector.unfamiliar(some.features, _SLIGHTLY_FAR)
        excess = detector.columns.excess(some.columns) if detector.columns and some.columns is not None else None
        for row, case in enumerate(some.cases):
            diagnosed, reasons = True, list[str]()
            if some.qualities:
                diagnosed, reasons = judge(case, some.qualities[row], detector.domain, task.classes, far[row])
            if not diagnosed:
                undiagnosed.append(Undiagnosed(case, reasons[0], len(cases) + len(undiagnosed)))
                continue
            if excess is not None:
                where.append(excess[row])
            most = 0 if excess is None else excess[row].max()
            if is_unfamiliar := far[row] or most != 0:
                reasons.append(SLIGHTLY_UNFAMILIAR if most < _SLIGHT and not very_far[row] else UNFAMILIAR)
            reasons += some.doubts[row] if some.doubts else ()
            cases.append(case)
            probabilities.append(some.probabilities[row])
            unfamiliar.append(is_unfamiliar)
            doubts.append(tuple(reasons))
            if (unit := case.patient or case.volume or case.id) not in units:  # one eye's scans agree anywhere
                units.add(unit)
                departures += departure[row]
    return Predictions(
        cases,
        task,
        np.array(probabilities, np.float64).reshape(len(cases), len(task.outputs)),
        np.array(unfamiliar, bool),
        unfamiliar_columns=np.array(where) if where else None,
        domain_shift=len(units) >= SMALLEST_GROUP and agreement(departures, len(units)) > detector.group_limit,
        doubts=doubts,
        undiagnosed=undiagnosed,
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
        [quality for part in parts for quality in part.qualities],
        [own for part in parts for own in part.doubts],
    )


def embed_files(
    model: Runner,
    inputs: Sequence[Input],
    cases: Sequence[Case],
    left_out: Callable[[Omission], object],
    say: Callable[[str], object],
    covariates: Sequence[Covariate] = (),
) -> Iterator[Embedded]:
    """Yield the model's outputs for each case, straight from its files, with no cache.

    `left_out` gets the unreadable, and `say` hears what was put right. A model with `covariates` needs their records.
    """
    faults: dict[str, str] = {}
    judged: dict[str, Quality] = {}
    first_scan = next((spec for spec in inputs if spec.modality == "oct"), None)

    def pixels_of(case: Case, spec: Input) -> np.ndarray:
        if spec is not first_scan:
            return prepare(picture_for(case, spec), spec)
        pixels, judged[case.id] = prepare_and_judge(picture_for(case, spec), spec)
        return pixels

    def images_of(case: Case) -> list[np.ndarray]:
        try:
            return [pixels_of(case, spec) for spec in inputs]
        except Unreadable as error:
            faults[case.id] = str(error)
        except (cv2.error, ValueError, MemoryError):  # one odd picture must not cost the others their answers
            faults[case.id] = "it cannot be prepared for the model. Save the B-scan alone, at its own size"
        return [np.zeros(spec.shape, np.uint8) for spec in inputs]

    def load(case: Case) -> list[np.ndarray]:
        return [*images_of(case), *_records(case, covariates)]

    for case, (probabilities, features, *columns) in zip(cases, model(load, cases), strict=True):
        if case.id in faults:
            left_out(Omission(case.id, "unreadable", faults[case.id]))
        else:
            quality = [judged[case.id]] if case.id in judged else []
            maps, doubts = columns[0][None] if columns else None, doubts_of(covariates, [case])
            yield Embedded([case], features[None], probabilities[None], maps, quality, doubts)
    for _, sentence, _ in about_remarks({name: quality.remarks for name, quality in judged.items()}):
        say(sentence)


def picture_for(case: Case, spec: Input) -> np.ndarray:
    """The case's image of the input's modality, or its only image."""
    return read_image(case.images.get(spec.modality) or next(iter(case.images.values())))


def prepared(case: Case, inputs: Sequence[Input], covariates: Sequence[Covariate] = ()) -> list[np.ndarray]:
    """The case's pixels for each of a model's inputs, and then its encoded records, if the model reads any."""
    return [*(prepare(picture_for(case, spec), spec) for spec in inputs), *_records(case, covariates)]


def _records(case: Case, covariates: Sequence[Covariate]) -> list[np.ndarray]:
    return [encoded(covariates, [case])[0]] if covariates else []
