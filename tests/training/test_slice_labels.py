from dataclasses import replace

import numpy as np

from octkeras.data.dataset import Case
from octkeras.tasks.classes import Classes
from octkeras.training.slice_labels import has_one_label_a_volume, look_healthy

TASK = Classes(("CNV", "DME", "Normal"))


def volumes(diseased_slices):
    """30 volumes of 8 slices with one label each, their features, and each slice's true class."""
    cases, truth = [], []
    for number in range(30):
        label = number % 3
        cases += [Case(f"{number}#{n}", {}, (TASK.classes[label],), volume=str(number)) for n in range(8)]
        truth += [label if n < diseased_slices else 2 for n in range(8)]
    features = np.random.default_rng(0).normal(size=(240, 12)) + 5 * np.eye(12)[truth]
    return cases, features.astype(np.float32), np.array(truth)


def found_in(cases, features):
    return look_healthy(cases, features, np.arange(240) // 8 % 5, TASK, "Normal")


def test_the_slices_with_no_lesion_are_found():
    cases, features, truth = volumes(2)
    wrongly_labelled = (truth == 2) & np.array([case.labels != ("Normal",) for case in cases])
    found = found_in(cases, features)
    assert found[wrongly_labelled].mean() > 0.9 and found[~wrongly_labelled].sum() <= 1


def test_labels_that_are_right_for_every_slice_stay():
    assert not found_in(*volumes(8)[:2]).any()


def test_every_diseased_volume_keeps_a_slice_even_where_nothing_can_be_learned():
    cases, features, _ = volumes(2)
    assert not found_in(cases, np.random.default_rng(1).permutation(features)).reshape(30, 8).all(axis=1).any()


def test_data_with_a_label_for_each_slice_is_told_apart():
    cases = volumes(2)[0]
    assert has_one_label_a_volume(cases)
    assert not has_one_label_a_volume([replace(cases[0], labels=("Normal",)), *cases[1:]])
    assert not has_one_label_a_volume([replace(case, volume=None) for case in cases])
