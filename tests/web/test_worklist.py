"""The worklist's rows and pictures, from made-up probabilities."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np

from octkeras.data.dataset import Case, ImageRef, Omission
from octkeras.data.readers.unread import without_own_photographs
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.predictions import Predictions
from octkeras.tasks.registry import TASKS
from octkeras.web import views
from octkeras.web.worklist import worklist

TASK = TASKS["classes"](("DME", "NORMAL"))
POLICY = Policy(TASK, unsure_below=0.8, healthy="NORMAL", level_calibration={"volume": [0.5, 0.0]})


def scan(name, disease, patient=None, eye=None, **facts):
    return Case(name, {}, patient=patient, eye=eye, **facts), disease


def listed(scans, policy=POLICY, omitted=(), **more):
    probabilities = np.array([[disease, 1 - disease] for _, disease in scans])
    return worklist(Predictions([case for case, _ in scans], policy.task, probabilities, **more), policy, omitted)


def statuses(found):
    return [(row.name, row.case.visit, [entry.status for entry in row.entries]) for row in found.rows]


def test_rows_are_patients_and_visits_with_findings_first_and_healthy_eyes_last():
    scans = [
        scan("a", 0.01, "1", "OD"),
        scan("b", 0.4, "2", "OD"),
        scan("c", 0.7, "3", "OS"),
        scan("d", 0.01, "4", "OD", visit="May"),
        scan("e", 0.99, "4", "OS", visit="May"),
        scan("f", 0.1, "4", "OS", visit="June"),
    ]
    assert statuses(listed(scans)) == [
        ("4", "May", ["finding", "clear"]),
        ("3", None, ["unsure"]),
        ("2", None, ["unsure"]),
        ("4", "June", ["clear"]),
        ("1", None, ["clear"]),
    ]


def test_a_healthy_answer_that_screens_positive_is_a_finding():
    screening = replace(POLICY, positive=["DME"], screening_threshold=0.05)
    assert statuses(listed([scan("a", 0.1)], screening)) == [("a", None, ["finding"])]


def test_without_a_healthy_class_nothing_is_pooled_or_called_a_finding():
    found = listed([scan("a", 0.01, "1", "OD"), scan("b", 0.99, "1", "OD")], replace(POLICY, healthy=None))
    assert statuses(found) == [("1", None, ["answered", "answered"])]


def test_an_answer_and_its_name_do_not_depend_on_other_eyes():
    volume = [scan(f"v#{n}", 0.95, volume="v", position=n) for n in range(3)]
    eye = [scan("a", 0.9, "1", "OD", visit="May", person="x")]
    others = [scan("b", 0.1, "1", "OD", visit="June", person="x"), scan("c", 0.1, "1", "OD", visit="May", person="y")]
    together = listed([*others, *volume, *eye])
    assert all(next(listed(alone).answers()) in list(together.answers()) for alone in (volume, eye))
    assert [row.shares_id for row in together.rows if row.name == "1"] == [True] * 3


def test_each_failed_file_is_on_its_eye_and_in_the_table():
    unread = [scan(name, 0, "1", eye)[0] for name, eye in (("b", "OD"), ("c", "OS"))]
    omitted = [Omission(name, "unreadable", "it is cut short") for name in "bc"]
    omitted += [Omission("d", "not-read", "no scan")]
    found = listed([scan("a", 0.01, "1", "OD")], omitted=omitted, unread=unread)
    assert [(entry.status, list(entry.failed)) for entry in found.entries] == [("unsure", ["b"]), ("failed", ["c"])]
    assert [(each.case.id, each.case.eye) for each in found.answers()] == [
        ("1 OD", "OD"),
        ("b", "OD"),
        ("c", "OS"),
        ("d", None),
    ]


def test_only_a_photograph_that_comes_with_no_scan_is_named():
    omitted = [Omission(name, "not-oct", "its header says that it is a photograph") for name in ("e", "other/e")]
    assert without_own_photographs(omitted, [Case("a", {})]) == omitted[1:]


def test_a_row_has_the_devices_id_and_says_who_may_share_it():
    suffixed = [scan(person, 0.01, f"1111-{person}", "OD", person=person) for person in "ab"]
    nameless = [scan("c", 0.01, "7", "OD", person="c"), scan("d", 0.01, "7", "OD")]
    assert [(row.name, row.shares_id) for row in listed(suffixed + nameless).rows] == [
        *[("1111", True)] * 2,
        *[("7", True)] * 2,
    ]


def test_slices_that_have_their_own_answers_are_not_shown_as_lost():
    slices = [scan(f"v#{n}", 0.01, volume="v", position=n) for n in range(3)]
    slices = [(replace(case, images={"oct": None}), disease) for case, disease in slices]
    entry = listed(slices, replace(POLICY, healthy=None)).entries[-1]
    [series] = views.for_viewer(entry, views.Views(), {})
    assert ([each["number"] for each in series["slices"]], series["total"]) == ([3], 3)


def test_reasons_name_slices_by_their_numbers():
    slices = [scan(f"v#{n}", 0.01, volume="v", position=n) for n in range(12)]
    [entry] = listed(slices, doubts=[("blurred",) if n in (1, 11) else () for n in range(12)]).entries
    assert entry.reasons == ["slice 2, slice 12: blurred"]


def test_a_saved_page_keeps_to_its_size_and_gives_up_the_least_urgent_slices_first(monkeypatch):
    monkeypatch.setattr(views, "_PAGE_BYTES", 60_000)
    monkeypatch.setattr(views, "_MOST_SHARES", 11)
    slices = [scan(f"{v}#{n}", p, volume=v, position=n) for v, p in (("well", 0.001), ("ill", 0.999)) for n in range(6)]
    noise = np.random.default_rng(0).integers(256, size=(12, 200, 200), dtype=np.uint8)
    pictures = {case.id: cv2.imencode(".jpg", own)[1].tobytes() for (case, _), own in zip(slices, noise, strict=True)}
    stored = views.Views({name: {"oct": views.View(picture)} for name, picture in pictures.items()})
    addresses = views.embedded(listed(slices).entries, stored)
    assert [name for name, own in pictures.items() if own in addresses] == ["well#0", *(f"ill#{n}" for n in range(6))]
    assert 50_000 < sum(map(len, addresses.values())) < 60_000 * 4 / 3 + 200


def test_findings_and_grades_have_their_own_idea_of_healthy():
    findings = Policy(TASKS["findings"](("fluid", "hole")))
    cases = [Case(name, {}) for name in ("neither", "both")]
    found = worklist(Predictions(cases, findings.task, np.array([[0.01, 0.02], [0.9, 0.9]])), findings, [])
    assert statuses(found) == [("both", None, ["finding"]), ("neither", None, ["clear"])]
    grades = Policy(TASKS["grades"](("none", "mild", "severe")))
    found = worklist(Predictions([Case(name, {}) for name in grades.task.classes], grades.task, np.eye(3)), grades, [])
    assert statuses(found) == [("severe", None, ["finding"]), ("mild", None, ["finding"]), ("none", None, ["clear"])]


def test_each_picture_of_a_pair_has_its_own_map_and_a_faint_map_is_not_brightened(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), picture := np.zeros((40, 60), np.uint8))
    case = Case("a", dict.fromkeys(("fundus", "oct"), ImageRef(tmp_path / "a.png")))
    maps = [(picture, np.full((40, 60), strength, np.float32)) for strength in (0.05, 0.9)]
    [entry] = listed([(case, 0.9)]).entries
    found = views.views_of([entry], entry.scans, SimpleNamespace(maps=lambda *_: [maps]), ["oct", "fundus"], POLICY)
    series = views.for_viewer(entry, found, views.embedded([entry], found))
    assert [(each["name"], bool(each["slices"][0]["heat"])) for each in series] == [
        ("Single scans", False),
        ("Photograph", True),
    ]
