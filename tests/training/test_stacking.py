"""Joining the records to an image model's logits."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from octkeras.data.covariates import Covariate
from octkeras.data.dataset import Case
from octkeras.tasks.classes import Classes
from octkeras.training import stacking
from octkeras.training.cross_validation import CrossValidation

TASK = Classes(("a young", "a old", "b young", "b old"))
KINDS = [Covariate(name) for name in ("age", "x", "y", "z")]


def patients(count, seed):
    """The image tells a from b, and the records tell the age."""
    random = np.random.default_rng(seed)
    ages, sick = random.uniform(30, 90, count), random.integers(2, size=count)
    values, truth = np.column_stack([ages, random.normal(size=(count, 3))]).tolist(), 2 * sick + (ages > 52)
    cases = [
        Case(str(n), {}, records={k.name: v for k, v in zip(KINDS, row, strict=True)}) for n, row in enumerate(values)
    ]
    return cases, truth, np.outer(2 - 4 * sick + random.normal(0, 0.7, count), [1, 1, -1, -1])


def stacked(cases, truth, image):
    cv = CrossValidation.by_patient(TASK, np.eye(4)[truth], [case.id for case in cases], True, 0)
    return stacking.stack(KINDS, cases, cv, image, 1.5)


@pytest.mark.parametrize("scored", [200, 12], ids=["cross-validated", "a dozen validation patients"])
def test_both_together_tell_what_neither_does_alone(scored):
    cases, truth, image = patients(200, 0)
    image[scored:] = np.nan
    fusion, held_out, _ = stacked(cases, truth, image)
    assert len(held_out) == scored and "age" in fusion.used
    new, new_truth, new_image = patients(1000, 1)
    assert (fusion.logits(new, new_image).argmax(axis=1) == new_truth).mean() > 0.92
    assert 0.4 < (fusion.logits_alone(new).argmax(axis=1) == new_truth).mean() < 0.6


def test_records_of_other_patients_leave_the_images_model_as_it_is():
    (_, truth, image), (others, _, _) = patients(200, 0), patients(200, 2)
    fusion, held_out, _ = stacked(others, truth, image)
    assert fusion.used == []
    np.testing.assert_allclose(held_out, image)
    np.testing.assert_array_equal(fusion.logits(others, image), image)


def test_a_folds_encoders_never_see_its_own_cases(monkeypatch):
    seen, fitted = [], stacking.fitted
    monkeypatch.setattr(stacking, "fitted", lambda kind, *given: seen.append(set(given[1])) or fitted(kind, *given))
    monkeypatch.setattr(stacking, "PENALTIES", (2.5,))
    stacked(*patients(60, 0))
    *folds, final = seen[:: len(KINDS)]
    assert len(final) == 60 and sorted(patient for own in folds for patient in final - own) == sorted(final)


def test_with_no_penalty_the_records_alone_are_a_logistic_regression(monkeypatch):
    monkeypatch.setattr(stacking, "PENALTIES", (0.0,))
    cases, _, image = patients(200, 0)
    x = np.array([list(case.records.values()) for case in cases])
    noise = np.random.default_rng(1).normal(size=(2, 200))
    truth = (x[:, 0] + 20 * noise[0] > 60) + 2 * (x[:, 1] + noise[1] > 0)
    ours = TASK.centred(stacked(cases, truth, image).fusion.logits_alone(cases))
    reference = LogisticRegression(C=1e9, class_weight="balanced", max_iter=2000, tol=1e-8).fit(x, truth)
    theirs = TASK.centred(reference.decision_function(x))
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=0.02)  # but for the temperature
