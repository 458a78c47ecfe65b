"""From cross-validated models to those that make up the ensemble, by forward selection (Caruana et al., 2004).

A few hundred scans cannot tell good members apart, and a free choice among them does worse than their plain mean. So
the ensemble starts as the mean of the backbones' probes, and moves far from it only for a clear gain.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..training.cross_validation import CrossValidation
from .gain import gain_over

INITIAL_MEMBERS = 4  # at most, the best ones
INITIAL_PICKS = 4  # for each of them
FREE_PICKS = 2  # which need no clear gain, and add no backbone
MOST_PICKS = 24
PRICE = 0.01 / 2.8e9  # the share of the log-loss that a multiply-accumulate has to save: 1% for a DenseNet121
ROUNDING = 1e-9  # a gain in log-loss of no more than this is none

Picks = list[int]  # positions among the candidates, which may repeat


@dataclass(frozen=True)
class Candidate:
    """A cross-validated model that the ensemble may include: a trial, or a linear probe."""

    logits: np.ndarray  # out of fold
    backbones: Hashable  # those that share them cost one pass together
    cost: float  # of that pass, in multiply-accumulates
    inputs: Hashable  # only those that agree in it can be one model
    initial: bool = False  # in the ensemble from the start


def select(candidates: Sequence[Candidate], cv: CrossValidation) -> tuple[Counter[int], np.ndarray]:
    """How often each candidate is picked, and logits to judge that choice by. The first candidate is the default.

    Those logits are nested: each fold's are from the picks that the other folds lead to.
    """
    nested = np.zeros(cv.targets.shape)
    for fold in np.unique(cv.folds):
        rows = cv.folds == fold
        picks = _Selection(candidates, cv, ~rows).best()
        nested[rows] = np.mean([candidates[n].logits[rows] for n in picks], axis=0)
    return Counter(_Selection(candidates, cv, np.ones(len(nested), bool)).best()), nested


class _Selection:
    """The picks that the cases marked in `rows` lead to."""

    def __init__(self, candidates: Sequence[Candidate], cv: CrossValidation, rows: np.ndarray) -> None:
        self._candidates, self._cv = candidates, cv.part(rows)
        self._own = [np.asfortranarray(candidate.logits[rows]) for candidate in candidates]
        self._sum = lru_cache(maxsize=1)(lambda picks: sum(self._own[n] for n in picks))

    def best(self) -> Picks:
        groups: dict[Hashable, Picks] = {}
        for n, candidate in enumerate(self._candidates):
            groups.setdefault(candidate.inputs, []).append(n)
        return min(map(self._ensemble_of, groups.values()), key=self._priced_loss)

    def _ensemble_of(self, alike: Picks) -> Picks:
        ranked = sorted(alike, key=lambda n: self._priced_loss([n]))
        initial = [n for n in ranked if self._candidates[n].initial][:INITIAL_MEMBERS] or ranked[:1]
        picks = self._without_harmful(initial) * INITIAL_PICKS
        running = {self._candidates[n].backbones for n in picks}
        for _ in range(FREE_PICKS):
            picks = self._with_best(picks, [n for n in alike if self._candidates[n].backbones in running])
        while len(picks) < MOST_PICKS and self._is_clearly_better(more := self._with_best(picks, alike), picks):
            picks = more
        return picks

    def _without_harmful(self, picks: Picks) -> Picks:
        while len(picks) > 1:
            fewer = min(([n for n in picks if n != dropped] for dropped in picks), key=self._priced_loss)
            if not self._is_clearly_better(fewer, picks):
                break
            picks = fewer
        return picks

    def _with_best(self, picks: Picks, choices: Picks) -> Picks:
        return min(([*picks, n] for n in choices), key=self._priced_loss)

    def _is_clearly_better(self, picks: Picks, rival: Picks) -> bool:
        """Whether the priced loss is lower by more than the margin of the 95% interval."""
        gain = gain_over(self._logits(rival), self._logits(picks), self._cv)
        return self._priced_loss(rival) - self._priced_loss(picks) > gain.value - gain.low + ROUNDING

    def _priced_loss(self, picks: Picks) -> float:
        passes = {self._candidates[n].backbones: self._candidates[n].cost for n in picks}
        return self._cv.score(self._logits(picks)) * (1 + PRICE * sum(passes.values()))

    def _logits(self, picks: Picks) -> np.ndarray:
        """Their mean. One choice after another is tried as the last pick, so the others' sum is kept."""
        return (self._sum(tuple(picks[:-1])) + self._own[picks[-1]]) / len(picks)
