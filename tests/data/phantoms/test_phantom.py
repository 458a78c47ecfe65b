import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from octkeras.data.dataset import SYNTHETIC_MARKER
from octkeras.data.phantoms import data_sets as phantom_sets
from octkeras.data.phantoms.data_sets import demo_phantoms, phantom_scans, write_phantoms
from octkeras.data.phantoms.drawing import FINDINGS, draw_fundus, draw_scan, random_eye
from octkeras.support.errors import UserError
from octkeras.support.spreadsheet import read_csv

SMALL = {"patients": 8, "scans": 2, "size": (48, 64)}


@pytest.fixture(scope="module")
def population():
    return list(phantom_scans(patients=140, scans=1, size=(128, 192)))


def accuracy(features, labels):
    return cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), features, labels).mean()


def test_brightness_and_size_tell_little(population):
    pictures = [scan.pixels for scan in population]
    statistics = [[p.mean(), p.std(), (p > 80).mean(), *np.percentile(p, [5, 50, 99])] for p in pictures]
    assert accuracy(statistics, [scan.labels[0] for scan in population]) < 0.5


def test_masks_mark_lesions_that_vary_in_place_and_extent(population):
    assert not any(scan.mask.any() for scan in population if scan.labels == ("NORMAL",))
    for finding in FINDINGS:
        masks = [scan.mask for scan in population if scan.labels == (finding,)]
        areas, places = [mask.sum() for mask in masks], [np.nonzero(mask)[1].mean() / 192 for mask in masks]
        assert 0 < 4 * min(areas) < max(areas) < 0.05 * masks[0].size
        assert min(places) < 0.33 and max(places) > 0.67


@pytest.mark.parametrize("finding", FINDINGS)
def test_a_finding_changes_the_eye_at_its_mask_and_not_far_from_it(finding):
    for seed in range(5):
        healthy, _ = draw_scan(random_eye([], [seed]))
        pixels, mask = draw_scan(random_eye([finding], [seed]))
        change = np.abs(pixels.astype(int) - healthy)
        assert change[mask].mean() > 15
        assert change[:, ~mask.any(axis=0)].mean() < 3
        if finding == "DME":
            assert pixels[mask].mean() < 0.7 * healthy[mask].mean()


@pytest.mark.parametrize("finding", FINDINGS)
def test_a_finding_shows_in_the_macula_of_the_fundus(finding):
    healthy, ill = (draw_fundus(random_eye(findings, [1]), side=128).astype(int) for findings in ([], [finding]))
    changed = np.argwhere(np.abs(ill - healthy).max(axis=2) > 20)
    assert len(changed) > 10 and np.abs(changed.mean(axis=0) - 64).max() < 24
    assert healthy[..., 0].mean() > healthy[..., 1].mean() > healthy[..., 2].mean()


def test_an_eye_is_the_same_at_any_size():
    eye = random_eye(FINDINGS, [3])
    small, large = draw_scan(eye, size=(128, 128))[0], draw_scan(eye, size=(256, 384))[0]
    shrunk = [cv2.resize(picture, (64, 64), interpolation=cv2.INTER_AREA).ravel() for picture in (small, large)]
    assert np.corrcoef(shrunk)[0, 1] > 0.95


def test_scans_of_a_patient_are_alike_but_no_copies():
    scans = phantom_scans(patients=24, scans=2, size=(64, 96))
    likeness = np.corrcoef([scan.pixels.ravel() for scan in scans])[::2, 1::2]
    assert likeness.mean() + 0.1 < np.diag(likeness).mean()
    assert likeness.max() < 0.97


def test_patient_numbers_and_sex_tell_nothing(population):
    assert len({scan.patient for scan in population}) == len(population)
    facts = [[int(scan.patient), int(scan.patient) % 4, scan.sex == "F", scan.eye == "OD"] for scan in population]
    assert accuracy(facts, [scan.labels[0] for scan in population]) < 0.37


@pytest.mark.parametrize("kind", ["classes", "findings", "paired"])
def test_written_files_are_the_generated_scans(tmp_path, kind):
    folder = tmp_path / "眼 [1]"
    data = write_phantoms(folder, kind, seed=5, **SMALL)
    assert data == (folder if kind == "classes" else folder / "labels.csv")
    assert len((folder / SYNTHETIC_MARKER).read_text().splitlines()) == 1
    assert len(list(folder.rglob("*.png"))) == (32 if kind == "paired" else 16)
    for scan in phantom_scans(kind, seed=5, **SMALL):
        assert np.array_equal(Image.open(folder / scan.name), scan.pixels)
    assert not np.array_equal(*(next(phantom_scans(kind, seed=seed, **SMALL)).pixels for seed in (5, 6)))


def test_class_folders_have_kermany_names():
    names = [re.fullmatch(r"(\w+)/\1-\d+-[12]\.png", scan.name) for scan in phantom_scans(**SMALL)]
    assert Counter(name[1] for name in names) == dict.fromkeys(["CNV", "DME", "DRUSEN", "NORMAL"], 4)


def test_the_findings_table_holds_every_combination(tmp_path):
    rows = read_csv(write_phantoms(tmp_path, "findings", **SMALL))
    assert list(rows[0]) == ["image", "patient", "CNV", "DME", "DRUSEN"]
    assert len({tuple(row[name] for name in FINDINGS) for row in rows}) == 8
    for row, scan in zip(rows, phantom_scans("findings", **SMALL), strict=True):
        assert (row["image"], row["patient"]) == (scan.name, scan.patient)
        assert [row[name] for name in FINDINGS] == ["1" if name in scan.labels else "0" for name in FINDINGS]


def test_the_paired_table_names_both_pictures(tmp_path):
    rows = read_csv(write_phantoms(tmp_path, "paired", **SMALL))
    assert list(rows[0]) == ["image", "fundus", "label", "patient", "eye", "sex"]
    for row, scan in zip(rows, phantom_scans("paired", **SMALL), strict=True):
        assert np.array_equal(Image.open(tmp_path / row.pop("fundus")), scan.fundus)
        assert list(row.values()) == [scan.name, *scan.labels, scan.patient, scan.eye, scan.sex]


@pytest.mark.parametrize("mistake", [{"kind": "pairs"}, {"patients": 0}, {"scans": 0}, {"seed": -1}, {"size": (8, 64)}])
def test_a_mistake_writes_nothing(tmp_path, mistake):
    with pytest.raises(UserError):
        write_phantoms(tmp_path / "new", **mistake)
    assert not any(tmp_path.iterdir())


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(UserError, match="in use"):
        write_phantoms(tmp_path, "findings", **SMALL)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_two_at_once_publish_one_demo_set_which_is_then_reused(tmp_path, monkeypatch):
    both_written = Barrier(2, timeout=20)

    def write_and_wait(folder, kind):
        write_phantoms(folder, kind, **SMALL)
        both_written.wait()

    monkeypatch.setattr(phantom_sets, "write_phantoms", write_and_wait)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(demo_phantoms, [tmp_path] * 2)
    monkeypatch.delattr(phantom_sets, "write_phantoms")
    assert list((tmp_path / "phantoms").iterdir()) == [first] == [second] == [demo_phantoms(tmp_path)]
    assert len(list(first.rglob("*.png"))) == 16


def test_an_interrupted_demo_set_is_never_used(tmp_path, monkeypatch):
    def interrupted(folder, kind):
        write_phantoms(folder, kind, patients=1, scans=1)
        assert not list((tmp_path / "phantoms").glob("findings*"))  # as a kill would leave it
        raise KeyboardInterrupt

    monkeypatch.setattr(phantom_sets, "write_phantoms", interrupted)
    with pytest.raises(KeyboardInterrupt):
        demo_phantoms(tmp_path, "findings")
    assert not any((tmp_path / "phantoms").iterdir())
    monkeypatch.setattr(phantom_sets, "write_phantoms", partial(write_phantoms, **SMALL))
    assert len(read_csv(demo_phantoms(tmp_path, "findings"))) == 16
