"""Calibration slope and intercept, and the decision curve."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from octkeras.evaluation.calibration_slope import slope_and_intercept
from octkeras.evaluation.operating import net_benefit


def forecasts(seed, slope=0.5, shift=-1.0, patients=150):
    """Each patient has three copies of one scan, so an interval that ignored patients would be far too narrow."""
    random = np.random.default_rng(seed)
    logits = 3 * random.normal(size=patients)
    present = random.random(patients) < expit(slope * logits + shift)
    patient_of = np.arange(patients).repeat(3)
    return logits[patient_of], present[patient_of], patient_of


def test_slope_and_intercept_agree_with_scikit_learn_and_scipy():
    logits, present, patient_of = forecasts(0)
    found = slope_and_intercept(expit(logits), present, patient_of)
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(logits[:, None], present).coef_[0, 0]
    intercept = brentq(lambda shift: (expit(logits + shift) - present).sum(), -20, 20)
    assert (found["slope"]["value"], found["intercept"]["value"]) == pytest.approx((slope, intercept), abs=1e-4)


@pytest.mark.parametrize(("name", "slope", "truth"), [("slope", 0.5, 0.5), ("intercept", 1, -1)])
def test_the_intervals_cover_the_truth_with_the_patient_as_the_unit(name, slope, truth):
    samples = (forecasts(seed, slope) for seed in range(300))
    intervals = [slope_and_intercept(expit(logits), *rest)[name] for logits, *rest in samples]
    assert 0.92 <= np.mean([each["low"] <= truth <= each["high"] for each in intervals]) <= 0.98


def test_a_perfect_ranking_has_no_slope_and_a_few_patients_have_neither():
    present, patient_of = np.arange(20) < 10, np.arange(20)
    perfect = slope_and_intercept(present.astype(float), present, patient_of)
    assert perfect["slope"]["value"] is None and perfect["intercept"]["value"] == pytest.approx(0, abs=1e-3)
    few = slope_and_intercept(np.linspace(0.1, 0.9, 20), present, patient_of // 5)
    assert few["slope"]["value"] is few["intercept"]["value"] is None


def test_net_benefit_by_hand():
    scores, present = np.array([0.9, 0.6, 0.5, 0.3, 0.1]), np.array([True, False, True, False, False])
    assert net_benefit(scores, present, np.array([0.2, 0.5, 0.8])) == pytest.approx([1.5 / 5, 1 / 5, 1 / 5])
