import random
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from device_files import FRAMES, pixels
from PIL import Image
from reader_files import by_id, left_out, noise, pages, text, tree

from octkeras.data.formats import contents
from octkeras.data.formats.images import digest, read_image
from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (FRAMES, {}),
        (FRAMES, {"compression": "tiff_lzw"}),
        (FRAMES, {"big_tiff": True}),
        ((FRAMES.astype(np.uint16) * 256).astype(">u2"), {}),
    ],
)
def test_tiff_pages_in_any_order(tmp_path, values, options):
    first, *rest = map(Image.fromarray, values)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, **options)
    np.testing.assert_array_equal(pixels(find_images([tmp_path])[0][::-1]), FRAMES[::-1])


def test_too_many_slices_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MAX_SLICES", 2)
    pages(tmp_path / "a.tif", FRAMES)
    cases, [omission] = find_images([tmp_path])
    assert not cases and "limit of 2" in omission.detail


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_is_unpacked_once_under_shuffled_threads(tmp_path, monkeypatch, save, order):
    scans = noise(shape=(60, 8, 10))
    save(tmp_path / "a.npz", train_images=np.asarray(scans, order=order), train_labels=np.arange(60)[:, None] % 3)
    cases = list(read_dataset(tmp_path / "a.npz").cases)
    random.Random(0).shuffle(cases)
    opened, original = [], zipfile.ZipFile.open
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *given: opened.append(given[1]) or original(*given))
    refs = [case.images["oct"] for case in cases]
    with ThreadPoolExecutor(4) as pool:
        read, digests = list(pool.map(read_image, refs)), set(pool.map(digest, refs))
    np.testing.assert_array_equal(read, scans[[ref.frame for ref in refs]])
    assert [case.labels for case in cases] == [(str(ref.frame % 3),) for ref in refs]
    assert len(digests) == 60
    assert opened == ["train_images.npy"]


def test_octmnist_gets_its_class_names_and_split(tmp_path):
    arrays = {f"{split}_images": noise(shape=(4, 8, 8)) for split in ("train", "val", "test")}
    arrays |= {f"{split}_labels": np.arange(4)[:, None] for split in ("train", "val", "test")}
    np.savez(tmp_path / "octmnist_64.npz", **arrays)
    for source in (tmp_path, tmp_path / "octmnist_64.npz"):
        dataset = read_dataset(source)
        assert by_id(dataset, "labels")["val_images#2"] == ("DRUSEN",)
        assert by_id(dataset, "split")["val_images#2"] == "validation"
        assert dataset.source == source


def test_an_archive_with_findings(tmp_path):
    np.savez(tmp_path / "a.npz", test_images=FRAMES, test_labels=[[0, 0], [1, 0], [1, 1]])
    dataset = read_dataset(tmp_path / "a.npz")
    assert dataset.task.name == "findings" and dataset.targets(dataset.cases).tolist() == [[0, 0], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weights": FRAMES}, "not a MedMNIST archive"),
        ({"train_images": FRAMES}, "no train_labels"),
        ({"train_images": FRAMES, "train_labels": [0, 1]}, "for 3 images"),
        ({"train_images": FRAMES, "train_labels": np.array([{}, {}, {}])}, "objects"),
        ({"train_images": noise(shape=(1, 8, 8, 8)), "train_labels": [0]}, "shape"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path / "a.npz")


def test_a_row_names_a_volume_a_frame_or_a_folder(tmp_path):
    tree(tmp_path, "slices/1.png", "slices/2.png")
    pages(tmp_path / "a.tif", FRAMES[:2])
    pages(tmp_path / "b.tif", FRAMES)
    dataset = read_dataset(text(tmp_path / "t.csv", "image,label", "a.tif,x", "b.tif#2,y", "b.tif#3,y", "slices,z"))
    assert by_id(dataset, "volume") == {
        "a.tif#0": "a.tif",
        "a.tif#1": "a.tif",
        "b.tif#2": "b.tif",
        "slices/1.png": "slices",
        "slices/2.png": "slices",
    }
    assert left_out(dataset) == {("b.tif#3", "missing")} and dataset.unlisted == ["b.tif#0", "b.tif#1"]
