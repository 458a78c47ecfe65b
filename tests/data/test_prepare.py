import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from octkeras.data.phantoms.drawing import draw_scan, random_eye
from octkeras.data.prepare import Input, onto_picture, prepare, prepare_and_judge
from octkeras.data.prepare.retina import fill_mask, find_retina
from octkeras.data.prepare.statistics import median, percentiles

SPEC = Input("oct", (128, 384), ("remove-fill", "flatten", "crop", "normalize"))
COLUMNS = np.arange(512)


def scan(bump=0.0, width=40, tilt=0.15, gain=1.0, floor=15):
    """A curved retina 70 rows thick, whose epithelium has a bump."""
    base = 250 + tilt * (COLUMNS - 256) - 4e-4 * (COLUMNS - 256) ** 2
    depth = np.arange(496)[:, None] - base + bump * np.exp(-(((COLUMNS - 300) / width) ** 2))
    tissue = 80 * ((depth > -70) & (depth < 0)) + 200 * np.exp(-((depth / 3) ** 2))
    noise = np.random.default_rng(0).normal(0, 4, tissue.shape)
    return np.clip(floor + gain * tissue + noise, 0, 230).astype(np.uint8), base


def epithelium(picture):
    return cv2.blur(prepare(picture, SPEC)[..., 0], (5, 3)).argmax(axis=0)


def test_the_retina_comes_out_flat():
    picture, base = scan()
    assert np.abs(find_retina(picture).base - base).max() < 3
    assert np.ptp(epithelium(picture)) <= 4


@pytest.mark.parametrize(("bump", "width"), [(12, 10), (60, 60)], ids=["druse", "detachment"])
def test_a_lesion_keeps_its_height(bump, width):
    picture, base = scan(bump, width)
    assert np.abs(find_retina(picture).base - base).max() < 5
    assert np.ptp(epithelium(picture)) > 0.6 * bump


def test_fill_borders_tilt_and_gain_make_little_difference():
    other, _ = scan(tilt=-0.1, gain=0.6, floor=40)
    other[np.arange(496)[:, None] < 60 - COLUMNS / 5] = 255
    other = np.pad(other, ((0, 0), (30, 30)), constant_values=255)
    assert np.abs(prepare(other, SPEC).astype(float) - prepare(scan()[0], SPEC)).mean() < 12


def test_a_saturated_layer_is_no_fill():
    picture, _ = scan()
    picture[picture > 180] = 255
    assert not fill_mask(picture).any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 9), (40, 64), (50, 131)])
def test_fill_is_the_white_that_reaches_the_top_or_the_bottom(shape):
    rng = np.random.default_rng(0)
    for share in (0, 0.02, 0.3, 1):
        white = (rng.random(shape) < share) & (rng.random(shape[1]) < 0.2 + share)
        bridged = ndimage.maximum_filter1d(white, 5, axis=0)
        reaching = np.cumprod(bridged, axis=0) | np.cumprod(bridged[::-1], axis=0)[::-1]
        expected = ndimage.maximum_filter(reaching & white, 7)
        assert np.array_equal(fill_mask(np.where(white, 235, 234).astype(np.uint8)), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.float64])
def test_percentiles_are_numpys_to_the_last_bit(dtype):
    percents = (0, 3, 25, 50, 70, 99.5, 100)
    for shape in (1, 2, 7, 1000, (37, 91)):
        values = np.random.default_rng(0).uniform(0, 256, shape).astype(dtype)[::-1]
        assert percentiles(values, *percents) == list(np.percentile(values, percents))
        assert dtype == np.uint8 or median(values) == np.median(values)


@pytest.mark.parametrize("shape", [(1, 1), (28, 28), (3, 900), (900, 3), (200, 300, 3)])
@pytest.mark.parametrize("kind", ["black", "white", "noise"])
def test_a_picture_with_no_retina_is_still_prepared(shape, kind):
    picture = np.random.default_rng(0).integers(*{"black": (0, 1), "white": (255, 256), "noise": (0, 256)}[kind], shape)
    pixels = prepare(picture.astype(np.uint8), SPEC)
    assert pixels.shape == SPEC.shape and pixels.dtype == np.uint8
    assert onto_picture(np.ones((4, 12), np.float32), picture.astype(np.uint8), SPEC).shape == shape[:2]


def test_a_photograph_is_only_resized():
    picture = np.random.default_rng(0).integers(0, 256, (128, 384, 3), np.uint8)
    assert np.array_equal(prepare(picture, Input("fundus", SPEC.size, SPEC.steps)), picture)


def test_a_map_goes_back_to_where_its_pixels_came_from():
    picture, _ = scan()
    picture[240:250, 400:410] = 0
    pixels = prepare(picture, SPEC)[..., 0]
    hole = (cv2.dilate(pixels, np.ones((5, 5), np.uint8)) == 0) & (np.arange(128)[:, None] % 85 > 48)
    hole[85:] = False
    rows, columns = np.nonzero(onto_picture(hole.astype(np.float32), picture, SPEC) > 0.5)
    assert (rows.mean(), columns.mean()) == pytest.approx((244.5, 404.5), abs=2)


def test_the_retina_is_found_in_real_scans(real_data):
    paths = sorted(real_data.glob("kermany/*/*.jpeg"))[::20] + sorted(real_data.glob("oct-and-fundus/OCT/*/*"))[::30]
    pictures = [np.asarray(Image.open(path).convert("L")) for path in paths]
    assert np.mean([find_retina(np.where(fill_mask(p), np.uint8(10), p)) is not None for p in pictures]) > 0.97


@pytest.mark.parametrize("shape", [(1, 1), (1, 33000), (33000, 1), (40, 33000, 3), (33000, 40), (3_000_000, 1)])
@pytest.mark.parametrize("steps", [(), ("find-scan", "remove-fill", "flatten", "crop", "normalize")])
def test_a_picture_of_any_shape_is_prepared(shape, steps):
    picture, spec = np.random.default_rng(0).integers(0, 200, shape, np.uint8), Input("oct", (128, 384), steps)
    assert prepare_and_judge(picture, spec)[0].shape == spec.shape
    assert onto_picture(np.ones((4, 12), np.float32), picture, spec).shape == shape[:2]


@pytest.mark.parametrize("size", [(33000, 256), (384, 33000)])
def test_a_scan_stretched_past_opencvs_limit_gives_the_pixels_of_the_plain_scan(size):
    scan, spec = draw_scan(random_eye(["CNV"], [3]))[0], Input("oct", (32, 96), ("flatten", "crop"))
    assert np.corrcoef(prepare(cv2.resize(scan, size), spec).ravel(), prepare(scan, spec).ravel())[0, 1] > 0.97
