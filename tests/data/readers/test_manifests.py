import re
from collections import Counter

import pytest
from helpers import PROJECT
from reader_files import by_id, left_out, text, tree

from octkeras.data.readers.manifest import shipped_manifests
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError

KERMANY = ("train/CNV/CNV-1-1.jpeg", "test/DME/DME-1-2.jpeg")


def facts(dataset):
    return [(*case.labels, case.patient, case.split) for case in dataset.cases]


def test_every_public_set_is_described():
    assert set(shipped_manifests()) == {"duke", "kermany", "oct-and-fundus", "oct-c8", "octdl", "octid", "octmnist"}
    for manifest in shipped_manifests().values():
        assert all((manifest.description, manifest.source, manifest.licence, manifest.layout, manifest.known_flaws))
        assert "root" in re.compile(manifest.recognize).groupindex


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("kermany", [f"OCT2017 /{name}" for name in KERMANY], [("DME", "1", "test"), ("CNV", "1", "train")]),
        (
            "kermany",
            [*(f"CellData/OCT/{name}" for name in KERMANY), "CellData/chest_xray/train/NORMAL/NORMAL-5-1.jpeg"],
            [("DME", "1", "test"), ("CNV", "1", "train")],
        ),
        (
            "oct-c8",
            ["RetinalOCT_Dataset/RetinalOCT_Dataset/val/MH/mh_val_1001.jpg"],
            [("MH", None, "validation")],
        ),
        (
            "octid",
            ["AMD/AMRD1.jpeg", "Hole/MH1.jpeg", ".Segmentation/1.jpeg"],
            [("AMD", None, None), ("Hole", None, None)],
        ),
        (
            "duke",
            [f"Publication_Dataset/{volume}/TIFFs/8bitTIFFs/01.tif" for volume in ("AMD1", "AMD10", "NORMAL1")],
            [("AMD", "AMD1", None), ("AMD", "AMD10", None), ("NORMAL", "NORMAL1", None)],
        ),
    ],
)
def test_downloads_are_recognized(tmp_path, name, files, expected):
    dataset = read_dataset(tree(tmp_path, *files))
    assert facts(dataset) == expected
    assert dataset.known_flaws == shipped_manifests()[name].known_flaws
    assert left_out(dataset) == {(file, "unlisted") for file in files if "xray" in file}


def test_a_folder_inside_a_download(tmp_path):
    tree(tmp_path / "OCT2017", *KERMANY)
    assert facts(read_dataset(tmp_path / "OCT2017/test")) == [("DME", "1", None)]


def test_octdl(tmp_path):
    tree(tmp_path, "download/OCTDL/NO/no_7_1.jpg")
    table = text(
        tmp_path / "download/OCTDL_labels.csv", "file_name,disease,condition,patient_id,eye", "no_7_1,NO,ok,7,0"
    )
    for source in (tmp_path, table.parent, table):
        assert facts(read_dataset(source)) == [("NO", "7", None)]
    assert read_dataset(table, "condition").classes == ("ok",)


def test_a_table_that_only_shares_its_name_with_a_public_one(tmp_path):
    dataset = read_dataset(text(tree(tmp_path, "a.png") / "OCT.csv", "image,label", "a.png,x"))
    assert dataset.classes == ("x",) and not dataset.known_flaws


def test_columns_missing_values_and_merges(tmp_path):
    tree(tmp_path / "data/pictures", "a.png", "b.png", "c.png", "d.png", "e.png")
    text(tmp_path / "data/t.csv", "Bild;Befund;Nr", "a;CNV;01", "b;drusen;1", "c;99;2", "d;NA;3", "e;other;4")
    manifest = text(
        tmp_path / "manifests/m.yaml",
        "root: ../data",
        "oct: {table: t.csv, folder: pictures}",
        "columns: {image: Bild, patient: Nr}",
        "label: Befund",
        "missing: 99",
        "classes: {CNV: AMD, DRUSEN: AMD, other: null}",
    )
    dataset = read_dataset(manifest)
    assert facts(dataset) == [("AMD", "01", None), ("AMD", "1", None), ("NA", "3", None)]
    assert left_out(dataset) == {("pictures/c.png", "unlabelled"), ("pictures/e.png", "excluded")}
    assert dataset.source == manifest


def test_everything_from_file_names(tmp_path):
    tree(tmp_path, "x_p1_L_v1.png", "y_P1_R_v1.png", "y_p2_R_v1.png", "logo.png")
    pattern = r"pattern: '(?P<label>\w)_(?P<patient>p\d)_(?P<eye>[LR])_(?P<volume>v\d)'"
    dataset = read_dataset(text(tmp_path / "m.yaml", pattern))
    assert [(*case.labels, case.patient, case.eye, case.volume) for case in dataset.cases] == [
        ("x", "P1", "OS", "P1/v1"),
        ("y", "P1", "OD", "P1/v1"),
        ("y", "p2", "OD", "p2/v1"),
    ]
    assert left_out(dataset) == {("logo.png", "unlabelled")}


def test_merging_findings(tmp_path):
    text(tree(tmp_path, "a.png", "b.png") / "t.csv", "image,IRF,SRF,PED,smoker", "a.png,1,1,0,1", "b.png,0,0,0,1")
    dataset = read_dataset(text(tmp_path / "m.yaml", "findings: [IRF, SRF, PED]", "classes: {IRF: fluid, SRF: fluid}"))
    assert dataset.classes == ("PED", "fluid")
    assert dataset.targets(dataset.cases).tolist() == [[0, 1], [0, 0]]


def test_class_folders_of_photographs(tmp_path):
    tree(tmp_path, "photos/A/1.png", "photos/B/1.png", "scans/A/1.png")
    dataset = read_dataset(text(tmp_path / "m.yaml", "fundus: {folder: photos}"))
    assert dataset.modalities == ("fundus",)
    assert by_id(dataset, "labels") == {"photos/A/1.png": ("A",), "photos/B/1.png": ("B",)}


def test_pairing_by_patient_and_eye(tmp_path):
    tree(tmp_path / "o", "1_OD_1.png", "1_OD_2.png", "1_OS_1.png", "2_OD_1.png")
    tree(tmp_path / "f", "1_OD_8.png", "1_OD_9.png", "2_OD_9.png", "3_OD_9.png")
    text(tmp_path / "f/grades.csv", "name,DR", "1_OD_8,PDR", "1_OD_9,PDR", "2_OD_9,0", "3_OD_9,0")
    lines = ["oct: {folder: o}", "fundus: {table: f/grades.csv}", "label: DR"]
    dataset = read_dataset(text(tmp_path / "m.yaml", *lines, r"pattern: '(?P<patient>\d)_(?P<eye>O.)'"))
    assert [(case.id, case.images["fundus"].path.name, *case.labels) for case in dataset.cases] == [
        ("o/1_OD_1.png", "1_OD_8.png", "PDR"),
        ("o/1_OD_2.png", "1_OD_9.png", "PDR"),
        ("o/2_OD_1.png", "2_OD_9.png", "0"),
    ]
    assert left_out(dataset) == {("o/1_OS_1.png", "unpaired"), ("f/3_OD_9.png", "unpaired")}
    with pytest.raises(UserError, match="Pairing needs the patient and the eye"):
        read_dataset(text(tmp_path / "m.yaml", *lines))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lable: DR", "Unknown setting 'lable'"),
        ("root: nowhere", "Set `root`"),
        ("oct: {table: gone.csv}", r"gone\.csv"),
        ("oct: {folder: gone}", "Mend `folder`"),
        ("pattern: '('", "not a regular expression"),
        ("pattern: '(?P<person>.)'", "name its groups"),
        ("pattern: '(?P<patient>zz)'", "fits no image"),
        ("classes: {NO: normal}", "quotes"),
        ("classes: {CVN: AMD}", "Unknown label .* 'CVN'"),
        ("use: fundus", "has no `fundus:` part"),
        ("root: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_refusals(tmp_path, line, message):
    with pytest.raises(UserError, match=message):
        read_dataset(text(tree(tmp_path, "CNV/1.png", "DME/1.png") / "m.yaml", line))


@pytest.mark.parametrize(
    ("name", "modalities", "classes"),
    [
        ("dme", ("oct",), {"no DME": 946, "DME": 167}),
        ("dr", ("fundus",), {"no DR": 382, "NPDR": 83, "PDR": 52}),
        ("paired", ("oct", "fundus"), {"no DME": 397, "DME": 66}),
    ],
)
def test_the_manifests_in_the_docs_read_the_real_download(tmp_path, real_data, name, modalities, classes):
    page = (PROJECT / "docs/data.md").read_text(encoding="utf-8")
    manifest = re.search(rf"# {name}\.yaml.*?(?=```)", page, re.DOTALL)[0]
    (tmp_path / "oct-and-fundus").symlink_to(real_data / "oct-and-fundus")
    dataset = read_dataset(text(tmp_path / "m.yaml", manifest))
    assert dataset.modalities == modalities
    assert Counter(case.labels[0] for case in dataset.cases) == classes
    for case in dataset.cases:
        eye = {"OD": "OD", "OS": "OI"}[case.eye]
        assert all(ref.path.name.startswith(f"{case.patient}_{eye}_") for ref in case.images.values())


def test_the_real_download_needs_no_manifest(real_data):
    dataset = read_dataset(real_data / "oct-and-fundus")
    assert (len(dataset.cases), len({case.patient for case in dataset.cases}), dataset.omitted) == (1113, 831, [])
    assert read_dataset(real_data / "oct-and-fundus", "DR").classes == ("0", "NPDR", "PDR")
    assert read_dataset(real_data / "oct-and-fundus/EYE FUNDUS.csv").modalities == ("fundus",)


def test_a_public_table_that_has_lost_its_patients_is_still_read(tmp_path):
    text(tree(tmp_path, "OCTDL/NO/a.jpg") / "OCTDL_labels.csv", ",file_name,disease", "0,a.jpg,NO")
    assert facts(read_dataset(tmp_path)) == [("NO", None, None)]
