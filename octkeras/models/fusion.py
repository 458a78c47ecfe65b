"""The records' branch of a model: one linear layer on the encoded columns, added to the image's logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.covariates import Covariate, encoded
from ..data.dataset import Case


@dataclass(frozen=True)
class Linear:
    """Logits as `image * slope + records @ kernel + bias`, on the scale of the image's own."""

    slope: float
    kernel: list[list[float]]
    bias: list[float]

    def logits(self, records: np.ndarray, image: np.ndarray | float = 0) -> np.ndarray:
        """From the encoded records and the image's logits."""
        return image * self.slope + records @ np.reshape(self.kernel, (-1, len(self.bias))) + np.array(self.bias)


@dataclass(frozen=True)
class Fusion:
    """How a model reads the records: their encoders, the layer that joins them to the image, and one without it."""

    covariates: tuple[Covariate, ...]
    both: Linear
    alone: Linear  # the records with no image, which the report compares

    @property
    def used(self) -> list[str]:
        """The columns that bear on the model's answers. Cross-validation gave the others no weight."""
        names = [each.name for each in self.covariates for _ in range(each.width)]
        return list(dict.fromkeys(name for name, row in zip(names, self.both.kernel, strict=True) if any(row)))

    def logits(self, cases: Sequence[Case], image: np.ndarray) -> np.ndarray:
        """From cases and the logits of their images, to the model's."""
        return self.both.logits(encoded(self.covariates, cases), image)

    def logits_alone(self, cases: Sequence[Case]) -> np.ndarray:
        """From cases to the logits of their records alone."""
        return self.alone.logits(encoded(self.covariates, cases))
