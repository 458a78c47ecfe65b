import json
import runpy
from dataclasses import asdict, replace

import numpy as np
import pytest
from generated_predictions import generated, plain_policy
from scipy import special
from sklearn import metrics as reference

from octkeras.data.dataset import Case
from octkeras.evaluation import calibration, decisions
from octkeras.evaluation.decisions import Policy, prediction_columns, prediction_rows, screening_score
from octkeras.evaluation.levels import at_level
from octkeras.evaluation.merging import merge_classes, merge_policy
from octkeras.evaluation.operating import LOWEST_CONFIDENCE, fit_policy, is_positive, risk_coverage
from octkeras.evaluation.predictions import Predictions
from octkeras.support.errors import UserError


def logits_of(predictions):
    return (special.logit if predictions.multilabel else np.log)(predictions.probabilities)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("temperature", [0.4, 3])
def test_the_temperature_undoes_a_known_distortion(multilabel, temperature):
    predictions = generated(3000, scans=1, skill=1.5, multilabel=multilabel)
    fitted = calibration.fit_temperature(logits_of(predictions) * temperature, predictions.targets, multilabel)
    assert fitted == pytest.approx(temperature, rel=0.06)


def test_a_few_scans_with_no_error_do_not_justify_certainty():
    truth = np.eye(4)[np.arange(8) % 4]
    fitted = calibration.fit_temperature(5 * truth, truth, False)
    assert calibration.probabilities(5 * truth, False, fitted).max() == pytest.approx(9 / 10)
    assert calibration.fit_temperature(-5 * truth, truth, False) == pytest.approx(calibration.TEMPERATURE_BOUNDS[1])
    assert calibration.fit_temperature(0 * truth, truth, False) == 1


def test_log_loss_is_right_and_finite_at_extreme_logits():
    predictions, weights = generated(), np.arange(120)
    expected = reference.log_loss(predictions.targets.argmax(1), predictions.probabilities, sample_weight=weights)
    assert calibration.log_loss(logits_of(predictions), predictions.targets, False, weights) == pytest.approx(expected)
    assert calibration.log_loss(np.array([[1e4, -1e4]]), np.array([[0, 1]]), True) == pytest.approx(1e4)


def test_the_unsure_threshold_holds_its_risk_on_new_patients():
    policy = fit_policy(generated(1000, skill=2))
    thresholds, coverage, risk = risk_coverage(generated(1000, skill=2, seed=1), policy)
    last = np.flatnonzero(thresholds >= policy.unsure_below)[-1]
    assert risk[-1] > 0.15 and risk[last] == pytest.approx(0.05, abs=0.02) and coverage[last] > 0.5
    assert fit_policy(generated(skill=20)).unsure_below == LOWEST_CONFIDENCE


def test_screening_reaches_its_sensitivity_on_new_patients():
    test = generated(4000, scans=1, skill=2, seed=999)
    policies = [fit_policy(generated(80, scans=1, skill=2, seed=seed), ["cnv", "DME"], 0.9) for seed in range(60)]
    scores = screening_score(policies[0], test.probabilities)[is_positive(test, policies[0])]
    assert 0.9 <= np.mean([scores >= policy.screening_threshold for policy in policies]) <= 0.95
    assert fit_policy(generated(skill=20), ["CNV"]).screening_threshold == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("positive", "sensitivity", "message"),
    [
        (["c"], 0.9, "Unknown positive"),
        (["a", "b"], 0.9, "Every class"),
        (["a"], 95, "fraction"),
        (["b"], 1, "no scan"),
    ],
)
def test_impossible_screening_is_refused(positive, sensitivity, message):
    with pytest.raises(UserError, match=message):
        fit_policy(generated(1, classes=("a", "b")), positive, sensitivity)


def test_each_finding_gets_its_own_threshold():
    predictions = generated(200, multilabel=True, skill=5)
    timid = replace(predictions, probabilities=predictions.probabilities * [1, 0.3, 1, 1])
    thresholds = fit_policy(timid).thresholds
    assert thresholds[1] < 0.3
    assert np.mean((timid.probabilities >= thresholds) == timid.targets) > 0.98
    assert fit_policy(timid.subset(range(6))).thresholds == [0.5] * 4


def test_rows_are_plain_and_an_unfamiliar_scan_is_unsure():
    policy = Policy(["a", "b"], True, [0.5, 0.25], 0.6, ["b"], 0.5)
    assert Policy(**json.loads(json.dumps(asdict(policy)))) == policy
    scores = np.array([[0.9, 0.7], [0.1, 0.3], [0.01, 0.01]], np.float32)
    rows = prediction_rows(policy, "xyz", ["p", None, None], [("a", "b"), (), ()], scores, np.arange(3) == 2)
    assert list(rows[0]) == prediction_columns(policy)
    assert [list(row.values()) for row in json.loads(json.dumps(rows))] == [
        ["x", "p", "a|b", "a|b", 0.7, 0.9, 0.7, False, False, True],
        ["y", None, "", "b", 0.3, 0.1, 0.3, True, False, True],
        ["z", None, "", "", 0.99, 0.01, 0.01, True, True, False],
    ]


def test_the_decisions_file_runs_outside_the_package():
    copy = runpy.run_path(decisions.__file__)
    chosen, _ = copy["decide"](copy["Policy"](["a", "b"], False), np.array([[0.2, 0.8]]))
    assert chosen.tolist() == [[False, True]]


@pytest.mark.parametrize(("multilabel", "combine"), [(False, np.add), (True, np.maximum)])
def test_merged_classes_combine_their_probabilities(multilabel, combine):
    predictions, mapping = generated(multilabel=multilabel), {"CNV": "AMD", "DRUSEN": "AMD"}
    merged, own = merge_classes(predictions, mapping), predictions.probabilities
    assert merged.classes == ("AMD", "DME", "NORMAL")
    assert merged.probabilities[:, 0] == pytest.approx(combine(own[:, 0], own[:, 2]))
    kept = merge_policy(fit_policy(predictions, ["CNV", "DRUSEN"]), mapping)
    assert kept.classes == list(merged.classes) and kept.positive == ["AMD"] and kept.screening_threshold
    assert merge_policy(fit_policy(predictions, ["CNV"]), mapping).screening_threshold is None
    with pytest.raises(UserError, match="class of the model"):
        merge_classes(predictions, {"AMD": "CNV"})


def volume(slices, multilabel=False):
    """One eye, with a slice of each of these labels that the model calls rightly."""
    classes = ("CNV", "DRUSEN", "Normal")
    cases = [Case(f"v#{n}", {}, (label,), "p", "OD", "v") for n, label in enumerate(slices)]
    scores = np.array([[0.96 if label == name else 0.02 for name in classes] for label in slices])
    return Predictions(cases, classes, multilabel, scores, np.zeros(len(cases), bool))


@pytest.mark.parametrize("level", ["volume", "eye", "patient"])
def test_a_small_lesion_decides_a_volume(level):
    pooled, deciding = at_level(volume(["Normal"] * 50 + ["CNV"] * 3 + ["Normal"] * 47), level, healthy="Normal")
    assert pooled.cases[0].labels == ("CNV",) and deciding == ["v#50"]
    assert pooled.probabilities[0, 0] > 0.9 and pooled.probabilities.sum() == pytest.approx(1)


def test_one_noisy_slice_in_a_hundred_does_not():
    healthy = volume(["Normal"] * 100)
    healthy.probabilities[7] = [0.98, 0.01, 0.01]
    assert at_level(healthy, "volume", healthy="Normal")[0].probabilities.argmax() == 2


def test_the_commonest_disease_wins_unless_another_is_screened_for():
    mixed = volume(["DRUSEN"] * 6 + ["CNV"] + ["Normal"] * 3)
    for positive, expected in [((), "DRUSEN"), (["CNV"], "CNV")]:
        pooled, _ = at_level(mixed, "eye", positive, "Normal")
        assert pooled.cases[0].labels == (expected,) == (pooled.classes[pooled.probabilities.argmax()],)
    findings, _ = at_level(volume(["DRUSEN"] * 6 + ["CNV"], multilabel=True), "eye")
    assert findings.cases[0].labels == ("CNV", "DRUSEN") and findings.probabilities.tolist() == [[0.96, 0.96, 0.02]]


def test_levels_keep_single_scans_and_need_ids():
    predictions = generated(scans=2)
    eyes, _ = at_level(predictions, "eye")
    assert eyes.probabilities == pytest.approx(predictions.probabilities)
    assert len(risk_coverage(at_level(predictions, "patient")[0], plain_policy(predictions))[0]) == 40
    with pytest.raises(UserError, match="no volume ids"):
        at_level(predictions, "volume")


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("level", ["scan", "patient"])
def test_a_predicted_positive_always_screens_positive(multilabel, level):
    given, _ = at_level(generated(multilabel=multilabel, skill=1), level, ["DME"])
    strict = replace(plain_policy(given), positive=["DME"], screening_threshold=0.999)
    of_folds = replace(given, policies=[replace(strict, screening_threshold=0.99)] * len(given.cases))
    for predictions in (given, of_folds):
        assert {row["screen_positive"] for row in predictions.rows(strict) if "DME" in row["predicted"]} == {True}


def test_the_stated_threshold_of_one_class_is_the_one_that_acts():
    assert fit_policy(generated(200, classes=("a", "b")), ["a"], 0.5).screening_threshold == 0.5
