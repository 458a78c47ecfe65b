"""Whether an image is like the training data, by the distance of its features. Needs only NumPy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..support.arrays import damaged, read_arrays
from ..support.errors import UserError

SAMPLE = 1000  # training images that the fit needs at most
_AXES = 32
_QUANTILE, _MARGIN = 0.98, 1.15


@dataclass(frozen=True)
class Familiarity:
    """A Gaussian with its own spread along the main axes of the features, and one spread across all the rest."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray  # the variance along each axis, and last, that across them
    limit: float = np.inf

    def require_width(self, features: int) -> None:
        if features != len(self.mean):
            raise UserError(
                f"familiarity.npz is another model's: it describes {len(self.mean):,} features, and this model has "
                f"{features:,}. Copy the folder again, whole."
            )

    def distance(self, features: np.ndarray) -> np.ndarray:
        self.require_width(features.shape[1])
        x = (features - self.mean) / self.scale
        along = (x @ self.axes) ** 2
        across = np.maximum((x**2).sum(axis=1) - along.sum(axis=1), 0)
        return np.sqrt(np.column_stack([along, across]) @ (1 / self.spreads) / x.shape[1])

    def unfamiliar(self, features: np.ndarray) -> np.ndarray:
        return ~(self.distance(features) <= self.limit)


def fit_familiarity(features: np.ndarray, folds: np.ndarray) -> Familiarity:
    """Fit the Gaussian. Its limit is set on held-out patients, who lie as far from it as new ones will."""
    held_out = [_gaussian(features[folds != fold]).distance(features[folds == fold]) for fold in np.unique(folds)]
    return replace(_gaussian(features), limit=_MARGIN * float(np.quantile(np.concatenate(held_out), _QUANTILE)))


def read_familiarity(path: Path) -> Familiarity:
    arrays: dict[str, Any] = read_arrays(path)
    shapes = {name: array.shape for name, array in arrays.items() if array.dtype.kind == "f"}
    width, axes = shapes["axes"] if len(shapes.get("axes", ())) == 2 else (0, 0)
    expected = {"mean": (width,), "scale": (width,), "axes": (width, axes), "spreads": (axes + 1,), "limit": ()}
    if shapes != expected:
        raise damaged(path)
    return Familiarity(**{name: arrays[name] for name in expected})


def _gaussian(features: np.ndarray) -> Familiarity:
    mean, variance = features.mean(axis=0), features.var(axis=0)
    scale = np.sqrt(variance + 0.01 * variance.mean() + 1e-12)
    x = (features - mean) / scale
    count = min(_AXES, len(x) // 4, x.shape[1] // 2)
    sums, mixes = np.linalg.eigh((x @ x.T).astype(np.float64))
    sums, mixes = np.maximum(sums[::-1], 0) + 1e-6, mixes[:, ::-1]
    axes = x.T @ (mixes[:, :count] / np.sqrt(sums[:count])).astype(np.float32)
    return Familiarity(mean, scale, axes, np.append(sums[:count], sums[count:].sum() / (x.shape[1] - count)) / len(x))
