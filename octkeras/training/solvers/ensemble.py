"""From frozen features to the weights of an ensemble. Each member is cross-validated, and then fitted on every case.

A member is a linear probe, or the mean of a probe and a network with hidden layers. The members' logits are averaged.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ...evaluation.calibration import fit_temperature
from ...recipe import Member, Recipe, Stage
from ...support.errors import UserError
from ...support.linear_algebra import feature_moments, principal_axes
from ...support.sampling import sample
from ...support.wording import counted
from ...tasks.task import Wording
from ..cross_validation import CrossValidation
from .perceptron import Layer, Perceptron
from .probe import PENALTIES, Features, projected, ridge_path
from .solver import Diverged, Problem, Row, Solution, Solver, standardizing_cases

AXES = 128  # principal axes of the features that a network reads; the probe beside it reads them all
_AXES_SAMPLE = 1000  # cases
_SOLVED_TOGETHER = (0.03, *PENALTIES, 10.0)  # one pass over the features serves all these penalties
_STRENGTHS = np.linspace(0, 1.5, 31)  # of the shift for rare classes; 1 is Bayes' rule for a change of prior


class Ensemble(Solver):
    """Fits a recipe's `head.members`, and returns the head's weights and the mean of their out-of-fold logits."""

    name, noun = "ensemble", "ensemble"
    iterative, cross_validates = False, True
    settings = ("solver", "balance")

    def solve(self, problem: Problem) -> Solution:
        from ...models.builders import linear_layer, member_layers, standardization

        head, members = problem.unfrozen.head, problem.recipe.head.members or ()
        _, deviation = standardization(head)
        total, weights = sum(member.share for member in members), []
        fits = [fit_member(problem, member).scaled(member.share / total) for member in members]
        for position, fit in enumerate(fits):
            first = [(fit.on_all(kernel, deviation), bias) for kernel, bias in fit.network[:1]]
            for layer, (kernel, bias) in zip(member_layers(head, position), first + fit.network[1:], strict=True):
                weights += [(layer.kernel, kernel), (layer.bias, bias)]
        linear = linear_layer(head)
        weights.append((linear.kernel, np.sum([fit.on_all(fit.kernel, deviation) for fit in fits], axis=0)))
        weights.append((linear.bias, np.sum([fit.bias for fit in fits], axis=0)))
        logits = np.sum([fit.held_out for fit in fits], axis=0)
        row = {"epoch": 1, **problem.figures(logits)}
        return Solution(weights, problem.cases, logits, [row], row)

    def describe(self, stage: Stage, history: Sequence[Row], refitted: bool, wording: Wording) -> Iterator[str]:
        yield "fitted each member of the ensemble on frozen features, and averaged their calibrated logits."
        yield (
            f"A member was a {wording.probe}, alone or averaged with a network that read the first "
            f"{AXES} principal components of the same features."
        )

    def check(self, recipe: Recipe, position: int) -> None:
        head = recipe.head
        if position or recipe.stages[position].trainable != "head" or not head.standardize:
            raise UserError("An ensemble is a first stage, with `trainable: head` and `head.standardize: true`.")
        if not head.members or head.layers:
            raise UserError("An ensemble needs `head.members`, and `head.layers: 0`. `octkeras tune` writes one.")
        for member in head.members:
            if any(reading.branch >= len(recipe.branches) for reading in member.reads):
                branches = counted(len(recipe.branches), "backbone")
                raise UserError(f"A member reads a branch that this recipe of {branches} lacks. They count from 0.")


@dataclass(frozen=True)
class MemberFit:
    """A fitted member. Its logits are those of `kernel` and `bias`, plus those of `network`."""

    columns: np.ndarray  # of all the features, those that it reads
    deviation: np.ndarray  # by which it divides them, once they are centred
    kernel: np.ndarray
    bias: np.ndarray
    network: list[Layer]
    held_out: np.ndarray  # its out-of-fold logits

    def scaled(self, factor: float) -> "MemberFit":
        """The same member, with its logits multiplied by `factor`."""
        network = self.network and _scaled(self.network, factor)
        kernel, bias, held_out = self.kernel * factor, self.bias * factor, self.held_out * factor
        return replace(self, kernel=kernel, bias=bias, network=network, held_out=held_out)

    def on_all(self, kernel: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """One of its kernels, for all the features as the head standardizes them."""
        wide = np.zeros((len(deviation), kernel.shape[1]), np.float32)
        wide[self.columns] = kernel * (deviation[self.columns] / self.deviation)[:, None]
        return wide


def fit_member(problem: Problem, member: Member) -> MemberFit:
    """From a member's settings to its weights, fitted on every case, and its out-of-fold logits.

    It standardizes its own features, so that it is the same model alone and among others.
    """
    cases, unfrozen, cv, stored = problem.cases, problem.unfrozen, problem.cv, problem.recipe.augment.fixed_views
    views, columns = min(member.views or stored, stored), unfrozen.feature_indices(member.reads)
    some = standardizing_cases(cases)

    def own(x: np.ndarray) -> np.ndarray:
        return x if np.array_equal(columns, np.arange(x.shape[1])) else x.take(columns, axis=1)

    moments = problem.memoize(("moments", member.reads), lambda: feature_moments(map(own, unfrozen.features(some))))
    mean, deviation = moments[0].astype(np.float32), np.sqrt(moments[1].astype(np.float32))
    problem = replace(problem, results=problem.results.given(columns, mean, deviation))

    def features(rows: Sequence[int], view: int) -> Iterator[np.ndarray]:
        for x in map(own, problem.features(rows, view)):
            x -= mean
            x /= deviation
            yield x

    wanted = PENALTIES if member.penalty is None else (member.penalty,)
    penalties = _SOLVED_TOGETHER if set(wanted) <= set(_SOLVED_TOGETHER) else wanted
    key = "ridges", member.reads, views, penalties, problem.stage.balance
    path = problem.memoize(key, lambda: ridge_path(features, views, cv, penalties, problem.results))
    ridge = min((each for each in path if each.penalty in wanted), key=lambda each: cv.score(each.held_out))
    fit = MemberFit(columns, deviation, ridge.kernel, ridge.bias, [], ridge.held_out)
    if member.layers:
        fit = _with_network(fit, problem, member, features, views)
    # A search sets `shift` only with `balance`, but a written recipe may leave it at its default.
    return _balanced(fit, cv) if problem.stage.balance and member.shift else fit


def _with_network(probe: MemberFit, problem: Problem, member: Member, features: Features, views: int) -> MemberFit:
    """The calibrated mean of the probe and the member's network."""
    cases, cv = problem.cases, problem.cv
    axes = problem.memoize(("axes", member.reads), lambda: _principal_axes(features, len(cases)))

    def of_view(view: int) -> np.ndarray:
        return projected(features, range(len(cases)), view, axes)

    def coordinates() -> np.ndarray:
        return np.array([problem.results.given("axes", axes, n).get(partial(of_view, n)) for n in range(views)])

    def fit_network() -> tuple[list[Layer], np.ndarray]:
        x = problem.memoize(("coordinates", member.reads, views), coordinates)  # so a trial reads no features
        return _fit_network(member, x, cv, problem.recipe.seed)

    settings = member.model_copy(update={"share": 1, "penalty": None}), problem.stage.balance
    ((kernel, bias), *rest), held_out = problem.memoize(("network", settings), fit_network)
    network = [(axes @ kernel, bias), *rest]
    both = replace(probe, network=network, held_out=probe.held_out + held_out).scaled(0.5)
    return both.scaled(1 / fit_temperature(cv.task, both.held_out, cv.targets))


def _fit_network(member: Member, x: np.ndarray, cv: CrossValidation, seed: int) -> tuple[list[Layer], np.ndarray]:
    """The calibrated layers, and the held-out logits. `x` is (views, cases, axes); view 0 is scored."""
    task, targets, folds = cv.task, cv.targets, cv.folds

    def fitted(rows: np.ndarray) -> Perceptron:
        network, views = Perceptron(member, x.shape[2], task, (seed, int(rows.sum()))), len(x)
        inputs = x[:, rows].reshape(-1, x.shape[2])
        return network.fit(inputs, np.tile(targets[rows], (views, 1)), np.tile(cv.weights[rows], views))

    held_out = np.zeros(targets.shape)
    for fold in np.unique(folds):
        held_out[folds == fold] = fitted(folds != fold).logits(x[0, folds == fold])
    final = fitted(np.ones(len(folds), bool))
    if not np.isfinite([held_out, final.logits(x[0])]).all():
        raise Diverged
    # The temperature has bounds, so the logits of a network that has hardly moved, or far too much, are scaled first.
    scale = 1 / (task.centred(held_out).std() + 1e-12)
    scale /= fit_temperature(task, held_out * scale, targets)
    return _scaled(final.layers, scale), held_out * scale


def _scaled(layers: Sequence[Layer], factor: float) -> list[Layer]:
    *hidden, (kernel, bias) = layers
    return [*hidden, (kernel * factor, bias * factor)]


def _principal_axes(features: Features, cases: int) -> np.ndarray:
    """As columns, scaled so that the coordinates along them have a mean square of 1."""
    rows = np.vstack(list(features(sample(range(cases), _AXES_SAMPLE), 0)))
    axes, sums = principal_axes(rows)
    return axes[:, :AXES] / float(np.sqrt(sums[:AXES].mean() / len(rows)))


def _balanced(fit: MemberFit, cv: CrossValidation) -> MemberFit:
    """Shift each class's logit so that rare classes count as much as common ones.

    Weighting the cases does not achieve that in a model that fits all its training cases, whatever their weights.
    """
    held_out = fit.held_out.copy()
    for fold in np.unique(cv.folds):
        others = cv.folds != fold
        held_out[~others] += _offsets(fit.held_out[others], cv.part(others))
    return replace(fit, bias=fit.bias + _offsets(fit.held_out, cv), held_out=held_out)


def _offsets(logits: np.ndarray, cv: CrossValidation) -> np.ndarray:
    """Each class's log weight, times the strength of least weighted log-loss under a standard normal prior.

    So classes of one size are not shifted. A free offset for each class would move the line towards the healthy scans,
    which lie far from it at home, and near it at another hospital.
    """
    task, targets, weights = cv.task, cv.targets, cv.weights
    rarity = task.centred(np.log((weights @ targets + 1e-9) / (targets.sum(axis=0) + 1e-9)))
    choices = np.outer(_STRENGTHS, rarity)

    @cache
    def loss(n: int) -> float:
        return weights @ task.log_losses(logits + choices[n], targets) + choices[n] @ choices[n] / 2

    return choices[bisect_left(range(len(choices) - 1), True, key=lambda n: loss(n) <= loss(n + 1))]  # it is convex
