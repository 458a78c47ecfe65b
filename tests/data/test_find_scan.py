import importlib.util
import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import octkeras
from octkeras.data.phantoms.drawing import draw_fundus, draw_scan, random_eye
from octkeras.data.prepare import Input, onto_picture, prepare, prepare_and_judge
from octkeras.data.prepare.find_scan import find_scan

_spec = importlib.util.spec_from_file_location("altered", Path(__file__).parents[2] / "experiments/altered_copies.py")
altered = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(altered)

OLD = Input("oct", (128, 384), ("remove-fill", "flatten", "crop", "normalize"))
NEW = Input("oct", OLD.size, ("find-scan", *OLD.steps))
SCAN = draw_scan(random_eye(["DRUSEN"], [1]))[0]
PHOTOGRAPH = draw_fundus(random_eye([], [1]))


def jpeg(pixels):
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG", quality=80)
    return np.asarray(Image.open(encoded))


def likeness(first, second):
    small = [cv2.resize(each, (48, 16), interpolation=cv2.INTER_AREA).ravel() for each in (first, second)]
    return np.corrcoef(*small)[0, 1]


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize(("turns", "remark"), [(0, None), (1, "sideways"), (2, "upside-down"), (3, "sideways")])
def test_negatives_and_turned_scans_give_the_pixels_of_the_plain_scan(negative, turns, remark):
    pixels, quality = prepare_and_judge(np.rot90(255 - SCAN if negative else SCAN, turns).copy(), NEW)
    assert np.array_equal(pixels, prepare(SCAN, OLD))
    assert list(quality.remarks) == list(filter(None, ["negative" if negative else None, remark]))


@pytest.mark.parametrize("seed", range(12))
def test_the_scan_is_cut_from_a_screenshot(seed):
    page, (_, left) = altered.screenshot(SCAN, PHOTOGRAPH, np.random.default_rng(seed))
    found = find_scan(jpeg(page))
    assert found.remarks == ("screenshot",)
    assert (found.box.left, found.box.right) == pytest.approx((left, left + SCAN.shape[1]), abs=12)
    assert (
        likeness(prepare(jpeg(page), NEW), prepare(SCAN, OLD)) > 0.9 > likeness(prepare(page, OLD), prepare(SCAN, OLD))
    )


def test_an_inset_and_coloured_lines_are_painted_out():
    picture = cv2.cvtColor(SCAN, cv2.COLOR_GRAY2RGB)
    picture[-64:-4, 4:64] = 150
    cv2.line(picture, (0, 10), (383, 20), (0, 255, 0), 2)
    assert np.abs(find_scan(picture).pixels.astype(int) - SCAN)[np.r_[:24, -64:0]].max() < 100


def test_a_plain_scan_is_searched_once_and_an_edited_one_again(monkeypatch):
    picture = SCAN.copy()
    first = find_scan(picture)
    with monkeypatch.context() as patched:
        patched.delattr("octkeras.data.prepare.panels._between_rows")
        again = find_scan(picture.copy())
    assert (again.box, again.posture) == (first.box, first.posture) and np.array_equal(again.pixels, SCAN)
    picture[:] = 255 - picture
    assert find_scan(picture).remarks == find_scan(picture).remarks == ("negative",)


def test_a_scan_with_a_blink_stays_whole():
    picture = SCAN.copy()
    picture[:, 150:180] = 0
    assert np.array_equal(find_scan(picture).pixels, picture)


def test_fill_is_removed_where_values_stop_at_100():
    picture = SCAN.copy()
    picture[np.arange(256)[:, None] < 40 - np.arange(384) / 10] = 255
    dim = np.rint(picture * (100 / 255)).astype(np.uint8)
    assert (
        likeness(prepare(dim, NEW), prepare(picture, OLD)) > 0.98 > likeness(prepare(dim, OLD), prepare(picture, OLD))
    )


def test_a_map_goes_back_to_its_place_in_a_turned_screenshot():
    heat = np.zeros((8, 24), np.float32)
    heat[4:6, 4:6] = 1
    page, corner = altered.screenshot(SCAN, PHOTOGRAPH, np.random.default_rng(1))
    expected = np.argwhere(onto_picture(heat, SCAN, OLD) > 0.5).mean(axis=0) + corner
    found = np.rot90(onto_picture(heat, np.rot90(page).copy(), NEW), -1)
    assert np.argwhere(found > 0.5).mean(axis=0) == pytest.approx(expected, abs=5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (64, 64), (64, 30000), (30000, 64), (200, 300, 3)])
@pytest.mark.parametrize("levels", [(0, 1), (255, 256), (0, 256)])
def test_a_picture_with_no_retina_is_left_as_it_is(shape, levels):
    picture = np.random.default_rng(0).integers(*levels, shape).astype(np.uint8)
    assert np.array_equal(prepare(picture, NEW), prepare(picture, OLD))
    assert onto_picture(np.ones((4, 12), np.float32), picture, NEW).shape == shape[:2]


def test_the_audit_counts_them_and_takes_a_colour_screenshot_for_oct(tmp_path):
    pictures = {"negative": 255 - SCAN, "sideways": np.rot90(SCAN), "plain": SCAN}
    pictures["not-oct"] = np.random.default_rng(0).integers(0, 99, SCAN.shape, np.uint8)
    pages = [f"screenshot{n}" for n in range(5)]
    pictures |= dict.fromkeys(pages, np.hstack([PHOTOGRAPH, cv2.cvtColor(SCAN, cv2.COLOR_GRAY2RGB)]))
    (tmp_path / "a").mkdir()
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(tmp_path / "a" / f"{name}.png")
    audit = octkeras.audit(tmp_path)
    found = {finding.kind: finding.images for finding in audit.findings}
    assert not audit.colour and found["screenshot"] == [f"a/{name}.png" for name in pages]
    assert all(found[kind] == [f"a/{kind}.png"] for kind in ("negative", "sideways", "not-oct"))


def test_screenshots_that_share_a_frame_and_a_photograph_are_no_copies(tmp_path):
    (tmp_path / "a").mkdir()
    photograph = cv2.resize(np.random.default_rng(0).integers(60, 250, (64, 64), np.uint8), (256, 256))
    for number in range(2):
        scan = draw_scan(random_eye([], [number]))[0] // 4
        Image.fromarray(np.hstack([photograph, photograph, scan])).save(tmp_path / "a" / f"{number}.png")
    assert len(set(octkeras.audit(tmp_path).groups.values())) == 2


def test_real_scans_are_untouched_and_are_put_right_when_altered(real_data):
    patterns = ("kermany/*/*", "oct-and-fundus/OCT/*/*", "neh/*/*", "octid/*/*")
    paths = [path for pattern in patterns for path in sorted(real_data.glob(pattern))[::40]]
    restored = []
    for scan in (np.asarray(Image.open(path).convert("L")) for path in paths):
        assert np.array_equal(find_scan(scan).pixels, scan)
        restored.append(np.array_equal(find_scan(np.rot90(255 - scan).copy()).pixels, scan))
    assert np.mean(restored) > 0.95
