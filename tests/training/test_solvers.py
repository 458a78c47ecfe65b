import math

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from octkeras.recipe import Stage
from octkeras.tasks.classes import Classes
from octkeras.training.cross_validation import CrossValidation
from octkeras.training.solvers.early_stopping import EarlyStopping
from octkeras.training.solvers.probe import fit_ridge


def follow(stopping, scores, accuracies=None):
    for score, accuracy in zip(scores, accuracies or [0.5] * len(scores), strict=True):
        if not stopping.finished:
            stopping.record({"score": score, "val_accuracy": accuracy})
    return stopping


def test_early_stopping_keeps_the_best_epoch():
    stopping = follow(EarlyStopping(Stage(patience=2, min_gain=0.01)), [1, 0.5, 0.499, 0.6, 0.1])
    assert (stopping.epoch, stopping.kept["epoch"]) == (4, 3)


def test_schedules():
    step = follow(EarlyStopping(Stage(learning_rate=1, schedule={"kind": "step", "epochs": 2})), [5, 4, 3, 2, 1])
    assert [row["learning_rate"] for row in step.rows] == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    plateau = EarlyStopping(Stage(learning_rate=1, schedule={"kind": "plateau", "epochs": 2, "floor": 0.05}))
    rates = [row["learning_rate"] for row in follow(plateau, [1] * 6).rows]
    assert rates == pytest.approx([1, 1, 1, 0.1, 0.1, 0.05])


def test_a_continued_model_gives_way_only_to_one_that_is_no_worse_in_either_figure():
    assert follow(EarlyStopping(Stage(), continues=True), [0.5, 0.4, 0.6], [0.9, 0.8, 1]).kept["epoch"] == 0
    assert follow(EarlyStopping(Stage(), continues=True), [0.5, 0.4], [0.9, 0.9]).kept["epoch"] == 1


def test_divergence_ends_training_at_its_last_good_epoch():
    stopping = follow(EarlyStopping(Stage()), [0.5, math.nan, 0.1])
    assert (stopping.status, stopping.kept["epoch"], stopping.epoch) == ("diverged", 1, 2)


def test_only_a_trial_that_cannot_catch_up_is_stopped():
    assert follow(EarlyStopping(Stage(epochs=10), to_beat=0.2), [1, 0.99, 0.98, 0.97, 0.96]).status == "stopped"
    assert follow(EarlyStopping(Stage(epochs=10), to_beat=0.2), [1, 0.9, 0.8, 0.7, 0.6]).status == "ok"


@pytest.mark.parametrize("width", [12, 300])
def test_the_probe_is_scikit_learns_weighted_ridge(width):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=60)
    x = (random.normal(size=(60, width)) + random.normal(size=(3, width))[labels] / 2).astype(np.float32)
    targets, weights, folds = np.eye(3)[labels], random.uniform(0.5, 2, 60), np.arange(60) % 5
    cv = CrossValidation(Classes(tuple("abc")), targets, weights, folds, np.arange(60))
    probe = fit_ridge(lambda rows, view: [x[rows]], 1, cv)

    def ridge(rows):
        return Ridge(probe.penalty * width).fit(x[rows], targets[rows], weights[rows]).predict(x)

    logits = x @ probe.kernel + probe.bias
    scale = logits.std() / ridge(folds >= 0).std()
    assert logits / scale == pytest.approx(ridge(folds >= 0), abs=1e-3)
    assert probe.held_out[folds == 2] / scale == pytest.approx(ridge(folds != 2)[folds == 2], abs=1e-3)
