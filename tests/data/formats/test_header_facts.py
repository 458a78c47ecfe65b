"""What headers say besides patient and eye: the visit, the kind of scan, and how many slices there should be."""

import re
import shutil
import struct
from datetime import datetime

import numpy as np
import pydicom
import pytest
from device_files import CODES, FRAMES, dicom, heidelberg_e2e, heidelberg_vol, overwrite, pixels, topcon
from pydicom.sr.codedict import codes
from reader_files import text, tree

from octkeras.data.formats.contents import ANTERIOR_SEGMENT, CIRCLE, OPTIC_DISC
from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.read import read_dataset


def read(path, *fields, **options):
    return [tuple(getattr(case, field) for field in fields) for case in find_images([path], **options)[0]]


def ticks(*moment):
    return int((datetime(*moment) - datetime(1601, 1, 1)).total_seconds()) * 10**7


def about_slice(series, number, slices=2, scan_type=1, time=0):
    return 1, series, 2 * number, 0, 10004, struct.pack("<64x3I12xQ8x", slices, number, scan_type, time)


def code(value, meaning=""):
    item = pydicom.Dataset()
    item.CodeValue, item.CodeMeaning = value, meaning
    return [item]


@pytest.mark.parametrize(
    ("name", "kind", "visit"),
    [("valid.vol", CIRCLE, "2011-11-09"), ("other.vol", None, "2017-01-11"), ("fda_minimized.fda", None, "2010-07-09")],
)
def test_real_headers(real_data, name, kind, visit):
    assert read(real_data / "devices" / name, "other_kind", "visit") == [(kind, visit)]


@pytest.mark.parametrize(("pattern", "kind"), [(1, None), (2, CIRCLE), (3, None), (5, None), (6, OPTIC_DISC)])
def test_a_vol_file(tmp_path, pattern, kind):
    heidelberg_vol(path := tmp_path / "a.vol")
    assert set(read(path, "visit")) == {(None,)}
    overwrite(path, 88, struct.pack("<Qi", ticks(2021, 3, 4, 23), pattern))
    assert set(read(path, "other_kind", "visit", "slices")) == {(kind, "2021-03-04", 3)}
    overwrite(path, 200, struct.pack("<d", 44260.4))  # the visit, in the clinic's own time, as Excel counts days
    assert set(read(path, "visit")) == {("2021-03-05",)}


@pytest.mark.parametrize("name", ["a.fda", "a.fds"])
@pytest.mark.parametrize(("pattern", "kind"), [(1, CIRCLE), (2, None)])
def test_a_topcon_file(tmp_path, name, pattern, kind):
    topcon(tmp_path / name, pattern=pattern)
    assert set(read(tmp_path, "other_kind", "visit", "slices")) == {(kind, "2020-01-01", 3)}


def test_a_newer_topcon_file_gives_its_masked_patient(tmp_path):
    masked = {"a": bytes([0xD1, 0x12, 0x46, 0x12, 1, 2]), "b": b"\1" * 32, "c": b"\1" * 32, "d": b"\2" * 32}
    for name, content in masked.items():
        topcon(tmp_path / f"{name}.fda", more={b"@PATIENT_INFO_03": content})
    known, first, again, other = read(tmp_path, "patient")[::3]
    assert known == ("007",) and first == again != other


def test_an_e2e_file(tmp_path):
    more = [about_slice(1, 0, time=ticks(2021, 3, 4, 23, 59)), about_slice(1, 1, scan_type=2, time=ticks(2021, 3, 5))]
    more += [about_slice(2, number, time=ticks(2021, 3, 5, 0, 2)) for number in (0, 1)]
    more += [(2, 3, -1, 0, 9005, struct.pack("<2I", 1, 256) + "ONH".encode("utf-16-le").ljust(256, b"\0"))]
    heidelberg_e2e(tmp_path / "a.e2e", more=more)
    assert read(tmp_path, "other_kind", "visit", "slices") == [
        (None, "2021-03-04", 1),
        (CIRCLE, "2021-03-04", 1),
        *[(None, "2021-03-04", 2)] * 2,
        *[(OPTIC_DISC, None, 2)] * 2,
    ]


def test_an_e2e_series_that_lacks_slices_shows_the_gap(tmp_path):
    heidelberg_e2e(tmp_path / "a.e2e", more=[about_slice(1, 0, slices=9)], numbers=(0, 8))
    assert read(tmp_path, "position", "slices")[:4] == [(0, 9), (8, 9), (0, 2), (1, 2)]


@pytest.mark.parametrize(
    ("entry", "slices", "said"),
    [(1, 6, None), (12, 6, "anonymized"), (3, 5, "1 of the B-scans")],
    ids=["photograph", "patient", "b-scan"],
)
def test_an_e2e_entry_that_points_past_the_end_costs_no_other_scan(tmp_path, entry, slices, said):
    heidelberg_e2e(tmp_path / "a.e2e")
    overwrite(tmp_path / "a.e2e", 140 + 44 * entry + 4, struct.pack("<I", 10**6))
    cases, omitted = find_images([tmp_path])
    assert len(pixels(cases)) == slices
    assert [said in item.detail for item in omitted] == [True] * bool(said)
    assert (cases[0].position, cases[0].slices) == (6 - slices, len(CODES))


def xml_series(numbers, line="End", more=""):
    images = "".join(
        f"<Image><ImageNumber>{n}</ImageNumber><Laterality>R</Laterality>"
        f"<ImageType><Type>{'OCT' if n else 'LOCALIZER'}</Type></ImageType>"
        f"<OphthalmicAcquisitionContext><Start/><{line}/></OphthalmicAcquisitionContext>"
        rf"<ImageData><ExamURL>file:///C:\Export\A{n}.jpg</ExamURL></ImageData></Image>"
        for n in numbers
    )
    return f"<?xml version='1.0'?>\n<Series>{more}{images}</Series>"


def test_an_xml_file_of_one_series_with_renamed_pictures(tmp_path):
    tree(tmp_path, "LOCALIZER R 0 [A0.jpg].jpg", "OCT R 1 [A1.jpg].jpg", "OCT R 4 [A4.jpg].jpg")
    export = text(tmp_path / "a.xml", xml_series((0, 1, 4), more="<NumImages>6</NumImages>"))
    for given in (tmp_path, export):
        assert read(given, "eye", "position", "slices", "patient") == [("OD", 0, 5, None), ("OD", 3, 5, None)]
    assert [item.reason for item in find_images([tmp_path])[1]] == ["not-oct"]


@pytest.mark.parametrize(
    ("line", "structure", "kind"), [("Center", "", CIRCLE), ("End", "ONH", OPTIC_DISC), ("End", "Retina", None)]
)
def test_an_xml_export_of_the_disc(tmp_path, line, structure, kind):
    tree(tmp_path, "A0.jpg", "A1.jpg")
    text(tmp_path / "a.xml", xml_series((0, 1), line, f"<ExaminedStructure>{structure}</ExaminedStructure>"))
    assert read(tmp_path, "other_kind") == [(kind,)]


def test_a_real_xml_export_without_its_central_half(real_data, tmp_path):
    folder = shutil.copytree(
        real_data / "devices/heidelberg-xml/AMD_patient1", tmp_path / "a", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    [export] = folder.glob("*.xml")
    for name in re.findall(r"(\w+\.tif)<", export.read_text())[13:38]:
        (folder / name).unlink()
    expected = [(position, 49, "2000-01-01", None) for position in (*range(12), *range(37, 49))]
    assert sorted(read(folder, "position", "slices", "visit", "other_kind")) == expected


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        ({"AnatomicRegionSequence": code(codes.cid4209.Retina.value, "Retina")}, None),
        ({"AnatomicRegionSequence": code(codes.cid4209.OpticNerveHead.value)}, OPTIC_DISC),
        ({"AnatomicRegionSequence": code("T-AA630")}, OPTIC_DISC),
        ({"AnatomicRegionSequence": code(codes.cid4209.Cornea.value)}, ANTERIOR_SEGMENT),
        ({"ScanPatternTypeCodeSequence": code(codes.cid4272.CircleBScanPattern.value)}, CIRCLE),
    ],
)
def test_a_dicom_file(tmp_path, tags, kind):
    dicom(tmp_path / "a.dcm", FRAMES, StudyDate="19000101", AcquisitionDateTime="20210304101500", **tags)
    assert set(read(tmp_path, "other_kind", "visit", "slices")) == {(kind, "2021-03-04", 3)}


@pytest.mark.parametrize("offsets", [True, False])
def test_the_parts_of_a_concatenation_are_put_in_order(tmp_path, offsets):
    for name, part in zip("abc", (2, 3, 1), strict=True):
        tags = {"ConcatenationFrameOffsetNumber": 3 * (part - 1), "InConcatenationTotalNumber": 3} if offsets else {}
        dicom(
            tmp_path / f"{name}.dcm",
            FRAMES,
            SeriesInstanceUID="1.2",
            InstanceNumber=1,
            InConcatenationNumber=part,
            **tags,
        )
    assert np.ravel(read(tmp_path, "position")).tolist() == [3, 4, 5, 6, 7, 8, 0, 1, 2]
    if offsets:
        (tmp_path / "a.dcm").unlink()
        assert read(tmp_path, "position", "slices") == [(position, 9) for position in (6, 7, 8, 0, 1, 2)]


def test_numbered_files_show_a_gap(tmp_path):
    numbers = (1, 2, 3, 7, 8, 9)
    for number in numbers:
        dicom(tmp_path / f"a/{number}.dcm", FRAMES[0], SeriesInstanceUID="1.2", SliceLocation=number / 8)
        tree(tmp_path, f"b/slice{number}.png")
    assert read(tmp_path, "position", "slices", folders_as_volumes=True) == [(number - 1, 9) for number in numbers] * 2


def test_twelve_bit_jpeg_names_the_decoder_that_it_needs(tmp_path, monkeypatch):
    data = dicom(tmp_path / "a.dcm", FRAMES[0].astype(np.uint16), bits=12)
    data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGExtended12Bit
    data.PixelData = pydicom.encaps.encapsulate([b"\xff\xd8\xff\xd9"])
    data.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    monkeypatch.setattr(
        type(pydicom.pixels.get_decoder(data.file_meta.TransferSyntaxUID)), "available_plugins", ("pillow",)
    )
    [omission] = find_images([tmp_path])[1]
    assert "pip install 'pylibjpeg" in omission.detail


def test_a_table_keeps_what_the_headers_say(tmp_path):
    topcon(tmp_path / "a.fda", pattern=1)
    cases = read_dataset(text(tmp_path / "t.csv", "image,label", "a.fda,CNV")).cases
    assert {(case.other_kind, case.visit, case.slices) for case in cases} == {(CIRCLE, "2020-01-01", 3)}
