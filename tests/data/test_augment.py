import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from octkeras.data.augment.transforms import augmented
from octkeras.recipe import Augmentation

GEOMETRY = {"flip": True, "flip_vertical": True, "rotation": 15, "shear": 10}
GEOMETRY |= {"shift": 0.1, "zoom": 0.15, "axial_scale": 0.15}
EVERYTHING = GEOMETRY | dict.fromkeys(["brightness", "contrast", "sharpness", "colour", "speckle"], 0.3)
SEEDS = [[n] for n in range(60)]


def noise(shape=(40, 56, 3)):
    return np.random.default_rng(0).integers(40, 180, shape, np.uint8)


def moved(points, settings, seed, size=(96, 96)):
    """Where three points go, as (x, y) from the centre in fractions of the side. Each is a blob in one channel."""
    y, x = np.meshgrid(*[(np.arange(side) + 0.5) / side - 0.5 for side in size], indexing="ij")
    blobs = np.dstack([255 * np.exp(-((x - px) ** 2 + (y - py) ** 2) / 0.03**2) for px, py in points])
    result = augmented(blobs.astype(np.uint8), settings, seed)
    return np.array([[np.average(axis, weights=result[..., c]) for axis in (x, y)] for c in range(3)])


def motion(settings, seed, size=(96, 96)):
    origin, right, down = moved([(0, 0), (0.2, 0), (0, 0.2)], settings, seed, size)
    return np.column_stack([(right - origin) / 0.2, (down - origin) / 0.2, origin])


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]), st.integers(0, 2**63))
def test_any_picture_keeps_its_form_and_the_input_is_untouched(height, width, channels, seed):
    pixels = noise((height, width, channels))[:, ::-1]
    pixels.flags.writeable = False
    result = augmented(pixels, Augmentation(**EVERYTHING), [seed, 1])
    assert (result.shape, result.dtype, result.flags.c_contiguous) == (pixels.shape, np.uint8, True)
    assert np.array_equal(result, augmented(pixels, Augmentation(**EVERYTHING), [seed, 1]))
    assert np.array_equal(augmented(pixels, Augmentation(), [seed]), pixels)


@pytest.mark.parametrize(
    "name", sorted(Augmentation.model_fields.keys() - {"views", "probability", "off_centre", "shadows", "noise"})
)
def test_each_setting_acts_as_often_as_its_probability(name):
    pixels, settings = noise((12, 16, 3)), Augmentation(**{name: EVERYTHING[name]}, probability=0.2)
    expected, draws = (0.5, 1000) if "flip" in name else (0.2, 200)
    rate = np.mean([not np.array_equal(augmented(pixels, settings, [n]), pixels) for n in range(draws)])
    assert rate == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("flip", [False, True])
def test_mirror_forces_the_flip_and_nothing_else(flip):
    pixels, settings = noise(), Augmentation(flip=flip, brightness=0.3)
    for seed in SEEDS[:8]:
        plain = augmented(pixels, Augmentation(brightness=0.3), seed)
        assert np.array_equal(augmented(pixels, settings, seed, mirror=False), plain)
        assert np.array_equal(augmented(pixels, settings, seed, mirror=True), plain[:, ::-1])


def test_one_seed_moves_every_size_alike():
    settings = Augmentation(**GEOMETRY)
    for seed in SEEDS[:8]:
        for size in (224, 224), (80, 160):
            assert motion(settings, seed, size) == pytest.approx(motion(settings, seed), abs=0.01)


@pytest.mark.parametrize(
    ("name", "amount_of", "expected"),
    [
        ("rotation", lambda m: np.degrees(np.arcsin(m[0, 1])), lambda a, _: cv2.getRotationMatrix2D((0, 0), a, 1)),
        ("shear", lambda m: np.degrees(np.arctan(m[0, 1])), lambda a, _: [[1, np.tan(np.radians(a)), 0], [0, 1, 0]]),
        ("shift", lambda m: m[0, 2], lambda a, m: [[1, 0, a], [0, 1, m[1, 2]]]),
        ("shift", lambda m: m[1, 2], lambda a, m: [[1, 0, m[0, 2]], [0, 1, a]]),
        ("zoom", lambda m: m[0, 0] - 1, lambda a, _: [[1 + a, 0, 0], [0, 1 + a, 0]]),
        ("axial_scale", lambda m: m[1, 1] - 1, lambda a, _: [[1, 0, 0], [0, 1 + a, 0]]),
    ],
)
def test_geometry_has_its_stated_kind_and_range(name, amount_of, expected):
    motions = [motion(Augmentation(**{name: GEOMETRY[name]}), seed) for seed in SEEDS]
    amounts = [amount_of(matrix) for matrix in motions]
    assert [-min(amounts), max(amounts)] == pytest.approx([0.93 * GEOMETRY[name]] * 2, rel=0.1)
    for amount, matrix in zip(amounts, motions, strict=True):
        assert matrix == pytest.approx(np.array(expected(amount, matrix)), abs=0.01)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["brightness", "contrast", "sharpness", "colour"])
def test_enhancements_match_pillow(name, channels):
    pixels = noise((40, 56, channels))
    enhancer = getattr(ImageEnhance, name.replace("colour", "color").title())(Image.fromarray(pixels.squeeze()))
    plain = np.array(enhancer.enhance(0), float)
    detail = pixels.squeeze() - plain
    results = [augmented(pixels, Augmentation(**{name: 0.4}), seed).squeeze() for seed in SEEDS]
    if not detail.any():  # a grey picture has no colour to change
        assert all(np.array_equal(result, plain) for result in results)
        return
    factors = [np.sum((result - plain) * detail) / np.sum(detail**2) for result in results]
    assert [min(factors), max(factors)] == pytest.approx([0.63, 1.37], abs=0.04)
    for factor, result in zip(factors, results, strict=True):
        assert np.abs(np.array(enhancer.enhance(float(factor)), float) - result).max() <= 2


def test_speckle_multiplies_and_keeps_grey_grey():
    pixels = np.repeat(np.array([0, 50, 120], np.uint8), 60 * 60 * 3).reshape(180, 60, 3)
    deviations = []
    for seed in SEEDS:
        result = augmented(pixels, Augmentation(speckle=0.2), seed)
        black, dim, bright = np.split(result, 3)
        assert not black.any() and not np.ptp(result, axis=2).any()
        assert bright.mean() == pytest.approx(120, abs=2)
        assert dim.std() / 50 == pytest.approx(bright.std() / 120, abs=0.015)
        deviations.append(bright.std() / 120)
    assert min(deviations) < 0.03 and 0.18 < max(deviations) < 0.21
