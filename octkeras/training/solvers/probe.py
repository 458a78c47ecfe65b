"""The linear probe: ridge regression on the class indicators, with its penalty chosen by cross-validation.

It needs only sums over the images. So every fold and penalty costs one small decomposition, and memory does
not grow with the data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.pixel_cache import View
from ...data.splits.stratify import grouped_folds
from ...evaluation.calibration import fit_temperature, log_loss
from ...recipe import Recipe, Stage
from ...support.errors import UserError
from ...tasks.task import Task
from .solver import Problem, Row, Solution, Solver

FOLDS = 5
PENALTIES = (0.1, 0.3, 1.0, 3.0)  # for features scaled to a mean square length of 1
MAX_RANK = 2048  # exact up to this many views or features; past both, within the span of so many views

# Given the rows of some cases and the number of a view, yields their standardized features in chunks.
Features = Callable[[Sequence[int], int], Iterable[np.ndarray]]


class Probe(Solver):
    name, noun = "probe", "ridge classifier"
    iterative, cross_validates = False, True
    settings = ("solver", "balance")

    def solve(self, problem: Problem) -> Solution:
        from ...models.builders import linear_layer, standardized

        recipe, cases, unfrozen, dataset = problem.recipe, problem.cases, problem.unfrozen, problem.audit.dataset

        def features(rows: Sequence[int], view: int) -> Iterator[np.ndarray]:
            return (standardized(unfrozen.head, x) for x in unfrozen.features([cases[n] for n in rows], View(view)))

        def fit() -> Ridge:
            targets = dataset.targets(cases)
            folds = _folds(targets, [problem.audit.groups[case.id] for case in cases], recipe.seed)
            return fit_ridge(features, recipe.augment.fixed_views, targets, problem.case_weights(), folds, dataset.task)

        ridge, layer = problem.once((self.name, problem.stage.balance), fit), linear_layer(unfrozen.head)
        row = {"epoch": 1, "l2": ridge.penalty, **problem.figures(ridge.held_out, cases)}
        return Solution([(layer.kernel, ridge.kernel), (layer.bias, ridge.bias)], cases, ridge.held_out, [row], row)

    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool) -> Iterator[str]:
        penalty = f" ({history[0]['l2']:g})" if history and history[0].get("l2") is not None else ""
        yield f"fitted a ridge classifier on frozen features, with a cross-validated L2 penalty{penalty}."

    def check(self, recipe: Recipe, position: int) -> None:
        if position or recipe.stages[position].trainable != "head" or not recipe.head.standardize:
            raise UserError("A probe is a first stage, with `trainable: head` and `head.standardize: true`.")
        if len(recipe.stages) == 1 and recipe.head.layers:
            raise UserError("A probe trains no hidden layers; for those, start from the recipe `extractor`.")


def _folds(targets: np.ndarray, groups: Sequence[Any], seed: int) -> np.ndarray:
    rarest = min(len({group for group, has in zip(groups, column, strict=True) if has}) for column in targets.T)
    # With fewer patients in a class than folds, leaving one out would tilt that fold against its own class.
    count = rarest if len(set(groups)) < 2 * FOLDS * targets.shape[1] and 2 <= rarest < FOLDS else FOLDS
    return grouped_folds(targets, groups, count, seed)


@dataclass(frozen=True)
class Ridge:
    kernel: np.ndarray
    bias: np.ndarray
    penalty: float
    held_out: np.ndarray  # each case's logits from the folds that did not hold it


def fit_ridge(
    features: Features, views: int, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray, task: Task
) -> Ridge:
    basis = _basis(features, views, len(targets))
    rank, numbers = basis.shape[1], np.unique(folds)

    def projected(rows: np.ndarray, view: int) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        done = 0
        for chunk in features(rows.tolist(), view):
            yield rows[done : done + len(chunk)], (chunk @ basis).astype(np.float64)
            done += len(chunk)

    moments = np.zeros((len(numbers), 1 + rank, 1 + rank + targets.shape[1]))
    for fold, number in enumerate(numbers):
        for view in range(views):
            for rows, x in projected(np.flatnonzero(folds == number), view):
                x = np.column_stack([np.ones(len(x)), x])
                moments[fold] += (x.T * weights[rows] / views) @ np.column_stack([x, targets[rows]])
    total = moments.sum(axis=0)

    scores = np.zeros((len(PENALTIES), *targets.shape))
    for fold, number in enumerate(numbers):
        kernels, biases = _solve(total - moments[fold], PENALTIES)
        for rows, x in projected(np.flatnonzero(folds == number), 0):
            scores[:, rows] = x @ kernels + biases[:, None]
    lines = [_to_logits(task, each, targets) for each in scores]
    logits = [each * slope + offset for each, (slope, offset) in zip(scores, lines, strict=True)]
    best = int(np.argmin([log_loss(task, each, targets, weights) for each in logits]))
    (kernel,), (bias,) = _solve(total, [PENALTIES[best]])
    slope, offset = lines[best]
    return Ridge(basis @ kernel * slope, bias * slope + offset, PENALTIES[best], logits[best])


def _basis(features: Features, views: int, cases: int) -> np.ndarray:
    """Orthogonal columns that span the features, scaled so that a case's coordinates have a length of about 1."""
    rows = np.random.default_rng(0).permutation(cases)[:MAX_RANK].tolist()
    sample = np.concatenate([x for view in range(min(views, -(-MAX_RANK // cases))) for x in features(rows, view)])
    sample = sample[:MAX_RANK]
    width = sample.shape[1]
    if width <= len(sample):
        return np.eye(width, dtype=np.float32) / width**0.5
    spreads, mixes = np.linalg.eigh((sample @ sample.T).astype(np.float64))
    real = spreads > 1e-6 * spreads.max()
    return sample.T @ (mixes[:, real] / np.sqrt(spreads[real] * width)).astype(np.float32)


def _solve(moments: np.ndarray, penalties: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias for each penalty. The bias is not penalized."""
    rank = len(moments) - 1
    means = moments[0, 1:] / moments[0, 0]
    centred = moments[1:, 1:] - np.outer(moments[1:, 0], means)
    spreads, axes = np.linalg.eigh(centred[:, :rank])
    along = axes.T @ centred[:, rank:]
    kernels = np.array([axes @ (along / (spreads + penalty)[:, None]) for penalty in penalties])
    return kernels, means[rank:] - means[:rank] @ kernels


def _to_logits(task: Task, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope and offset for each class that turn held-out scores into calibrated logits."""
    slope, offset = task.probe_scale(scores, targets)
    temperature = fit_temperature(task, scores * slope + offset, targets)
    return slope / temperature, offset / temperature
