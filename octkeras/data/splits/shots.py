"""Thin a training and a validation split down to a few images a class."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...tasks.task import Labels
from ..audit.audit import Audit
from ..dataset import Case
from ..names import shuffle_key
from .stratify import strata

VALIDATION_SHARE = 0.2


def keep_shots(
    audit: Audit, train: Sequence[Case], validation: Sequence[Case], shots: int, seed: int
) -> tuple[list[Case], list[Case]]:
    """From two splits to the same, with `shots` images a class in all. If one runs short, the other adds more."""
    usual = max(1, round(shots * VALIDATION_SHARE))
    kept = pick(audit, validation, np.maximum(usual, shots - _counts(audit, train)), seed)
    return pick(audit, train, np.maximum(1, shots - _counts(audit, kept)), seed), kept


def pick(audit: Audit, cases: Sequence[Case], wanted: np.ndarray | int, seed: int) -> list[Case]:
    """From cases to `wanted` of each class. Findings that come together can push one another past that number."""
    ordered = _patients_in_turn(audit, cases, seed)
    columns = strata(audit.dataset.targets(ordered))
    lacking = np.zeros(columns.shape[1], int) + wanted
    chosen = np.zeros(len(ordered), bool)
    for column in np.argsort(columns.sum(axis=0), kind="stable"):
        for may_overshoot in (False, True):
            for row in np.flatnonzero(columns[:, column] & ~chosen):
                if lacking[column] <= 0:
                    break
                if may_overshoot or (lacking[columns[row]] > 0).all():
                    chosen[row] = True
                    lacking -= columns[row]
    return sorted((ordered[row] for row in np.flatnonzero(chosen)), key=lambda case: case.id)


def _patients_in_turn(audit: Audit, cases: Sequence[Case], seed: int) -> list[Case]:
    """Shuffled, with no patient's second image of a class before every patient's first."""
    seen: Counter[tuple[str, Labels | None]] = Counter()
    turn = {}
    shuffled = sorted(cases, key=lambda case: shuffle_key(case.id, seed))
    for case in shuffled:
        key = (audit.groups[case.id], case.labels)
        turn[case.id] = seen[key]
        seen[key] += 1
    return sorted(shuffled, key=lambda case: turn[case.id])


def _counts(audit: Audit, cases: Sequence[Case]) -> np.ndarray:
    return strata(audit.dataset.targets(cases)).sum(axis=0)
