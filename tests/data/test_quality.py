import importlib.util
from pathlib import Path

import cv2
import numpy as np
import pytest

from octkeras.data.dataset import ImageRef
from octkeras.data.formats.images import read_image
from octkeras.data.phantoms.drawing import FINDINGS, draw_fundus, draw_scan, random_eye
from octkeras.data.prepare import Input, prepare, prepare_and_judge, quality
from octkeras.data.prepare.a_scans import AScans
from octkeras.data.prepare.quality import Quality, quality_of

_spec = importlib.util.spec_from_file_location("poor", Path(__file__).parents[2] / "experiments/poor_copies.py")
poor = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(poor)

STEPS = ("find-scan", "remove-fill", "flatten", "crop", "normalize")
PHOTOGRAPH = draw_fundus(random_eye([], [1]))
TWO = {quality.SEVERAL, quality.TWO_BANDS, quality.BROKEN, quality.GAP}
NAMED = {
    "blink": {quality.GAP},
    "shadow": {quality.GAP},
    "dim": {quality.DIM},
    "noise": {quality.NOISY},
    "blur": {quality.BLURRED},
    "tilt": {quality.TILTED},
    "cut off": {quality.CUT_OFF},
    "folded": {quality.CUT_OFF},
    "jump": {quality.BROKEN},
}


def phantoms(count, size=(256, 384)):
    return [draw_scan(random_eye(FINDINGS[n % 4 : n % 4 + 1], [n]), 0, size)[0] for n in range(count)]


def grey(picture):
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def read(folder, pattern, step=1):
    return [read_image(ImageRef(path)) for path in sorted(folder.glob(pattern))[1::step]]


def share_named(flaw, scans):
    rng = np.random.default_rng(0)
    judged = [quality_of(poor.spoiled(flaw, scan, scans[n - 1], rng)) for n, scan in enumerate(scans)]
    return np.mean([bool(NAMED.get(flaw, TWO) & set(each.flaws)) for each in judged])


SCANS = phantoms(12)


@pytest.mark.parametrize("size", [(28, 28), (64, 96), (128, 192), (256, 384)])
def test_plain_phantoms_have_no_flaw(size):
    assert {quality_of(scan) for scan in phantoms(24, size)} == {Quality()}


@pytest.mark.parametrize("flaw", poor.FLAWS)
def test_each_flaw_is_named_on_phantoms(flaw):
    assert share_named(flaw, SCANS) > 0.8


def test_what_preparation_puts_right_is_no_flaw():
    scan = SCANS[1]
    beside_its_photograph = np.hstack([PHOTOGRAPH, cv2.cvtColor(scan, cv2.COLOR_GRAY2RGB)])
    with_a_cursor = cv2.line(scan.copy(), (200, 0), (200, 255), (200,))
    for picture in (255 - scan, np.rot90(scan).copy(), scan // 2, beside_its_photograph, with_a_cursor):
        assert quality_of(picture) == Quality()


def test_repeated_pixels_are_no_jump():
    assert quality_of(SCANS[0].repeat(3, axis=0).repeat(3, axis=1)) == Quality()


def test_an_overexposed_scan_is_flawed():
    assert quality.OVEREXPOSED in quality_of(cv2.convertScaleAbs(SCANS[0], alpha=2.5)).flaws


def test_a_sliver_of_a_scan_in_a_frame_is_unclear():
    picture = np.full((100, 120), 128, np.uint8)
    picture[10:90, 30:47] = cv2.resize(SCANS[0][:, :60], (17, 80))
    assert quality_of(picture).flaws == (quality.UNCLEAR,)


@pytest.mark.parametrize("turns", range(4))
def test_a_blink_is_found_in_a_turned_negative(turns):
    scan = SCANS[1].copy()
    scan[:, 140:250] = 5
    assert quality.GAP in quality_of(np.rot90(255 - scan, turns).copy()).flaws


@pytest.mark.parametrize("degrees", [0, 10, -20, 35])
def test_the_slope_is_measured_in_the_pictures_own_pixels(degrees):
    rows, columns = np.indices((700, 500))
    band = np.abs(rows - 350 - (columns - 250) * np.tan(np.radians(degrees))) < 20
    assert AScans(np.uint8(20 + 150 * band)).course()[0] == pytest.approx(abs(degrees), abs=2)


def test_what_is_no_scan_is_named():
    letter = np.full((600, 420), 250, np.uint8)
    for row in range(40, 500, 24):
        cv2.putText(letter, f"{row**3} Dear colleague, both eyes were dilated", (20, row), 0, 0.45, (0,))
    assert quality_of(PHOTOGRAPH) == Quality("a colour photograph")
    for picture in (grey(PHOTOGRAPH), grey(PHOTOGRAPH)[48:-48, 48:-48], letter, letter * 0):
        assert quality_of(picture) == Quality("a picture with no retinal layers")


@pytest.mark.parametrize("shape", [(40, 33000), (33000, 300), (1, 500)])
def test_a_picture_too_long_to_be_judged_is_flawed(shape):
    assert quality_of(cv2.resize(SCANS[0], shape[::-1])).flaws == (quality.OBLONG,)


@pytest.mark.parametrize("steps", [(), STEPS[1:], STEPS])
def test_any_steps_give_the_same_judgement_and_the_pixels_of_prepare(steps):
    picture, spec = np.vstack([SCANS[0], np.full((10, 384), 128, np.uint8), SCANS[1]]), Input("oct", (32, 96), steps)
    pixels, judged = prepare_and_judge(picture, spec)
    assert np.array_equal(pixels, prepare(picture, spec))
    assert judged.flaws == (quality.SEVERAL,)
    assert judged.remarks == (("screenshot",) if "find-scan" in steps else ())


def test_a_model_of_photographs_judges_nothing():
    assert prepare_and_judge(PHOTOGRAPH, Input("fundus", (32, 32)))[1] == Quality()


def test_real_scans_are_scans_and_few_are_flawed(real_data):
    patterns = ("kermany/*/*", "oct-and-fundus/OCT/*/*", "neh/*/*", "octid/*/*", "kermany-train/original/*/*")
    judged = [quality_of(scan) for pattern in patterns for scan in read(real_data, pattern, 14)]
    assert not any(each.other_kind for each in judged)
    assert np.mean([bool(each.flaws) for each in judged]) < 0.05


def test_washed_out_diseased_scans_are_still_scans(real_data):
    assert not any(quality_of(scan // 3 + 110).other_kind for scan in read(real_data, "kermany/CNV/*", 5))


def test_closely_cropped_scans_of_gross_disease_are_still_scans(real_data):
    scans = read(real_data, "kermany-train/prepared/CNV/*", 4)
    scans += [read_image(ImageRef(path)) for path in real_data.glob("neh/DME/DME_30?.jpeg")]
    assert not any(quality_of(scan).other_kind for scan in scans if scan.any())


def test_real_photographs_are_no_scans(real_data):
    photographs = read(real_data, "oct-and-fundus/EYE FUNDUS/*/*", 20)
    assert all(quality_of(each).other_kind and quality_of(grey(each)).other_kind for each in photographs)


def test_only_the_localizer_of_a_healthy_export_is_faulted(real_data):
    paths = list(real_data.glob("devices/heidelberg-xml/healthy*/*.tif"))
    if not paths:
        pytest.skip("no Heidelberg export")
    judged = {path.name: quality_of(read_image(ImageRef(path))) for path in paths}
    assert judged.pop("617ED7D0.tif").other_kind
    assert set(judged.values()) == {Quality()}


def test_each_flaw_is_named_on_real_scans(real_data):
    scans = [grey(scan) for scan in read(real_data, "kermany/*/*", 64)]
    shares = [share_named(flaw, scans) for flaw in poor.FLAWS]
    assert min(shares) > 0.6 and np.mean(shares) > 0.9
