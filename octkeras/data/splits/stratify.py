"""Stratified splits of whole groups: each part gets its share of each class."""

from collections.abc import Sequence

import numpy as np

from ..names import shuffle_key


def strata(targets: np.ndarray) -> np.ndarray:
    """The targets as booleans, with one more column for the rows that have no finding."""
    present = np.asarray(targets) > 0
    return np.column_stack([present, ~present.any(axis=1)])


def grouped_folds(targets: np.ndarray, groups: Sequence[str], folds: int, seed: int) -> np.ndarray:
    """The fold of each row. A class reaches as many folds as it has groups; with too few groups, folds stay empty."""
    return stratified_split(targets, groups, [1 / folds] * folds, seed, ranked=False)


def stratified_split(
    targets: np.ndarray, groups: Sequence[str], shares: Sequence[float], seed: int, *, ranked: bool
) -> np.ndarray:
    """The part of each row. If the parts are `ranked`, a class with too few groups for all goes to the first ones."""
    names = sorted(set(groups), key=lambda name: shuffle_key(name, seed))
    position = {name: number for number, name in enumerate(names)}
    group_of_row = np.array([position[name] for name in groups], int)
    columns = strata(targets)
    counts = np.zeros((len(names), columns.shape[1]))
    np.add.at(counts, group_of_row, columns)
    remaining = (counts > 0).sum(axis=0)
    by_rarity = [column for column in np.argsort(remaining, kind="stable") if remaining[column]]
    counts, remaining = counts[:, by_rarity], remaining[by_rarity]

    quotas = np.outer(shares, counts.sum(axis=0))
    held = np.zeros_like(quotas)
    parts = np.zeros(len(names), int)
    for group in _assignment_order(counts, quotas):
        own = counts[group]
        # The rise in the chi-square distance from the quotas; between equals, the emptier part wins.
        cost = ((held + own / 2) / quotas) @ own + 1e-9 * held.sum(axis=1) / shares
        allowed = _allowed_parts(own, held, remaining, ranked)
        parts[group] = allowed[cost[allowed].argmin()]
        held[parts[group]] += own
        remaining -= own > 0
    return parts[group_of_row]


def _assignment_order(counts: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Outsize groups first, while the rest can still make up for them; then rare classes; else as shuffled."""
    if not counts.size:
        return np.zeros(0, int)
    usual = counts.sum(axis=0) / (counts > 0).sum(axis=0)
    outsize = ((counts > 2 * usual) & (counts > quotas.min(axis=0) / 4)).any(axis=1)
    return np.lexsort(((counts > 0).argmax(axis=1), -counts.sum(axis=1) * outsize))


def _allowed_parts(own: np.ndarray, held: np.ndarray, remaining: np.ndarray, ranked: bool) -> np.ndarray:
    """The last groups of a class must go to the parts that still lack it."""
    allowed = np.arange(len(held))
    for column in np.flatnonzero((own > 0) & (remaining <= len(held))):
        lacking = np.flatnonzero(held[:, column] == 0)
        if remaining[column] <= len(lacking):
            narrowed = np.intersect1d(allowed, lacking[: remaining[column]] if ranked else lacking)
            allowed = narrowed if len(narrowed) else allowed
    return allowed
