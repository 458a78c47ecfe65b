import shutil
from dataclasses import replace

import numpy as np
import pytest
from device_files import dicom, pixels, topcon
from PIL import Image
from reader_files import noise, pages

from octkeras.data.dataset import Case, ImageRef
from octkeras.data.formats import images
from octkeras.data.formats.images import digest, read_image
from octkeras.data.formats.slices import join_slices
from octkeras.data.pixel_cache import PixelCache
from octkeras.data.prepare import Input
from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.read import read_dataset
from octkeras.recipe import Augmentation

SCAN = noise()
SCAN[0, :2] = 0, 255


def volume(peaks=(1001, 3001, 12001)):
    """Each slice starts with the raw value 1,000, and has a peak of its own."""
    values = np.stack([noise(n).astype(np.uint16) for n in range(len(peaks))])
    values[:, 0, 0], values[:, 0, 1] = 1000, peaks
    return values


def as_files(folder, values, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for n, scan in enumerate(values):
        Image.fromarray(scan).save(folder / f"slice_{n}{suffix}")


def as_series(folder, values):
    for name, scan in zip("abc", values, strict=False):
        dicom(folder / name / "image.dcm", scan, 16, SeriesInstanceUID="1.2")


FORMS = {
    "dicom": lambda folder, values: dicom(folder / "a.dcm", values, 16),
    "tiff": lambda folder, values: pages(folder / "a.tif", values),
    "float tiff": lambda folder, values: pages(folder / "a.tif", values.astype(np.float32) / 7),
    "fds": lambda folder, values: topcon(folder / "a.fds", values),
    "series": as_series,
    "png files": as_files,
    "tiff files": lambda folder, values: as_files(folder, values, ".tif"),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_raw_value_is_one_grey_level_in_a_volume(tmp_path, form):
    FORMS[form](tmp_path, volume())
    found = pixels(find_images([tmp_path])[0])
    assert found[:, 0, 0].tolist() == [21] * 3
    assert found[:, 0, 1].tolist() == [21, 64, 255]


def test_signed_values_share_one_scale(tmp_path):
    dicom(tmp_path / "a.dcm", volume().astype(np.int16) - 500, 16)
    assert pixels(find_images([tmp_path])[0])[:, 0, 0].tolist() == [21] * 3


def test_an_array_is_scaled_as_a_whole_and_its_digests_know(tmp_path):
    digests = set()
    for peak, grey in ((12001, 21), (6001, 42)):
        np.savez(tmp_path / "a.npz", train_images=volume((1001, 3001, peak)), train_labels=[0, 1, 0])
        cases = read_dataset(tmp_path / "a.npz").cases
        assert pixels(cases)[:, 0, 0].tolist() == [grey] * 3
        digests.add(digest(cases[0].images["oct"]))
    assert len(digests) == 2


@pytest.mark.parametrize("write", [as_files, as_series])
def test_a_slice_s_digest_follows_its_volume_and_travels_with_it(tmp_path, write):
    digests = set()
    for peak in (12001, 8001):
        write(tmp_path / "scans", volume((1001, 3001, peak)))
        ref = find_images([tmp_path / "scans"])[0][0].images["oct"]
        moved = replace(ref, path=tmp_path / ref.path.name)
        shutil.copy(ref.path, moved.path)
        np.testing.assert_array_equal(read_image(moved), read_image(ref))
        digests |= {digest(ref), digest(moved)}
    assert len(digests) == 2


def test_a_named_volume_is_scaled_as_a_whole_whatever_its_files_are_called(tmp_path):
    cases = []
    for name, scan in zip("abc", volume(), strict=True):
        Image.fromarray(scan).save(tmp_path / f"{name}.png")
        cases.append(Case(name, {"oct": ImageRef(tmp_path / f"{name}.png")}))
    assert pixels(join_slices(cases, []))[:, 0, 1].tolist() == [250, 255, 255]  # three unrelated scans
    named = [replace(case, volume="v") for case in cases]
    assert pixels(join_slices(named, []))[:, 0, 0].tolist() == [21] * 3


def test_numbered_files_of_other_depths_or_sizes_keep_their_own_scale(tmp_path):
    percent = np.rint(SCAN / 2.55).astype(np.uint16)
    as_files(tmp_path, [percent, SCAN, SCAN.astype(np.uint16) * 257, noise(shape=(9, 9)).astype(np.uint16) * 99])
    for case in find_images([tmp_path])[0][:3]:
        np.testing.assert_allclose(read_image(case.images["oct"]), SCAN, atol=1)


@pytest.mark.parametrize("white", [100, 200, 1023, 2000, 4095, 10_000, 16_383, 60_000, 65_535])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".dcm"])
def test_any_range_in_16_bits_gives_the_8_bit_picture(tmp_path, suffix, white):
    values, path = np.rint(SCAN / 255 * white).astype(np.uint16), tmp_path / f"a{suffix}"
    if suffix == ".dcm":
        dicom(path, values, 16)
    else:
        Image.fromarray(values).save(path)
    np.testing.assert_allclose(read_image(ImageRef(path)), SCAN, atol=1)


def test_a_stated_depth_counts_only_if_the_values_use_it(tmp_path):
    for white, expected in ((100, 255), (3601, 3601 // 16)):
        dicom(tmp_path / "a.dcm", np.rint(SCAN / 255 * white).astype(np.uint16), 12)
        assert read_image(ImageRef(tmp_path / "a.dcm")).max() == expected


def test_values_on_an_offset(tmp_path):
    values = SCAN.astype(np.uint16) + 32_768
    Image.fromarray(values).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(ImageRef(tmp_path / "a.png")), values - 32_768)


def test_8_bit_pictures_are_never_scaled(tmp_path):
    as_files(tmp_path, [SCAN // 3, SCAN // 9])
    np.testing.assert_array_equal(pixels(find_images([tmp_path])[0]), [SCAN // 3, SCAN // 9])


def test_pixels_of_another_decoder_are_not_served(tmp_path, monkeypatch):
    as_files(tmp_path, [SCAN])
    [case], _ = find_images([tmp_path])
    arguments = Input("oct", (12, 16)), Augmentation(), {case.images["oct"]: digest(case.images["oct"])}
    with monkeypatch.context() as earlier:
        earlier.setattr(images, "VERSION", images.VERSION - 1)
        earlier.setattr(images, "read_image", lambda ref: noise(1))
        PixelCache(*arguments, tmp_path / "cache").view(case)
    np.testing.assert_array_equal(PixelCache(*arguments, tmp_path / "cache").view(case)[..., 0], SCAN)


def test_a_data_set_s_volumes_are_scaled_as_a_whole(tmp_path):
    as_files(tmp_path / "AMD/v1", volume())
    as_series(tmp_path / "DME", volume())
    assert pixels(read_dataset(tmp_path).cases)[:, 0, 0].tolist() == [21] * 6
