"""From image files to rows of predictions. Exported models carry a copy of this and of what it imports."""

from collections.abc import Iterator, Sequence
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

    def rows(self, cases: Sequence[Case]) -> Iterator[dict[str, Any] | Omission]:
        """One for each case, in order."""
        faults: dict[str, str] = {}

        def load(case: Case) -> list[np.ndarray]:
            try:
                return prepared(case, self.inputs)
            except Unreadable as error:
                faults[case.id] = str(error)
                return [np.zeros(spec.shape, np.uint8) for spec in self.inputs]

        for case, (probabilities, features) in zip(cases, self.run(load, cases), strict=True):
            if case.id in faults:
                yield Omission(case.id, "unreadable", faults[case.id])
                continue
            unfamiliar = self.familiarity.unfamiliar(features[None])
            labels = [case.labels]
            yield from prediction_rows(self.policy, [case.id], [case.patient], labels, probabilities[None], unfamiliar)


def picture_for(case: Case, spec: Input) -> np.ndarray:
    """A lone image serves whichever modality the model takes."""
    return read_image(case.images.get(spec.modality) or next(iter(case.images.values())))


def prepared(case: Case, inputs: Sequence[Input]) -> list[np.ndarray]:
    return [prepare(picture_for(case, spec), spec) for spec in inputs]
