"""From a fitted image model's held-out logits and the records, to the `Fusion` that joins them.

Set beside thousands of features under one penalty, a few columns would be shrunk to nothing. So the image enters as its
logits, and each column has a penalty of its own, which takes a useless one out and hardly touches a strong one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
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

    The records join the image only if that clearly gains over patients, out of fold.
    """
    folds = [_fold(kinds, cases, cv, cv.folds != number) for number in np.unique(cv.folds)]
    folds.append(_fold(kinds, cases, cv, np.ones(len(cases), bool)))
    scored, image = np.isfinite(image).all(axis=1), np.nan_to_num(image) / temperature

    everyone = np.ones(len(cases), bool)
    alone = _best([[_fit(fold, cv, everyone, penalty) for fold in folds] for penalty in PENALTIES], folds, cv, everyone)
    # After fine-tuning only the validation cases have logits, so what the records taught on the others is passed on.
    priors = [None] * len(folds) if scored.all() else alone
    candidates = [
        [_fit(fold, cv, scored, penalty, image, prior) for fold, prior in zip(folds, priors, strict=True)]
        for penalty in PENALTIES
    ]
    both = _best(candidates, folds, cv, scored, image)
    # A new slope and bias can gain too. The records must not get the credit for that.
    recalibrated = [_fit(fold, cv, scored, None, image) for fold in folds]
    logits, rival = (_out_of_fold(layers, folds, image)[scored] for layers in (both, recalibrated))
    part, whole = cv.part(scored), folds[-1]
    if _gains(part, logits, rival) and _gains(part, logits, image[scored]):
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
    """The layer of least penalized log-loss. With no `penalty` it reads no column; a `prior` gets one slope."""
    from scipy.optimize import minimize

    rows = np.array(sample(np.flatnonzero(fold.learns & usable).tolist(), _MOST_CASES), int)
    task, targets, weights = cv.task, cv.targets[rows], cv.weights[rows]
    x, classes = fold.x[rows] * (penalty is not None), targets.shape[1]
    column_of = np.repeat(np.arange(len(fold.covariates)), [each.width for each in fold.covariates])
    nothing = np.zeros(targets.shape)
    sources = np.array([nothing if image is None else image[rows], prior.logits(x) if prior else nothing])
    patients = len(set(cv.groups[rows].tolist()))

    def parts(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return flat[:2], flat[2 : 2 + classes], flat[2 + classes :].reshape(-1, classes)

    def sizes(kernel: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(column_of, (kernel**2).sum(axis=1)) + _SMOOTHING**2)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, bias, kernel = parts(flat)
        logits = np.tensordot(slopes, sources, 1) + x @ kernel + bias
        errors, size = task.loss_gradient(logits, targets, weights), sizes(kernel)
        strength, drift = (penalty or 0) / patients**0.5, slopes - [1, 0]  # a separable sample must not drive them far
        loss = np.mean(weights * task.log_losses(logits, targets)) + strength * _KNEE * np.log1p(size / _KNEE).sum()
        pull = (strength / size / (1 + size / _KNEE))[column_of, None] * kernel
        gradients = (sources * errors).sum(axis=(1, 2)) + drift / patients, errors.sum(axis=0), x.T @ errors + pull
        return loss + drift @ drift / (2 * patients), np.concatenate([each.ravel() for each in gradients])

    flat = np.zeros(2 + classes * (1 + x.shape[1]))
    flat[0] = 1
    if len(rows):
        bounds = [(0, None)] * 2 + [(None, None)] * (len(flat) - 2)
        flat = minimize(objective, flat, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 300}).x
    slopes, bias, kernel = parts(flat)
    kernel = kernel * (sizes(kernel) > 10 * _SMOOTHING)[column_of, None]
    if prior:
        kernel, bias = (
            kernel + slopes[1] * np.reshape(prior.kernel, kernel.shape),
            bias + slopes[1] * np.array(prior.bias),
        )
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


def _gains(cv: CrossValidation, logits: np.ndarray, rival: np.ndarray) -> bool:
    own, other = (cv.task.log_losses(each, cv.targets) for each in (logits, rival))
    gain = paired_gain(own, other, cv.weights, cv.groups)
    return gain.value - 1e-4 > (1 + _FEW_PATIENTS / gain.patients) * gain.standard_error


def _calibrated(
    layer: Linear, logits: np.ndarray, cv: CrossValidation, temperature: float
) -> tuple[Linear, np.ndarray]:
    """The layer and its out-of-fold logits, scaled so that the image's `temperature` calibrates them too."""
    factor = temperature / fit_temperature(cv.task, logits, cv.targets)
    kernel, bias = (np.multiply(weights, factor).tolist() for weights in (layer.kernel, layer.bias))
    return Linear(layer.slope * factor / temperature, kernel, bias), logits * factor
