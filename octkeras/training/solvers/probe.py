"""The linear probe: from frozen features to a ridge regression on the class indicators, cross-validated.

It needs only sums over the images. So every fold and penalty costs one small system of equations, and memory does
not grow with the data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...evaluation.calibration import fit_temperature
from ...recipe import Recipe, Stage
from ...support.errors import UserError
from ...support.linear_algebra import principal_axes
from ...tasks.task import Task
from ..cross_validation import CrossValidation
from .solver import Problem, Row, Solution, Solver

PENALTIES = (0.1, 0.3, 1.0, 3.0)  # for features scaled to a mean square length of 1
MAX_RANK = 2048  # exact up to this many views or features; past both, within the span of so many views

# Given the rows of some cases and the number of a view, yields their standardized features in chunks.
Features = Callable[[Sequence[int], int], Iterable[np.ndarray]]


class Probe(Solver):
    """Fits the head's linear layer on frozen features, and returns its weights and out-of-fold logits."""

    name, noun = "probe", "ridge classifier"
    iterative, cross_validates = False, True
    settings = ("solver", "balance", "penalty")

    def solve(self, problem: Problem) -> Solution:
        from ...models.builders import linear_layer, standardized

        head, cases, views = problem.unfrozen.head, problem.cases, problem.recipe.augment.fixed_views
        penalties = PENALTIES if problem.stage.penalty is None else (problem.stage.penalty,)

        def features(rows: Sequence[int], view: int) -> Iterator[np.ndarray]:
            return (standardized(head, x) for x in problem.features(rows, view))

        key, layer = (self.name, problem.stage.balance, penalties), linear_layer(head)
        ridge = problem.memoize(key, lambda: fit_ridge(features, views, problem.cv, penalties))
        row = {"epoch": 1, "l2": ridge.penalty, **problem.figures(ridge.held_out)}
        return Solution([(layer.kernel, ridge.kernel), (layer.bias, ridge.bias)], cases, ridge.held_out, [row], row)

    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool) -> Iterator[str]:
        penalty = f" ({history[0]['l2']:g})" if history and history[0].get("l2") is not None else ""
        chosen = "cross-validated" if stage.penalty is None else "fixed"
        yield f"fitted a ridge classifier on frozen features, with a {chosen} L2 penalty{penalty}."

    def check(self, recipe: Recipe, position: int) -> None:
        if position or recipe.stages[position].trainable != "head" or not recipe.head.standardize:
            raise UserError("A probe is a first stage, with `trainable: head` and `head.standardize: true`.")
        if len(recipe.stages) == 1 and recipe.head.layers:
            raise UserError("A probe trains no hidden layers; for those, start from the recipe `extractor`.")


@dataclass(frozen=True)
class Ridge:
    """A fitted ridge classifier, whose logits are `features @ kernel + bias`."""

    kernel: np.ndarray
    bias: np.ndarray
    penalty: float
    held_out: np.ndarray  # each case's logits from the folds that did not hold it


def fit_ridge(features: Features, views: int, cv: CrossValidation, penalties: Sequence[float] = PENALTIES) -> Ridge:
    """From the cases' features to the ridge classifier whose penalty has the best out-of-fold score."""
    return min(ridge_path(features, views, cv, penalties), key=lambda ridge: cv.score(ridge.held_out))


def ridge_path(features: Features, views: int, cv: CrossValidation, penalties: Sequence[float]) -> list[Ridge]:
    """From the cases' features to a calibrated ridge for each penalty. It learns from every view; view 0 is scored."""
    targets, weights, folds = cv.targets, cv.weights, cv.folds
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

    scores = np.zeros((len(penalties), *targets.shape))
    for fold, number in enumerate(numbers):
        kernels, biases = _solve(total - moments[fold], penalties)
        for rows, x in projected(np.flatnonzero(folds == number), 0):
            scores[:, rows] = x @ kernels + biases[:, None]
    ridges = []
    for penalty, held_out, kernel, bias in zip(penalties, scores, *_solve(total, penalties), strict=True):
        slope, offset = _to_logits(cv.task, held_out, targets)
        kernel = basis @ (kernel * slope).astype(np.float32)
        ridges.append(Ridge(kernel, bias * slope + offset, penalty, held_out * slope + offset))
    return ridges


def _basis(features: Features, views: int, cases: int) -> np.ndarray:
    """Orthogonal columns that span the features, scaled so that a case's coordinates have a length of about 1."""
    rows = np.random.default_rng(0).permutation(cases)[:MAX_RANK].tolist()
    sample = np.concatenate([x for view in range(min(views, -(-MAX_RANK // cases))) for x in features(rows, view)])
    sample = sample[:MAX_RANK]
    width = sample.shape[1]
    if width <= len(sample):
        return np.eye(width, dtype=np.float32) / width**0.5
    return principal_axes(sample)[0] / width**0.5


def _solve(moments: np.ndarray, penalties: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias for each penalty. The bias is not penalized."""
    from scipy.linalg import cho_factor, cho_solve

    rank = len(moments) - 1
    means = moments[0, 1:] / moments[0, 0]
    centred = moments[1:, 1:] - np.outer(moments[1:, 0], means)
    factors = (cho_factor(centred[:, :rank] + penalty * np.eye(rank), check_finite=False) for penalty in penalties)
    kernels = np.array([cho_solve(factor, centred[:, rank:], check_finite=False) for factor in factors])
    return kernels, means[rank:] - means[:rank] @ kernels


def _to_logits(task: Task, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope and offset for each class that turn held-out scores into calibrated logits."""
    slope, offset = task.probe_scale(scores, targets)
    temperature = fit_temperature(task, scores * slope + offset, targets)
    return slope / temperature, offset / temperature
