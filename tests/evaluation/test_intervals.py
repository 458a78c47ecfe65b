"""With `-s`, the coverage tests print what they measured."""

from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import generated, plain_policy
from scipy import stats

from octkeras.evaluation.comparison import mean_interval, paired_difference, paired_t_test
from octkeras.evaluation.intervals import interval, proportion
from octkeras.evaluation.metrics import score
from octkeras.evaluation.statistics import number_patients, statistics
from octkeras.support.errors import UserError


def scored(predictions):
    return predictions, plain_policy(predictions)


@pytest.mark.parametrize("correlation", [0.2, 0.5, 0.9])
@pytest.mark.parametrize("accuracy", [0.8, 0.95])
@pytest.mark.parametrize("patients", [30, 300])
def test_the_interval_of_accuracy_covers_the_truth(patients, accuracy, correlation):
    random, shape, concentration = np.random.default_rng(0), (2000, patients), 1 / correlation - 1
    scans = random.integers(1, 11, shape)
    hits = random.binomial(scans, random.beta(accuracy * concentration, (1 - accuracy) * concentration, shape))
    bounds = [interval(proportion(h, n), h.sum() / n.sum()) for h, n in zip(hits, scans, strict=True)]
    coverage = np.mean([bound["low"] <= accuracy <= bound["high"] for bound in bounds])
    print(f"\n{patients=} {accuracy=} {correlation=}: {coverage:.1%}")
    assert 0.92 <= coverage <= 0.99


def test_the_other_intervals_cover_the_truth():
    population = generated(40_000, scans=1, skill=2)
    (sample,) = number_patients(population)
    figures = statistics(sample, plain_policy(population))
    keys = [(key,) for key in ("accuracy", "balanced_accuracy", "kappa", "mcc", "macro_f1", "log_loss", "brier")]
    keys += [("classes", "CNV", "auroc"), ("classes", "CNV", "auprc")]
    truth = {key[-1]: figures[key].at(np.ones((40_000, 1)))[0] for key in keys} | {"ece": 0}
    blocks = [score(*scored(generated(60, skill=2, seed=seed))) for seed in range(1, 151)]
    blocks = [block | block["classes"]["CNV"] for block in blocks]
    coverage = {key: np.mean([b[key]["low"] <= truth[key] <= b[key]["high"] for b in blocks]) for key in truth}
    print("\n" + ", ".join(f"{key} {share:.0%}" for key, share in coverage.items()))
    assert min(coverage.values()) >= 0.92


def test_one_scan_a_patient_gives_wilsons_interval_and_copies_do_not_narrow_it():
    predictions = generated(60, scans=1, skill=1.5)
    once = score(*scored(predictions))["accuracy"]
    expected = stats.binomtest(round(once["value"] * 60), 60).proportion_ci(method="wilson")
    assert (once["low"], once["high"]) == pytest.approx(tuple(expected))
    assert score(*scored(predictions.subset(np.arange(60).repeat(20))))["accuracy"] == pytest.approx(once)


def test_a_perfect_small_test_set_leaves_wide_intervals():
    block = score(*scored(generated(12, scans=10, skill=20)))
    assert block["accuracy"]["low"] == pytest.approx(stats.binomtest(12, 12).proportion_ci(method="wilson").low)
    for figure in [*(block[key] for key in ("balanced_accuracy", "kappa", "mcc")), block["classes"]["DME"]["auroc"]]:
        assert figure["value"] == 1 and figure["low"] < 0.8
    assert min(block[key]["high"] for key in ("log_loss", "brier", "ece")) > 0.1


def test_overconfidence_is_shown_with_certainty():
    predictions = generated(400, skill=1)
    sharp = predictions.probabilities**5
    assert score(*scored(replace(predictions, probabilities=sharp / sharp.sum(1, keepdims=True))))["ece"]["low"] > 0.15


def test_the_unit_falls_back_to_the_volume_and_the_image():
    predictions = generated()
    blocks = [
        score(*scored(replace(predictions, cases=cases)))
        for cases in (
            predictions.cases,
            [replace(case, patient=None, volume=case.patient) for case in predictions.cases],
            [replace(case, patient=None) for case in predictions.cases],
        )
    ]
    assert [(b["interval_unit"], b["patients"]) for b in blocks] == [("patient", 40), ("volume", None), ("image", None)]
    assert blocks[0]["accuracy"] == blocks[1]["accuracy"]
    assert blocks[2]["accuracy"]["low"] > blocks[0]["accuracy"]["low"]


def test_the_paired_bootstrap_agrees_with_scipys():
    a, b = generated(200, skill=2), generated(200, skill=1.6)
    gain = np.subtract(*(run.probabilities.argmax(1) == run.targets.argmax(1) for run in (a, b)), dtype=float)
    by_patient = gain.reshape(200, 3).mean(axis=1)
    expected = stats.bootstrap([by_patient], np.mean, method="percentile", random_state=0).confidence_interval
    found = paired_difference([scored(a)], [scored(b.subset(range(599, -1, -1)))], "accuracy")
    assert found["value"] == pytest.approx(gain.mean())
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=0.004)
    assert found["p"] < 0.01


def test_seeds_that_share_patients_add_no_certainty():
    a, b = scored(generated(skill=2)), scored(generated(skill=2, seed=1))
    metric = "classes.DME.auroc"
    once = paired_difference([a], [b], metric)
    assert paired_difference([a] * 3, [b] * 3, metric) == pytest.approx(once)
    assert once["p"] > 0.05 and paired_difference([a], [a], "kappa")["p"] == 1
    assert mean_interval([a] * 3, "accuracy") == pytest.approx(score(*a)["accuracy"], abs=0.005)


def test_what_cannot_be_compared_is_refused():
    a = scored(generated())
    with pytest.raises(UserError, match="test sets differ"):
        paired_difference([a], [scored(generated(39))], "accuracy")
    with pytest.raises(UserError, match="Did you mean 'accuracy'"):
        mean_interval([a], "acuracy")


def test_the_t_test_agrees_with_scipys():
    a, b = [0.9, 0.93, 0.91, 0.95], [0.88, 0.92, 0.92, 0.9]
    assert paired_t_test(a, b) == pytest.approx(stats.ttest_rel(a, b).pvalue)
    assert paired_t_test(a[:1], b[:1]) is None and paired_t_test(a, a) is None
