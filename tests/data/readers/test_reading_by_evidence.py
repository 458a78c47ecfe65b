"""The reader accounts for all that it finds, and checks what it infers."""

import openpyxl
import pytest
from reader_files import by_id, left_out, text, tree

from octkeras.data.audit.audit import audit_dataset
from octkeras.data.readers.provenance import how_it_was_read
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError

IMAGES = [f"scans/{n}.png" for n in range(4)]
CLASS_FOLDERS = ["CNV/a.png", "CNV/b.png", "Sano/c.png", "Sano/d.png"]


def labels(dataset):
    return [" ".join(case.labels) for case in dataset.cases]


@pytest.mark.parametrize("given", ["", "t.csv"])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"Path (study, patient and file)",label', "/scans/{n}.png,{label}"),
        ("Pfad (Studie, patient, eye, Datei);label", "scans/{n}.png;{label}"),
        ("image_id,relative_path,label", "f3a{n},scans/{n}.png,{label}"),
        ("image_id,relative_path,label", "{next},scans/{n}.png,{label}"),
        ("B-scan,label,Directory", "{next},{label},scans/{n}.png"),
        (",label", "scans/{n}.png,{label}"),
        (",file_name,disease", "{next},{n}.png,{label}"),
        ("name,Datei,label", "Berg,{n}.png,{label}"),
        ("mask,Aufnahme,label", "scans/{next}.png,scans/{n}.png,{label}"),
        ("Nr,label", "00{n},{label}"),
    ],
)
def test_the_image_column_is_the_one_whose_cells_name_files(tmp_path, header, row, given):
    rows = [row.format(n=n, next=(n + 1) % 4, label="wxyz"[n]) for n in range(4)]
    text(tree(tmp_path, *IMAGES) / "t.csv", "Grading, second round", header, *rows)
    dataset = read_dataset(tmp_path / given)
    assert by_id(dataset, "labels") == {image: ("wxyz"[n],) for n, image in enumerate(IMAGES)}


def test_a_column_for_each_eye_is_refused(tmp_path):
    text(tree(tmp_path, *IMAGES) / "t.csv", "rechts,links,label", "0.png,1.png,x", "2.png,3.png,y")
    with pytest.raises(UserError, match="'rechts' and 'links'"):
        read_dataset(tmp_path)


def test_a_long_table_of_which_few_files_are_here(tmp_path):
    rows = [f"scans/{n}.png,{'xy'[n % 2]}" for n in range(2999, 0, -1)]
    assert labels(read_dataset(text(tree(tmp_path, *IMAGES[1:3]) / "t.csv", "Datei,label", *rows))) == ["y", "x"]


@pytest.mark.parametrize("place", ["labels.csv", "meta/labels.csv", "CNV/labels.csv"])
def test_a_label_column_anywhere_replaces_the_class_folders(tmp_path, place):
    text(tree(tmp_path, *CLASS_FOLDERS) / place, "Directory,Label", *(f"{name},x" for name in CLASS_FOLDERS))
    assert labels(read_dataset(tmp_path)) == ["x"] * 4


@pytest.mark.parametrize("columns", [["pseudophakic"], ["pseudophakic", "smoker"]])
def test_yes_no_columns_replace_class_folders_only_when_asked(tmp_path, columns):
    rows = [",".join([name, str(n), *[("no", "yes")[n % 2]] * len(columns)]) for n, name in enumerate(CLASS_FOLDERS)]
    text(tree(tmp_path, *CLASS_FOLDERS) / "facts.csv", ",".join(["image", "patient", *columns]), *rows)
    dataset = read_dataset(tmp_path)
    assert labels(dataset) == ["CNV", "CNV", "Sano", "Sano"] and dataset.cases[1].patient == "1"
    assert dataset.cases[1].columns["pseudophakic"] == "yes" and "pseudophakic" in dataset.notes[0]
    assert labels(read_dataset(tmp_path, "pseudophakic")) == ["no", "yes"] * 2
    assert read_dataset(text(tmp_path / "m.yaml", "findings: [pseudophakic]")).classes == ("pseudophakic",)


@pytest.mark.parametrize("folders", [("OD", "OS"), ("batch 1", "batch 2"), ("P01", "P02"), ("2019", "2020")])
def test_folders_that_are_no_classes_leave_the_labels_to_yes_no_columns(tmp_path, folders):
    tree(tmp_path, *(f"{folder}/a.png" for folder in folders))
    with pytest.raises(UserError, match="not classes"):
        read_dataset(tmp_path)
    text(tmp_path / "t.csv", "image,fluid,drusen", f"{folders[0]}/a.png,1,0", f"{folders[1]}/a.png,0,1")
    assert labels(read_dataset(tmp_path)) == ["fluid", "drusen"]


@pytest.mark.parametrize(
    "folders",
    [
        [f"{n:04}" for n in range(3)],
        [f"AMD{n}" for n in range(13)],
        [f"case {n}" for n in range(2)],
        [f"Name{letter}" for letter in "abcdefghijklmnopqrstu"],
    ],
)
def test_folders_that_each_hold_one_case_are_no_classes(tmp_path, folders):
    tree(tmp_path, *(f"{folder}/{n}.png" for folder in folders for n in range(2)))
    with pytest.raises(UserError, match="one patient or case each"):
        read_dataset(tmp_path)
    assert len(read_dataset(text(tmp_path / "m.yaml", "pattern: '(?P<label>.+)/'")).classes) == len(folders)


@pytest.mark.parametrize("folders", [list("01234"), [f"grade {n}" for n in range(14)], ["DR0", "DR1", "DR2"]])
def test_numbered_classes_are_classes(tmp_path, folders):
    tree(tmp_path, *(f"{folder}/{n}.png" for folder in folders for n in range(2)))
    assert set(read_dataset(tmp_path).classes) == set(folders)


@pytest.mark.parametrize("above", [("patient 1", "patient 2"), ("site Leeds", "HospitalB"), ("OD", "OS")])
def test_diagnoses_below_other_folders_are_the_classes(tmp_path, above):
    dataset = read_dataset(tree(tmp_path, *(f"{top}/{label}/a.png" for top in above for label in ("CNV", "normal"))))
    assert labels(dataset) == ["CNV", "normal"] * 2


def test_a_workbook_that_dropped_the_zeros_of_its_folders(tmp_path):
    tree(tmp_path, *(f"volumes/000{case}/{n}.png" for case in (1, 2, 3) for n in range(2)))
    book = openpyxl.Workbook()
    for row in (["case", "CNV", "DME"], [1, 1, 0], [2, 0, 1], [3, 0, 0]):
        book.active.append(row)
    book.save(tmp_path / "grades.xlsx")
    dataset = read_dataset(tmp_path)
    assert labels(dataset) == ["CNV", "CNV", "DME", "DME", "", ""] and dataset.cases[0].volume == "volumes/0001"


def test_a_table_in_each_split_folder(tmp_path):
    for split, label in (("train", "x"), ("test", "y")):
        text(tree(tmp_path / split, "a.png") / "_classes.csv", "filename,label", f"a.png,{label}")
    assert [(case.split, *case.labels) for case in read_dataset(tmp_path).cases] == [("test", "y"), ("train", "x")]


def test_a_table_of_patients_beside_the_table_of_labels(tmp_path):
    text(tree(tmp_path, *IMAGES[:2]) / "labels.csv", "image,label", "0.png,x", "1.png,y")
    text(tmp_path / "people.csv", "file,MRN", "0.png,A7", "1.png,A8")
    assert [(case.patient, *case.labels) for case in read_dataset(tmp_path).cases] == [("A7", "x"), ("A8", "y")]


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("list.txt", ["CNV/a.png 1", "Sano/c.png 0"], r"list\.txt' names images, and has no header"),
        ("t.csv", ["CNV/a.png,x", "Sano/c.png,y"], r"t\.csv' names images, and has no header"),
        ("t.csv", ["image,label", "elsewhere.png,x"], r"No image that .*t\.csv' names"),
        ("grades.xls", ["anything"], r"grades\.xls"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_by_name(tmp_path, name, lines, message):
    text(tree(tmp_path, *CLASS_FOLDERS) / name, *lines)
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path)


def test_other_tables_are_passed_over_by_name(tmp_path):
    text(tree(tmp_path, *CLASS_FOLDERS) / "counts.csv", "name,images in all", "CNV,2", "Sano,2")
    text(tmp_path / "out.csv", "image,label,predicted", "CNV/a.png,,x")
    text(tmp_path / "sums.txt", f"{'0' * 32}  CNV/a.png", f"{'1' * 32}  CNV/b.png")
    text(tmp_path / "runs/mine/run.json", "{}")
    text(tmp_path / "runs/mine/split.csv", "image,label", "CNV/a.png,x")
    dataset = read_dataset(tmp_path)
    assert labels(dataset) == ["CNV", "CNV", "Sano", "Sano"] and not any(case.volume for case in dataset.cases)
    assert "counts.csv" in dataset.notes[0] and "out.csv" in dataset.notes[1]


def test_the_scans_that_a_given_table_does_not_list_were_not_left_out(tmp_path):
    audit = audit_dataset(read_dataset(text(tree(tmp_path, *IMAGES) / "t.csv", "image,label", "scans/0.png,x")))
    assert not audit.dataset.omitted
    assert (audit.findings[0].kind, audit.findings[0].images) == ("unlisted", IMAGES[1:])


def test_an_image_of_two_patients_is_left_out(tmp_path):
    table = text(tree(tmp_path, *IMAGES[:2]) / "t.csv", "image,label,patient", "0.png,x,A", "0.png,x,B", "1.png,y,C")
    assert left_out(read_dataset(table)) == {("scans/0.png", "conflicting-patients")}


def test_ids_that_differ_in_zeros_are_two_patients_on_one_side(tmp_path):
    rows = ["0.png,x,7,train", "1.png,x,007,test", "2.png,y,70,train"]
    audit = audit_dataset(read_dataset(text(tree(tmp_path, *IMAGES[:3]) / "t.csv", "image,label,patient,split", *rows)))
    assert audit.summary()["patients"] == 3
    assert [finding.images for finding in audit.findings if finding.kind == "leak"] == [IMAGES[:2]]


def test_folders_of_one_name_under_two_classes_share_a_side_unless_each_split_numbers_its_own(tmp_path):
    groups = audit_dataset(
        read_dataset(tree(tmp_path / "a", "CNV/Berg/a.png", "DME/Berg/b.png", "DME/Cruz/c.png"))
    ).groups
    assert groups["CNV/Berg/a.png"] == groups["DME/Berg/b.png"] != groups["DME/Cruz/c.png"]
    anew = tree(tmp_path / "b", "train/CNV/1/a.png", "train/DME/2/a.png", "test/CNV/1/a.png")
    assert "leak" not in [finding.kind for finding in audit_dataset(read_dataset(anew)).findings]


@pytest.mark.parametrize(
    ("rare", "common", "found"),
    [
        *((rare, "DME", True) for rare in ("DME.", "DEM", "D-ME", "DMEE")),
        ("Nromal", "normal", True),
        ("PDR", "NPDR", False),
        ("grade 1", "grade 2", False),
        ("MH", "DME", False),
    ],
)
def test_a_rare_class_that_is_nearly_another(tmp_path, rare, common, found):
    rows = [f"{image},{common if n else rare}" for n, image in enumerate(IMAGES)]
    audit = audit_dataset(read_dataset(text(tree(tmp_path, *IMAGES) / "t.csv", "image,label", *rows)))
    assert [each.images for each in audit.findings if each.kind == "similar-classes"] == [IMAGES[:1]] * found


def test_each_fact_is_shown_with_its_source_and_an_example(tmp_path):
    tree(tmp_path, "CNV/P01_OD_1.png", "DME/b.png", "DME/c.png")
    text(tmp_path / "people.csv", "file,MRN", "b.png,55")
    assert list(how_it_was_read(read_dataset(tmp_path)))[1:] == [
        "  labels    from folder names (CNV/P01_OD_1.png -> CNV)",
        "  patients  from file names, for 1 of 3 images (CNV/P01_OD_1.png -> P01)",
        "  patients  from the column 'MRN' of people.csv, for 1 of 3 images (DME/b.png -> 55)",
        "  eyes      from file names, for 1 of 3 images (CNV/P01_OD_1.png -> OD)",
        "  volumes   none found",
    ]
