"""From a fitted image model's held-out logits and the records, to the `Fusion` that joins them.

Set beside thousands of features under one penalty, a few columns would be shrunk to nothing. So the image enters as its
logits, and each column has a penalty of its own, which takes a useless one out and hardly touches a strong one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..data.covariate_kinds import fitted
from ..data.covariates import Covariate, encoded
from ..data.dataset import Case
from ..evaluation.calibration import fit_temperature
from ..evaluation.gain import paired_gain
from ..models.fusion import Fusion, Linear
from ..support.sampling import sample
from .cross_validation import CrossValidation

PENALTIES = (2.5, 1.0, 0.4, 0.1)  # over the root of the number of patients; noise pulls with less than 1
_KNEE = 0.5  # the size of a column's weights, in logits, past which their penalty flattens
_SMOOTHING = 1e-3  # of the penalty's corner at 0; a column with ten times this weight or less is dropped
_STIFFNESS = 2  # the precision of a normal prior on the slopes
_FEW_PATIENTS = 20  # with so few, a gain must be two standard errors; with many, one
_MOST_CASES = 10_000  # to fit a few weights on


class Stacked(NamedTuple):
    """A fusion, and the out-of-fold logits of the cases that the image's model was scored on."""

    fusion: Fusion
    both: np.ndarray
    alone: np.ndarray


@dataclass(frozen=True)
class _Fold:
    """The cases that one fit learns from, and every case's records as those teach the encoders."""

    learns: np.ndarray  # a mask
    covariates: tuple[Covariate, ...]
    x: np.ndarray


def stack(
    kinds: Sequence[Covariate], cases: Sequence[Case], cv: CrossValidation, image: np.ndarray, temperature: float
) -> Stacked:
    """From the learned cases, their folds, and the image's held-out logits, which are NaN where a case has none.

    The records join the image if that gains out of fold; and the gain must be clear, unless they clearly beat guessing.
    """
    folds = [_fold(kinds, cases, cv, cv.folds != number) for number in np.unique(cv.folds)]
    folds.append(_fold(kinds, cases, cv, np.ones(len(cases), bool)))
    scored, image = np.isfinite(image).all(axis=1), np.nan_to_num(image) / temperature

    everyone = np.ones(len(cases), bool)
    alone = _best([[_fit(fold, cv, everyone, penalty) for fold in folds] for penalty in PENALTIES], folds, cv, everyone)
    guesses = [_fit(fold, cv, everyone, None) for fold in folds]
    tell_something = _gains(cv, _out_of_fold(alone, folds), _out_of_fold(guesses, folds))
    # After fine-tuning only the validation cases have logits, so what the records taught on all is passed on.
    evidence = [
        replace(own, bias=np.subtract(own.bias, base.bias).tolist()) for own, base in zip(alone, guesses, strict=True)
    ]
    priors = evidence if tell_something and not scored.all() else [None] * len(folds)
    candidates = [
        [_fit(fold, cv, scored, penalty, image, prior) for fold, prior in zip(folds, priors, strict=True)]
        for penalty in PENALTIES
    ]
    both = _best(candidates, folds, cv, scored, image)
    # A new slope and bias can gain too. The records must not get the credit for that.
    recalibrated = [_fit(fold, cv, scored, None, image) for fold in folds]
    logits, rival = (_out_of_fold(layers, folds, image)[scored] for layers in (both, recalibrated))
    part, whole = cv.part(scored), folds[-1]
    if all(_gains(part, logits, each, clearly=not tell_something) for each in (rival, image[scored])):
        joined, logits = _calibrated(both[-1], logits, part, temperature)
    else:
        classes = image.shape[1]
        joined = Linear(1, np.zeros((whole.x.shape[1], classes)).tolist(), [0] * classes)
        logits = image[scored] * temperature
    apart, logits_alone = _calibrated(alone[-1], _out_of_fold(alone, folds), cv, temperature)
    return Stacked(Fusion(whole.covariates, joined, apart), logits, logits_alone[scored])


def _fold(kinds: Sequence[Covariate], cases: Sequence[Case], cv: CrossValidation, learns: np.ndarray) -> _Fold:
    own, patients = list(compress(cases, learns)), cv.groups[learns].tolist()
    covariates = tuple(fitted(kind, [case.records[kind.name] for case in own], patients) for kind in kinds)
    return _Fold(learns, covariates, encoded(covariates, cases))


def _fit(
    fold: _Fold,
    cv: CrossValidation,
    usable: np.ndarray,
    penalty: float | None,
    image: np.ndarray | None = None,
    prior: Linear | None = None,
) -> Linear:
    """The layer of least penalized loss on the fold's `usable` cases. With no `penalty` it reads no column.

    It starts as the sum of the image's logits and a `prior` layer's, and few patients move it little from there.
    """
    from scipy.optimize import minimize

    rows = np.array(sample(np.flatnonzero(fold.learns & usable).tolist(), _MOST_CASES), int)
    task, targets, weights = cv.task, cv.targets[rows], cv.weights[rows]
    x, outputs, nothing = fold.x[rows] * (penalty is not None), targets.shape[1], np.zeros(targets.shape)
    column_of = np.repeat(np.arange(len(fold.covariates)), [each.width for each in fold.covariates])
    sources = np.array([nothing if image is None else image[rows], prior.logits(x) if prior else nothing])
    patients = max(len(set(cv.groups[rows].tolist())), 1)
    strength = (penalty or 0) / patients**0.5

    def parts(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views of the two sources' slopes, the bias and the kernel."""
        return flat[:2], flat[2 : 2 + outputs], flat[2 + outputs :].reshape(-1, outputs)

    def sizes(kernel: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(column_of, (kernel**2).sum(axis=1)) + _SMOOTHING**2)

    start, stiffness = np.zeros((2, 2 + outputs * (1 + x.shape[1])))
    start[:2], stiffness[: 2 + outputs if prior else 2] = 1, _STIFFNESS / patients

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, bias, kernel = parts(flat)
        logits, size, drift = np.tensordot(slopes, sources, 1) + x @ kernel + bias, sizes(kernel), flat - start
        loss = np.mean(weights * task.log_losses(logits, targets)) + stiffness @ drift**2 / 2
        errors, pull = task.loss_gradient(logits, targets, weights), strength / size / (1 + size / _KNEE)
        gradients = (
            (sources * errors).sum(axis=(1, 2)),
            errors.sum(axis=0),
            x.T @ errors + pull[column_of, None] * kernel,
        )
        gradient = np.concatenate([each.ravel() for each in gradients]) + stiffness * drift
        return loss + strength * _KNEE * np.log1p(size / _KNEE).sum(), gradient

    bounds = [(0, None)] * 2 + [(None, None)] * (len(start) - 2)
    found = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 300}).x if len(rows) else start
    slopes, bias, kernel = parts(found)
    kernel *= (sizes(kernel) > 10 * _SMOOTHING)[column_of, None]
    if prior:
        kernel, bias = kernel + slopes[1] * np.array(prior.kernel), bias + slopes[1] * np.array(prior.bias)
    return Linear(0 if image is None else float(slopes[0]), kernel.tolist(), bias.tolist())


def _out_of_fold(layers: Sequence[Linear], folds: Sequence[_Fold], image: np.ndarray | float = 0) -> np.ndarray:
    """Each case's logits from the layer that did not learn from it. The last layer learned from all."""
    pairs = zip(layers, folds, strict=True)
    return np.sum([layer.logits(fold.x, image) * ~fold.learns[:, None] for layer, fold in pairs], axis=0)


def _best(
    candidates: Sequence[list[Linear]],
    folds: Sequence[_Fold],
    cv: CrossValidation,
    scored: np.ndarray,
    image: np.ndarray | float = 0,
) -> list[Linear]:
    """The first, and so the sparsest, that the best does not clearly beat."""
    part, logits = cv.part(scored), [_out_of_fold(layers, folds, image)[scored] for layers in candidates]
    best = min(logits, key=part.score)
    return next(layers for layers, own in zip(candidates, logits, strict=True) if not _gains(part, best, own))


def _gains(cv: CrossValidation, logits: np.ndarray, rival: np.ndarray, clearly: bool = True) -> bool:
    own, other = (cv.task.log_losses(each, cv.targets) for each in (logits, rival))
    gain = paired_gain(own, other, cv.weights, cv.groups)
    return gain.value - 1e-4 > clearly * (1 + _FEW_PATIENTS / gain.patients) * gain.standard_error


def _calibrated(
    layer: Linear, logits: np.ndarray, cv: CrossValidation, temperature: float
) -> tuple[Linear, np.ndarray]:
    """The layer and its out-of-fold logits, scaled so that the image's `temperature` calibrates them too."""
    factor = temperature / fit_temperature(cv.task, logits, cv.targets)
    kernel, bias = (np.multiply(weights, factor).tolist() for weights in (layer.kernel, layer.bias))
    return Linear(layer.slope * factor / temperature, kernel, bias), logits * factor
