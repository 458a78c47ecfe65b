"""Tables and folders as public data sets and labelling tools give them."""

import re
import zipfile

import openpyxl
import pytest
from reader_files import by_id, left_out, text, tree

from octkeras.data.dataset import Case
from octkeras.data.names import loose_id
from octkeras.data.readers.identity import with_identities
from octkeras.data.readers.read import read_dataset
from octkeras.data.readers.unlabelled import read_all_scans
from octkeras.support.errors import UserError


@pytest.fixture
def table(tmp_path):
    """Writes a table with a picture for each row, and a first column that names it."""

    def write(header, *rows):
        tree(tmp_path, *(f"s{n:02}.png" for n in range(len(rows))))
        return text(tmp_path / "t.csv", f"image,{header}", *(f"s{n:02}.png,{row}" for n, row in enumerate(rows)))

    return write


def labels(dataset):
    return [" ".join(case.labels) for case in dataset.cases]


def settled(data, message):
    """The data is refused. Returns it as read with each of the manifest's lines that the refusal shows."""
    with pytest.raises(UserError, match=message) as refusal:
        read_dataset(data)
    folder = data if data.is_dir() else data.parent
    lines = re.findall(r"`(\w+: [^`]+)`", str(refusal.value))
    return [read_dataset(text(folder / "m.yaml", line)) for line in lines]


@pytest.mark.parametrize("form", ["{p}{s}", "{p}_{e}", "{p} ({e})", "{e}-{p}"])
def test_a_row_for_each_eye_names_the_files_that_start_with_its_id(tmp_path, form):
    eyes = [form.format(p=f"A-{p}", s=s, e=e) for p in (1, 12) for s, e in (("L", "OS"), ("R", "OD"))]
    tree(tmp_path, *(f"set/{eye}_{n}.png" for eye in eyes for n in (1, 2)))
    text(tmp_path / "t.csv", "patient ID,diagnosis", *(f"{eye},c{n}" for n, eye in enumerate(eyes)))
    dataset = read_dataset(tmp_path)
    facts = sorted((*case.labels, case.patient, case.eye) for case in dataset.cases)
    assert facts[::2] == facts[1::2] and not dataset.omitted
    assert facts[::2] == [("c0", "A-1", "OS"), ("c1", "A-1", "OD"), ("c2", "A-12", "OS"), ("c3", "A-12", "OD")]


def test_a_table_of_patients_does_not_replace_class_folders_by_the_starts_of_names(tmp_path):
    text(tree(tmp_path, "CNV/P1_a.png", "NORMAL/P1_b.png") / "people.csv", "patient,diagnosis", "P1,AMD")
    assert labels(read_dataset(tmp_path)) == ["CNV", "NORMAL"]


def test_a_letter_that_only_some_ids_end_in_is_no_side_but_keeps_them_together(table):
    cases = read_dataset(table("label,patient", "x,310L", "x,310R", "y,311K")).cases
    assert [(case.patient, case.eye) for case in cases] == [("310L", None), ("310R", None), ("311K", None)]
    assert len({loose_id(name) for name in ("310L", "310R", "310/OD", "OS_310", "310 left eye", "310")}) == 1


@pytest.mark.parametrize("slices", ["{}.png", "slice_{}.png"])
def test_an_id_that_names_several_kinds_of_picture_is_refused(tmp_path, slices):
    stacks = [f"{kind}/{n}/{slices.format(k)}" for kind in ("OCT", "OCTA") for n in (501, 502) for k in (1, 2)]
    text(tree(tmp_path, *stacks, "maps/501.png", "maps/502.png") / "t.csv", "ID,OS/OD,Disease", "501,OD,x", "502,OS,y")
    [dataset] = settled(tmp_path, "fits both 'OCT/501/' and 'OCTA/501/'")
    assert by_id(dataset, "eye") == dict(zip(stacks[:4], ["OD", "OD", "OS", "OS"], strict=True))


@pytest.mark.parametrize(
    "template",
    ["A/{p}_{field}_0_0_image{n}_64.png", "A/{p}_{field}_0_0/{n}.png", "pool/Edema-{p}-{n}.png", "A/21017_{p}_{n}.png"],
)
def test_a_long_number_that_leads_a_name_links_its_scans(template):
    names = [template.format(p=1002003 + 917 * (n // 2), field=21017 + n % 2, n=88000 + n) for n in range(12)]
    cases = with_identities([Case(name, {}) for name in names])
    assert [case.links for case in cases] == [(str(1002003 + 917 * (n // 2)),) for n in range(12)]


@pytest.mark.parametrize("template", ["A/scan_{n}.png", "A/img{n}_1.png", "A/202103{day}_a.png"])
def test_a_running_number_or_a_date_links_nothing(template):
    names = [template.format(n=88000 + n, day=10 + n) for n in range(12)]
    assert not any(case.links for case in with_identities([Case(name, {}) for name in names]))


def test_a_few_record_ids_are_kept_on_rows_without_a_label_too(table):
    data = table("label,record_id", "x,17", ",17", ",18")
    assert [case.links for case in read_all_scans(data).cases] == [("17",), ("17",), ("18",)]
    assert [case.patient for case in read_all_scans(table("label,patient", "x,1", ",2")).cases] == ["1", "2"]


@pytest.mark.parametrize("header", ["recommended_split", "Usage"])
def test_a_split_is_known_by_its_cells(table, header):
    dataset = read_dataset(table(f"label,{header}", "x,train", "y,val", "x,Test"))
    assert [case.split for case in dataset.cases] == ["train", "validation", "test"]


def test_rival_splits_are_refused(table):
    first, none = settled(table("label,fold1,fold2", "x,train,test", "y,test,train"), "fold1, fold2")
    assert [case.split for case in (*first.cases, *none.cases)] == ["train", "test", None, None]


@pytest.mark.parametrize("both", ['"{""choices"": [""Fluid"", ""drusen""]}"', "\"['drusen', 'fluid']\""])
def test_a_list_of_choices_is_findings(table, both):
    dataset = read_dataset(table("label", "fluid", "fluid", both, "drusen", "[]", ""))
    assert dataset.task.name == "findings" and labels(dataset) == ["fluid", "fluid", "drusen fluid", "drusen", ""]


def test_lists_of_one_are_classes_and_other_annotations_are_refused(table):
    assert read_dataset(table("label", "['x']", "['y']")).task.name == "classes"
    with pytest.raises(UserError, match="no list of choices"):
        read_dataset(table("label", "x", "[{'x': 1}]"))


def test_labels_joined_by_a_sign_are_refused(table):
    findings, classes = settled(table("label", "fluid", "drusen", "fluid|drusen"), "joins other labels")
    assert findings.classes == ("drusen", "fluid") and classes.classes == ("drusen", "fluid", "fluid|drusen")


def test_a_joined_name_from_the_labelling_page_is_a_class(table):
    path = table("label,labelled_by,labelled_at", *(f"{name},ann,2025-03-01" for name in ("IRF", "SRF", "IRF;SRF")))
    assert read_dataset(path).classes == ("IRF", "IRF;SRF", "SRF")


def test_a_finding_from_the_labelling_page_may_have_any_name(table):
    rows = (f"{flags},train,ann,2025-03-01" for flags in ("1,0,0", "0,1,0", "0,0,1"))
    dataset = read_dataset(table("fluid,test,date,split,labelled_by,labelled_at", *rows))
    assert set(dataset.classes) == {"fluid", "test", "date"} and not any(case.visit for case in dataset.cases)


def test_a_class_from_the_labelling_page_is_no_mark_of_untagged_scans(table):
    path = table("label,labelled_by,labelled_at", *(f"{name},ann,2025-03-01" for name in ("DME", "not graded")))
    assert read_dataset(path).classes == ("DME", "not graded")


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "to do"])
def test_the_mark_of_untagged_scans_is_no_class(tmp_path, table, name):
    folder = tree(tmp_path / "folders", "A/a.png", "B/b.png", f"{name}/c.png")
    assert left_out(read_dataset(folder)) == {(f"{name}/c.png", "unlabelled")}
    assert len(read_dataset(text(folder / "m.yaml", f"classes: {{{name}: C}}")).classes) == 3
    dataset = read_dataset(table(f"A,B,{name}", "1,0,0", "0,1,0", "0,0,1"))
    assert dataset.classes == ("A", "B") and left_out(dataset) == {("s02.png", "unlabelled")}


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("intake_complete,a,b,grading_complete", ["2,1,0,2", "2,0,0,2", "2,0,0,0", "2,0,1,0"]),
        ("a,b,Complete?", ["Checked,no,Complete", "Unchecked,no,Unverified", "no,no,Incomplete", "no,yes,Incomplete"]),
        ("a,b,graded", ["1,0,1", "0,0,1", "0,0,0", "0,1,1"]),
    ],
)
def test_a_form_that_nobody_filled_in_gives_no_label(table, header, rows):
    dataset = read_dataset(table(header, *rows))
    assert labels(dataset) == ["a", "", "b"] and left_out(dataset) == {("s02.png", "unlabelled")}


@pytest.mark.parametrize("stored", [None, "0", "7"])
def test_a_formula_counts_only_with_its_value(tmp_path, stored):
    book = openpyxl.Workbook()
    for row in (["image", "label", "patient"], ["a.png", "x", "=3+4"]):
        book.active.append(row)
    book.save(tmp_path / "written.zip")
    with zipfile.ZipFile(tmp_path / "written.zip") as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(r"<v ?/>|<v></v>", f"<v>{stored or ''}</v>", old.read(name).decode()))
    if stored == "7":
        assert read_dataset(tree(tmp_path, "a.png")).cases[0].patient == "7"
    else:
        with pytest.raises(UserError, match=r"Line 2 .* formula =3\+4 for 'patient'"):
            read_dataset(tree(tmp_path, "a.png"))


def test_a_formula_in_text_is_refused_only_where_it_is_needed(table):
    assert labels(read_dataset(table("label,age", "x,=D2-E2"))) == ["x"]
    with pytest.raises(UserError, match="formula"):
        read_dataset(table("label,record_id", "x,=LEFT(A2)"))


@pytest.mark.parametrize(
    "cells",
    [
        [str(200 + 7 * (n // 3)) for n in range(48)],
        [f"{200 + 7 * n} µm" for n in range(7)],
        [*(f"0.{n // 4}" for n in range(4, 36)), "CF"],
    ],
)
def test_a_measurement_is_refused_as_classes(table, cells):
    [dataset] = settled(table("label", *cells), "measurement")
    assert set(dataset.classes) == set(cells)


@pytest.mark.parametrize("values", [range(20), (10, 20, 35, 43, 47, 53, 61, 65)])
def test_numbered_classes_and_grades_are_no_measurement(table, values):
    assert len(read_dataset(table("label", *values, *values)).classes) == len(values)


@pytest.mark.parametrize(
    "line", ["{name} (image/png) {size} bytes.", "{name}\t{size}", "-rw-r--r-- 1 me me {size} Mar 4 10:15 {name}"]
)
@pytest.mark.parametrize("names", [("a.png", "b.png"), ("a 1.png",)])
def test_a_listing_of_files_is_no_table(tmp_path, line, names):
    for label in "AB":
        files = sorted(tree(tmp_path / label, *names).iterdir())
        text(tmp_path / label / "LIST.TXT", *(line.format(name=file.name, size=file.stat().st_size) for file in files))
    assert read_dataset(tmp_path).classes == ("A", "B")


def test_a_row_for_each_grader_counts_each_image_once(tmp_path):
    rows = ["a.png,x,Ann,", "a.png,X,Bo,P1", "b.png,x,Ann,", "b.png,y,Bo,", "c.png,y,Ann,", "c.png,y,Bo,"]
    dataset = read_dataset(text(tree(tmp_path, "a.png", "b.png") / "t.csv", "image,label,grader,patient", *rows))
    assert [(case.id, case.patient, case.columns) for case in dataset.cases] == [
        ("a.png", "P1", {"grader": "Ann + Bo"})
    ]
    assert [(item.image, item.reason) for item in dataset.omitted] == [
        ("b.png", "conflicting-labels"),
        ("c.png", "missing"),
    ]


def test_a_column_for_each_grader_is_no_findings(table):
    with pytest.raises(UserError, match="--label from: grader 1, grader 2"):
        read_dataset(table("grader 1,grader 2", "0,1", "1,1", "0,0"))


def test_the_findings_that_the_labelling_page_states(table):
    assert read_dataset(table("a,b,smoker,labelled_among", "0,1,1,a|b", "1,0,0,")).classes == ("a", "b")
