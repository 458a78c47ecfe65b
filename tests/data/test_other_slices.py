from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from octkeras.data.augment.other_slices import off_centre, with_noise, with_shadows
from octkeras.data.dataset import Case, ImageRef
from octkeras.data.formats.images import digest
from octkeras.data.pixel_cache import PixelCache, View
from octkeras.data.prepare import Input
from octkeras.recipe import load_recipe

RNGS = [np.random.default_rng(seed) for seed in range(60)]


def marked_in_the_middle():
    scan = np.full((32, 300), 50, np.uint8)
    scan[:, 135:165] = 250
    return scan


def test_a_lesion_moves_toward_either_end_and_stays_in_view():
    marks = [np.flatnonzero(off_centre(marked_in_the_middle(), 0.34, False, rng)[0] > 150) for rng in RNGS]
    assert min(map(len, marks)) >= 12
    assert min(mark.mean() for mark in marks) < 75 and max(mark.mean() for mark in marks) > 225


def test_only_a_healthy_pit_may_all_but_go():
    assert min((off_centre(marked_in_the_middle(), 0.34, True, rng)[0] > 150).sum() for rng in RNGS) < 7


def test_shadows_fall_below_the_vessels_only():
    shaded = np.array([with_shadows(np.full((100, 384), 200, np.uint8), 0.7, rng) for rng in RNGS])
    assert (shaded[:, :34] == 200).all() and shaded[:, 60:].min() < 90 and shaded[:, 60:].mean() > 190


def test_noise_is_strongest_in_the_dark():
    scan = np.repeat(np.array([90, 200], np.uint8), 64)[:, None].repeat(384, axis=1)
    noisy = with_noise(scan, 0.1, np.random.default_rng(0)).astype(float)
    assert noisy[:64].std() == pytest.approx(noisy[64:].std() * 0.7 / 0.25, rel=0.1)


def test_the_defaults_second_view_follows_the_label_of_a_scan_and_only_mirrors_a_photograph(tmp_path):
    ref = ImageRef(tmp_path / "scan.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 96), np.uint8)).save(ref.path)
    scans, photographs = (
        PixelCache(Input(kind, (64, 96)), load_recipe("default").augment, {ref: digest(ref)}, tmp_path)
        for kind in ("oct", "fundus")
    )
    case = Case("a", {"oct": ref, "fundus": ref})
    healthy = replace(case, healthy=True)
    assert (photographs.view(case, View(1)) == photographs.view(case)[:, ::-1]).all()
    assert (scans.view(case, View(1)) != scans.view(healthy, View(1))).any()
    assert scans.key(case, View(1)) != scans.key(healthy, View(1))
    assert scans.key(case, View()) == scans.key(healthy, View())
