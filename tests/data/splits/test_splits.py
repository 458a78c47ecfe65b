from collections import Counter
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from generated_predictions import task_of
from hypothesis import given
from hypothesis import strategies as st

from octkeras.data.audit.audit import Audit
from octkeras.data.dataset import SPLITS, Case, Dataset
from octkeras.data.splits.splits import fold_splits, make_split, refit_split, set_aside, split_as
from octkeras.data.splits.stratify import grouped_folds
from octkeras.recipe import Splitting
from octkeras.support.errors import UserError

DEFAULT = Splitting()


def audited(rows, multilabel=False, merged=None):
    """Rows of patient, labels (one letter each) and given split. `merged` links patients as a copy would."""
    cases = [
        Case(f"{number:05d}.png", {}, tuple(labels), patient, split=split)
        for number, (patient, labels, split) in enumerate(rows)
    ]
    classes = tuple(sorted({label for case in cases for label in case.labels}))
    groups = {case.id: (merged or {}).get(case.patient, case.patient) for case in cases}
    return Audit(Dataset(Path("scans"), cases, task_of(classes, multilabel)), [], groups, groups, {}, {}, False, "")


def cohort(patients, split=None, classes="AB", scans=2, prefix=""):
    return [(f"{prefix}{split}{c}{n}", c, split) for c in classes for n in range(patients) for _ in range(scans)]


def ids(split):
    return [[case.id for case in getattr(split, name)] for name in SPLITS]


def labels(cases):
    return Counter(label for case in cases for label in case.labels)


def rows_of(split):
    return [{"image": image, "split": name} for name, part in zip(SPLITS, ids(split), strict=True) for image in part]


def assert_sound(audit, split):
    sides = [group for part in ids(split) for group in {audit.groups[image] for image in part}]
    assert len(sides) == len(set(sides)) and not split.leaking
    named = [image for part in ids(split) for image in part] + [omission.image for omission in split.omitted]
    assert sorted(named) == [case.id for case in audit.dataset.cases]
    assert split.train and split.validation


@hypothesis.settings(max_examples=25)
@given(
    data=st.integers(0, 10**6),
    seed=st.integers(0, 99),
    multilabel=st.booleans(),
    given_splits=st.lists(st.sampled_from([None, *SPLITS]), min_size=1, max_size=4),
    method=st.sampled_from(["patient", "third"]),
    shots=st.sampled_from([{}, {"shots": 2}, {"shots": 7}, {"train_shots": 3}]),
)
def test_no_group_is_on_two_sides_and_no_case_is_lost(data, seed, multilabel, given_splits, method, shots):
    rng = np.random.default_rng(data)
    kinds = ["", "A", "B", "AB", "BC"] if multilabel else ["A", "B", "C"]
    rows = [
        (str(rng.integers(120)), str(rng.choice(kinds)), given_splits[rng.integers(len(given_splits))])
        for _ in range(200)
    ]
    audit = audited(rows, multilabel, {str(n): str(n + 20) for n in range(10)})
    settings = Splitting(method=method, **shots)
    for split in (make_split(audit, settings, seed), refit_split(audit, settings, seed)):
        assert_sound(audit, split)
    folds = fold_splits(audit, settings, seed, 3)
    for split in folds:
        assert_sound(audit, split)
    assert sorted(case.id for split in folds for case in split.test) == [case.id for case in audit.dataset.cases]


@given(st.lists(st.tuples(st.sampled_from("pqrstuvw"), st.sampled_from("AB"), st.sampled_from([None, *SPLITS]))))
def test_tiny_data_is_split_soundly_or_refused(rows):
    with suppress(UserError):
        assert_sound(audited(rows), make_split(audited(rows), DEFAULT, 0))


@given(st.lists(st.lists(st.integers(1, 40), min_size=3, max_size=8), min_size=2, max_size=4), st.integers(0, 99))
def test_three_patients_put_a_class_in_every_part(sizes, seed):
    rows = [
        (f"{c}{n}", c, None) for c, own in zip("ABCD", sizes, strict=False) for n, k in enumerate(own) for _ in range(k)
    ]
    split = make_split(audited(rows), DEFAULT, seed)
    assert [len(labels(getattr(split, name))) for name in SPLITS] == [len(sizes)] * 3


@pytest.mark.parametrize("kinds", [["A"] * 8 + ["B"], ["", "", "", "A", "A", "AB", "AC", "B"]])
def test_shares_hold_in_every_class(kinds):
    rng = np.random.default_rng(0)
    rows = [(str(n), kinds[n % len(kinds)], None) for n in range(600) for _ in range(rng.geometric(0.3))]
    audit = audited(rows, "" in kinds)
    split = make_split(audit, Splitting(validation=0.1, test=0.3), 0)
    for name, total in labels(audit.dataset.cases).items():
        assert labels(split.validation)[name] / total == pytest.approx(0.1, abs=0.03)
        assert labels(split.test)[name] / total == pytest.approx(0.3, abs=0.03)


def test_the_seed_decides_and_the_order_of_cases_does_not():
    audit = audited(cohort(20))
    backwards = replace(audit, dataset=replace(audit.dataset, cases=audit.dataset.cases[::-1]))
    for settings in (DEFAULT, Splitting(shots=5)):
        assert ids(make_split(audit, settings, 1)) == ids(make_split(backwards, settings, 1))
        assert ids(make_split(audit, settings, 1))[2] != ids(make_split(audit, settings, 2))[2]


GIVEN = cohort(10, "train") + cohort(3, "validation") + cohort(3, "test")


def test_a_clean_given_split_is_kept():
    split = make_split(audited(GIVEN), DEFAULT, 0)
    assert all(case.split == name for name in SPLITS for case in getattr(split, name))
    assert not split.notes and not split.omitted


def test_leaks_are_mended_and_the_test_split_stays():
    extra = [
        ("testA0", "A", "train"),
        ("testB0", "B", "validation"),
        ("testB1", "B", None),
        ("trainA0", "A", "validation"),
    ]
    audit = audited(extra + GIVEN)
    split = make_split(audit, DEFAULT, 0)
    assert_sound(audit, split)
    assert split.test == [case for case in audit.dataset.cases if case.split == "test"]
    assert {o.image: o.reason for o in split.omitted} == {f"0000{n}.png": "leak" for n in range(3)}
    assert split.train[0].id == "00003.png"


def test_the_given_method_keeps_a_leak_and_says_so():
    settings = Splitting(method="given")
    split = make_split(audited([("testA0", "A", "train"), *GIVEN]), settings, 0)
    assert split.leaking and len(split.train) == 41 and not split.omitted
    assert not make_split(audited(GIVEN), settings, 0).leaking
    with pytest.raises(UserError, match="no split"):
        make_split(audited(cohort(9)), settings, 0)


def test_a_tiny_validation_split_is_drawn_anew():
    split = make_split(audited(cohort(99, "train") + cohort(1, "validation") + cohort(5, "test")), DEFAULT, 0)
    assert [len(part) for part in ids(split)] == [340, 60, 20]
    assert "too small" in split.notes[0]


def test_a_missing_test_split_is_drawn_from_the_training_patients():
    split = make_split(audited(cohort(20, "train") + cohort(4, "validation")), DEFAULT, 0)
    assert [case.split for case in split.test] == ["train"] * 12
    assert [case.split for case in split.validation] == ["validation"] * 16


def test_the_third_is_fixed():
    rows = cohort(30)
    third = {p for p, _, _ in rows if int(sha256(p.encode()).hexdigest()[:16], 16) % 3 == 0}
    other = next(p for p, _, _ in rows if p not in third)
    audit = audited(rows, merged={other: min(third)})
    for seed in (0, 1):
        split = make_split(audit, Splitting(method="third"), seed)
        assert {case.patient for case in split.test} == third and all(map(set_aside, split.test))
        assert [omission.reason for omission in split.omitted] == ["leak"] * 2


@pytest.mark.parametrize(("shots", "validating"), [(2, 1), (5, 1), (20, 4)])
def test_shots_are_exact_and_of_distinct_patients(shots, validating):
    audit = audited(cohort(40))
    split = make_split(audit, Splitting(shots=shots), 3)
    assert labels(split.train) == dict.fromkeys("AB", shots - validating)
    assert labels(split.validation) == dict.fromkeys("AB", validating)
    assert len({case.patient for case in split.train + split.validation}) == 2 * shots
    assert split.test == make_split(audit, DEFAULT, 3).test
    assert {omission.reason for omission in split.omitted} == {"beyond-shots"}


def test_a_small_class_gives_what_it_has():
    split = make_split(audited(cohort(40, classes="A") + cohort(5, classes="B")), Splitting(shots=66), 0)
    assert labels(split.train + split.validation) == {"A": 66, "B": 8}
    assert split.notes == ["B has only 8 of the 66 images that were asked for."]


def test_train_shots_leave_validation_alone():
    audit = audited(cohort(40))
    split = make_split(audit, Splitting(train_shots=3), 0)
    assert labels(split.train) == {"A": 3, "B": 3}
    assert ids(split)[1:] == ids(make_split(audit, DEFAULT, 0))[1:]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (cohort(9, classes="A"), "only one class"),
        (cohort(2), "Too few patients.*A 2, B 2"),
        (cohort(30, classes="A") + cohort(1, classes="B"), "Too few patients.*B 1"),
        ([(p, c, s) for p, c, _ in cohort(5) for s in ("train", "test")], "--split given"),
    ],
)
def test_data_that_cannot_be_split_is_refused(rows, words):
    with pytest.raises(UserError, match=words):
        make_split(audited(rows), DEFAULT, 0)


def test_a_split_is_repeated_whatever_the_seed():
    audit = audited(cohort(30))
    for settings in (DEFAULT, Splitting(shots=5)):
        first = make_split(audit, settings, 0)
        again = split_as(audit, rows_of(first), settings, 9)
        assert_sound(audit, again)
        assert ids(again) == ids(first)
    assert {omission.reason for omission in again.omitted} == {"not-in-split"}


def test_a_repeated_split_is_mended_thinned_or_refused():
    audit = audited(cohort(30))
    first = make_split(audit, DEFAULT, 0)
    rows = rows_of(first)
    assert len(split_as(audit, rows, Splitting(shots=5), 0).train) == 8
    rows[0]["split"] = "test"
    assert [(o.image, o.reason) for o in split_as(audit, rows, DEFAULT, 0).omitted] == [(first.train[1].id, "leak")]
    with pytest.raises(UserError, match=r"gone\.png"):
        split_as(audit, [*rows, {"image": "gone.png", "split": "train"}], DEFAULT, 0)
    with pytest.raises(UserError, match="damaged"):
        split_as(audit, [{"image": "00000.png"}], DEFAULT, 0)


def test_refit_tests_nothing_and_folds_need_patients():
    assert refit_split(audited(cohort(5)), DEFAULT, 0).test == []
    with pytest.raises(UserError, match="fewer folds"):
        fold_splits(audited(cohort(3)), DEFAULT, 0, 7)


@given(st.lists(st.integers(1, 12), min_size=2, max_size=5), st.integers(2, 6), st.integers(0, 99))
def test_folds_spread_every_class_as_far_as_its_groups_go(patients, folds, seed):
    rows = [
        (label, f"{label}-{n}") for label, count in enumerate(patients) for n in range(count) for _ in range(1 + n % 3)
    ]
    label, groups = np.array([row[0] for row in rows]), [row[1] for row in rows]
    fold = grouped_folds(np.eye(len(patients))[label], groups, folds, seed)
    assert len(set(zip(groups, fold, strict=True))) == sum(patients)
    assert [len(set(fold[label == n])) for n in range(len(patients))] == [min(count, folds) for count in patients]
    assert len(set(fold)) == min(sum(patients), folds)
