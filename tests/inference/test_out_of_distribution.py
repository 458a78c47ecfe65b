from dataclasses import replace

import numpy as np
import pytest

from octkeras.data.dataset import Case
from octkeras.inference.columns import FEWEST_PATIENTS, fit_columns
from octkeras.inference.out_of_distribution import fit_detector, read_detector, write_detector
from octkeras.inference.predictor import Embedded, predictions_from
from octkeras.tasks.classes import Classes

TASK = Classes(("a", "b"))
TEXTURES = np.random.default_rng(0).normal(size=(6, 64))


def maps_of(count, seed):
    """Each column shows one of five textures. The sixth is never taught."""
    rng = np.random.default_rng(seed)
    return (TEXTURES[rng.integers(5, size=(count, 2, 12))] + 0.3 * rng.normal(size=(count, 2, 12, 64))).astype("f4")


@pytest.fixture(scope="module")
def detector():
    maps, folds = maps_of(200, 1), np.arange(200) % 5
    whole = fit_detector(maps.mean(axis=2).reshape(200, -1), np.eye(2)[np.arange(200) % 2], folds)
    return replace(whole, columns=fit_columns(maps, np.arange(200), folds))


def predicted(maps, detector, patient=None):
    cases = [Case(str(n), {}, patient=patient) for n in range(len(maps))]
    embedded = Embedded(cases, maps.mean(axis=2).reshape(len(maps), -1), np.full((len(maps), 2), 0.5), maps)
    return predictions_from([embedded], TASK, detector)


@pytest.mark.parametrize("band", [0, 1])
def test_a_small_unknown_lesion_is_found_where_it_is(detector, band):
    maps = maps_of(200, 2)
    assert predicted(maps, detector).unfamiliar.mean() < 0.1
    maps[:, band, 7:9] = TEXTURES[5]
    found = predicted(maps, detector)
    assert found.unfamiliar.all() and (found.unfamiliar_columns.argmax(axis=1) == 7).all()


def test_the_ends_of_a_scan_are_not_judged(detector):
    maps = maps_of(100, 3)
    before = detector.columns.excess(maps)
    maps[:, :, [0, 1, 10, 11]] = TEXTURES[5]
    assert (detector.columns.excess(maps) == before).all()


def test_nothing_that_is_stored_is_one_patients():
    maps, patients = maps_of(60, 4), np.arange(60) // 2
    maps[patients < FEWEST_PATIENTS - 1] = 10 * TEXTURES[5]
    columns = fit_columns(maps, patients, patients % 5)
    rare = (np.sign(TEXTURES[5]) * np.sqrt(abs(10 * TEXTURES[5])) - columns.mean[0]) / columns.scale[0]
    assert (columns.centres[0] @ rare).max() < 0.8 * np.linalg.norm(rare)
    assert fit_columns(maps[:8], patients[:8], patients[:8]) is None


def test_a_group_from_another_device_is_named_but_not_one_eye(detector):
    maps = maps_of(30, 5)
    shifted = maps + 0.1 * np.random.default_rng(6).normal(size=(2, 1, 64)).astype("f4")
    assert not predicted(maps, detector).domain_shift
    assert predicted(shifted, detector).domain_shift
    assert not predicted(shifted, detector, patient="one").domain_shift


def test_it_is_stored_whole(detector, tmp_path):
    write_detector(tmp_path / "familiarity.npz", detector)
    stored, maps = read_detector(tmp_path / "familiarity.npz"), 1.2 * maps_of(50, 7)
    assert stored.group_limit == detector.group_limit
    assert (predicted(maps, stored).unfamiliar_columns == predicted(maps, detector).unfamiliar_columns).all()


def test_scans_that_come_one_at_a_time_get_the_answers_that_they_get_together(detector):
    maps = maps_of(150, 3)
    maps[::7, 0, 7:9] = TEXTURES[5]
    together, features = predicted(maps, detector), maps.mean(axis=2).reshape(150, -1)
    singly = (Embedded([case], features[[n]], np.full((1, 2), 0.5), maps[[n]]) for n, case in enumerate(together.cases))
    found = predictions_from(singly, TASK, detector)
    assert found.cases == together.cases and found.unfamiliar[::7].all()
    assert found.unfamiliar_columns == pytest.approx(together.unfamiliar_columns, abs=1e-3)
