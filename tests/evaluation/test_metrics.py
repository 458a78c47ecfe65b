import json
from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import fitted_policy, generated, plain_policy
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from octkeras.evaluation.metrics import score, subgroups
from octkeras.evaluation.statistics import number_patients, statistics
from octkeras.support.errors import UserError


def values(block):
    return {key: figure["value"] for key, figure in block.items() if isinstance(figure, dict) and "value" in figure}


def assert_agrees(block, **expected):
    assert {key: values(block)[key] for key in expected} == pytest.approx(expected)


def assert_class_agrees(block, present, called, scores):
    assert block["n"] == present.sum()
    assert_agrees(
        block,
        sensitivity=reference.recall_score(present, called),
        specificity=reference.recall_score(~present, ~called),
        ppv=reference.precision_score(present, called),
        npv=reference.precision_score(~present, ~called),
        false_negative_rate=1 - reference.recall_score(present, called),
        auroc=reference.roc_auc_score(present, scores),
        auprc=reference.average_precision_score(present, scores),
    )


@settings(max_examples=10)
@given(seed=st.integers(0, 999), classes=st.integers(2, 5), patients=st.integers(25, 50), tied=st.booleans())
def test_figures_agree_with_scikit_learn(seed, classes, patients, tied):
    predictions = generated(patients, classes=tuple("abcde")[:classes], skill=1, seed=seed)
    if tied:
        coarse = predictions.probabilities.round(1) + 0.125
        predictions = replace(predictions, probabilities=coarse / coarse.sum(axis=1, keepdims=True))
    scores = predictions.probabilities
    true, called = predictions.targets.argmax(axis=1), scores.argmax(axis=1)
    block = score(predictions, plain_policy(predictions))
    squares = sum(reference.brier_score_loss(true == column, scores[:, column]) for column in range(classes))
    assert_agrees(
        block,
        accuracy=reference.accuracy_score(true, called),
        balanced_accuracy=reference.balanced_accuracy_score(true, called),
        kappa=reference.cohen_kappa_score(true, called),
        mcc=reference.matthews_corrcoef(true, called),
        macro_f1=reference.f1_score(true, called, average="macro"),
        log_loss=reference.log_loss(true, scores),
        brier=squares / 2 if classes == 2 else squares,
        mean_one_vs_rest_accuracy=np.mean([(true == column) == (called == column) for column in range(classes)]),
    )
    assert block["confusion"] == reference.confusion_matrix(true, called).tolist()
    for column, name in enumerate(predictions.classes):
        assert_class_agrees(block["classes"][name], true == column, called == column, scores[:, column])


def test_multilabel_figures_agree_with_scikit_learn():
    predictions = generated(multilabel=True, skill=1.5)
    policy = fitted_policy(predictions, ["CNV", "DME"])
    true, scores = predictions.targets, predictions.probabilities
    called, block = scores >= policy.thresholds, score(predictions, policy)

    def macro(figure):
        return np.mean([figure(*pair) for pair in zip(true.T, called.T, strict=True)])

    assert_agrees(
        block,
        accuracy=reference.accuracy_score(true, called),
        exact_match=reference.accuracy_score(true, called),
        micro_accuracy=1 - reference.hamming_loss(true, called),
        micro_sensitivity=reference.recall_score(true, called, average="micro"),
        micro_specificity=reference.recall_score(~true, ~called, average="micro"),
        micro_f1=reference.f1_score(true, called, average="micro"),
        macro_f1=reference.f1_score(true, called, average="macro"),
        balanced_accuracy=macro(reference.balanced_accuracy_score),
        kappa=macro(reference.cohen_kappa_score),
        mcc=macro(reference.matthews_corrcoef),
        log_loss=reference.log_loss(true.ravel(), scores.ravel()),
        brier=reference.brier_score_loss(true.ravel(), scores.ravel()),
    )
    assert block["confusion"] == reference.multilabel_confusion_matrix(true, called).tolist()
    assert_class_agrees(block["classes"]["DME"], true[:, 1], called[:, 1], scores[:, 1])
    either = scores[:, :2].max(axis=1)
    assert_class_agrees(block["screening"], true[:, :2].any(axis=1), either >= policy.screening_threshold, either)


def test_weighting_a_patient_equals_repeating_their_scans():
    predictions = generated(skill=1)
    policy, (sample,) = plain_policy(predictions), number_patients(predictions)
    weights = np.random.default_rng(0).integers(0, 4, sample.patients)
    (repeated,) = number_patients(predictions.subset(np.arange(120).repeat(weights[sample.patient_of])))
    expected = statistics(repeated, policy)
    for key, statistic in statistics(sample, policy).items():
        if key != ("ece",):  # its bins stay those of the whole sample
            assert statistic.at(weights[:, None]) == pytest.approx(expected[key].at(np.ones((repeated.patients, 1))))


def test_calibration_error_uses_bins_of_equal_mass():
    predictions = generated(skill=1)
    confidence = predictions.probabilities.max(axis=1)
    right = predictions.probabilities.argmax(axis=1) == predictions.targets.argmax(axis=1)
    expected = np.abs((right - confidence)[confidence.argsort()].reshape(10, -1).mean(axis=1)).mean()
    assert_agrees(score(predictions, plain_policy(predictions)), ece=expected)


def test_a_class_that_the_data_lacks_is_wrong_but_drags_no_average():
    whole = generated(8, scans=1)
    predictions = replace(whole.subset([0, 4, 1, 5]), probabilities=np.eye(4)[[0, 3, 1, 1]])
    block = json.loads(json.dumps(score(predictions, plain_policy(whole)), allow_nan=False))
    assert_agrees(block, accuracy=0.75, balanced_accuracy=0.75, macro_f1=(2 / 3 + 1) / 2)
    absent = block["classes"]["NORMAL"]
    assert absent["sensitivity"] == absent["auroc"] == absent["auprc"] == dict.fromkeys(("value", "low", "high"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("multilabel", [False, True])
def test_a_single_scan_is_scored(multilabel):
    predictions = generated(1, scans=1, multilabel=multilabel)
    block = json.loads(json.dumps(score(predictions, plain_policy(predictions)), allow_nan=False))
    assert block["accuracy"]["high"] - block["accuracy"]["low"] > 0.7
    assert block["mcc"]["value"] is None


def test_referral_counts_the_uncertain_and_the_unfamiliar():
    scores = np.array([[0.9, 0.1], [0.4, 0.6], [0.1, 0.9], [0.1, 0.9]])
    predictions = replace(generated(4, 1, ("a", "b")), probabilities=scores, unfamiliar=np.arange(4) == 0)
    block = score(predictions, replace(plain_policy(predictions), unsure_below=0.7))
    assert values(block["referral"]) == {"share": 0.5, "accuracy": 0.5}
    assert_agrees(block, unfamiliar=0.25, accuracy=0.75)


def test_subgroups_are_scored_alone_whatever_the_spelling():
    predictions = generated()
    cases = [predictions.cases[0], replace(predictions.cases[1], columns={"Site": " NORTH"})]
    predictions = replace(predictions, cases=[*cases, *predictions.cases[2:]])
    by = score(predictions, plain_policy(predictions), ["site", "Eye"])["by"]
    assert {column: list(groups) for column, groups in by.items()} == {
        "Site": ["north", "south", "west"],
        "eye": ["OD", "OS"],
    }
    assert by["eye"]["OS"] == score(predictions.subset(range(1, 120, 2)), plain_policy(predictions))


def test_bad_input_is_refused():
    predictions = generated()
    with pytest.raises(UserError, match="Choose from: Site, eye"):
        subgroups(predictions.cases, ["sex"])
    with pytest.raises(UserError, match="120 values"):
        subgroups([replace(case, columns={"file": case.id}) for case in predictions.cases], ["file"])
    with pytest.raises(UserError, match="diverged"):
        score(replace(predictions, probabilities=np.full((120, 4), np.nan)), plain_policy(predictions))
