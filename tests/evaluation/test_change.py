from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import generated

from octkeras.data.dataset import Case
from octkeras.data.readers.visits import in_time_order
from octkeras.evaluation.answers import table
from octkeras.evaluation.change import Noise, noise_of, with_courses
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.levels import at_level
from octkeras.evaluation.predictions import Predictions
from octkeras.tasks.registry import TASKS

CLASSES = ("NORMAL", "DRUSEN", "CNV")


def at_visits(scans):
    """Each patient's two scans as two visits of one eye."""
    cases = [replace(case, eye="OD", visit=f"2024-0{n % 2 + 1}-01") for n, case in enumerate(scans.cases)]
    return replace(scans, cases=cases)


def followed(scans, policy, noise):
    answers, said = with_courses(at_level(scans, "eye", policy).answers(policy), policy, lambda: noise)
    return table(answers, policy, pooled=True), " ".join(said)


def eyes(task, *visits):
    cases = [
        Case(str(n), {}, patient=patient, eye=eye, visit=visit) for n, (patient, eye, visit, _) in enumerate(visits)
    ]
    return Predictions(cases, task, np.array([visit[-1] for visit in visits], float))


@pytest.mark.parametrize("kind", ["classes", "grades", "findings"])
def test_the_noise_is_exceeded_by_one_unchanged_eye_in_twenty(kind):
    def scans(seed):
        own = generated(900, 2, CLASSES, multilabel=kind == "findings", seed=seed)
        return at_visits(replace(own, task=TASKS[kind](CLASSES)))

    policy = Policy(TASKS[kind](CLASSES), healthy="" if kind == "findings" else "NORMAL")
    noise = noise_of(scans(0), policy)
    rows, _ = followed(scans(1), policy, noise)
    assert (noise.repeated, noise.patients) == (True, 900)
    assert 0.025 < np.mean([row["changed"] for row in rows if row["last_visit"]]) < 0.075


def test_without_visits_the_noise_is_that_of_other_patients_with_the_same_label():
    scans = generated(300, 2, CLASSES)
    scans = replace(scans, cases=[replace(case, eye=None) for case in scans.cases])
    policy, truth, patient = Policy(scans.task, healthy="NORMAL"), scans.targets.argmax(1), np.arange(600) // 2
    gaps = np.abs(scans.probabilities[:, None] - scans.probabilities).max(axis=2)
    expected = np.quantile(gaps[(truth[:, None] == truth) & (patient[:, None] != patient)], 0.953)
    noise = noise_of(scans, policy)
    assert (noise.limit, noise.unit, noise.repeated) == (pytest.approx(expected, abs=0.02), "scan", False)
    assert noise.limit > noise_of(at_visits(scans), policy).limit
    assert noise_of(scans.subset(range(36)), policy) is None


def test_each_eye_is_set_against_its_own_last_visit():
    policy = Policy(TASKS["classes"](CLASSES), healthy="NORMAL", unsure_below=0.7)
    scans = eyes(
        policy.task,
        ("7", "OD", "2024-11-02", [0, 0.1, 0.9]),
        ("7", "OD", "2023-01-05", [0.6, 0.3, 0.1]),
        ("7", "OD", "2024-02-01", [0.1, 0.8, 0.1]),
        ("7", "OS", "2024-02-01", [1, 0, 0]),
        ("7", "OD", None, [1, 0, 0]),
        ("8", "OD", "2024-11-02", [1, 0, 0]),
    )
    rows, said = followed(scans, policy, Noise(0.6, 40, "eye", False))
    cells = [[row[name] for name in ("last_visit", "change_in", "change", "changed", "last_unsure")] for row in rows]
    assert cells[0] == ["2024-02-01", "p_CNV", 0.8, True, False]
    assert cells[2] == ["2023-01-05", "p_DRUSEN", 0.5, False, True]
    assert [cells[n] for n in (1, 3, 4, 5)] == [[None] * 5] * 4
    assert "1 of 2 return visits" in said and "40 held-out patients" in said


def test_a_column_of_dates_orders_visits_whose_names_do_not():
    policy = Policy(TASKS["grades"](CLASSES))
    dates = {"month 3": "02.04.2024", "screening": "25.12.2023", "week 8": "01.03.2024"}
    scans = eyes(policy.task, *(("1", "OD", name, np.eye(3)[n]) for n, name in enumerate(dates)))
    scans = replace(scans, cases=[replace(case, columns={"Exam date": dates[case.visit]}) for case in scans.cases])
    rows, _ = followed(scans, policy, None)
    assert [(row["last_visit"], row["change"]) for row in rows] == [("week 8", -2), (None, None), ("screening", 1)]


def test_what_cannot_be_judged_is_said():
    policy = Policy(TASKS["grades"](CLASSES))
    visits = [("1", "V2"), ("1", "V10"), ("2", "03/04/2021"), ("2", "04/03/2021")]
    scans = eyes(policy.task, *((who, "OD", when, np.eye(3)[2 - n % 2 * 2]) for n, (who, when) in enumerate(visits)))
    rows, said = followed(scans, policy, None)
    assert [(row["change_in"], row["change"], row["changed"]) for row in rows[1::2]] == [
        ("grade", -2, None),
        (None,) * 3,
    ]
    assert "noise is not known" in said and "1 eye with visits in no clear order, such as 03/04/2021" in said


@pytest.mark.parametrize(
    "visits",
    [
        ["V9 2023-12-31", "V1 2024-01-01"],
        ["Baseline", "month 3", "Month 12"],
        ["1 month", "3 months"],
        ["follow-up 2", "follow-up 10"],
        ["2", "10"],
    ],
)
def test_visits_are_put_in_the_order_of_time(visits):
    assert in_time_order(visits[::-1]) == visits


@pytest.mark.parametrize(
    "visits",
    [
        ["week 8", "month 3"],
        ["day -7", "day 1"],
        ["2024-01-01", "V2"],
        ["V1", "v01"],
        ["drop2", "drop3"],
        ["a", "b"],
        ["25012024", "03022024"],
    ],
)
def test_no_order_is_guessed(visits):
    assert in_time_order(visits) is None
