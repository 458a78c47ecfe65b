import configparser
import struct

import numpy as np
import pytest
from device_files import CODES, FRAMES, heidelberg_e2e, heidelberg_vol, overwrite, pixels, topcon
from helpers import PROJECT

from octkeras.data.formats.images import Unreadable, read_image
from octkeras.data.readers.discovery import find_images

WRITERS = {"a.vol": heidelberg_vol, "a.fds": topcon, "a.fda": topcon, "a.e2e": heidelberg_e2e}


@pytest.mark.parametrize("name", ["a.vol", "a.fds", "a.fda"])
def test_slices_patient_and_eye(tmp_path, name):
    WRITERS[name](tmp_path / name)
    cases, omitted = find_images([tmp_path])
    assert not omitted
    assert [(case.patient, case.eye, case.volume) for case in cases] == [("007", "OS", name)] * 3
    np.testing.assert_array_equal(pixels(cases), FRAMES)


@pytest.mark.parametrize("wrapper", [b"", b"E2EMultipleVolumeFile".ljust(64, b"\0")])
def test_each_series_of_an_e2e_file_has_its_own_patient_and_eye(tmp_path, wrapper):
    heidelberg_e2e(tmp_path / "a.E2E", wrapper=wrapper)
    cases, omitted = find_images([tmp_path])
    assert not omitted and len(cases) == 6
    assert [(case.patient, case.eye) for case in cases[::2]] == [("P1", "OD"), ("P1", "OS"), ("P2", "OS")]
    assert len({case.volume for case in cases}) == 3


def test_an_e2e_file_gives_the_pixels_of_the_same_scan_as_vol(tmp_path):
    """The reference is IEEE's 32-bit float, whose exponent counts from 127 where Heidelberg's counts from 63."""
    reflectance = (np.exp(FRAMES / 255 * 8.285 - 8.3) - 2.44e-4).astype(np.float32)
    codes = (reflectance.view(np.uint32) >> 13) - (64 << 10)
    codes[:, 0] = 0xFFFF  # an empty region
    heidelberg_e2e(tmp_path / "a.e2e", codes)
    found = pixels(find_images([tmp_path])[0][:3])
    np.testing.assert_array_equal(found[:, 1:], FRAMES[:, 1:])
    assert not found[:, 0].any()


def outcome(folder):
    """How many slices are read, and whether anything is reported."""
    cases, omitted = find_images([folder])
    try:
        return len([read_image(case.images["oct"]) for case in cases]), bool(omitted)
    except Unreadable:
        return 0, True


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_at_any_place_is_reported(tmp_path, name):
    WRITERS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for size in range(0, len(whole), 23):
        (tmp_path / name).write_bytes(whole[:size])
        assert find_images([tmp_path])[1], size


@pytest.mark.parametrize("name", ["a.fds", "a.fda", "a.e2e"])
@pytest.mark.parametrize("damage", [b"\xff\xff\xff\x7f", b"\x01\0\0\0", bytes(4)])
def test_damage_loses_no_slice_unseen(tmp_path, name, damage):
    WRITERS[name](tmp_path / name)
    whole, (slices, _) = (tmp_path / name).read_bytes(), outcome(tmp_path)
    for offset in range(0, min(len(whole), 1400), 12):
        (tmp_path / name).write_bytes(whole[:offset] + damage + whole[offset + 4 :])
        found, reported = outcome(tmp_path)
        assert found == slices or reported, offset


@pytest.mark.parametrize(("offset", "value"), [(76, 2**31), (132, 88), (124, 2**32 - 1)], ids=["lost", "loop", "huge"])
def test_an_e2e_file_with_a_broken_directory_is_read_and_reported(tmp_path, offset, value):
    heidelberg_e2e(tmp_path / "a.e2e")
    overwrite(tmp_path / "a.e2e", offset, struct.pack("<I", value))
    cases, [omission] = find_images([tmp_path])
    assert len(cases) == 3 * len(CODES) and "may have held more" in omission.detail


@pytest.mark.parametrize(
    ("name", "shape", "patient", "eye", "brightness"),
    [  # brightness as eyepy and oct-converter give it, with the mantissa of the .e2e in the right order
        ("valid.vol", (496, 768), None, "OD", 42.94),
        ("other.vol", (496, 768), "01234", "OD", 32.42),
        ("e2e_minimized.E2E", (496, 512), None, "OS", 14.61),
        ("fda_minimized.fda", (650, 512), "1", "OS", 27.03),
    ],
)
def test_real_exports(real_data, name, shape, patient, eye, brightness):
    [case], _ = find_images([real_data / "devices" / name])
    scan = read_image(case.images["oct"])
    assert (scan.shape, case.patient, case.eye) == (shape, patient, eye)
    assert scan.mean() == pytest.approx(brightness, abs=0.01)


def test_the_devices_extra_brings_no_second_opencv_and_is_tested():
    root = PROJECT
    setup = configparser.ConfigParser()
    setup.read(root / "setup.cfg")
    assert setup["options.extras_require"]["devices"].split() == ["pydicom>=3"]
    assert "[test,devices," in (root / "Makefile").read_text()
