"""The learning curve: how good the probe is so far, and whether more labels still change it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..evaluation.intervals import Interval, interval, proportion
from ..tasks.task import Labels, Task
from .features import Features
from .probe import Probe, fit_probe

FEWEST_TESTED = 5
LOOK_BACK = 24  # labels
SETTLED = 0.02  # the share of answers that they may change, in a model that has stopped learning
_STEPS = tuple(first * 2**power for power in range(12) for first in (8, 12))
_MOST_COMPARED = 2000


@dataclass(frozen=True)
class Progress:
    """The probe's accuracy on `tested` random scans, and its stability. Scans that it chose do not count."""

    tested: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)  # by the number of training labels
    interval: Interval | None = None  # of the curve's last point
    since: int = 0  # the last so many training labels ...
    changed: float | None = None  # ... changed this share of the model's answers
    settled: bool = False


class ProgressMeter:
    """Gives the `Progress` of a probe. It refits on the first 8, 12, 16, ... labels, so a restart loses no point."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._probes: dict[tuple[tuple[int, Labels], ...], Probe | None] = {}

    def measure(
        self, probe: Probe, train_labels: Mapping[int, Labels], test_labels: Mapping[int, Labels], task: Task
    ) -> Progress:
        features, labels = self._features, tuple((row, train_labels[row]) for row in probe.rows.tolist())
        back = max(len(labels) - LOOK_BACK, 0) // 8 * 8
        starts = [labels[:size] for size in sorted({*_STEPS, back}) if size < len(labels)]
        self._probes = {start: self._probes.get(start) or fit_probe(features, dict(start), task) for start in starts}
        probes = {len(start): own for start, own in self._probes.items() if own} | {len(labels): probe}

        rows = [row for row in test_labels if features.ready[row]]
        curve, bounds = [], None
        if len(rows) >= FEWEST_TESTED:
            truth, values = task.targets(test_labels[row] for row in rows), features.values[rows]
            for size, own in probes.items():
                right = (task.targets(own.answers(values)) == truth).all(axis=1)
                curve.append((size, float(right.mean())))
            patients = np.unique(features.pool.groups[rows], return_inverse=True)[1]  # an eye's slices err together
            bounds = interval(proportion(np.bincount(patients, right), np.bincount(patients)), curve[-1][1])
        if back not in probes:
            return Progress(len(rows), curve, bounds)
        ready = np.flatnonzero(features.ready)
        values = features.values[ready[:: max(1, len(ready) // _MOST_COMPARED)]]
        pairs = zip(probes[back].answers(values), probe.answers(values), strict=True)
        changed = sum(before != now for before, now in pairs) / len(values)
        settled = changed < SETTLED and probe.task.classes == task.classes
        return Progress(len(rows), curve, bounds, len(labels) - back, changed, settled)
