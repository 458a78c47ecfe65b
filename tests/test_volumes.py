import io
import random
import struct
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from reader_files import by_id, left_out, noise, pages, text, tree

from octkeras.data import volumes
from octkeras.data.discovery import find_images
from octkeras.data.images import Unreadable, digest, read_image
from octkeras.data.readers import read_dataset
from octkeras.errors import UserError

FRAMES = noise(shape=(3, 12, 16))


def pixels(cases):
    return np.stack([read_image(case.images["oct"]) for case in cases])


def dicom(path, values, bits=8, photometric="MONOCHROME2", **tags):
    pydicom = pytest.importorskip("pydicom")
    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.OphthalmicTomographyImageStorage
    data.update({"Modality": "OPT", **tags})
    data.set_pixel_data(values, photometric, bits)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return data


@pytest.mark.parametrize(
    ("values", "bits", "photometric"),
    [
        (FRAMES, 8, "MONOCHROME2"),
        (255 - FRAMES, 8, "MONOCHROME1"),
        (FRAMES.astype(np.uint16) * 16, 12, "MONOCHROME2"),
        (4095 - FRAMES.astype(np.uint16) * 16, 12, "MONOCHROME1"),
        (65535 - FRAMES.astype(np.uint16) * 257, 16, "MONOCHROME1"),
        (np.stack([FRAMES] * 3, -1), 8, "RGB"),
    ],
)
def test_dicom_frames_patient_and_eye(tmp_path, values, bits, photometric):
    dicom(tmp_path / "IM0001", values, bits, photometric, PatientID="007", ImageLaterality="L")
    cases, _ = find_images([tmp_path])
    assert [(case.id, case.patient, case.eye, case.volume) for case in cases] == [
        (f"IM0001#{n}", "007", "OS", "IM0001") for n in range(3)
    ]
    np.testing.assert_array_equal(pixels(cases), FRAMES)


@pytest.mark.parametrize("syntax", ["RLELossless", "DeflatedExplicitVRLittleEndian", "ImplicitVRLittleEndian"])
def test_dicom_transfer_syntaxes(tmp_path, syntax):
    data, uid = dicom(tmp_path / "a.dcm", FRAMES), getattr(pytest.importorskip("pydicom").uid, syntax)
    if uid.is_compressed:
        data.compress(uid)
    data.file_meta.TransferSyntaxUID = uid
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    np.testing.assert_array_equal(pixels(find_images([tmp_path])[0]), FRAMES)


def test_dicom_in_class_folders(tmp_path):
    dicom(tmp_path / "AMD/a.dcm", FRAMES[0], PatientID="p1", Laterality="R")
    dicom(tmp_path / "AMD/localizer.dcm", FRAMES[0], Modality="OP")
    dicom(tmp_path / "DME/b.dcm", FRAMES[:2], PatientID="Anonymous")
    dataset = read_dataset(tmp_path)
    assert by_id(dataset, "patient") == {"AMD/a.dcm": "p1", "DME/b.dcm#0": None, "DME/b.dcm#1": None}
    assert left_out(dataset) == {("AMD/localizer.dcm", "not-oct")}


def test_a_cut_dicom_loses_only_its_last_frame(tmp_path):
    dicom(tmp_path / "a.dcm", FRAMES)
    (tmp_path / "a.dcm").write_bytes((tmp_path / "a.dcm").read_bytes()[:-50])
    cases, _ = find_images([tmp_path])
    np.testing.assert_array_equal(pixels(cases[:2]), FRAMES[:2])
    with pytest.raises(Unreadable):
        pixels(cases[2:])


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.dcm", "pydicom", "dicom"), ("a.fda", "oct_converter.readers.fda", "devices")]
)
def test_a_missing_extra_is_named_and_does_not_count_as_a_bad_file(tmp_path, monkeypatch, name, module, extra):
    (tmp_path / name).write_bytes(bytes(128) + b"DICM")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"octkeras\[{extra}\]"):
        find_images([tmp_path])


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
    monkeypatch.setattr(volumes, "MAX_SLICES", 2)
    pages(tmp_path / "a.tif", FRAMES)
    cases, [omission] = find_images([tmp_path])
    assert not cases and "limit of 2" in omission.detail


def heidelberg_vol(path):
    pytest.importorskip("eyepy")
    raw = (np.exp(FRAMES / 255 * 8.285 - 8.3) - 2.44e-4).astype("<f4")
    header = struct.pack("<12s3I24x2I28x4s12xI36x24s", b"HSF-OCT-103", 16, 3, 12, 16, 12, b"OS", 512, b"007")
    scans = (struct.pack("<12sI32xI", b"HSF-BS-103", 512, 1).ljust(512, b"\0") + frame.tobytes() for frame in raw)
    path.write_bytes(header.ljust(2048, b"\0") + noise().tobytes() + b"".join(scans))


def topcon(path):
    pytest.importorskip("oct_converter.readers")
    chunks = {
        b"@PATIENT_INFO_02": b"007".ljust(104, b"\0") + b"\1" + bytes(1000),
        b"@CAPTURE_INFO_02": b"\1" + bytes(105) + struct.pack("<6H", 2020, 1, 1, 0, 0, 0),
    }
    if path.suffix == ".fds":
        values = (FRAMES.astype("<u2") * 257).tobytes()
        chunks[b"@IMG_SCAN_03"] = struct.pack("<B4IBI", 2, 16, 12, 16, 3, 0, len(values)) + values
    else:
        chunks[b"@IMG_JPEG"] = struct.pack("<B6I", 2, 0, 0, 16, 12, 3, 0)
        for frame in FRAMES:
            Image.fromarray(frame).save(encoded := io.BytesIO(), "JPEG2000")
            chunks[b"@IMG_JPEG"] += struct.pack("<i", encoded.tell()) + encoded.getvalue()
    body = b"".join(bytes([len(name)]) + name + struct.pack("<I", len(data)) + data for name, data in chunks.items())
    path.write_bytes(b"FOCTFDA" + struct.pack("<2I", 2, 1000) + body + b"\0")


def heidelberg_e2e(path):
    """Two volumes, one for each eye. A value is a float with 6 bits of exponent, and 0xFFFF marks an empty region."""
    pytest.importorskip("oct_converter.readers")
    pytest.importorskip("eyepy")
    chunks = [(0, -1, 9, bytes(101) + b"M" + b"007".ljust(25, b"\0"))]
    for series, eye in ((1, b"R"), (2, b"L")):
        chunks.append((series, -1, 3, bytes(4) + eye + bytes(91)))
        for n in range(2):
            values = np.full((12, 16), (60 + n) << 10, "<u2")
            values[0] = 0xFFFF
            chunks.append((series, 2 * n, 2**30, struct.pack("<5I", 0, 0, 0, 12, 16) + values.tobytes()))
    start = 36 + 52 + 52 + 44 * len(chunks)
    entries = body = b""
    for series, number, kind, data in chunks:
        entries += struct.pack("<7Ii2H2I", 0, start + len(body), len(data), 0, 1, 1, series, number, 0, 0, kind, 0)
        body += (
            struct.pack("<12s8Ii2H2I", b"MDbData", 0, 0, 0, len(data), 0, 1, 1, series, number, 1, 0, kind, 0) + data
        )
    directory = bytes(36) + struct.pack("<4I", len(chunks), 88, 0, 0)
    path.write_bytes(bytes(36) + directory * 2 + entries + body)


@pytest.mark.parametrize(("name", "write"), [("a.vol", heidelberg_vol), ("a.fds", topcon), ("a.fda", topcon)])
def test_device_exports(tmp_path, capsys, name, write):
    write(tmp_path / name)
    cases, omitted = find_images([tmp_path])
    assert not omitted
    assert [(case.patient, case.eye, case.volume) for case in cases] == [("007", "OS", name)] * 3
    np.testing.assert_array_equal(pixels(cases), FRAMES)
    assert capsys.readouterr().out == ""


def test_an_e2e_file_with_both_eyes(tmp_path):
    heidelberg_e2e(tmp_path / "a.E2E")
    cases, omitted = find_images([tmp_path])
    assert not omitted
    assert [(case.patient, case.eye) for case in cases] == [("007", "OD")] * 2 + [("007", "OS")] * 2
    assert len({case.volume for case in cases}) == 2
    expected = [round((np.log(value + 2.44e-4) + 8.3) / 8.285 * 255) for value in (1 / 8, 1 / 4)]
    assert pixels(cases)[:, 1, 0].tolist() == expected * 2
    assert not pixels(cases)[:, 0].any()


@pytest.mark.parametrize(("name", "write"), [("a.vol", heidelberg_vol), ("a.fds", topcon), ("a.e2e", heidelberg_e2e)])
def test_a_cut_export_is_reported(tmp_path, name, write):
    write(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    cases, omitted = find_images([tmp_path])
    assert not cases and [item.reason for item in omitted] == ["unreadable"]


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
    assert dataset.multilabel and dataset.targets(dataset.cases).tolist() == [[0, 0], [1, 0], [1, 1]]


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
    assert left_out(dataset) == {("b.tif#3", "missing"), ("b.tif#0", "unlisted"), ("b.tif#1", "unlisted")}
