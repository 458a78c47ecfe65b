"""Find scans that may be slices of one eye, where no patient id shows it.

A copy repeats the speckle, and a neighbouring slice only the shape of the layers. So here a scan is a thumbnail of its
flattened retina, and the similarity of two is the cosine between their standardized thumbnails.
"""

import cv2
import numpy as np

from ...support.linear_algebra import standardizer, unit_rows
from ..prepare import Input, prepare
from ..prepare.find_scan import SMALLEST

LOOK_ALIKE = 0.45  # the mean similarity at which two groups of scans become one
NEAR_IDENTICAL = 0.95  # the similarity from which two scans are taken for one eye's, even across a given split
THUMBNAIL_BYTES = 48 * 8

_THUMBNAIL = Input("oct", (48, 8), ("remove-fill", "flatten", "crop", "normalize"))
_LARGEST_SHARE = 1 / 8  # of the scans in one group, so that a split can always be drawn
_CHUNK = 512  # rows whose similarities are held at once


def thumbnail(scan: np.ndarray) -> np.ndarray | None:
    """`THUMBNAIL_BYTES` grey levels from an upright grey scan, or None if it is too small."""
    if min(scan.shape) < SMALLEST:
        return None
    small = cv2.resize(scan, (100, 200), interpolation=cv2.INTER_AREA)
    return prepare(small[4:-4, 2:-2], _THUMBNAIL).ravel()  # a thin white frame would pass for the brightest layer


def find_look_alikes(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that join the thumbnails into groups: once for look-alikes, once for the near-identical."""
    if len(thumbnails) < 2:
        return np.zeros((0, 2), int), np.zeros((0, 2), int)
    largest = _LARGEST_SHARE * len(thumbnails)
    pairs, similarities = average_linkage(_directions(thumbnails), LOOK_ALIKE, largest)
    return pairs, pairs[similarities >= NEAR_IDENTICAL]


def near_identical_to(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which of the `new` thumbnails are near-identical to a `known` one."""
    if not len(known) or not len(new):
        return np.zeros(len(new), bool)
    ours, theirs = np.split(_directions(np.concatenate([known, new])), [len(known)])
    chunks = np.split(theirs, range(_CHUNK, len(theirs), _CHUNK))
    return np.concatenate([(chunk @ ours.T).max(axis=1) for chunk in chunks]) >= NEAR_IDENTICAL


def average_linkage(directions: np.ndarray, least: float, largest: float) -> tuple[np.ndarray, np.ndarray]:
    """From unit vectors to the two rows and the mean cosine of each merge, for as long as that is `least` or more.

    SciPy would hold every distance: 2 GB for 24,000 scans. But the mean cosine between two clusters is the product of
    their means, and two clusters that are each other's nearest merge in any order. None grows past `largest` rows.
    """
    means, sizes, rows = directions.copy(), np.ones(len(directions), np.float32), np.arange(len(directions))
    nearest, similarity = np.zeros(len(rows), int), np.zeros(len(rows), np.float32)
    pairs, similarities = [np.zeros((0, 2), int)], [np.zeros(0, np.float32)]
    active, stale = np.ones(len(rows), bool), np.ones(len(rows), bool)
    while active.sum() > 1:
        nearest[stale], similarity[stale] = _nearest(means, rows[stale], rows[active])
        active &= similarity >= least
        if not active.any():
            break
        first = rows[active & active[nearest] & (nearest[nearest] == rows) & (rows < nearest)]
        if not len(first):  # rounding has broken a tie both ways
            first = rows[active][[similarity[active].argmax()]]
        second = nearest[first]
        active[second] = False
        totals = sizes[first] + sizes[second]
        active[first[totals > largest]] = False
        first, second, totals = first[totals <= largest], second[totals <= largest], totals[totals <= largest]
        pairs.append(np.column_stack([first, second]))
        similarities.append(similarity[first])
        means[first] += (means[second] - means[first]) * (sizes[second] / totals)[:, None]
        sizes[first] = totals
        stale = active & (~active[nearest] | np.isin(nearest, first))
    return np.concatenate(pairs), np.concatenate(similarities)


def _nearest(means: np.ndarray, rows: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`: the most similar other row of `among`, which is sorted, and that similarity."""
    candidates, nearest, similarity = means[among], [], []
    for chunk in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
        products, positions = means[chunk] @ candidates.T, np.arange(len(chunk))
        products[positions, np.searchsorted(among, chunk)] = -1
        best = products.argmax(axis=1)
        nearest.append(among[best])
        similarity.append(products[positions, best])
    return np.concatenate(nearest), np.concatenate(similarity)


def _directions(thumbnails: np.ndarray) -> np.ndarray:
    """Standardized, and of length 1."""
    values = thumbnails.astype(np.float32)
    mean, scale = standardizer(values)
    return unit_rows((values - mean) / scale)
