import numpy as np
import pytest
from generated_predictions import generated, task_of
from scipy import special
from sklearn import metrics as reference

from octkeras.evaluation import calibration
from octkeras.tasks.findings import Findings


def logits_of(predictions):
    return (np.log if predictions.task.activation == "softmax" else special.logit)(predictions.probabilities)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("temperature", [0.4, 3])
def test_the_temperature_undoes_a_known_distortion(multilabel, temperature):
    predictions = generated(3000, scans=1, skill=1.5, multilabel=multilabel)
    fitted = calibration.fit_temperature(predictions.task, logits_of(predictions) * temperature, predictions.targets)
    assert fitted == pytest.approx(temperature, rel=0.06)


def test_a_few_scans_with_no_error_do_not_justify_certainty():
    task, truth = task_of("abcd"), np.eye(4)[np.arange(8) % 4]
    fitted = calibration.fit_temperature(task, 5 * truth, truth)
    assert calibration.calibrated(task, 5 * truth, fitted).max() == pytest.approx(9 / 10)
    assert calibration.fit_temperature(task, -5 * truth, truth) == pytest.approx(calibration.TEMPERATURE_BOUNDS[1])
    assert calibration.fit_temperature(task, 0 * truth, truth) == 1


def test_log_loss_is_right_and_finite_at_extreme_logits():
    predictions, weights = generated(), np.arange(120)
    expected = reference.log_loss(predictions.targets.argmax(1), predictions.probabilities, sample_weight=weights)
    found = calibration.log_loss(predictions.task, logits_of(predictions), predictions.targets, weights)
    assert found == pytest.approx(expected)
    extreme = calibration.log_loss(Findings(("a", "b")), np.array([[1e4, -1e4]]), np.array([[0, 1]]))
    assert extreme == pytest.approx(1e4)
