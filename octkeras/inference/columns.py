"""Where a flattened retina is unlike any in the training data. Needs only NumPy.

An unknown lesion fills a small part of a scan, and is lost in features that are pooled over all of it. So each
column of a backbone's map is compared with the typical columns of the training scans.

Maps are (scans, 2, columns, channels): the inner and the outer retina, column by column.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..support.linear_algebra import standardizer, unit_rows

_CENTRES = 256
_COLUMNS_A_CENTRE = 20
FEWEST_PATIENTS = 3  # behind each centre, so that none holds a part of one person's scan
_ENDS = 1 / 6  # of the width at each end are not judged: the optic disc and the picture's edge lie there
_QUANTILE = 0.96


@dataclass(frozen=True)
class TypicalColumns:
    """The clusters of the training scans' columns, with the limit on a new column's distance from them.

    Each array but `limit` has a row for the inner retina and one for the outer.
    """

    mean: np.ndarray
    scale: np.ndarray
    centres: np.ndarray  # unit vectors, each the mean direction of a cluster of columns; or zeros
    usual: np.ndarray  # the median, over held-out scans, of the largest distance
    spread: np.ndarray  # from there to the 95th percentile
    limit: float

    def excess(self, maps: np.ndarray) -> np.ndarray:
        """(scans, columns - 1): how far each pair of neighbouring columns lies past the limit; 0 within it."""
        scores = (self._distances(_rooted(maps)) - self.usual[:, None]) / self.spread[:, None]
        return np.maximum(scores.max(axis=1) - self.limit, 0)

    def _distances(self, rooted: np.ndarray) -> np.ndarray:
        """The logarithm of each pair's distance from its nearest centres.

        A hole or a cyst makes the inner retina respond strongly, so there the length counts. Under it a detachment
        responds weakly but in another way, so there the angle counts.
        """
        x = (rooted - self.mean[:, None]) / self.scale[:, None]
        lengths = np.linalg.norm(x, axis=-1) + 1e-6
        nearest = [np.tensordot(x[:, band], centres.T, 1).max(axis=-1) for band, centres in enumerate(self.centres)]
        cosines = np.stack(nearest, axis=1) / lengths
        inner, outer = lengths[:, 0] ** 1.5 * (1 - cosines[:, 0] ** 2), 1 - cosines[:, 1]
        logs = np.log(np.maximum(np.stack([inner, outer], axis=1), 1e-6))
        width = rooted.shape[2]
        end = round(width * _ENDS)
        logs[..., :end] = logs[..., width - end :] = -np.inf
        return (logs[..., 1:] + logs[..., :-1]) / 2


def fit_columns(maps: np.ndarray, patients: np.ndarray, folds: np.ndarray) -> TypicalColumns | None:
    """From training scans' maps, patients and folds, their typical columns; None with too few patients.

    The limit is set on held-out patients.
    """
    parts = [folds == fold for fold in np.unique(folds)]
    if min(len(set(patients[~part])) for part in parts) < 2 * FEWEST_PATIENTS:
        return None
    rooted = _rooted(maps)
    held_out = np.concatenate([_clustered(rooted[~part], patients[~part])._distances(rooted[part]) for part in parts])
    largest = held_out.max(axis=2)
    usual = np.median(largest, axis=0)
    spread = np.quantile(largest, 0.95, axis=0) - usual + 1e-6
    # A new scan exceeds the k-th largest of n with probability k/(n + 1).
    limit = np.quantile(((largest - usual) / spread).max(axis=1), _QUANTILE, method="weibull")
    return replace(_clustered(rooted, patients), usual=usual, spread=spread, limit=float(limit))


def _clustered(rooted: np.ndarray, patients: np.ndarray) -> TypicalColumns:
    _, bands, width, channels = rooted.shape
    columns = rooted.transpose(1, 0, 2, 3).reshape(bands, -1, channels)
    mean, scale = np.array([standardizer(band) for band in columns]).swapaxes(0, 1)
    owners = np.repeat(np.unique(patients, return_inverse=True)[1], width)
    centres = [_centres(unit_rows((columns[band] - mean[band]) / scale[band]), owners) for band in range(bands)]
    return TypicalColumns(mean, scale, np.array(centres), np.zeros(bands), np.ones(bands), np.inf)


def _centres(directions: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Spherical k-means. A cluster of too few patients is dissolved."""
    count = int(np.clip(len(directions) // _COLUMNS_A_CENTRE, 1, _CENTRES))
    centres = directions[np.random.default_rng(0).permutation(len(directions))[:count]]
    for _ in range(3):
        nearest, sums = (directions @ centres.T).argmax(axis=1), np.zeros_like(centres)
        for cluster in range(count):
            members = np.flatnonzero(nearest == cluster)
            if len(set(owners[members].tolist())) >= FEWEST_PATIENTS:
                sums[cluster] = directions[members].sum(axis=0)
        centres = unit_rows(sums)
    return centres


def _rooted(maps: np.ndarray) -> np.ndarray:
    """First rounded as the cache stores them, so that a scan gets one answer by any path."""
    x = np.clip(maps, -6e4, 6e4).astype(np.float16).astype(np.float32)
    return x / np.sqrt(np.abs(x) + 1e-3)
