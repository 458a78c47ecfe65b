"""From image files to rows of predictions. Exported models carry a copy of this and of what it imports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.dataset import Case, Omission
from ..data.images import Unreadable, read_image
from ..data.prepare import Input, prepare
from ..errors import UserError
from ..evaluation.decisions import Policy, prediction_rows
from ..onnx_runner import Runner
from .familiarity import Familiarity

SYNTHETIC_WARNING = "This model was trained on synthetic phantoms. It says nothing about real scans."


@dataclass(frozen=True)
class Predictor:
    run: Runner  # prepared pixels to probabilities and features
    inputs: Sequence[Input]
    policy: Policy
    familiarity: Familiarity

    def predict(
        self,
        cases: Sequence[Case],
        omitted: Sequence[Omission],
        say: Callable[[str], object],
        advance: Callable[[int], object] = int,
    ) -> list[dict[str, Any]]:
        """A row for each case that can be read. The others are named, with those that were `omitted` before."""
        read, probabilities, unfamiliar = self.outputs(cases, omitted, say, advance)
        images, patients, labels = zip(*((case.id, case.patient, case.labels) for case in read), strict=True)
        return prediction_rows(self.policy, images, patients, labels, probabilities, unfamiliar)

    def outputs(
        self,
        cases: Sequence[Case],
        omitted: Sequence[Omission],
        say: Callable[[str], object],
        advance: Callable[[int], object] = int,
    ) -> tuple[list[Case], np.ndarray, np.ndarray]:
        """The cases that can be read, their unrounded probabilities, and which of them are unfamiliar."""
        faults: dict[str, str] = {}
        read, scores, unfamiliar = [], [], []

        def load(case: Case) -> list[np.ndarray]:
            try:
                return prepared(case, self.inputs)
            except Unreadable as error:
                faults[case.id] = str(error)
                return [np.zeros(spec.shape, np.uint8) for spec in self.inputs]

        for case, (probabilities, features) in zip(cases, self.run(load, cases), strict=True):
            advance(1)
            if case.id in faults:
                continue
            read.append(case)
            scores.append(np.array(probabilities, np.float64))
            unfamiliar.append(self.familiarity.unfamiliar(features[None])[0])
        for omission in (*omitted, *(Omission(image, "unreadable", faults[image]) for image in sorted(faults))):
            say(f"Left out {omission.image} ({omission.reason}). {omission.detail}")
        if not read:
            raise UserError("No image could be read. Check the paths, and the messages above.")
        return read, np.array(scores), np.array(unfamiliar)


def picture_for(case: Case, spec: Input) -> np.ndarray:
    """A lone image serves whichever modality the model takes."""
    return read_image(case.images.get(spec.modality) or next(iter(case.images.values())))


def prepared(case: Case, inputs: Sequence[Input]) -> list[np.ndarray]:
    return [prepare(picture_for(case, spec), spec) for spec in inputs]
