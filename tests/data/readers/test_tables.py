import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reader_files import by_id, left_out, text, tree

from octkeras.data.dataset import SYNTHETIC_MARKER
from octkeras.data.readers.read import read_dataset
from octkeras.data.readers.tables import sheets
from octkeras.evaluation.metrics import subgroups
from octkeras.support.errors import UserError

IMAGES = [f"scans/{name}.png" for name in "abcdef"]


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tree(tmp_path_factory.mktemp("tables"), *IMAGES)


@pytest.fixture
def read(tmp_path):
    tree(tmp_path, "a.png", "b.png", "c.png")
    return lambda *lines, **options: read_dataset(text(tmp_path / "t.csv", *lines), **options)


labels = st.sampled_from(["CNV", "None", "Ödem", "wet, early", 'the "other"', "a;b", "玻璃膜疣", "0", "+AB-"])
patients = st.sampled_from(["7", "07", "007", "2e3", "2000", "1.5", "Müller", "P 1"])
notes = st.text(st.sampled_from("ab ,;|\t\n\"'=é"), max_size=6).map(lambda note: f"<{note}>")
records = st.lists(st.tuples(labels, patients, notes), min_size=1, max_size=len(IMAGES))


@given(
    records,
    st.permutations(range(4)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [["Image study, second grading"], []], [["Image"]], [["sep=;"]]]),
    st.sampled_from([str, str.upper, " {} ".format]),
)
def test_every_way_of_saving_a_table_reads_the_same(
    shared_folder, rows, order, separator, encoding, newline, quoting, title, spell
):
    body = [[image, *row] for image, row in zip(IMAGES, rows, strict=False)]
    lines = [list(map(spell, ["image", "label", "patient", "note"])), *body, [""] * 4]
    writer = csv.writer(content := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows(title + [[line[n] for n in order] for line in lines])
    (shared_folder / "t.csv").write_bytes(content.getvalue().replace("\r\n", newline).encode(encoding))
    cases = read_dataset(shared_folder / "t.csv").cases
    assert [[case.id, *case.labels, case.patient, *case.columns.values()] for case in cases] == body


@given(st.lists(st.tuples(st.sampled_from([*IMAGES, "scans/gone.png"]), st.sampled_from(["x", "X", "y", "", "NA"]))))
def test_no_file_or_row_vanishes_and_ids_stay_unique(shared_folder, rows):
    rows = [(IMAGES[0], "x"), *(row for row in rows if row[0] != IMAGES[0])]
    dataset = read_dataset(text(shared_folder / "t.csv", "image,label", *map(",".join, rows)))
    stated = {image: {label.lower() for name, label in rows if name == image} - {"", "na"} for image in IMAGES}
    assert [(case.id, {case.labels[0].lower()}) for case in dataset.cases] == [
        (image, names) for image, names in stated.items() if len(names) == 1
    ]
    accounted = {case.id for case in dataset.cases} | {item.image for item in dataset.omitted} | {*dataset.unlisted}
    assert accounted == {*IMAGES, *(image for image, _ in rows)}


@given(st.text(st.sampled_from('ab01,;"\n\r\t\0 #'), max_size=40))
def test_any_text_is_read_or_refused_with_a_message(shared_folder, tail):
    path = text(shared_folder / "t.csv", "image,label", "scans/a.png,x", tail)
    try:
        assert by_id(read_dataset(path), "labels")["scans/a.png"] == ("x",)
    except UserError as error:
        assert "t.csv" in str(error)


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("cp1252", "Ödem"),
        ("cp1252", "œdème"),
        ("cp1252", "Degeneración"),
        ("cp1251", "Макулярный отёк"),
        ("cp1250", "obrzęk plamki"),
        ("gbk", "糖尿病性黄斑水肿"),
        ("cp949", "황반부종"),
    ],
)
def test_legacy_encodings(shared_folder, encoding, label):
    rows = [f"{image};{label if n % 2 else 'normal'}" for n, image in enumerate(IMAGES)]
    dataset = read_dataset(text(shared_folder / "t.csv", "image;label", *rows, encoding=encoding))
    assert label in dataset.classes and "t.csv is not UTF-8, and was read as" in dataset.notes[0]


def test_spellings_and_other_columns(read):
    dataset = read(
        "File Name,Diagnosis,Patient ID,Eye,Set,age",
        "a.png,wet  AMD,p1,right,Training,61",
        "b.png,WET AMD,P1,\uff2f\uff33,val,",
        'c.png,wet AMD,="007",,TEST,70',
    )
    assert dataset.classes == ("wet AMD",)
    assert [(case.patient, case.eye, case.split, case.columns) for case in dataset.cases] == [
        ("P1", "OD", "train", {"age": "61"}),
        ("P1", "OS", "validation", {"age": ""}),
        ("007", None, "test", {"age": "70"}),
    ]


def test_columns_lined_up_with_spaces(read):
    assert read("image   label", "a.png   x", 'b.png   "y z"').classes == ("x", "y z")


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("grades")
    for row in (["Study"], [], ["image", "label", "patient"], ["a.png", 1.0, 7], ["b.png", "1"], ["c.png", 0, 7]):
        sheet.append(row)
    sheet["C4"].number_format = "000"
    sheet.merge_cells("C4:C5")
    sheet["XFD1048576"].number_format = "0.0"
    book.save(tree(tmp_path, "a.png", "b.png", "c.png") / "t.xlsx")
    cases = read_dataset(tmp_path / "t.xlsx").cases
    assert [(*case.labels, case.patient) for case in cases] == [("1", "007"), ("1", "007"), ("0", "7")]
    other = book.create_sheet("other")
    other.append(["image", "why it is blurred"])
    other.append(["a.png", "cataract"])
    book.save(tmp_path / "t.xlsx")
    assert [case.columns for case in read_dataset(tmp_path / "t.xlsx").cases] == [
        {"why it is blurred": "cataract"},
        {},
        {},
    ]
    for header in (["image", "label", "patient"], ["file", "class", None], ["image", "label", "patient", "eye"]):
        for column, name in enumerate(header, start=1):
            other.cell(1, column).value = name
        book.save(tmp_path / "t.xlsx")
        with pytest.raises(UserError, match=r"several sheets of labels .*\[grades\], .*\[other\]"):
            read_dataset(tmp_path / "t.xlsx")


def test_several_tables_name_patients_and_volumes_as_one_does(tmp_path):
    tree(tmp_path, *IMAGES[:5])
    text(tmp_path / "train.csv", "image,label,patient,volume", "a,x,P07,", "b,y,A,1", "c,y,,v2")
    text(tmp_path / "test.csv", "image,label,patient,volume", "d,x,p07,V2", "e,y,B,1")
    a, b, c, d, e = read_dataset(tmp_path).cases
    assert a.patient == d.patient and c.volume == d.volume and (b.volume, e.volume) == ("A/1", "B/1")


def test_a_patient_in_a_table_and_in_a_pattern_is_one(tmp_path):
    tree(tmp_path, "scans/id_ab7.png", "scans/b.png")
    text(tmp_path / "t.csv", "image,label,patient", "id_ab7,x,", "b,y,AB7")
    text(tmp_path / "m.yaml", "pattern: 'id_(?P<patient>\\w+)'")
    assert set(by_id(read_dataset(tmp_path / "m.yaml"), "patient").values()) == {"AB7"}


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("fluid,drusen", ["0,1", "1,0", "0,0", "x,1"], "Line 5"),
        ("fluid,drusen", ["1,", ",1", "1,", ",1"], "no 0"),
        ("class,diagnosis", ["a,b"] * 4, "--label from: class, diagnosis"),
    ],
)
def test_folders_do_not_become_classes_when_a_table_has_unclear_labels(tmp_path, header, cells, message):
    names = ["OD/a.png", "OD/b.png", "OS/c.png", "OS/d.png"]
    text(tree(tmp_path, *names) / "labels.csv", f"image,{header}", *map("{},{}".format, names, cells))
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path)


@pytest.mark.parametrize("cell", ["1.23457E+11", '"1,23457E+11"'])
def test_ids_that_a_spreadsheet_shortened_are_refused(read, cell):
    with pytest.raises(UserError, match=r"Line 3 .* cut off its digits"):
        read("image,label,patient", "a.png,x,1", f"b.png,y,{cell}")


def test_the_padding_of_a_fixed_width_export_makes_no_new_patient_or_class(read):
    dataset = read("image,label,patient", "a.png,x,P1", "b.png,x\0,P1\0", "c.png,x,P1")
    assert dataset.classes == ("x",) and {case.patient for case in dataset.cases} == {"P1"}


def test_a_text_file_separated_by_spaces(tmp_path):
    table = text(tree(tmp_path, "a.png", "b.png") / "labels.txt", "image label", "a.png x", "b.png y")
    assert read_dataset(table).classes == read_dataset(tmp_path).classes == ("x", "y")


def test_an_eye_column_in_the_users_own_code_makes_subgroups(read):
    cases = read("image,label,eye", "a.png,x,1", "b.png,y,2").cases
    assert subgroups(cases, ["eye"]) == {"eye": {"1": [0], "2": [1]}}


@pytest.mark.parametrize(
    "cell", [".\\scans\\a.png", "{root}/scans/a.png", "SCANS/A.PNG", "scans/a", "a.png", "a", "C:\\study\\scans\\a.png"]
)
def test_ways_to_name_an_image(shared_folder, cell):
    [case] = read_dataset(text(shared_folder / "t.csv", "image,label", f"{cell.format(root=shared_folder)},x")).cases
    assert (case.id, case.images["oct"].path) == ("scans/a.png", shared_folder / "scans/a.png")


def test_images_outside_the_folder_of_the_table(tmp_path):
    tree(tmp_path, "scans/a.png", "scans/b.png", "scans/c.png")
    dataset = read_dataset(text(tmp_path / "t/t.csv", "image,label", f"{tmp_path}/scans/a.png,x", "../scans/b.png,y"))
    assert list(by_id(dataset, "id")) == ["../scans/a.png", "../scans/b.png"]
    assert all(case.images["oct"].path.is_file() for case in dataset.cases)
    assert dataset.unlisted == ["../scans/c.png"] and not dataset.omitted


def test_a_namesake_in_another_folder_is_never_taken(tmp_path):
    tree(tmp_path, "x/1.png", "y/1.png", "y/2.png")
    dataset = read_dataset(text(tmp_path / "t.csv", "image,label", "x/1.png,x", "x/2.png,x"))
    assert left_out(dataset) == {("x/2.png", "missing")}
    with pytest.raises(UserError, match=r"fits both 'x/1\.png' and 'y/1\.png'"):
        read_dataset(text(tmp_path / "t.csv", "image,label", "1.png,x"))


def test_a_cell_that_names_the_folder_of_the_table_or_one_above_is_no_volume(tmp_path):
    tree(tmp_path, "t/a.png", "b.png")
    dataset = read_dataset(text(tmp_path / "t/t.csv", "image,label", "a.png,x", ".,y", "..,y"))
    assert list(by_id(dataset, "id")) == ["a.png"]
    assert left_out(dataset) == {(".", "missing"), ("..", "missing")}


def test_an_image_that_is_listed_twice(read):
    dataset = read("image,label,split", "a.png,x,train", "./a.png,X,test", "b.png,x,", "b.png,y,", "c.png,-,")
    assert by_id(dataset, "split") == {"a.png": "test"}
    assert left_out(dataset) == {("b.png", "conflicting-labels"), ("c.png", "unlabelled")}


def test_findings(read):
    dataset = read("image,sex,fluid,age,drusen", "a.png,0,1.0,61,TRUE", "b.png,1,0,70,no", "c.png,1,,55,1")
    assert dataset.task.name == "findings" and dataset.classes == ("drusen", "fluid")
    assert dataset.targets(dataset.cases).tolist() == [[1, 1], [0, 0]]
    assert dataset.cases[0].columns == {"sex": "0", "age": "61"}
    assert left_out(dataset) == {("c.png", "unlabelled")}


def test_picking_the_label_column(read):
    dataset = read("image,label,DR grade", "a.png,x,2.0", "b.png,y,2", "c.png,y,0", label="dr_grade")
    assert dataset.classes == ("0", "2") and dataset.task.name == "classes"
    assert dataset.cases[0].columns == {"label": "x"}


def test_pairs(read):
    dataset = read("image,fundus,label", "a.png,c.png,x", "b.png,,y")
    assert {name: ref.path.name for name, ref in dataset.cases[0].images.items()} == {"oct": "a.png", "fundus": "c.png"}
    assert left_out(dataset) == {("b.png", "unpaired")}
    assert read("fundus,label", "a.png,x").modalities == ("fundus",)
    assert read("image,fundus,label", "a.png,,x").modalities == ("oct",)
    assert read("image,fundus", "a.png,c.png", labelled=False).modalities == ("oct", "fundus")


def test_volumes_that_are_numbered_for_each_patient(read):
    dataset = read("image,label,patient,volume", "a.png,x,p,1", "b.png,x,q,1", "c.png,x,q,2")
    assert [case.volume for case in dataset.cases] == ["p/1", "q/1", "2"]


def test_split_folders_and_kermany_names_count_in_a_table(tmp_path):
    tree(tmp_path, "train/CNV-1-1.png", "test/CNV-2-1.png")
    text(tmp_path / SYNTHETIC_MARKER)
    dataset = read_dataset(text(tmp_path / "t.csv", "image,label", "train/CNV-1-1.png,x", "test/CNV-2-1.png,y"))
    assert [(case.patient, case.split) for case in dataset.cases] == [("2", "test"), ("1", "train")]
    assert dataset.synthetic


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((), "no header row"),
        (("image,label",), "no rows"),
        (("a.png,x", "b.png,y"), "no header row"),
        (("image,patient", "a.png,1"), "no column named `label`"),
        (("image,DME,DR", "a.png,1,PDR"), "--label from: DME, DR"),
        (("image,class,diagnosis", "a.png,x,y"), "--label from: class, diagnosis"),
        (("image,label,Label", "a.png,x,y"), "2 columns named"),
        (("image,label", "a.png,wet, early"), "Line 2 .* more cells"),
        (("image,label", 'a.png,"x', "b.png,y"), "line 2 .* quotes"),
        (("image,label,split", "a.png,x,tset"), "Line 2 .* 'tset'"),
        (("image,p,q", "a.png,0,1", "b.png,1,0", "c.png,0,l"), "Line 4 .* 'l' for the finding 'q'"),
        (("image,p,q", "a.png,1,", "b.png,,1"), "write 0 where"),
        (("image,label", "gone.png,x"), "No image .* can be found, such as 'gone.png'"),
    ],
)
def test_refusals(read, lines, message):
    with pytest.raises(UserError, match=message):
        read(*lines)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_BYTES"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 1)
    with pytest.raises(UserError, match="over the limit of 1 "):
        read("image,label", "a.png,x", "b.png,y")
