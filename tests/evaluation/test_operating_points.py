import json
from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import fitted_policy, generated

from octkeras.data.dataset import Case
from octkeras.evaluation.decisions import Policy, prediction_columns
from octkeras.evaluation.operating import LOWEST_CONFIDENCE, is_positive, risk_coverage
from octkeras.evaluation.predictions import Predictions
from octkeras.support.errors import UserError
from octkeras.tasks.findings import Findings


def test_the_unsure_threshold_holds_its_risk_on_new_patients():
    policy = fitted_policy(generated(1000, skill=2))
    thresholds, coverage, risk = risk_coverage(generated(1000, skill=2, seed=1), policy)
    last = np.flatnonzero(thresholds >= policy.unsure_below)[-1]
    assert risk[-1] > 0.15 and risk[last] == pytest.approx(0.05, abs=0.02) and coverage[last] > 0.5
    assert fitted_policy(generated(skill=20)).unsure_below == LOWEST_CONFIDENCE


def test_screening_reaches_its_sensitivity_on_new_patients():
    test = generated(4000, scans=1, skill=2, seed=999)
    policies = [fitted_policy(generated(80, scans=1, skill=2, seed=seed), ["cnv", "DME"], 0.9) for seed in range(60)]
    scores = policies[0].screening_score(test.probabilities)[is_positive(test, policies[0])]
    assert 0.9 <= np.mean([scores >= policy.screening_threshold for policy in policies]) <= 0.95
    assert fitted_policy(generated(skill=20), ["CNV"]).screening_threshold == pytest.approx(0.5)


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
        fitted_policy(generated(1, classes=("a", "b")), positive, sensitivity)


def test_each_finding_gets_its_own_threshold():
    predictions = generated(200, multilabel=True, skill=5)
    timid = replace(predictions, probabilities=predictions.probabilities * [1, 0.3, 1, 1])
    thresholds = fitted_policy(timid).thresholds
    assert thresholds[1] < 0.3
    assert np.mean((timid.probabilities >= thresholds) == timid.targets) > 0.98
    assert fitted_policy(timid.subset(range(6))).thresholds == [0.5] * 4


def test_rows_are_plain_and_an_unfamiliar_scan_is_unsure():
    policy = Policy(Findings(("a", "b")), [0.5, 0.25], 0.6, ["b"], 0.5)
    assert Policy.from_json(json.loads(json.dumps(policy.to_json()))) == policy
    scores = np.array([[0.9, 0.7], [0.1, 0.3], [0.01, 0.01]], np.float32)
    cases = [Case("x", {}, ("a", "b"), "p"), Case("y", {}, ()), Case("z", {})]
    rows = Predictions(cases, policy.task, scores, np.arange(3) == 2).rows(policy)
    assert list(rows[0]) == prediction_columns(policy)
    assert [list(row.values()) for row in json.loads(json.dumps(rows))] == [
        ["x", "p", "a|b", "a|b", 0.7, 0.9, 0.7, False, False, True, ""],
        ["y", None, "", "b", 0.3, 0.1, 0.3, True, False, True, "low confidence"],
        ["z", None, "", "", 0.99, 0.01, 0.01, True, True, False, "unlike the training data"],
    ]


def test_the_stated_threshold_of_one_class_is_the_one_that_acts():
    assert fitted_policy(generated(200, classes=("a", "b")), ["a"], 0.5).screening_threshold == 0.5
