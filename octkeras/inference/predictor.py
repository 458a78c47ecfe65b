"""From image files to rows of predictions. Exported models carry a copy of this and of what it imports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.dataset import Case, Omission
from ..data.images import Unreadable, read_image
from ..data.prepare import Input, prepare
from ..evaluation.decisions import Policy, prediction_rows
from ..onnx_runner import Runner
from .familiarity import Familiarity


@dataclass(frozen=True)
class Predictor:
    run: Runner  # prepared pixels to probabilities and features
    inputs: Sequence[Input]
    policy: Policy
    familiarity: Familiarity

    def predict(
        self, cases: Sequence[Case], omitted: Sequence[Omission] = (), advance: Callable[[int], object] = int
    ) -> tuple[list[dict[str, Any]], list[Omission]]:
        """A row for each case that can be read, and the omissions with those that cannot."""
        faults: dict[str, str] = {}
        rows = []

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
            unfamiliar = self.familiarity.unfamiliar(features[None])
            labels = [case.labels]
            rows += prediction_rows(self.policy, [case.id], [case.patient], labels, probabilities[None], unfamiliar)
        return rows, [*omitted, *(Omission(image, "unreadable", faults[image]) for image in sorted(faults))]


def picture_for(case: Case, spec: Input) -> np.ndarray:
    """A lone image serves whichever modality the model takes."""
    return read_image(case.images.get(spec.modality) or next(iter(case.images.values())))


def prepared(case: Case, inputs: Sequence[Input]) -> list[np.ndarray]:
    return [prepare(picture_for(case, spec), spec) for spec in inputs]
