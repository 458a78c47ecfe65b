import sys

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import SimpleITK
from device_files import pixels
from PIL import Image
from reader_files import left_out, text, tree

from octkeras.data.formats import array_files
from octkeras.data.formats.images import digest
from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.provenance import how_it_was_read
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError

RANDOM = np.random.default_rng(0)


def volume(slices=5, height=72, width=96, seed=0):
    """A speckled, curved band on black, from 0 to 255."""
    z, y, x = np.ogrid[0 : 1 : slices * 1j, 0 : 1 : height * 1j, 0 : 1 : width * 1j]
    band = np.exp(-(((y - 0.45 - 0.1 * (x - 0.5) ** 2 - 0.05 * z) / 0.15) ** 2))
    values = (230 * band + 50) * np.random.default_rng(seed).uniform(0.6, 1, band.shape) - 35
    values[:, height // 2, width // 2] = 255
    return values.clip(0, 255).astype(np.uint8)


VOLUME = volume()
MASK = (VOLUME // 100).astype(np.float64)


def matlab_hdf5(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            file[name] = array.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save(path, frames):
    """As each format's users store slices x rows x columns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, frames)
    elif path.name.endswith("73.mat"):
        matlab_hdf5(path, {"images": frames.transpose(1, 2, 0)})
    elif path.suffix == ".mat":
        scipy.io.savemat(path, {"images": frames.transpose(1, 2, 0), "age": 70}, do_compression=True)
    elif ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(frames.T, np.eye(4)), path)
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(frames), str(path), useCompression=path.suffix == ".mha")
    return path


NAMES = ["a.npy", "a.mat", "a73.mat", "a.nii", "a.nii.gz", "a.mha", "a.mhd"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("stored", [VOLUME, VOLUME / 255, VOLUME * np.uint16(257)], ids=["8", "float", "16"])
def test_a_volume_gives_its_slices_and_its_mask_gives_none(tmp_path, name, stored):
    save(tmp_path / name, stored), save(tmp_path / f"reference_{name}", MASK)
    cases, omitted = find_images([tmp_path])
    assert [(case.id, case.volume, case.position) for case in cases] == [(f"{name}#{n}", name, n) for n in range(5)]
    np.testing.assert_array_equal(pixels(cases), VOLUME)
    assert [(item.image, "a mask" in item.detail) for item in omitted] == [(f"reference_{name}", True)]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
@pytest.mark.parametrize("slices", [3, 5])
def test_the_axes_may_come_in_any_order_and_that_is_said(tmp_path, order, slices):
    save(tmp_path / "CNV/a.npy", VOLUME[:slices].transpose(order))
    dataset = read_dataset(tmp_path)
    np.testing.assert_array_equal(pixels(dataset.cases), VOLUME[:slices])
    assert f"cut along axis {order.index(0)}" in "".join(how_it_was_read(dataset))


def test_a_cube_is_cut_by_custom_and_refused_where_that_is_unlikely(tmp_path):
    cube = volume(80, 72, 80)
    np.testing.assert_array_equal(pixels(find_images([save(tmp_path / "a.npy", cube)])[0]), cube)
    cases, [omission] = find_images([save(tmp_path / "b.npy", cube.transpose(1, 0, 2))])
    assert not cases and "more than one of these axes" in omission.detail


@pytest.mark.parametrize("shape", [lambda x: x, lambda x: x[None, ..., None], lambda x: np.stack([x] * 3, -1)])
def test_one_picture(tmp_path, shape):
    [case], _ = find_images([save(tmp_path / "a.npy", shape(VOLUME[0]))])
    assert case.id.endswith("a.npy") and (pixels([case]) == VOLUME[0]).all()


@pytest.mark.parametrize("write", [scipy.io.savemat, matlab_hdf5])
def test_the_scan_is_found_among_variables_or_its_rivals_are_named(tmp_path, write):
    images = VOLUME.transpose(1, 2, 0)
    fluid = np.where(images > 200, np.nan, MASK.transpose(1, 2, 0))
    write(
        tmp_path / "a.mat", {"fluid": fluid, "images": images * 1.0, "slo": VOLUME[0], "w": RANDOM.random((200, 200))}
    )
    write(tmp_path / "b.mat", {"raw": images, "denoised": images})
    cases, [omission] = find_images([tmp_path])
    np.testing.assert_array_equal(pixels(cases), VOLUME)
    assert "the variable 'images'" in str(cases[0].origins["volume"])
    assert omission.image == "b.mat" and "raw" in omission.detail and "denoised" in omission.detail


def test_a_blink_in_the_middle_does_not_cost_the_volume(tmp_path):
    save(tmp_path / "a.npy", VOLUME / 255 * np.array([1, 1, 0, 1, 1])[:, None, None])
    assert len(find_images([tmp_path])[0]) == 5


def test_a_field_of_a_matlab_struct(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"exam": {"eye": "OD", "scan": VOLUME.transpose(1, 2, 0)}})
    np.testing.assert_array_equal(pixels(find_images([tmp_path])[0]), VOLUME)


def test_arrays_that_are_no_scans_change_no_data_set(tmp_path):
    tree(tmp_path, "CNV/a.png", "DME/b.png")
    before = read_dataset(tmp_path).cases
    save(tmp_path / "features/train.npy", RANDOM.random((300, 256)) + RANDOM.random(256))
    save(tmp_path / "features/labels.npy", np.arange(300))
    save(tmp_path / "CNV/names.npy", np.array([{"a": 1}]))
    save(tmp_path / "CNV/a.npy", VOLUME[0])
    save(tmp_path / "CNV/fluid.npy", MASK)
    save(tmp_path / "CNV/thickness.npy", np.outer(np.hanning(200), np.hanning(300)))
    scipy.io.savemat(tmp_path / "DME/layers.mat", {"heights": RANDOM.random((8, 500)), "names": ["a"]})
    text(tmp_path / "other/material.mat", "%YAML"), text(tmp_path / "other/empty.npy")
    dataset = read_dataset(tmp_path)
    assert dataset.cases == before and "unreadable" not in {item.reason for item in dataset.omitted}
    table = text(tmp_path / "t.csv", "file,vector,label", "CNV/a.png,CNV/fluid.npy,x", "DME/b.png,features/train.npy,y")
    assert [case.id for case in read_dataset(table).cases] == ["CNV/a.png", "DME/b.png"]


@pytest.mark.parametrize("cells", [("a.npy", "b.nii.gz"), ("a", "b")])
def test_a_table_names_arrays(tmp_path, cells):
    save(tmp_path / "a.npy", VOLUME), save(tmp_path / "b.nii.gz", VOLUME)
    dataset = read_dataset(text(tmp_path / "t.csv", "file,label", f"{cells[0]},CNV", f"{cells[1]},DME"))
    assert len(dataset.cases) == 10 and not dataset.omitted


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_file_is_left_out_by_name(tmp_path, name):
    tree(tmp_path, "CNV/b.png")
    path = save(tmp_path / "CNV" / name, VOLUME)
    path = path.with_suffix(".raw") if path.suffix == ".mhd" else path
    path.write_bytes(path.read_bytes()[:9000])
    assert left_out(read_dataset(tmp_path)) == {(f"CNV/{name}", "unreadable")}


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_volume_over_the_limit_is_refused(tmp_path, name, monkeypatch):
    monkeypatch.setattr(array_files, "MAX_BYTES", VOLUME.size - 1)
    assert "over the limit" in find_images([save(tmp_path / name, VOLUME)])[1][0].detail


def test_equal_metaimage_headers_are_not_equal_scans_and_reach_no_other_folder(tmp_path):
    first, second = (save(tmp_path / f"{seed}/oct.mhd", volume(seed=seed)) for seed in (0, 1))
    assert first.read_bytes() == second.read_bytes()
    assert len({digest(case.images["oct"]) for case in find_images([tmp_path])[0]}) == 10
    second.write_text(first.read_text().replace("oct.raw", "../0/oct.raw"))
    assert "not in one file beside it" in find_images([second])[1][0].detail


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    save(tmp_path / "a.mha", VOLUME), save(tmp_path / "a.nii", VOLUME)
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    assert "pip install nibabel" in find_images([tmp_path / "a.nii"])[1][0].detail
    with pytest.raises(UserError, match=r"octkeras\[metaimage\]"):
        find_images([tmp_path])


def test_real_scans_as_floats(real_data, tmp_path):
    paths = [path for name in ("kermany", "neh", "octid") for path in sorted(real_data.glob(f"{name}/*/*"))[::60]]
    scans = [np.asarray(Image.open(path).convert("L")) for path in paths]
    for number, scan in enumerate(scans):
        save(tmp_path / f"{number:02}.npy", scan / np.float32(255))
    assert [pixels([case]).shape[1:] for case in find_images([tmp_path])[0]] == [scan.shape for scan in scans]
