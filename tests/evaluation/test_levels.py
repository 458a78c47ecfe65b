from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import generated, plain_policy, task_of
from sklearn.linear_model import LogisticRegression

from octkeras.data.dataset import Case
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.level_calibration import fit_platt_scaling
from octkeras.evaluation.levels import at_level, needs_healthy, with_levels_calibrated
from octkeras.evaluation.operating import risk_coverage
from octkeras.evaluation.predictions import Predictions
from octkeras.support.errors import UserError


def pooled_at(predictions, level, positive=(), healthy=None):
    return at_level(predictions, level, Policy(predictions.task, positive=list(positive), healthy=healthy))


def volume(slices, multilabel=False):
    """One eye, with a slice of each of these labels that the model calls rightly."""
    classes = ("CNV", "DRUSEN", "Normal")
    cases = [Case(f"v#{n}", {}, (label,), "p", "OD", "v") for n, label in enumerate(slices)]
    scores = np.array([[0.96 if label == name else 0.02 for name in classes] for label in slices])
    return Predictions(cases, task_of(classes, multilabel), scores, np.zeros(len(cases), bool))


@pytest.mark.parametrize("level", ["volume", "eye", "patient"])
def test_a_small_lesion_decides_a_volume(level):
    pooled = pooled_at(volume(["Normal"] * 50 + ["CNV"] * 3 + ["Normal"] * 47), level, healthy="Normal")
    assert pooled.cases[0].labels == ("CNV",) and pooled.decided_by == ["v#50"]
    assert pooled.probabilities[0, 0] > 0.9 and pooled.probabilities.sum() == pytest.approx(1)


def test_one_noisy_slice_in_a_hundred_does_not():
    healthy = volume(["Normal"] * 100)
    healthy.probabilities[7] = [0.98, 0.01, 0.01]
    assert pooled_at(healthy, "volume", healthy="Normal").probabilities.argmax() == 2


def test_the_commonest_disease_wins_unless_another_is_screened_for():
    mixed = volume(["DRUSEN"] * 6 + ["CNV"] + ["Normal"] * 3)
    for positive, expected in [((), "DRUSEN"), (["CNV"], "CNV")]:
        pooled = pooled_at(mixed, "eye", positive, "Normal")
        assert pooled.cases[0].labels == (expected,) == (pooled.classes[pooled.probabilities.argmax()],)
    findings = pooled_at(volume(["DRUSEN"] * 6 + ["CNV"], multilabel=True), "eye")
    assert findings.cases[0].labels == ("CNV", "DRUSEN") and findings.probabilities.tolist() == [[0.96, 0.96, 0.02]]


def test_levels_keep_single_scans_and_need_ids():
    predictions = generated(scans=2)
    eyes = pooled_at(predictions, "eye")
    assert eyes.probabilities == pytest.approx(predictions.probabilities)
    assert len(risk_coverage(pooled_at(predictions, "patient"), plain_policy(predictions))[0]) == 40
    with pytest.raises(UserError, match="no volume ids"):
        pooled_at(predictions, "volume")


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("level", ["scan", "patient"])
def test_a_predicted_positive_always_screens_positive(multilabel, level):
    given = pooled_at(generated(multilabel=multilabel, skill=1), level, ["DME"])
    strict = replace(plain_policy(given), positive=["DME"], screening_threshold=0.999)
    of_folds = replace(given, policies=[replace(strict, screening_threshold=0.99)] * len(given.cases))
    for predictions in (given, of_folds):
        assert {row["screen_positive"] for row in predictions.rows(strict) if "DME" in row["predicted"]} == {True}


def test_the_healthy_class_is_needed_only_where_it_can_change_a_decision():
    several, single = generated(scans=2).cases, generated(scans=1).cases
    policy = Policy(task_of("abc"))
    assert needs_healthy(several, "patient", policy) and needs_healthy(
        several, "patient", replace(policy, positive=["a"])
    )
    assert not needs_healthy(several, "scan", policy) and not needs_healthy(single, "patient", policy)
    assert not needs_healthy(several, "patient", replace(policy, positive=["a", "b"]))


def patient(labels, multilabel=False):
    cases = [Case(str(n), {}, (label,), "p") for n, label in enumerate(labels)]
    scores = np.array([[0.9, 0.1] if label == "DME" else [0.1, 0.9] for label in labels])
    return Predictions(cases, task_of(("DME", "normal"), multilabel), scores)


def test_a_healthy_finding_needs_every_slice():
    pooled = pooled_at(patient(["normal", "DME"], multilabel=True), "patient", healthy="normal")
    assert pooled.cases[0].labels == ("DME",) and pooled.probabilities[0] == pytest.approx([0.9, 0.1])


def test_a_label_that_the_model_lacks_does_not_leave_a_patient_labelled_healthy():
    assert pooled_at(patient(["normal", "hole"]), "patient", healthy="normal").cases[0].labels is None


def in_order(predictions):
    return replace(predictions, cases=[replace(case, position=n) for n, case in enumerate(predictions.cases)])


@pytest.mark.parametrize("multilabel", [False, True])
def test_odd_slices_condemn_an_eye_only_if_they_are_neighbours(multilabel):
    def drusen(rows, ordered=True):
        slices = volume(["DRUSEN" if n in rows else "Normal" for n in range(49)], multilabel)
        shuffled = (in_order(slices) if ordered else slices).subset(np.random.default_rng(0).permutation(49))
        return pooled_at(shuffled, "volume", healthy="Normal").probabilities[0, 1]

    assert drusen({0, 9, 20, 31, 48}) < 0.05
    assert drusen({20, 21}) > 0.6 and drusen({46, 47, 48}) > 0.9
    assert drusen({0, 9, 20, 31, 48}, ordered=False) > 0.9


def test_one_slice_decides_a_sparse_volume():
    sparse = in_order(volume(["Normal"] * 3 + ["CNV"] + ["Normal"] * 3))
    assert pooled_at(sparse, "volume", healthy="Normal").probabilities[0, 0] > 0.9


def noisy_volumes(seed):
    """Every other volume has a lesion in four slices. Each slice's own probability is calibrated."""
    rng = np.random.default_rng(seed)
    cases, odds = [], []
    for number in range(200):
        lesion = (np.arange(15) < 4) & (number % 2 == 1)
        odds += list(3 * rng.normal(np.where(lesion, 1.5, -1.5)))
        label = ("DME",) if lesion.any() else ("Normal",)
        cases += [Case(f"{number}#{n}", {}, label, volume=str(number)) for n in range(15)]
    p = 1 / (1 + np.exp(-np.array(odds)))
    return Predictions(cases, task_of(("DME", "Normal"), False), np.column_stack([p, 1 - p]))


def test_volumes_are_calibrated_as_volumes():
    validation, test = noisy_volumes(0), noisy_volumes(1)
    plain = Policy(test.task, healthy="Normal")
    policy = Policy.from_json(with_levels_calibrated(validation, "scan", plain).to_json())
    before, after = (at_level(test, "volume", each) for each in (plain, policy))
    errors = [(each.probabilities.argmax(axis=1) != each.targets.argmax(axis=1)).mean() for each in (before, after)]
    assert errors[1] < errors[0] / 2 and after.probabilities.sum(axis=1) == pytest.approx(1)
    assert after.probabilities[:, 0].mean() == pytest.approx(0.5, abs=0.05)


def test_the_calibration_is_a_logistic_regression():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 3, 20_000)
    diseased, p = rng.random(len(odds)) < 1 / (1 + np.exp(1 - odds / 2)), 1 / (1 + np.exp(-odds))
    reference = LogisticRegression(class_weight="balanced").fit(odds[:, None], diseased)
    line = fit_platt_scaling(np.column_stack([p, 1 - p]), np.column_stack([diseased, ~diseased]), 1)
    assert line == pytest.approx([reference.coef_[0, 0], reference.intercept_[0]], abs=0.01)
