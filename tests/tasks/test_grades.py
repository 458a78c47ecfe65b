import json
from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import fitted_policy, generated
from sklearn.metrics import cohen_kappa_score, recall_score, roc_auc_score

from octkeras import UserError
from octkeras.data.order import with_order
from octkeras.data.readers.read import read_dataset
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.levels import at_level, require_healthy
from octkeras.evaluation.merging import merge_classes, merge_policy
from octkeras.evaluation.metrics import score
from octkeras.tasks.grades import Grades

GRADES = ("none", "mild", "severe", "PDR")
ORDER = ("NORMAL", "DRUSEN", "DME", "CNV")


def graded(patients=60, **options):
    return replace(generated(patients, classes=GRADES, **options), task=Grades(GRADES))


def steps(predictions, policy):
    return predictions.targets.argmax(axis=1), predictions.verdicts(policy).chosen.argmax(axis=1)


@pytest.mark.parametrize("absent", [None, "mild"])
def test_quadratic_kappa_and_the_cutoffs_agree_with_scikit_learn(absent):
    test = graded(skill=1.2)
    test = test.subset([row for row, case in enumerate(test.cases) if absent not in case.labels])
    policy = Policy.from_json(json.loads(json.dumps(fitted_policy(test).to_json())))
    block, (true, called) = score(test, policy), steps(test, policy)
    kappa = block["quadratic_kappa"]
    assert policy.task == Grades(GRADES) and list(block["classes"]) == list(GRADES)
    assert kappa["value"] == pytest.approx(cohen_kappa_score(true, called, weights="quadratic", labels=range(4)))
    assert kappa["low"] < kappa["value"] < kappa["high"] and list(block["cutoffs"]) == list(GRADES[1:])
    for step, figures in enumerate(block["cutoffs"].values(), 1):
        present, scores = true >= step, test.probabilities[:, step:].sum(axis=1)
        assert figures["n"] == present.sum()
        assert figures["sensitivity"]["value"] == pytest.approx(recall_score(present, called >= step))
        assert figures["specificity"]["value"] == pytest.approx(recall_score(~present, called < step))
        assert figures["auroc"]["value"] == pytest.approx(roc_auc_score(present, scores))


def test_the_interval_of_quadratic_kappa_covers_the_truth():
    policy = Policy(Grades(GRADES))
    truth = cohen_kappa_score(*steps(graded(8000, skill=1.5, seed=999), policy), weights="quadratic")
    intervals = [score(graded(skill=1.5, seed=seed), policy)["quadratic_kappa"] for seed in range(100)]
    assert np.mean([each["low"] <= truth <= each["high"] for each in intervals]) >= 0.88
    assert np.mean([each["high"] - each["low"] for each in intervals]) < 0.4


def test_a_patient_gets_the_worst_grade_and_no_healthy_class_is_asked_for():
    scans = graded(1, scans=5)
    labels, policy = [0, 1, 1, 1, 2], Policy(scans.task)
    cases = [replace(case, labels=(GRADES[step],)) for case, step in zip(scans.cases, labels, strict=True)]
    require_healthy(cases, "patient", policy)
    scans = replace(scans, cases=cases, probabilities=0.8 * np.eye(4)[labels] + 0.05)
    (row,) = at_level(scans, "patient", policy).rows(policy)
    assert (row["label"], row["predicted"], row["decided_by"]) == ("severe", "severe", cases[4].id)


@pytest.mark.parametrize(("mapping", "ordered"), [({"severe": "PDR"}, True), ({"none": "PDR"}, False)])
def test_only_neighbours_merge_into_grades(mapping, ordered):
    test = graded()
    assert merge_classes(test, mapping).task == merge_policy(Policy(test.task), mapping).task
    assert isinstance(merge_classes(test, mapping).task, Grades) == ordered


def test_a_manifest_gives_the_order(scans, tmp_path):
    (manifest := tmp_path / "grades.yaml").write_text(json.dumps({"root": str(scans), "order": ORDER}))
    assert read_dataset(manifest).task == Grades(ORDER)


def test_an_order_must_place_every_label_once(scans, findings):
    dataset = read_dataset(scans)
    wider = with_order(dataset, ["normal", "early", *ORDER[1:]])
    assert wider.classes == ORDER and "'early'" in wider.notes[-1]
    for order, words in [(ORDER[:3], "'CNV' \\(16 images"), ((*ORDER, "cnv"), "twice"), (set(ORDER), "no order")]:
        with pytest.raises(UserError, match=words):
            with_order(dataset, order)
    with pytest.raises(UserError, match="findings"):
        with_order(read_dataset(findings), ORDER)
