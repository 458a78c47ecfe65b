import shutil
import subprocess
import sys

import pytest
from reader_files import by_id, left_out, text, tree

from octkeras.data.dataset import SYNTHETIC_MARKER
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError

SPLIT = ("Training/CNV/a.png", "Training/DME/b.png", "valid/CNV/c.png", "TEST/cnv /d.png", "TEST/DME/e.png")


@pytest.mark.parametrize("wrapper", ["", "my scans [1]/玻璃/"])
def test_split_folders_in_any_spelling(tmp_path, wrapper):
    dataset = read_dataset(tree(tmp_path, *(wrapper + name for name in SPLIT)))
    assert dataset.classes == ("CNV", "DME")
    assert [(case.split, *case.labels) for case in dataset.cases] == [
        ("test", "DME"),
        ("test", "CNV"),
        ("train", "CNV"),
        ("train", "DME"),
        ("validation", "CNV"),
    ]
    assert set(by_id(dataset, "id")) == {wrapper + name for name in SPLIT}


@pytest.mark.parametrize("layout", ["{label}/{split}", "{split}/{split}/{label}", "{split}/images/{label}"])
def test_other_nestings(tmp_path, layout):
    pairs = [(split, label) for split in ("test", "train") for label in "AB"]
    dataset = read_dataset(tree(tmp_path, *(layout.format(split=s, label=c) + "/1.png" for s, c in pairs)))
    assert sorted((case.split, *case.labels) for case in dataset.cases) == pairs
    assert not any(case.volume for case in dataset.cases)


def test_patients_and_volumes(tmp_path):
    names = ("wet/CNV-12-1.png", "wet/scan-2024-01.png", "dry/dry-7-1.png", "dry/p1/OD/1.png", "dry/images/2.png")
    dataset = read_dataset(tree(tmp_path, *names))
    assert by_id(dataset, "patient") == dict(zip(names, ("12", None, "7", "p1", None), strict=True))
    assert by_id(dataset, "volume") == dict(zip(names, (None, None, None, "dry/p1", None), strict=True))


@pytest.mark.parametrize(("first", "second"), [("", "again/data"), ("OCT ", "oct/OCT "), ("data", "data (1)")])
@pytest.mark.parametrize("names", [SPLIT, ("CNV/a.png", "DME/b.png")])
def test_a_second_copy_is_left_out_by_name(tmp_path, first, second, names):
    tree(tmp_path / first, *names)
    tree(tmp_path / second, *names)
    dataset = read_dataset(tmp_path)
    assert len(dataset.cases) == len(names) and dataset.classes == ("CNV", "DME")
    assert left_out(dataset) == {(f"{second}/{name}", "second-copy") for name in names}


def test_the_same_names_and_sizes_are_not_a_second_copy(tmp_path):
    dataset = read_dataset(tree(tmp_path, "A/v1/1.bmp", "A/v2/1.bmp", "B/v1/1.bmp", "B/v2/1.bmp"))
    assert len(dataset.cases) == 4 and not dataset.omitted


def test_a_test_split_copied_from_training_is_kept_for_the_audit(tmp_path):
    shutil.copytree(tree(tmp_path / "train", "A/1.png", "B/1.png"), tmp_path / "test")
    assert len(read_dataset(tmp_path).cases) == 4


def test_strays_are_named(tmp_path):
    strays = ("figure.png", "TEST/loose.png", "extra/CNV/x.png")
    dataset = read_dataset(tree(tmp_path, *SPLIT, *strays))
    assert left_out(dataset) == {(name, "unlisted") for name in strays}
    assert len(read_dataset(tmp_path, labelled=False).cases) == len(SPLIT) + len(strays)


def test_a_linked_class_folder(tmp_path):
    tree(tmp_path, "data/A/1.png", "elsewhere/2.png")
    (tmp_path / "data/B").symlink_to(tmp_path / "elsewhere")
    assert by_id(read_dataset(tmp_path / "data"), "labels") == {"A/1.png": ("A",), "B/2.png": ("B",)}


@pytest.mark.parametrize("place", ["", "outer"])
def test_the_synthetic_marker(tmp_path, place):
    tree(tmp_path / "outer", *SPLIT)
    assert not read_dataset(tmp_path).synthetic
    text(tmp_path / place / SYNTHETIC_MARKER, "Each image is generated.")
    assert read_dataset(tmp_path).synthetic


def test_a_table_in_the_folder_gives_the_labels(tmp_path):
    tree(tmp_path, "study/scans/a.png", "study/scans/b.png", "study/more/c.png")
    text(tmp_path / "study/labels.csv", "image,label", "scans/a.png,x", "b,y")
    text(tmp_path / "study/classes.csv", "id,name", "0,x", "1,scans")
    text(tmp_path / "study/out.csv", "image,label,predicted", "scans/a.png,x,y")
    dataset = read_dataset(tmp_path)
    assert by_id(dataset, "labels") == {"study/scans/a.png": ("x",), "study/scans/b.png": ("y",)}
    assert left_out(dataset) == {("study/more/c.png", "unlisted")}
    text(tmp_path / "study/second.csv", "image,label", "scans/a.png,z")
    with pytest.raises(UserError, match=r"labels\.csv, second\.csv"):
        read_dataset(tmp_path)


def test_a_table_for_each_split(tmp_path):
    text(tree(tmp_path, "a.png", "b.png") / "train_labels.csv", "image,label", "a.png,x")
    text(tmp_path / "test.csv", "image,label", "b.png,y")
    dataset = read_dataset(tmp_path)
    assert by_id(dataset, "split") == {"a.png": "train", "b.png": "test"} and not dataset.omitted


def test_a_table_of_patients_beside_class_folders(tmp_path):
    text(tree(tmp_path, "A/1.png", "B/2.png") / "patients.csv", "file name,Patient ID", "1.png,007")
    dataset = read_dataset(tmp_path)
    assert [(*case.labels, case.patient) for case in dataset.cases] == [("A", "007"), ("B", None)]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ((), "holds no image"),
        (("a.png", "b.png"), "give each class a folder"),
        (("oct/train/A/1.png", "xray/train/B/1.png"), "several data sets"),
    ],
)
def test_refusals(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        read_dataset(tree(tmp_path, *names))


def test_a_table_that_is_not_understood_is_not_passed_over(tmp_path):
    text(tree(tmp_path, "pictures/a.png") / "labels.csv", "Bild,Befund", "pictures/a.png,x")
    with pytest.raises(UserError, match="--label from: Befund"):
        read_dataset(tmp_path)


def test_class_folders_have_no_column_to_pick(tmp_path):
    with pytest.raises(UserError, match="no column 'DR'"):
        read_dataset(tree(tmp_path, *SPLIT), "DR")


def test_reading_imports_no_heavy_library():
    code = "import sys, octkeras.data.readers; print({'keras', 'sklearn', 'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
