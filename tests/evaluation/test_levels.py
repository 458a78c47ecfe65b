from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import generated, plain_policy, task_of

from octkeras.data.dataset import Case
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.levels import at_level, needs_healthy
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
