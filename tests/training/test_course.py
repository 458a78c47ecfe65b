import math

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from octkeras.recipe import Stage
from octkeras.training.course import Course
from octkeras.training.probe import fit_probe


def follow(course, scores, accuracies=None):
    for score, accuracy in zip(scores, accuracies or [0.5] * len(scores), strict=True):
        if not course.finished:
            course.record({"score": score, "val_accuracy": accuracy})
    return course


def test_early_stopping_keeps_the_best_epoch():
    course = follow(Course(Stage(patience=2, min_gain=0.01)), [1, 0.5, 0.499, 0.6, 0.1])
    assert (course.epoch, course.kept["epoch"]) == (4, 3)


def test_schedules():
    step = follow(Course(Stage(learning_rate=1, schedule={"kind": "step", "epochs": 2})), [5, 4, 3, 2, 1])
    assert [row["learning_rate"] for row in step.rows] == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    plateau = Course(Stage(learning_rate=1, schedule={"kind": "plateau", "epochs": 2, "floor": 0.05}))
    rates = [row["learning_rate"] for row in follow(plateau, [1] * 6).rows]
    assert rates == pytest.approx([1, 1, 1, 0.1, 0.1, 0.05])


def test_a_continued_model_gives_way_only_to_one_that_is_no_worse_in_either_figure():
    assert follow(Course(Stage(), continues=True), [0.5, 0.4, 0.6], [0.9, 0.8, 1]).kept["epoch"] == 0
    assert follow(Course(Stage(), continues=True), [0.5, 0.4], [0.9, 0.9]).kept["epoch"] == 1


def test_divergence_ends_the_course_at_its_last_good_epoch():
    course = follow(Course(Stage()), [0.5, math.nan, 0.1])
    assert (course.status, course.kept["epoch"], course.epoch) == ("diverged", 1, 2)


def test_only_a_trial_that_cannot_catch_up_is_stopped():
    assert follow(Course(Stage(epochs=10), to_beat=0.2), [1, 0.99, 0.98, 0.97, 0.96]).status == "stopped"
    assert follow(Course(Stage(epochs=10), to_beat=0.2), [1, 0.9, 0.8, 0.7, 0.6]).status == "ok"


@pytest.mark.parametrize("width", [12, 300])
def test_the_probe_is_scikit_learns_weighted_ridge(width):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=60)
    x = (random.normal(size=(60, width)) + random.normal(size=(3, width))[labels] / 2).astype(np.float32)
    targets, weights, folds = np.eye(3)[labels], random.uniform(0.5, 2, 60), np.arange(60) % 5
    probe = fit_probe(lambda rows, view: [x[rows]], 1, targets, weights, folds, multilabel=False)

    def ridge(rows):
        return Ridge(probe.penalty * width).fit(x[rows], targets[rows], weights[rows]).predict(x)

    logits = x @ probe.kernel + probe.bias
    scale = logits.std() / ridge(folds >= 0).std()
    assert logits / scale == pytest.approx(ridge(folds >= 0), abs=1e-3)
    assert probe.held_out[folds == 2] / scale == pytest.approx(ridge(folds != 2)[folds == 2], abs=1e-3)
