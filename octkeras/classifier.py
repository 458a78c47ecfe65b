"""`octkeras.Classifier`: the default recipe's frozen backbone and probe, as an estimator of scikit-learn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted

from .data.dataset import Case
from .data.readers.sources import is_frame, is_path
from .engine.predict.checked_images import CheckedImages, checked
from .engine.predict.given_images import given_images
from .evaluation.healthy import inferred_healthy
from .models.start import start_keras
from .recipe import Recipe
from .resolve import frozen_recipe
from .support.cache import made_cache_folder
from .support.errors import BadValue
from .support.linear_algebra import feature_moments
from .tasks.registry import numbered_task
from .training.cross_validation import CrossValidation
from .training.solvers.probe import PENALTIES, fit_ridge

if TYPE_CHECKING:
    from .training.frozen import FrozenFeatures


class Classifier(ClassifierMixin, BaseEstimator):
    """From images and their labels to calibrated probabilities, by a ridge classifier on a frozen backbone's features.

    `X` has one picture for each sample: paths, a DataFrame with a column `image`, or arrays. `y` has one label each, or
    rows of 0 and 1 for findings. Features come from the cache that `train` uses, so an image passes the backbone once.

    Args:
        backbone: A name from `octkeras.list()`, or your own .keras file; by default the default recipe's.
        size: The height and width of a prepared picture; by default that recipe's.
        weights: "default", or a file of pretrained weights.
        views: How many views of each image it learns from. `train` has 2: the image, and its noisy mirror image.
        penalty: The L2 penalty; by default, cross-validation within `fit` chooses it.
        balance: Whether each class weighs alike.
        random_state: The seed of the folds within `fit`.
        cache_dir: Where prepared scans and features are kept.

    Example:
        >>> cross_val_score(octkeras.Classifier(backbone="resnet18"), paths, labels, groups=patients, cv=GroupKFold())
    """

    def __init__(
        self,
        backbone: str | Path | None = None,
        *,
        size: int | tuple[int, int] | None = None,
        weights: str | Path = "default",
        views: int = 1,
        penalty: float | None = None,
        balance: bool = True,
        random_state: int = 0,
        cache_dir: str | Path | None = None,
    ) -> None:
        self.backbone, self.size, self.weights, self.views = backbone, size, weights, views
        self.penalty, self.balance, self.random_state, self.cache_dir = penalty, balance, random_state, cache_dir

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from these samples. `groups` are their patients, whom the inner folds keep whole.

        Without them it goes by the ids in the files and their names, as `train` does.
        """
        items, (classes, targets, multilabel) = _items(X), _encoded(y)
        check_consistent_length(items, targets, groups)
        settings = {
            "branches.0.weights": str(self.weights),
            "augment.views": self.views,
            "stages.0.penalty": self.penalty,
            "stages.0.balance": self.balance,
            "seed": self.random_state or 0,
        } | ({} if self.size is None else {"branches.0.size": self.size})
        with self._read(items, "oct") as images:
            recipe = frozen_recipe(self.backbone, images.modality, settings)
            names, cases = list(map(str, classes)), images.taken_for(images.modality)
            if not multilabel and (healthy := inferred_healthy(names)):
                is_healthy = targets[:, names.index(healthy)] > 0
                cases = [replace(case, healthy=bool(own)) for case, own in zip(cases, is_healthy, strict=True)]
            patients = _patients(images) if groups is None else list(map(str, column_or_1d(groups)))
            if len(set(patients)) < 2:
                raise BadValue("All the samples are of one patient, so nothing can be calibrated. Add patients.")
            task, stage, views = numbered_task(len(classes), multilabel), recipe.stages[0], recipe.augment.fixed_views
            features = self._features(recipe, cases, images, views)
            mean, variance = feature_moments(features.of(range(len(cases))))
            deviation = np.sqrt(variance)
            ridge = fit_ridge(
                lambda rows, view: (((x - mean) / deviation).astype(np.float32) for x in features.of(rows, view)),
                views,
                CrossValidation.by_patient(task, targets, patients, stage.balance, recipe.seed),
                PENALTIES if stage.penalty is None else (stage.penalty,),
            )
        self.classes_, self.recipe_, self.penalty_, self._task = classes, recipe, ridge.penalty, task
        self.coef_ = ridge.kernel.T / deviation
        self.intercept_ = ridge.bias - self.coef_ @ mean
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """From samples to their probabilities, with a column for each of `classes_`."""
        check_is_fitted(self)
        modality = self.recipe_.branches[0].modality
        with self._read(_items(X), modality) as images:
            features = self._features(self.recipe_, images.taken_for(modality), images, 1)
            chunks = [x.astype(float) @ self.coef_.T + self.intercept_ for x in features.of(range(len(images.cases)))]
        return self._task.probabilities(np.concatenate(chunks))

    def predict(self, X: Any) -> np.ndarray:
        """From samples to the likeliest class of each; for findings, to rows of 0 and 1."""
        probabilities = self.predict_proba(X)
        if self._task.to_json()["multilabel"]:
            return (probabilities > 0.5).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        tags.classifier_tags.multi_label = True
        return tags

    @contextmanager
    def _read(self, items: Sequence[Any], modality: str) -> Iterator[CheckedImages]:
        """A case for each item, in their order. None may be left out, since the caller's labels go by position."""
        with given_images([items], modality) as given:
            images = checked(given)
            if images.omitted:
                first = images.omitted[0]
                raise BadValue(f"Cannot use the sample {first.image}: {first.detail}. Take it out of X and y.")
            answers = given.answers(images.cases)
            if [name for _, name in answers] != list(given.items) or len(answers) != len(items):
                raise BadValue("Each sample must be one picture. For folders, volumes and tables, use `train`.")
            yield replace(images, cases=[images.cases[row] for row, _ in answers])

    def _features(self, recipe: Recipe, cases: Sequence[Case], images: CheckedImages, views: int) -> "FrozenFeatures":
        start_keras()
        from .training.frozen import FrozenFeatures

        return FrozenFeatures(recipe, cases, images.digests, made_cache_folder(self.cache_dir), views)


def _items(X: Any) -> list[Any]:
    """A path or an array for each sample."""
    if is_frame(X):
        X = X["image"] if "image" in X.columns else np.asarray(X)  # type: ignore[index]
    if hasattr(X, "__array__"):
        X = np.asarray(X)
        X = X[:, 0] if X.ndim == 2 and X.shape[1] == 1 and X.dtype.kind in "OU" else X
    is_list = X.ndim > 0 if isinstance(X, np.ndarray) else isinstance(X, Sequence) and not is_path(X)
    items = list(X) if is_list else []
    if not items or not all(is_path(item) or np.ndim(item) in (2, 3) for item in items):
        raise BadValue(
            "X must have one picture for each sample: a list of paths, a DataFrame with a column `image`, or arrays "
            "of (height, width). Put a single one in a list."
        )
    return [item if is_path(item) else np.asarray(item) for item in items]


def _encoded(y: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """From labels to the classes, the targets, and whether they are findings."""
    if y is None:
        raise BadValue("Classifier requires y to be passed, but the target y is None.")
    check_classification_targets(y)
    if multilabel := type_of_target(y) == "multilabel-indicator":
        targets = np.asarray(y, np.float32)
        classes = np.arange(targets.shape[1])
    else:
        classes, positions = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        targets = np.eye(len(classes), dtype=np.float32)[positions]
    if len(np.unique(targets, axis=0)) < 2:
        raise BadValue("y has only one class, and a classifier needs at least two.")
    return classes, targets, multilabel


def _patients(images: CheckedImages) -> list[str]:
    """A sample with no id shares a name with its copies alone."""
    return [case.patient or case.volume or images.digests[case.images["oct"]] for case in images.cases]
