"""Which trials make up the ensemble: forward selection with replacement (Caruana et al., 2004)."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ..evaluation.calibration import log_loss
from .held_out import HeldOut

PICKS = 8
DEFAULT_PICKS = 2  # of those, which go to the default before any other
PRICE = 0.01  # the share of the log-loss that as much arithmetic again as the default's has to save


@dataclass(frozen=True)
class Candidate:
    logits: np.ndarray  # out of fold
    backbones: Hashable  # those that share them cost one pass together
    cost: float  # of that pass
    inputs: Hashable  # only those that agree in it can be one model


def select(candidates: Sequence[Candidate], held_out: HeldOut) -> tuple[Counter[int], np.ndarray]:
    """How often each candidate is picked, and logits to judge that choice by. The first candidate is the default.

    Those logits are nested: each fold's are from the picks that the other folds lead to.
    """
    nested = np.zeros(held_out.targets.shape)
    for fold in np.unique(held_out.folds):
        rows = held_out.folds == fold
        nested[rows] = _mean(candidates, _picks(candidates, held_out, ~rows), rows)
    return Counter(_picks(candidates, held_out, np.ones(len(nested), bool))), nested


def _picks(candidates: Sequence[Candidate], held_out: HeldOut, rows: np.ndarray) -> list[int]:
    targets, weights = held_out.targets[rows], held_out.weights[rows]

    def priced_loss(picks: list[int]) -> float:
        passes = {candidates[n].backbones: candidates[n].cost for n in picks}
        price = PRICE * sum(passes.values()) / max(candidates[0].cost, 1)
        return log_loss(held_out.task, _mean(candidates, picks, rows), targets, weights) * (1 + price)

    ensembles = []
    for inputs in dict.fromkeys(candidate.inputs for candidate in candidates):
        alike = [n for n, candidate in enumerate(candidates) if candidate.inputs == inputs]
        picks = [0] * DEFAULT_PICKS if 0 in alike else []
        while len(picks) < PICKS:
            picks = min(([*picks, n] for n in alike), key=priced_loss)
        ensembles.append(picks)
    return min(ensembles, key=priced_loss)


def _mean(candidates: Sequence[Candidate], picks: Sequence[int], rows: np.ndarray) -> np.ndarray:
    return np.mean([candidates[n].logits[rows] for n in picks], axis=0)
