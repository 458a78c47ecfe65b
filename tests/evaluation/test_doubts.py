"""An answer for a volume, an eye or a patient keeps the doubts of its scans, and is for one visit."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from generated_predictions import task_of

from octkeras.data.dataset import Case, ImageRef, Omission
from octkeras.data.readers.unread import unread_scans
from octkeras.evaluation.answers import SLIGHTLY_UNFAMILIAR, UNFAMILIAR
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.levels import at_level
from octkeras.evaluation.metrics import score
from octkeras.evaluation.predictions import Predictions
from octkeras.inference.out_of_distribution import OutOfDistributionDetector
from octkeras.inference.predictor import Embedded, predictions_from

CLASSES = ("CNV", "DRUSEN", "NORMAL")
NORMAL, CNV, DRUSEN = [0.01, 0.01, 0.98], [0.98, 0.01, 0.01], [0.01, 0.98, 0.01]


def export(count=49, called=None, doubts=None, usual=NORMAL, multilabel=False):
    cases = [Case(f"v#{n}", {}, ("NORMAL",), "p", "OD", "v", position=n, slices=count) for n in range(count)]
    scores = np.array([(called or {}).get(n, usual) for n in range(count)])
    reasons = [((doubts or {})[n],) if n in (doubts or {}) else () for n in range(count)]
    return Predictions(cases, task_of(CLASSES, multilabel), scores, np.zeros(count, bool), doubts=reasons)


def rows_at(scans, level="eye"):
    policy = Policy(scans.task, unsure_below=0.7, healthy="NORMAL")
    return at_level(scans, level, policy).rows(policy)


@pytest.mark.parametrize("level", ["volume", "eye", "patient"])
@pytest.mark.parametrize("multilabel", [False, True])
def test_one_slice_of_plain_disease_makes_a_healthy_export_unsure(level, multilabel):
    [whole], [row] = (rows_at(export(called=called, multilabel=multilabel), level) for called in ({}, {7: CNV}))
    assert (whole["predicted"], whole["unsure"], whole["why"]) == ("NORMAL", False, "")
    assert (row["predicted"], row["unsure"], row["decided_by"]) == ("NORMAL", True, "v#7")
    assert row["why"].startswith("v#7: looks like CNV")


def test_a_milder_disease_does_not_hide_one_slice_of_another():
    [row] = rows_at(export(called={7: CNV}, usual=DRUSEN))
    assert (row["predicted"], row["why"]) == ("DRUSEN", "v#7: looks like CNV")


@pytest.mark.parametrize("count", [2, 49])
@pytest.mark.parametrize("usual", [NORMAL, CNV])
@pytest.mark.parametrize("doubt", [UNFAMILIAR, "a blink"])
def test_any_scans_doubt_is_the_eyes(count, usual, doubt):
    [row] = rows_at(export(count, doubts={1: doubt}, usual=usual))
    assert (row["unsure"], row["why"], row["unfamiliar"]) == (True, f"v#1: {doubt}", doubt == UNFAMILIAR)


def test_a_slightly_odd_slice_counts_among_few_or_beside_another():
    leaning = [0.1, 0.5, 0.4]
    assert not rows_at(export(called={30: leaning}, doubts={7: SLIGHTLY_UNFAMILIAR}))[0]["unsure"]
    assert rows_at(export(called={8: leaning}, doubts={7: SLIGHTLY_UNFAMILIAR}))[0]["unsure"]
    assert rows_at(export(9, doubts={7: SLIGHTLY_UNFAMILIAR}))[0]["unfamiliar"]


def test_the_worst_scan_decides_a_healthy_eye():
    assert rows_at(export(3, called={1: [0.1, 0.1, 0.8]}))[0]["decided_by"] == "v#1"


def test_an_export_that_lacks_slices_is_unsure():
    for kept in ([*range(12), *range(37, 49)], range(48)):
        [row] = rows_at(export().subset(kept))
        assert row["unsure"] and f"lacks {49 - len(kept)} " in row["why"]


@pytest.mark.parametrize("name", ["a/1.png", "a/9.dcm", "the rest of b.e2e", "patient 3 OD 2.dcm"])
def test_a_file_that_could_not_be_read_is_a_doubt_of_its_eye_alone(name):
    cases = [
        Case("a/1.png", {"oct": ImageRef(Path("a/1.png"))}, None, "1", "OD", "a"),
        Case("a/2.png", {"oct": ImageRef(Path("a/2.png"))}, None, "1", "OD", "a"),
        Case("b.e2e#0", {"oct": ImageRef(Path("b.e2e"), 0)}, None, "2", "OD", "b.e2e"),
        Case("patient 3 OD 1.dcm", {"oct": ImageRef(Path("patient 3 OD 1.dcm"))}, None, "3", "OD"),
    ]
    unread = unread_scans(cases, [Omission(name, "unreadable"), Omission("a/letter.pdf", "not-read")])
    rows = rows_at(replace(export(3), cases=cases[1:], unread=unread))
    assert [row["unsure"] for row in rows] == [name.startswith("a/"), "b.e2e" in name, "patient" in name]


@pytest.mark.parametrize(("level", "name"), [("eye", "p OD"), ("patient", "p")])
def test_each_visit_has_its_answer_and_intervals_count_patients(level, name):
    visits = [("CNV", "2024-01-05"), ("NORMAL", "2024-07-01"), ("NORMAL", "2024-07-01")]
    cases = [Case(str(n), {}, (label,), "p", "OD", visit=visit) for n, (label, visit) in enumerate(visits)]
    scans = replace(export(3, called={0: CNV}), cases=cases)
    assert [(row["image"], row["visit"], row["label"], row["predicted"]) for row in rows_at(scans, level)] == [
        (f"{name} ({visit})", visit, label, label) for label, visit in visits[:2]
    ]
    policy = Policy(scans.task, healthy="NORMAL")
    block = score(at_level(scans, level, policy), policy)
    assert (block["n"], block["patients"], block["interval_unit"]) == (2, 1, "patient")
    [row] = rows_at(replace(scans, cases=[replace(case, visit=None) for case in cases]), level)
    assert row["image"] == name and "visit" not in row


@pytest.mark.parametrize(("distance", "unsure"), [(1.05, False), (1.2, True), (np.nan, True)])
def test_a_lone_slice_just_past_the_limit_of_a_whole_image_does_not_doubt_its_export(distance, unsure):
    scans, features = export(), np.zeros((49, 1))
    features[7] = distance
    detector = OutOfDistributionDetector(np.zeros(1), np.ones(1), np.zeros((1, 0)), np.ones(1), limit=1)
    judged = predictions_from([Embedded(scans.cases, features, scans.probabilities)], scans.task, detector)
    assert np.flatnonzero(judged.unfamiliar).tolist() == [7]
    assert rows_at(judged)[0]["unsure"] == unsure
