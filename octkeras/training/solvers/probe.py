"""The linear probe: ridge regression on the class indicators, with its penalty chosen by cross-validation.

It needs only sums over the images. So every fold and penalty costs one small system of equations, and memory does
not grow with the data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...data.dataset import Case
from ...data.pixel_cache import View
from ...data.splits.stratify import grouped_folds
from ...evaluation.calibration import fit_temperature, log_loss
from ...recipe import Recipe, Stage
from ...support.errors import UserError
from ...support.linear_algebra import principal_axes
from ...tasks.task import Task
from .solver import Problem, Row, Solution, Solver

if TYPE_CHECKING:
    from ...data.audit.audit import Audit

FOLDS = 5
PENALTIES = (0.1, 0.3, 1.0, 3.0)  # for features scaled to a mean square length of 1
MAX_RANK = 2048  # exact up to this many views or features; past both, within the span of so many views

# Given the rows of some cases and the number of a view, yields their standardized features in chunks.
Features = Callable[[Sequence[int], int], Iterable[np.ndarray]]


class Probe(Solver):
    name, noun = "probe", "ridge classifier"
    iterative, cross_validates = False, True
    settings = ("solver", "balance", "penalty")

    def solve(self, problem: Problem) -> Solution:
        from ...models.builders import linear_layer, standardized

        recipe, cases, unfrozen, dataset = problem.recipe, problem.cases, problem.unfrozen, problem.audit.dataset

        def features(rows: Sequence[int], view: int) -> Iterator[np.ndarray]:
            return (standardized(unfrozen.head, x) for x in unfrozen.features([cases[n] for n in rows], View(view)))

        def fit() -> Ridge:
            views, targets, weights = recipe.augment.fixed_views, dataset.targets(cases), problem.case_weights()
            folds = patient_folds(problem.audit, cases, recipe.seed)
            return fit_ridge(features, views, targets, weights, folds, dataset.task, penalties)

        penalties = PENALTIES if problem.stage.penalty is None else (problem.stage.penalty,)
        ridge, layer = problem.memoize((self.name, problem.stage.balance, penalties), fit), linear_layer(unfrozen.head)
        row = {"epoch": 1, "l2": ridge.penalty, **problem.figures(ridge.held_out, cases)}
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


def patient_folds(audit: "Audit", cases: Sequence[Case], seed: int) -> np.ndarray:
    """The fold of each case. Every solver that cross-validates uses these, so that their logits can be compared."""
    targets, groups = audit.dataset.targets(cases), [audit.groups[case.id] for case in cases]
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
    features: Features,
    views: int,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    task: Task,
    penalties: Sequence[float] = PENALTIES,
) -> Ridge:
    return best_ridge(ridge_path(features, views, targets, weights, folds, task, penalties), targets, weights, task)


def best_ridge(ridges: Sequence[Ridge], targets: np.ndarray, weights: np.ndarray, task: Task) -> Ridge:
    return min(ridges, key=lambda ridge: log_loss(task, ridge.held_out, targets, weights))


def ridge_path(
    features: Features,
    views: int,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    task: Task,
    penalties: Sequence[float],
) -> list[Ridge]:
    """A calibrated ridge for each penalty. It learns from every view, and view 0 is held out."""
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
        slope, offset = _to_logits(task, held_out, targets)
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
