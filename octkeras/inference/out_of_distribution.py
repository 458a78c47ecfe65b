"""Out-of-distribution detection: whether images are unlike the training data, by their features. Needs only NumPy."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..support.arrays import damaged, read_arrays, write_arrays
from ..support.errors import UserError
from ..support.linear_algebra import principal_axes, standardizer, unit_rows
from .columns import TypicalColumns
from .domain import Domain

SAMPLE = 1000  # training images that the fit needs at most
SMALLEST_GROUP = 10  # patients, volumes or scans; fewer say nothing of where they came from
_AXES = 32
_QUANTILE, _MARGIN = 0.98, 1.15
_LOWEST_GROUP_LIMIT, _GROUP_MARGIN = 0.1, 2
_COLUMNS, _DOMAIN = "columns_", "subject_"  # the prefixes of those arrays in the file


@dataclass(frozen=True)
class OutOfDistributionDetector:
    """Tells from features which images are unfamiliar, by their Mahalanobis distance from the training data.

    Its Gaussian has its own variance along the principal axes, and one variance across all the rest.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray  # the variance along each axis, and last, that across them
    limit: float = np.inf
    group_limit: float = np.inf  # of `agreement`
    columns: TypicalColumns | None = None
    domain: Domain | None = None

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

    def unfamiliar(self, features: np.ndarray, times: float = 1) -> np.ndarray:
        """A mask of the rows of features that lie past so many `times` the limit, or are not numbers."""
        return ~(self.distance(features) <= times * self.limit)

    def departures(self, features: np.ndarray) -> np.ndarray:
        """Unit vectors: the direction in which each image leaves the main axes."""
        x = (features - self.mean) / self.scale
        return unit_rows(x - x @ self.axes @ self.axes.T)


def agreement(total: np.ndarray, count: int) -> float:
    """The mean cosine between `count` unit vectors, from their sum.

    Scans of the training data's source depart each in its own way, and those of another device all in one.
    """
    return float((np.sum(total**2) - count) / (count * (count - 1)))


def fit_detector(features: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> OutOfDistributionDetector:
    """From training images' features, targets and folds, a detector.

    Its limits are set on held-out patients, who lie as far from it as new ones will.
    """
    distances, departures = np.zeros(len(features)), np.zeros_like(features)
    for fold in np.unique(folds):
        held_out = folds == fold
        others = _gaussian(features[~held_out])
        distances[held_out] = others.distance(features[held_out])
        departures[held_out] = others.departures(features[held_out])
    # A group may be all of one class.
    groups = [(folds == fold) & (column > 0) for fold in np.unique(folds) for column in targets.T]
    alike = [agreement(departures[group].sum(axis=0), group.sum()) for group in groups if group.sum() > 1]
    group_limit = max(_GROUP_MARGIN * float(np.mean(alike)), _LOWEST_GROUP_LIMIT) if alike else np.inf
    limit = _MARGIN * float(np.quantile(distances, _QUANTILE))
    return replace(_gaussian(features), limit=limit, group_limit=group_limit)


def write_detector(path: Path, detector: OutOfDistributionDetector) -> None:
    """Store a detector as a familiarity.npz."""
    arrays = asdict(detector)
    columns, domain = arrays.pop("columns") or {}, arrays.pop("domain") or {}
    arrays |= {_DOMAIN + name: np.array(words, str) for name, words in domain.items()}
    write_arrays(path, arrays | {_COLUMNS + name: array for name, array in columns.items()})


def read_detector(path: Path) -> OutOfDistributionDetector:
    """The detector in a familiarity.npz. Its group limit, its columns and its domain are optional."""
    arrays: dict[str, Any] = {"group_limit": np.array(np.inf), **read_arrays(path)}
    names = [field.name for field in fields(TypicalColumns) if _COLUMNS + field.name in arrays]
    columns = {name: arrays.pop(_COLUMNS + name) for name in names}
    shapes = {name: array.shape for name, array in arrays.items() if array.dtype.kind == "f"}
    width, axes = shapes["axes"] if len(shapes.get("axes", ())) == 2 else (0, 0)
    expected = {"mean": (width,), "scale": (width,), "axes": (width, axes), "spreads": (axes + 1,)}
    if shapes != {**expected, "limit": (), "group_limit": ()} or len(columns) not in (0, len(fields(TypicalColumns))):
        raise damaged(path)
    domain = [tuple(arrays[key].tolist()) for field in fields(Domain) if (key := _DOMAIN + field.name) in arrays]
    return OutOfDistributionDetector(
        **{name: arrays[name] for name in shapes},
        columns=TypicalColumns(**columns) if columns else None,
        domain=Domain(*domain) if domain else None,
    )


def _gaussian(features: np.ndarray) -> OutOfDistributionDetector:
    mean, scale = standardizer(features)
    (count, width), (axes, sums) = features.shape, principal_axes((features - mean) / scale)
    kept = min(_AXES, count // 4, width // 2, len(sums))
    across = (sums[kept:].sum() + 1e-6 * count) / (width - kept)
    return OutOfDistributionDetector(mean, scale, axes[:, :kept], np.append(sums[:kept], across) / count)
