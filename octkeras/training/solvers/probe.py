"""The linear probe: from frozen features to a ridge regression on the class indicators, cross-validated.

It needs only sums over the images. So every fold and penalty costs one small system of equations, and memory does
not grow with the data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ...evaluation.calibration import fit_temperature
from ...recipe import Recipe, Stage
from ...support.errors import UserError
from ...support.linear_algebra import principal_axes
from ...support.sampling import sample
from ...tasks.task import Task, Wording
from ..cross_validation import CrossValidation
from ..partial_results import UNCACHED, PartialResults
from .solver import Problem, Row, Solution, Solver

PENALTIES = (0.1, 0.3, 1.0, 3.0)  # for features scaled to a mean square length of 1
MAX_RANK = 2048  # exact up to this many views or features; past both, within the span of so many views
_SUMMED_TOGETHER = 1024  # cases

# Given the rows of some cases and the number of a view, yields their standardized features in chunks.
Features = Callable[[Sequence[int], int], Iterable[np.ndarray]]


class Probe(Solver):
    """Fits the head's linear layer on frozen features, and returns its weights and out-of-fold logits."""

    name, noun = "probe", "{probe}"
    iterative, cross_validates = False, True
    settings = ("solver", "balance", "penalty")

    def solve(self, problem: Problem) -> Solution:
        from ...models.builders import linear_layer, standardization, standardized

        head, cases, views = problem.unfrozen.head, problem.cases, problem.recipe.augment.fixed_views
        penalties = PENALTIES if problem.stage.penalty is None else (problem.stage.penalty,)

        def features(rows: Sequence[int], view: int) -> Iterator[np.ndarray]:
            return (standardized(head, x) for x in problem.features(rows, view))

        key, layer = (self.name, problem.stage.balance, penalties), linear_layer(head)
        results = problem.results.given(*standardization(head))
        ridge = problem.memoize(key, lambda: fit_ridge(features, views, problem.cv, penalties, results))
        row = {"epoch": 1, "l2": ridge.penalty, **problem.figures(ridge.held_out)}
        return Solution([(layer.kernel, ridge.kernel), (layer.bias, ridge.bias)], cases, ridge.held_out, [row], row)

    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool, wording: Wording) -> Iterator[str]:
        penalty = f" ({history[0]['l2']:g})" if history and history[0].get("l2") is not None else ""
        chosen = "cross-validated" if stage.penalty is None else "fixed"
        yield f"fitted a {wording.probe} on frozen features, with a {chosen} L2 penalty{penalty}."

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


def fit_ridge(
    features: Features,
    views: int,
    cv: CrossValidation,
    penalties: Sequence[float] = PENALTIES,
    results: PartialResults = UNCACHED,
) -> Ridge:
    """From the cases' features to the ridge classifier whose penalty has the best out-of-fold score."""
    return min(ridge_path(features, views, cv, penalties, results), key=lambda ridge: cv.score(ridge.held_out))


def ridge_path(
    features: Features, views: int, cv: CrossValidation, penalties: Sequence[float], results: PartialResults
) -> list[Ridge]:
    """From the cases' features to a calibrated ridge for each penalty. It learns from every view; view 0 is scored.

    `results` are those of these features, and keep each fold's sums and held-out products.
    """
    basis, targets = _basis(features, views, len(cv.targets)), cv.targets
    folds = [np.flatnonzero(cv.folds == number) for number in np.unique(cv.folds)]
    results = results.given("sums", basis, views, targets, cv.weights)
    moments = [results.given(rows).get(partial(_sums, features, views, cv, basis, rows)) for rows in folds]
    total = reduce(np.add, moments)

    scores = np.zeros((len(penalties), *targets.shape))
    for rows, own in zip(folds, moments, strict=True):
        kernels, biases = _solve(total - own, penalties)
        side_by_side = basis @ np.hstack(list(kernels)).astype(np.float32)
        products = results.given(rows, side_by_side).get(partial(projected, features, rows.tolist(), 0, side_by_side))
        scores[:, rows] = (products.reshape(len(rows), *biases.shape) + biases).swapaxes(0, 1)
    ridges = []
    for penalty, held_out, kernel, bias in zip(penalties, scores, *_solve(total, penalties), strict=True):
        slope, offset = _to_logits(cv.task, held_out, targets)
        kernel = basis @ (kernel * slope).astype(np.float32)
        ridges.append(Ridge(kernel, bias * slope + offset, penalty, held_out * slope + offset))
    return ridges


def projected(features: Features, rows: Sequence[int], view: int, columns: np.ndarray) -> np.ndarray:
    """From some cases' rows and a view, to their features times `columns`. One chunk is in memory at a time."""
    return np.vstack([x @ columns for x in features(rows, view)])


def _sums(features: Features, views: int, cv: CrossValidation, basis: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Over these cases' views, the weighted products of (1, coordinates) with (1, coordinates, targets)."""
    rank = basis.shape[1]
    sums = np.zeros((1 + rank + cv.targets.shape[1],) * 2)
    for some in np.split(rows, range(_SUMMED_TOGETHER, len(rows), _SUMMED_TOGETHER)):
        for view in range(views):
            x = np.vstack(list(features(some.tolist(), view))) @ basis
            x = np.column_stack([np.ones(len(x)), x, cv.targets[some]]) * np.sqrt(cv.weights[some, None] / views)
            sums += x.T @ x  # NumPy computes only half of such a product
    return sums[: 1 + rank]


def _basis(features: Features, views: int, cases: int) -> np.ndarray:
    """Orthogonal columns that span the features, scaled so that a case's coordinates have a length of about 1."""
    rows, needed = sample(range(cases), MAX_RANK), min(views, -(-MAX_RANK // cases))
    spanning = np.concatenate([x for view in range(needed) for x in features(rows, view)])[:MAX_RANK]
    width = spanning.shape[1]
    if width <= len(spanning):
        return np.eye(width, dtype=np.float32) / width**0.5
    return principal_axes(spanning)[0] / width**0.5


def _solve(moments: np.ndarray, penalties: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias for each penalty. The bias is not penalized."""
    from scipy.linalg import cho_factor, cho_solve

    rank = len(moments) - 1
    means = moments[0, 1:] / moments[0, 0]
    centred = moments[1:, 1:] - np.outer(moments[1:, 0], means)

    def kernel(penalty: float) -> np.ndarray:
        penalized = centred[:, :rank].copy().T  # symmetric, and so in the order that LAPACK works in
        penalized[np.diag_indices(rank)] += penalty
        factor = cho_factor(penalized, lower=True, overwrite_a=True, check_finite=False)
        return cho_solve(factor, centred[:, rank:], check_finite=False)

    kernels = np.array([kernel(penalty) for penalty in penalties])
    return kernels, means[rank:] - means[:rank] @ kernels


def _to_logits(task: Task, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope and offset for each class that turn held-out scores into calibrated logits."""
    slope, offset = task.probe_scale(scores, targets)
    temperature = fit_temperature(task, scores * slope + offset, targets)
    return slope / temperature, offset / temperature
