import shutil
from collections import defaultdict

import cv2
import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

import octkeras
from octkeras.data.audit.copies import joined
from octkeras.data.audit.look_alikes import average_linkage
from octkeras.data.audit.patient_ids import possible_ids
from octkeras.data.audit.seen import SeenPatients
from octkeras.data.dataset import Case
from octkeras.data.phantoms.data_sets import phantom_scans
from octkeras.data.splits.splits import fold_splits, make_split
from octkeras.recipe import Splitting
from octkeras.support.spreadsheet import write_csv


def directions(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 8)).astype(np.float32)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.mark.parametrize("count", [2, 30, 1200])
def test_average_linkage_agrees_with_scipy(count):
    x = directions(count)
    ours = joined(np.arange(count), average_linkage(x, 0.5, count)[0])
    theirs = fcluster(linkage(x, "average", "cosine"), 0.5, "distance")
    assert ((ours[:, None] == ours) == (theirs[:, None] == theirs)).all()


def test_no_group_outgrows_its_limit_even_where_all_are_equal():
    pairs, _ = average_linkage(np.repeat(directions(2), 40, axis=0), 0.5, 10)
    assert 1 < np.bincount(joined(np.arange(80), pairs)).max() <= 10


def test_look_alikes_across_a_given_split_are_no_leak_unless_near_identical(tmp_path):
    scans = list(phantom_scans(patients=32, scans=3, size=(128, 192)))
    pictures = [("test" if n % 3 == 0 else "train", scan.labels[0], scan.pixels) for n, scan in enumerate(scans)]
    pictures.append(("train", scans[0].labels[0], np.roll(scans[0].pixels, 1, axis=1)))
    for n, (side, label, pixels) in enumerate(pictures):
        (tmp_path / side / label).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / side / label / f"img{n}.png"), pixels)
    audit = octkeras.audit(tmp_path)
    assert len(set(audit.groups.values())) < 70 and "look alike are kept on one side" in audit.findings[-1].message
    assert [each.image.rpartition("/")[2] for each in make_split(audit, Splitting(), 0).omitted] == ["img96.png"]


def audit_of_slices(folder, shifts, column=None):
    """Near-identical slices of 16 eyes. A `column` gives each scan a number of its own."""
    rows = []
    folder.mkdir()
    for eye, scan in enumerate(phantom_scans(patients=16, scans=1, size=(128, 192))):
        for shift in shifts:
            name = f"{'abcdefghijklmnop'[eye]}{'wxyz'[shift]}.png"
            noisy = scan.pixels + np.random.default_rng([eye, shift]).normal(0, 3, scan.pixels.shape)
            noisy = np.where(scan.pixels > 250, 255, noisy).clip(0, 255).astype("u1")
            cv2.imwrite(str(folder / name), np.roll(noisy, shift, axis=1))
            rows.append({"image": name, "label": scan.labels[0], **({column: len(rows) + 1} if column else {})})
    write_csv(folder / "labels.csv", rows)
    return octkeras.audit(folder)


def test_an_id_that_no_two_scans_share_does_not_part_look_alikes(tmp_path):
    audit = audit_of_slices(tmp_path / "data", (0, 1), "record_id")
    assert len({(image[0], group) for image, group in audit.groups.items()}) == 16


def test_near_identical_scans_are_known_where_only_one_data_set_has_ids(tmp_path):
    named, anonymous = audit_of_slices(tmp_path / "a", (0,), "patient"), audit_of_slices(tmp_path / "b", (1,))
    for first, second in ((named, anonymous), (anonymous, named)):
        assert len(SeenPatients.of(first, first.dataset.cases).recognize(second, second.dataset.cases)) >= 12


def test_neighbouring_slices_of_a_real_hospital_mostly_share_a_fold(real_data, tmp_path):
    paths = sorted((real_data / "neh").glob("*/*"))
    original = {}
    for n, row in enumerate(np.random.default_rng(0).permutation(len(paths))):
        (tmp_path / paths[row].parent.name).mkdir(exist_ok=True)
        shutil.copy(paths[row], tmp_path / (name := f"{paths[row].parent.name}/img{n}.jpeg"))
        original[name] = paths[row].parent.name, int(paths[row].stem.rpartition("_")[2])
    fold_of = defaultdict(lambda: None)
    for fold, split in enumerate(fold_splits(octkeras.audit(tmp_path), Splitting(), 0, 4)):
        fold_of |= {original[case.id]: fold for case in split.test}
    together = [
        fold == fold_of[label, n + 1] for (label, n), fold in dict(fold_of).items() if (label, n + 1) in fold_of
    ]
    assert np.mean(together) > 0.75  # by chance, a quarter


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("DME/1222_OD_3.jpg", {"1222"}),
        ("Edema-1102486-2.jpeg", {"1102486", "edema 1102486"}),
        ("site1_12_OD.png", {"site 1", "site 1 12"}),
        ("P012.png", {"12"}),
        ("2021-03-04 0042 left.png", {"42"}),
        ("visit 2/0042/scan.png", {"42"}),
        ("AMD/AMD_103.jpeg", set()),
        ("site2/17.png", set()),
    ],
)
def test_what_in_a_path_may_be_a_patient(name, ids):
    assert possible_ids([Case(name, {})]) == [ids]


def test_a_short_number_is_no_id_beside_a_stated_one_or_on_most_images():
    assert possible_ids([Case("3_1.png", {}, patient="A")]) == [{"a"}]
    assert not any(possible_ids([Case(f"3_{n}.png", {}) for n in range(20)]))
