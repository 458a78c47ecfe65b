import io
import sys

import numpy as np
import pydicom
import pytest
from device_files import FRAMES, STORAGE, dicom, pixels
from PIL import Image
from reader_files import by_id, left_out, noise

from octkeras.data.formats import dicom as dicom_format
from octkeras.data.formats.images import Unreadable, read_image
from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError

COLOUR = noise(shape=(12, 16, 3))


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
    data, uid = dicom(tmp_path / "a.dcm", FRAMES), getattr(pydicom.uid, syntax)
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


def test_a_missing_extra_is_named_and_does_not_count_as_a_bad_file(tmp_path, monkeypatch):
    (tmp_path / "a.dcm").write_bytes(bytes(128) + b"DICM")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UserError, match=r"octkeras\[dicom\]"):
        find_images([tmp_path])


@pytest.mark.parametrize(
    ("tags", "said"),
    [
        ({"SOPClassUID": STORAGE + "77.1.5.7"}, "en face"),
        ({"Modality": "OPTENF"}, "en face"),
        ({"ImageType": ["DERIVED", "PRIMARY", "EN_FACE"]}, "en face"),
        ({"SOPClassUID": STORAGE + "77.1.5.8"}, "flow"),
        ({"Modality": "OPTBSV"}, "flow"),
        ({"SOPClassUID": STORAGE + "81.1"}, "map"),
        ({"Modality": "OPM"}, "map"),
        ({"ImageType": ["DERIVED", "PRIMARY", "RETINAL_THICK"]}, "map"),
        ({"SOPClassUID": STORAGE + "66.4"}, "segmentation"),
        ({"SOPClassUID": STORAGE + "77.1.5.1"}, "photograph"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "photograph"),
        ({"SOPClassUID": STORAGE + "7", "Modality": "OT"}, "screenshot"),
        ({"SOPClassUID": STORAGE + "7", "BurnedInAnnotation": "YES"}, "screenshot"),
        ({"SOPClassUID": STORAGE + "7", "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screenshot"),
        ({"SOPClassUID": STORAGE + "7", "values": COLOUR, "photometric": "RGB"}, "screenshot"),
        ({"SOPClassUID": STORAGE + "6.1", "Modality": "US"}, "modality US"),
        ({"SOPClassUID": STORAGE + "30"}, "SOP class"),
    ],
)
def test_what_is_no_b_scan_is_left_out_with_the_reason(tmp_path, tags, said):
    dicom(tmp_path / "a.dcm", **{"values": FRAMES[0], **tags})
    cases, [omission] = find_images([tmp_path])
    assert not cases and (omission.image, omission.reason) == ("a.dcm", "not-oct")
    assert said in omission.detail


def test_a_report_without_pixels_is_not_called_damaged(tmp_path):
    data = dicom(tmp_path / "a.dcm", FRAMES[0], SOPClassUID=STORAGE + "104.1", Modality="DOC")
    del data.PixelData, data.Rows
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    _, [omission] = find_images([tmp_path])
    assert omission.reason == "not-oct" and "report" in omission.detail


@pytest.mark.parametrize(("modality", "code", "storage"), [("oct", "OPT", "77.1.5.4"), ("fundus", "OP", "77.1.5.1")])
def test_secondary_captures_count_only_where_the_device_gave_nothing_else(tmp_path, modality, code, storage):
    dicom(tmp_path / "converted.dcm", FRAMES[0], SOPClassUID=STORAGE + "7", Modality=code)
    assert [case.id for case in find_images([tmp_path], modality)[0]] == ["converted.dcm"]
    dicom(tmp_path / "own.dcm", FRAMES[1], SOPClassUID=STORAGE + storage, Modality=code)
    [case], [omission] = find_images([tmp_path], modality)
    assert (case.id, omission.image, omission.reason) == ("own.dcm", "converted.dcm", f"not-{modality}")


def test_a_fundus_model_gets_photographs_only(tmp_path):
    dicom(tmp_path / "photo.dcm", COLOUR, photometric="RGB", SOPClassUID=STORAGE + "77.1.5.1", Modality="OP")
    dicom(tmp_path / "map.dcm", COLOUR, photometric="RGB", SOPClassUID=STORAGE + "81.1", Modality="OPM")
    dicom(tmp_path / "scan.dcm", FRAMES)
    [case], omitted = find_images([tmp_path], "fundus")
    np.testing.assert_array_equal(read_image(case.images["fundus"]), COLOUR)
    assert {(item.image, item.reason) for item in omitted} == {("map.dcm", "not-fundus"), ("scan.dcm", "not-fundus")}


def test_slices_in_files_of_their_own_are_one_volume(tmp_path):
    for n, (label, uid) in enumerate([("AMD", "1.2"), ("AMD", "1.2"), ("DME", "1.2"), ("DME", "1.3")]):
        dicom(tmp_path / label / f"{n}.dcm", noise(n), SeriesInstanceUID=uid)
    assert list(by_id(read_dataset(tmp_path), "volume").values()) == ["1.2", "1.2", "1.2", "1.3"]


def test_one_uid_for_all_patients_does_not_make_them_one_volume(tmp_path):
    for patient in "ab":
        dicom(tmp_path / f"{patient}.dcm", FRAMES[0], SeriesInstanceUID="1.2", PatientID=patient)
    assert [case.volume for case in find_images([tmp_path])[0]] == ["a/1.2", "b/1.2"]


def test_a_series_in_several_multi_frame_files_is_one_volume(tmp_path):
    for name, uid in (("a", "1.2"), ("b", "1.2"), ("c", "1.3")):
        dicom(tmp_path / f"{name}.dcm", FRAMES[:2], SeriesInstanceUID=uid)
    assert [case.volume for case in find_images([tmp_path])[0]] == ["1.2"] * 4 + ["c.dcm"] * 2


@pytest.mark.filterwarnings("error")
def test_padding_with_nul_and_junk_is_ignored(tmp_path):
    for junk in (b"x7", b"\\\xfe"):
        data = dicom(tmp_path / "a.dcm", FRAMES)
        texts = {"PatientID": b"P01", "ImageLaterality": b"R", "Modality": b"OPT", "NumberOfFrames": b"3"}
        for keyword, text in texts.items():
            tag, value = pydicom.tag.Tag(keyword), text + b"\0" + junk
            data[tag] = pydicom.dataelem.RawDataElement(tag, None, len(value), value, 0, True, True)
        data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        data.set_original_encoding(True, True, data._character_set)  # so that raw values are written as they are
        data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
        cases, _ = find_images([tmp_path])
        assert {(case.patient, case.eye) for case in cases} == {("P01", "OD")}
        np.testing.assert_array_equal(pixels(cases), FRAMES)


def jpeg_2000(path, change=bytes, **tags):
    scan = noise(shape=(64, 64))
    Image.fromarray(scan).save(encoded := io.BytesIO(), "JPEG2000")
    data = dicom(path, scan, **tags)
    data.PixelData = pydicom.encaps.encapsulate([change(encoded.getvalue())])
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEG2000Lossless
    data.save_as(path, enforce_file_format=True)
    return scan


def scrambled(content):
    middle = len(content) * 3 // 5
    moved = np.frombuffer(content[253 : middle + 253] + content[:253] + content[middle + 253 :], np.uint8).copy()
    moved[::7] ^= 0x5A
    return moved.tobytes()


@pytest.mark.parametrize("maker", ["Carl Zeiss Meditec", ""])
def test_a_scrambled_cirrus_file_gets_its_true_cause(tmp_path, maker):
    jpeg_2000(tmp_path / "a.dcm", scrambled, Manufacturer=maker)
    cases, [omission] = find_images([tmp_path])
    assert not cases and "scrambled, as Zeiss Cirrus" in omission.detail
    assert "as pictures" in omission.detail and "again" not in omission.detail


def test_a_zeiss_file_that_is_not_scrambled_is_read(tmp_path):
    scan = jpeg_2000(tmp_path / "a.dcm", Manufacturer="Carl Zeiss Meditec")
    np.testing.assert_array_equal(pixels(find_images([tmp_path])[0])[0], scan)


def test_a_cirrus_file_with_private_pixels_gets_its_true_cause(tmp_path):
    data = dicom(tmp_path / "a.dcm", FRAMES[0], SOPClassUID=STORAGE + "66", Manufacturer="Carl Zeiss Meditec")
    del data.PixelData, data.Rows
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert "private format" in find_images([tmp_path])[1][0].detail


def test_a_missing_decoder_is_named(tmp_path, monkeypatch):
    jpeg_2000(tmp_path / "a.dcm")
    monkeypatch.setattr(pydicom.pixels.decoders.base.Decoder, "is_available", False)
    _, [omission] = find_images([tmp_path])
    assert "pip install" in omission.detail and "again" not in omission.detail


def test_a_deflated_file_is_not_inflated_without_bound(tmp_path, monkeypatch):
    data = dicom(tmp_path / "a.dcm", FRAMES)
    data.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    monkeypatch.setattr(dicom_format, "MAX_INFLATED_BYTES", 100)
    assert "over the limit" in find_images([tmp_path])[1][0].detail
