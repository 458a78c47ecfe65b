from functools import partial

import numpy as np
import pytest
from device_files import FRAMES, dicom, heidelberg_e2e
from PIL import Image
from reader_files import by_id, left_out, pages, text, tree

from octkeras.data.formats.slices import about_lone_slices
from octkeras.data.readers import discovery
from octkeras.data.readers.provenance import how_it_was_read, where_facts_came_from
from octkeras.data.readers.read import read_dataset

find_images = partial(discovery.find_images, folders_as_volumes=True)


def xml_export(folder, patient="7", name="Müller", eyes="R", start=""):
    """For each eye a photograph and three B-scans, whose names run against their order."""
    series = ""
    for eye in eyes:
        images = ""
        for number, letter in enumerate("DCBA"):
            tree(folder, f"{eye}{letter}.tif")
            images += (
                f"<Image><ImageNumber>{number}</ImageNumber><Laterality>{eye}</Laterality>"
                f"<ImageType><Type>{'OCT' if number else 'LOCALIZER'}</Type></ImageType>"
                rf"<ImageData><ExamURL>file:///C:\HRAExport\{eye}{letter}.TIF</ExamURL></ImageData></Image>"
            )
        series += f"<Series><ID>1</ID>{images}</Series>"
    person = f"<ID>{patient}</ID><LastName>{name}</LastName>"
    return text(
        folder / "e.xml", f"{start}<HEDX><BODY><Patient>{person}<Study>{series}</Study></Patient></BODY></HEDX>"
    )


def facts(cases):
    return {case.id: (case.volume, case.position) for case in cases}


def test_an_xml_export_gives_patient_eye_volume_and_order(tmp_path):
    export = xml_export(tmp_path / "a", eyes="RL")
    cases, omitted = find_images([tmp_path])
    assert [(case.id, case.patient, case.eye, case.volume, case.position) for case in cases] == [
        (f"a/{side}{letter}.tif", "7", eye, f"a/e.xml#{series}", position)
        for side, eye, series in (("L", "OS", 1), ("R", "OD", 0))
        for letter, position in zip("ABC", (2, 1, 0), strict=True)
    ]
    assert {(item.image, item.reason) for item in omitted} == {("a/LD.tif", "not-oct"), ("a/RD.tif", "not-oct")}
    assert [case.position for case in find_images([export])[0]] == [2, 1, 0] * 2
    assert [(case.id, case.volume) for case in find_images([tmp_path], "fundus")[0]] == [
        ("a/LD.tif", None),
        ("a/RD.tif", None),
    ]


def test_exports_in_class_folders_need_no_table_and_give_no_name_away(tmp_path):
    xml_export(tmp_path / "CNV" / "a", "1", eyes="RL")
    xml_export(tmp_path / "NORMAL", "2")
    (tmp_path / "NORMAL" / "RB.tif").unlink()
    dataset = read_dataset(tmp_path)
    assert {(case.volume, case.patient) for case in dataset.cases} == {
        ("CNV/a/e.xml#0", "1"),
        ("CNV/a/e.xml#1", "1"),
        ("NORMAL/e.xml", "2"),
    }
    assert [case.position for case in dataset.cases if case.patient == "2"] == [2, 0]
    assert {("NORMAL/RB.TIF", "missing"), ("NORMAL/RD.tif", "not-oct")} < left_out(dataset)
    assert "  volumes   from Heidelberg XML files (CNV/a/LA.tif -> CNV/a/e.xml#1)" in how_it_was_read(dataset)
    assert "ller" not in repr(dataset)


def test_a_row_that_names_an_export_speaks_for_its_own_eye_and_patient(tmp_path):
    xml_export(tmp_path / "a", eyes="RL")
    dataset = read_dataset(text(tmp_path / "t.csv", "image,label,eye,patient", "a,CNV,OD,P9", "a,NORMAL,OS,P9"))
    assert {(case.id[2], case.labels, case.patient, case.volume) for case in dataset.cases} == {
        ("R", ("CNV",), "P9", "a/e.xml#0"),
        ("L", ("NORMAL",), "P9", "a/e.xml#1"),
    }


@pytest.mark.parametrize(("names", "links"), [("AB", ("7",)), ("ABC", ())])
def test_one_id_with_other_names_is_other_people(tmp_path, names, links):
    for name in names:
        xml_export(tmp_path / name, name=name)
    cases, _ = find_images([tmp_path])
    assert len({case.patient for case in cases}) == len(names)
    assert {case.links for case in cases} == {links}


@pytest.mark.parametrize("fault", ["entity", "cut"])
def test_pictures_whose_xml_cannot_be_read_are_left_out(tmp_path, fault):
    if fault == "entity":
        xml_export(tmp_path / "a", "&id;", start='<!DOCTYPE HEDX [<!ENTITY id "7">]>')
    else:
        export = xml_export(tmp_path / "a")
        export.write_bytes(export.read_bytes()[:300])
    text(tree(tmp_path, "b/x.png") / "b" / "x.xml", "<annotation>")
    cases, omitted = find_images([tmp_path])
    assert [case.id for case in cases] == ["b/x.png"]
    assert sum("e.xml" in item.detail for item in omitted) == 4


def test_frames_are_counted_within_their_volume(tmp_path):
    pages(tmp_path / "a.tif", FRAMES)
    heidelberg_e2e(tmp_path / "b.e2e")
    assert [case.position for case in find_images([tmp_path])[0]] == [0, 1, 2] + [0, 1] * 3


@pytest.mark.parametrize(
    ("tags", "positions"),
    [
        (lambda n: {"InstanceNumber": n}, [2, 0, 1]),
        (lambda n: {"InstanceNumber": 20 - n, "ImagePositionPatient": [1, n / 10, 0]}, [2, 0, 1]),
        (lambda n: {"InstanceNumber": n, "ImagePositionPatient": [0, 0, 0]}, [2, 0, 1]),
        (lambda n: {"InstanceNumber": 1}, [None] * 3),
    ],
)
def test_a_dicom_series_is_ordered_by_its_headers(tmp_path, tags, positions):
    for file, number in enumerate((10, 0, 9)):
        dicom(tmp_path / f"{file}.dcm", FRAMES[file], SeriesInstanceUID="1.2", **tags(number))
    assert [case.position for case in find_images([tmp_path])[0]] == positions


def test_a_folder_of_slices_is_a_volume_and_that_is_said(tmp_path):
    tree(tmp_path, "a/s_9_of_49.png", "a/s_10_of_49.png", "b/x.png", "b/y.png", "c/alone.png")
    cases, _ = find_images([tmp_path])
    assert facts(cases) == {
        "a/s_9_of_49.png": ("a", 0),
        "a/s_10_of_49.png": ("a", 1),
        "b/x.png": ("b", None),
        "b/y.png": ("b", None),
        "c/alone.png": (None, None),
    }
    assert "from folders, each taken for one volume, for 4 of 5 images" in "".join(where_facts_came_from(cases))
    assert {case.volume for case in find_images([tmp_path / "a"])[0]} == {"a"}


@pytest.mark.parametrize(
    ("names", "volumes"),
    [
        (["x/CNV-1016042-1.png", "x/CNV-2016042-1.png"], {None}),
        (["AMD/AMD_3.png", "AMD/AMD_87.png"], {None}),
        (["x/OD_1.png", "x/OD_2.png", "x/OS_1.png"], {"x OD", "x OS"}),
        ([f"x/{eye}_{n}.png" for eye in "ab" for n in range(5)], {"x/a_#.png", "x/b_#.png"}),
    ],
)
def test_a_folder_of_several_eyes_is_not_one_volume(tmp_path, names, volumes):
    assert {case.volume for case in find_images([tree(tmp_path, *names)])[0]} == volumes


def test_each_visit_in_a_patients_folder_is_a_volume(tmp_path):
    tree(tmp_path, *(f"CNV/a/{visit}/{n}.png" for visit in ("may", "june") for n in range(8, 13)), "DME/b/1.png")
    dataset = read_dataset(tmp_path)
    assert facts(dataset.cases)["CNV/a/may/10.png"] == ("CNV/a/may", 2)
    assert by_id(dataset, "links")["CNV/a/may/10.png"] == by_id(dataset, "links")["CNV/a/june/8.png"] == ("a",)


def test_two_files_that_a_table_makes_one_volume_have_no_order(tmp_path):
    pages(tmp_path / "a.tif", FRAMES), pages(tmp_path / "b.tif", FRAMES)
    dataset = read_dataset(text(tmp_path / "t.csv", "image,label,volume", "a.tif,CNV,v", "b.tif,CNV,v"))
    assert set(by_id(dataset, "position").values()) == {None}


def test_a_deep_slice_without_its_volume_is_pointed_out(tmp_path):
    for number, frame in enumerate(FRAMES):
        Image.fromarray(frame.astype(np.uint16) * 3 + 1).save(tmp_path / f"slice_{number}.png")
    assert not list(about_lone_slices(find_images([tmp_path])[0]))
    [note] = about_lone_slices(find_images([tmp_path / "slice_1.png"])[0])
    assert "slice_1.png" in note


def test_the_real_exports(real_data):
    cases, omitted = find_images([real_data / "devices" / "heidelberg-xml"])
    assert [item.reason for item in omitted] == ["not-oct"] * 2
    assert len({case.patient for case in cases}) == len({case.volume for case in cases}) == 2
    assert sorted(case.position for case in cases) == sorted([*range(49)] * 2)
    assert facts(cases)["AMD_patient1/FD6DE920.tif"] == ("AMD_patient1/F8342C30.xml", 1)


def test_loose_pictures_are_no_volume_unless_volumes_are_asked_for(tmp_path):
    folder = tree(tmp_path, *(f"new/scan_{n}.png" for n in range(20)))
    assert {case.volume for case in discovery.find_images([folder])[0]} == {None}
    assert {case.volume for case in find_images([folder])[0]} == {"new"}
