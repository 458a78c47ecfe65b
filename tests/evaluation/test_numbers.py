"""A regression's figures and intervals, on made-up predictions."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from octkeras.data.dataset import Case
from octkeras.evaluation.calibration import fit_temperature
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.levels import at_level
from octkeras.evaluation.metrics import score
from octkeras.evaluation.prediction_intervals import with_margins
from octkeras.evaluation.predictions import Predictions
from octkeras.tasks.regression import Regression, as_label


def predictions_of(true, predicted, patients):
    cases = [
        Case(str(n), {}, (as_label(v),), f"p{p}", "OD") for n, (v, p) in enumerate(zip(true, patients, strict=True))
    ]
    return Predictions(cases, Regression().fitted_to(np.array(true)), np.array(predicted, float)[:, None])


def made_up(seed, patients, scans, growth=0.0):
    """Half of each error is the patient's own. With no `growth`, errors have a mean of 0.2 and a deviation of 0.5."""
    random, of = np.random.default_rng(seed), np.arange(patients).repeat(scans)
    predicted, noise = ((random.normal(size=patients)[of] + random.normal(size=len(of))) / 2**0.5 for _ in range(2))
    return predictions_of(predicted - 0.2 - 0.5 * noise * np.exp(growth * predicted), predicted, of)


def policy_for(given):
    return with_margins(given, Policy(given.task), given.task.quantity)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_figures_are_scikit_learns(offset):
    given = made_up(0, 20, 3)
    true, predicted = given.targets[:, 0] + offset, given.probabilities[:, 0] + offset
    given = predictions_of(true, predicted, np.arange(60) // 3)
    block, errors = score(given, policy_for(given)), predicted - true
    guess = DummyRegressor().fit(true[:, None], true).predict(true[:, None])
    expected = {
        "mae": mean_absolute_error(true, predicted),
        "rmse": root_mean_squared_error(true, predicted),
        "r2": r2_score(true, predicted),
        "baseline_mae": mean_absolute_error(true, guess),
        "baseline_rmse": root_mean_squared_error(true, guess),
        "mae_gain": mean_absolute_error(true, guess) - mean_absolute_error(true, predicted),
        "bias": errors.mean(),
        "lower_limit": errors.mean() - 1.96 * errors.std(ddof=1),
        "upper_limit": errors.mean() + 1.96 * errors.std(ddof=1),
    }
    for name, value in expected.items():
        assert block[name]["low"] < block[name]["value"] == pytest.approx(value, abs=1e-4), name
        assert block[name]["value"] < block[name]["high"]


def test_intervals_over_a_few_patients_hold_the_true_figures():
    truths = {"bias": 0.2, "rmse": 0.29**0.5, "r2": 1 - 0.29 / 1.25, "upper_limit": 0.2 + 0.98}
    blocks = [score(given, policy_for(given)) for given in (made_up(seed, 12, 6) for seed in range(100))]
    for name, truth in truths.items():
        assert 0.85 <= np.mean([block[name]["low"] <= truth <= block[name]["high"] for block in blocks]) <= 0.99, name


def test_one_patient_gives_no_interval_and_one_value_no_r2():
    block = score(predictions_of([3, 3, 3], [2, 3, 5], [0, 0, 0]), policy_for(made_up(0, 10, 1)))
    assert block["mae"] == {"value": 1, "low": None, "high": None} and block["r2"]["value"] is None


def test_a_prediction_interval_holds_nine_in_ten_also_where_errors_are_largest():
    policy, new = policy_for(made_up(0, 400, 2, growth=0.5)), made_up(1, 3000, 1, growth=0.5)
    low, high = new.intervals(policy)
    held, highest = (low <= new.targets[:, 0]) & (new.targets[:, 0] <= high), new.probabilities[:, 0] > 0.84
    assert held.mean() == pytest.approx(0.9, abs=0.025) and held[highest].mean() == pytest.approx(0.9, abs=0.05)


def test_a_patient_with_many_scans_has_one_vote_on_the_margin():
    patients, errors = np.r_[np.zeros(500), 1:30], np.r_[np.full(500, 0.01), np.ones(29)]
    assert policy_for(predictions_of(errors, np.zeros(529), patients)).margins["scan"][0] == pytest.approx(1, rel=0.1)


def test_an_eye_is_the_mean_of_its_scans_and_one_scan_gets_no_eyes_narrow_interval():
    policy = replace(policy_for(made_up(0, 200, 4)), margin_growth=0)
    eyes = at_level(predictions_of([1, 2, 3, 6, -1], [0, 1, 1, 4, 7], [0, 0, 0, 0, 1]), "eye", policy)
    four, one = eyes.rows(policy)
    assert (four["label"], four["predicted"], one["label"], one["predicted"]) == ("3", 1.5, "-1", 7)
    assert four["high"] - 1.5 < one["high"] - 7 == pytest.approx(policy.margin(0))


def test_a_quantity_that_was_never_negative_is_not_predicted_so():
    task = Regression().fitted_to(np.array([0, 0, 4, 12.0]))
    assert task.probabilities(np.array([[-5.0], [0]])).tolist() == [[0], [4]]
    assert Regression().fitted_to(np.array([-0.1, 1])).probabilities(np.array([[-5.0]])) < -2


def test_the_temperature_is_the_least_squares_slope():
    random = np.random.default_rng(0)
    logits = random.normal(size=(200, 1))
    targets = 3 + 4 * logits + random.normal(0, 8, logits.shape)
    task = Regression().fitted_to(targets)
    slope = LinearRegression(fit_intercept=False).fit(logits, (targets - targets.mean()) / targets.std()).coef_.item()
    assert 1 / fit_temperature(task, logits, targets) == pytest.approx(slope)


@pytest.mark.parametrize(("values", "first"), [([85, 84, 80, 83, 30], "4"), ([250, 700, 260, 255, 240], "1")])
def test_the_scan_to_look_at_lies_toward_the_long_tail(values, first):
    scans = predictions_of(values, values, [0] * 5)
    assert at_level(scans, "eye", Policy(scans.task)).decided_by == [first]
