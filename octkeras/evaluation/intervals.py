"""95% intervals with the patient as the unit: Wilson's at an effective sample size, or Student's for errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..tasks.metrics import divide

Z = 1.959963984540054
UNSEEN_PATIENTS = 0.5
_BLOCK = 2_000_000  # weights held at once
Interval = dict[str, float | None]


@dataclass(frozen=True)
class Statistic:
    """A figure as a function of how often each patient is drawn."""

    at: Callable[[np.ndarray], np.ndarray]  # (patients, draws) weights -> one value for each draw; NaN if undefined
    patients: float  # the sample size if each patient's scans were copies of one
    scale: str = "share"  # a key of _SCALES or _UNBOUNDED
    size: float | None = None  # of a plain proportion, for which no resampling is needed
    variance: float | None = None


# Each scale maps a figure onto 0..1, and back.
_SCALES: dict[str, tuple[Callable, Callable]] = {
    "share": (lambda value: value, lambda share: share),
    "correlation": (lambda value: (value + 1) / 2, lambda share: 2 * share - 1),
    "up-to-two": (lambda value: value / 2, lambda share: 2 * share),
    "log-loss": (lambda value: np.exp(-value), lambda share: -np.log(max(share, 1e-300))),
}
# Each of these maps a figure onto the whole line, where its estimate is near to normal, and back.
_UNBOUNDED: dict[str, tuple[Callable, Callable]] = {
    "any": (lambda value: value, lambda value: value),
    "positive": (lambda value: np.log(np.where(value > 0, value, np.nan)), np.exp),
    "fisher": (lambda value: np.arctanh(np.where(np.abs(value) < 1, value, np.nan)), np.tanh),
    "up-to-one": (lambda value: np.log(np.where(value < 1, 1 - value, np.nan)), lambda log: 1 - np.exp(log)),
}


def effective_patients(scans: np.ndarray) -> float:
    """Kish's count of patients with these numbers of scans: fewer than their number where a few hold most."""
    return float(scans.sum() ** 2 / (scans @ scans)) if scans.any() else 0.0


def mean(sums: np.ndarray, counts: np.ndarray, scale: str = "share") -> Statistic:
    """The mean over scans, from each patient's sum and count."""
    return Statistic(lambda weights: divide(sums @ weights, counts @ weights), effective_patients(counts), scale)


def proportion(hits: np.ndarray, counts: np.ndarray) -> Statistic:
    """A share of scans, from each patient's hits and count, with its cluster-robust variance."""
    size = float(counts.sum())
    variance = float(((hits - hits.sum() / size * counts) ** 2).sum()) / size**2 if size else 0.0
    return replace(mean(hits, counts), size=size, variance=variance)


def resampled_weights(patients: int, scans: int, draws: int) -> Iterator[np.ndarray]:
    """How often each patient is drawn in each bootstrap sample, in blocks of bounded memory."""
    random, step = np.random.default_rng(0), max(1, _BLOCK // scans)
    for start in range(0, draws, step):
        count = min(step, draws - start)
        cells = random.integers(patients, size=(patients, count)) * count + np.arange(count)
        yield np.bincount(cells.ravel(), minlength=patients * count).reshape(patients, count).astype(np.float64)


def bootstrap(statistics: Sequence[Statistic], patients: int, scans: int, draws: int) -> np.ndarray:
    """A (statistics, draws) array of values, all from the same resamplings."""
    blocks = resampled_weights(patients, scans, draws)
    return np.hstack([[statistic.at(weights) for statistic in statistics] for weights in blocks])


def value_of(statistic: Statistic, patients: int) -> float:
    """The figure on the data as it is, with each of the `patients` drawn once."""
    return float(statistic.at(np.ones((patients, 1)))[0])


def interval(statistic: Statistic, value: float, draws: np.ndarray | None = None) -> Interval:
    """The figure with its bounds. A statistic with no variance of its own needs its bootstrap `draws`."""
    if np.isnan(value):
        return {"value": None, "low": None, "high": None}
    if statistic.scale in _UNBOUNDED and draws is not None:
        return _student(statistic, value, draws)
    to_share, from_share = _SCALES[statistic.scale]
    share = float(np.clip(to_share(value), 0, 1))
    variance = statistic.variance if draws is None else float(np.nanvar(to_share(draws)))
    assert variance is not None
    # Few errors say little about how errors cluster, and none say nothing. So the effective size is taken as if
    # half a patient more had been seen whose scans all fail together. With no errors it is the number of patients.
    unseen = UNSEEN_PATIENTS / statistic.patients
    size = (share * (1 - share) + unseen) / (variance + unseen / statistic.patients)
    bounds = [float(from_share(bound)) for bound in wilson(share, min(size, statistic.size or size))]
    return {"value": value, "low": min(*bounds, value), "high": max(*bounds, value)}


def _student(statistic: Statistic, value: float, draws: np.ndarray) -> Interval:
    """A t interval on the bootstrap's standard error, whose own percentiles are too narrow for a few patients."""
    from scipy.special import stdtrit

    forth, back = _UNBOUNDED[statistic.scale]
    centre, spread, freedom = forth(np.float64(value)), forth(draws), statistic.patients - 1
    if freedom < 1.5 or np.isnan(centre) or np.isnan(spread).all():  # two patients have too few ways to be drawn
        return {"value": value, "low": None, "high": None}
    half = stdtrit(freedom, 0.975) * np.nanstd(spread) * (statistic.patients / freedom) ** 0.5
    low, high = sorted(float(back(centre + side * half)) for side in (-1, 1))
    return {"value": value, "low": min(low, value), "high": max(high, value)}


def wilson(share: float, size: float) -> tuple[float, float]:
    """The 95% bounds of a `share` of `size` independent cases."""
    centre = (share * size + Z**2 / 2) / (size + Z**2)
    half = Z * (share * (1 - share) * size + Z**2 / 4) ** 0.5 / (size + Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)
