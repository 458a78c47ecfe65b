"""Which scans to ask labels for: first the centres of k-means clusters, then those with the smallest margin."""

from collections.abc import Collection, Iterator
from itertools import chain, islice

import numpy as np

from ..support.linear_algebra import unit_rows
from .features import Features
from .pool import Pool
from .probe import Probe

CENTRES = 16  # labels that come from clusters, before a probe has enough to go on
_MOST_CLUSTERED = 2000
_AXES = 64


def choose(
    features: Features,
    probe: Probe | None,
    count: int,
    *,
    known: Collection[int],
    allowed: np.ndarray,
    explore: bool = False,
    seed: int = 0,
) -> list[int]:
    """Up to `count` of the `allowed` scans, the most useful first, and none that is `known` or a copy of one.

    With `explore`, every second scan comes from a cluster that has no label, where a class yet unseen may lie.
    """
    pool, free = features.pool, allowed & features.ready
    free[list(known)] = False
    candidates = np.flatnonzero(free)
    if not len(candidates):
        return []
    if probe is None or len(probe.rows) < CENTRES:
        ranked = _centres_first(features, candidates, known, max(CENTRES, len(known) + count), seed)
    else:
        margins = probe.task.margins(probe.logits(features.values))
        ranked = candidates[np.argsort(margins[candidates], kind="stable")].tolist()
        if explore:
            centres = _centres_first(features, candidates, known, len(known) + count, seed)
            ranked = list(dict.fromkeys(chain.from_iterable(zip(ranked, centres, strict=True))))
    return list(islice(_without_copies(pool, spread_over_patients(pool, ranked), known), count))


def spread_over_patients(pool: Pool, ranked: list[int]) -> list[int]:
    """The `ranked` rows, reordered: each patient's first scan, then each one's second, and so on."""
    seen = np.zeros(len(pool), int)
    turns = {}
    for row in ranked:
        turns[row] = seen[pool.groups[row]]
        seen[pool.groups[row]] += 1
    return sorted(ranked, key=turns.__getitem__)


def _without_copies(pool: Pool, ranked: list[int], known: Collection[int]) -> Iterator[int]:
    taken = list(known)
    for row in ranked:
        if pool.is_new(row, taken):
            taken.append(row)
            yield row


def _centres_first(
    features: Features, candidates: np.ndarray, known: Collection[int], clusters: int, seed: int
) -> list[int]:
    """The candidates, ranked: the most typical scan of each cluster, then the second of each, and so on.

    Clusters with no known scan lead, the largest first.
    """
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.decomposition import PCA

    shuffled = np.random.default_rng(seed).permutation(candidates)
    sample, rest = np.split(shuffled, [max(_MOST_CLUSTERED, 2 * clusters)])
    rows = np.array([*sample, *(row for row in known if features.ready[row])], int)
    if len(sample) <= clusters:
        return shuffled.tolist()
    mean, spread = features.scaling()
    x = unit_rows((features.values[rows] - mean) / spread)  # else odd scans get clusters of their own
    x = PCA(min(_AXES, *x.shape), svd_solver="randomized", iterated_power=2, random_state=seed).fit_transform(x)
    means = KMeans(clusters, n_init=1, random_state=seed).fit(x)
    members, of_known = np.split(means.labels_, [len(sample)])
    distances = np.linalg.norm(x[: len(sample)] - means.cluster_centers_[members], axis=1)
    turns = np.bincount(of_known, minlength=clusters)[members]
    for cluster in range(clusters):
        inside = np.flatnonzero(members == cluster)
        turns[inside[np.argsort(distances[inside])]] += np.arange(len(inside))
    return [*sample[np.lexsort((members, -np.bincount(members)[members], turns))].tolist(), *rest.tolist()]
