"""Data as people have it, with the right reading of each."""

import datetime
import json
from collections import namedtuple

import openpyxl
import pytest
from reader_files import by_id, text, tree

from octkeras.data.audit.audit import audit_dataset
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError

Scan = namedtuple("Scan", "path label p k eye")
CLASSES = ("CNV", "DME", "NORMAL")
NAMES = ["Berg", "Costa", "Dahl", "Evans", "Frey", "Gray", "Holm", "Ito", "Jung", "Katz", "Lund", "Moss"]


def scans(root, name, classes=CLASSES, people=12, each=4):
    """`name` is a format or a function of: c class, p person from 1, k scan, e eye, n running number, s surname."""
    found = []
    for p in range(1, people + 1):
        for k in range(each):
            facts = {"c": classes[p % len(classes)], "p": p, "k": k, "e": ("OD", "OS")[k % 2], "n": len(found) + 1}
            facts |= {"s": NAMES[(p - 1) % 12], "q": (p - 1) // len(classes) + 1, "id": 4100 + 37 * p}
            facts["split"] = "test" if p > people - 3 else "train"
            found.append(Scan(name(**facts) if callable(name) else name.format(**facts), facts["c"], p, k, facts["e"]))
    assert len({scan.path for scan in found}) == len(found)
    tree(root, *(scan.path for scan in found))
    return found


def book(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(list(row))
    workbook.save(path)
    return workbook


def base(scan):
    return scan.path.rpartition("/")[2]


def check(data, truth, patients="known", groups=None):
    """The data gives these scans with their labels, and no person's scans can be split.

    `patients` says what is claimed: each person's id is `known`; or only `partly`; or is `spelled twice`; or the scans
    are `linked` with no id; or `none` of this, as the data does not tell. `groups` is given where people share one.
    """
    dataset = read_dataset(data)
    assert by_id(dataset, "labels") == {scan.path: (scan.label,) for scan in truth}
    audit, claimed = audit_dataset(dataset), by_id(dataset, "patient")
    if patients == "none":
        assert not any(claimed.values()) and "no-patient-ids" in [finding.kind for finding in audit.findings]
        return
    people = {scan.p for scan in truth}
    assert len({(scan.p, audit.groups[scan.path]) for scan in truth}) == len(people)
    assert len(set(audit.groups.values())) == (groups or len(people))
    ids = {(scan.p, claimed[scan.path]) for scan in truth if claimed[scan.path]}
    count = {"linked": 0, "spelled twice": 2}.get(patients, 1) * len(people)
    assert len(ids) == len({name for _, name in ids}) == count
    assert all(claimed.values()) == (patients in ("known", "spelled twice"))


def refused(data, message):
    with pytest.raises(UserError, match=message):
        read_dataset(data)


def test_name_surname_then_age(tmp_path):
    check(tmp_path, scans(tmp_path, lambda c, s, p, k, e, **_: f"{c}/{s}_{50 + p + k // 2}y_{e}_{k}.png"), "linked")


def test_name_surname_then_exam_number(tmp_path):
    check(
        tmp_path, scans(tmp_path, lambda c, s, p, k, e, **_: f"{c}/{s}_{7000 + 2 * p + k // 2}_{e}_{k}.png"), "linked"
    )


def test_name_site_dash_subject(tmp_path):
    check(
        tmp_path,
        scans(tmp_path, lambda c, p, k, e, **_: f"{c}/{101 + p % 2}-{(p + 1) // 2:03d}_{e}_{k}.png"),
        "linked",
        groups=6,
    )


def test_name_time_of_day_before_eye(tmp_path):
    check(
        tmp_path,
        scans(tmp_path, lambda c, s, p, k, e, **_: f"{c}/{s}_2021-03-1{k // 2}_{10 + k // 2}{p + 10}_{e}_{k}.png"),
        "linked",
    )


def test_name_only_short_dates(tmp_path):
    check(tmp_path, scans(tmp_path, lambda c, p, k, e, **_: f"{c}/{p + 10}-0{3 + k // 2}-21_{e}_{k}.png"), "none")


def test_name_class_exam_year(tmp_path):
    check(tmp_path, scans(tmp_path, lambda c, p, n, **_: f"{c}/{c}-{2015 + p % 3 * 2 + p % 2}-{n}.png"), "none")


def test_name_class_size(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/{c}_512_{n}.png"), "none")


def test_name_class_number_augmented(tmp_path):
    check(tmp_path, scans(tmp_path, lambda c, p, k, q, **_: f"{c}/{c}_{q}_{k}.png"), "none")


def test_name_patients_numbered_in_each_class(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/patient{q}/{k}.png"), groups=4)


def test_name_patient_with_site_prefix(tmp_path):
    check(tmp_path, scans(tmp_path, lambda c, p, k, **_: f"{c}/subject_{1 + p % 2:02d}-{(p + 1) // 2:03d}_{k}.png"))


def test_name_two_name_orders(tmp_path):
    check(
        tmp_path,
        scans(tmp_path, lambda c, s, k, e, **_: f"{c}/{s}_Ann_{e}_{k}.png" if k < 2 else f"{c}/{s}_{e}_{k}.png"),
        "linked",
    )


def test_name_surname_visit_word(tmp_path):
    check(tmp_path, scans(tmp_path, lambda c, s, k, e, **_: f"{c}/{s}_{('pre', 'post')[k // 2]}_{e}.png"), "linked")


def test_name_surname_scan_type(tmp_path):
    check(
        tmp_path, scans(tmp_path, lambda c, s, k, e, **_: f"{c}/{s}_{('macula', 'radial')[k // 2]}_{e}.png"), "linked"
    )


def test_folders_sites_by_city_other_classes(tmp_path):
    scans(tmp_path, lambda c, p, n, **_: f"{('Boston', 'Leeds')[p // 2 % 2]}/{c}/{n}.png", classes=("wet", "dry"))
    refused(tmp_path, "either level may be the classes")


def test_folders_of_surnames(tmp_path):
    scans(tmp_path, "{s}/{k}.png")
    refused(tmp_path, "one patient or case each")


def test_folders_of_surnames_with_eyes(tmp_path):
    scans(tmp_path, "{s}, Ann/{e}/{k}.png")
    refused(tmp_path, "one patient or case each")


def test_folders_numbered_to_ten(tmp_path):
    scans(tmp_path, "{p}/{e}_{k}.png", people=10)
    refused(tmp_path, "one patient or case each")


def test_folders_of_initials_and_number(tmp_path):
    scans(tmp_path, "AB{p:02d}/{k}.png")
    refused(tmp_path, "one patient or case each")


def test_folders_class_and_number(tmp_path):
    scans(tmp_path, "{c}{q}/{k}.png")
    refused(tmp_path, "one patient or case each")


def test_folders_class_patient(tmp_path):
    scans(tmp_path, "{c}_patient{p}/{k}.png")
    refused(tmp_path, "one patient or case each")


def test_folders_masks_inside_class(tmp_path):
    truth = scans(tmp_path, "{c}/images/{n}.png")
    tree(tmp_path, *(s.path.replace("images", "masks") for s in truth))
    check(tmp_path, truth, "none")


def test_folders_images_and_masks(tmp_path):
    truth = scans(tmp_path, "images/{n}.png")
    tree(tmp_path, *(s.path.replace("images", "masks") for s in truth))
    refused(tmp_path, "only file the scans")


def test_folders_oct_and_fundus(tmp_path):
    truth = scans(tmp_path, "OCT/{c}/{n}.png")
    tree(tmp_path, *(f"Fundus/{s.label}/f{base(s)}" for s in truth))
    check(tmp_path, truth, "none")


def test_folders_icd_codes_long(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/{n}.png", classes=("H353", "H358", "E113")), "none")


def test_folders_thickness_classes(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/{n}.png", classes=("under 250", "250-400", "over 400")), "none")


def test_folders_quality_classes(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/{n}.png", classes=("good scans", "bad scans")), "none")


def test_folders_responder_classes(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/{n}.png", classes=("responder_month12", "nonresponder_month12")), "none")


def test_folders_fluid_images(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/{n}.png", classes=("fluid_images", "dry_images")), "none")


def test_folders_wet_dry_oct(tmp_path):
    check(tmp_path, scans(tmp_path, "{c}/{n}.png", classes=("OCT wet", "OCT dry")), "none")


def test_folders_cases_named_by_diagnosis_below(tmp_path):
    scans(
        tmp_path,
        lambda c, p, k, **_: f"{c}/{('AMD', 'DME')[p // 2 % 2]}/{p}_{k}.png",
        classes=("active", "inactive"),
    )
    refused(tmp_path, "either level may be the classes")


def test_neh(tmp_path):
    truth = scans(tmp_path, "NEH/{c}/{q}/{e}/00{k}_x.jpg")
    text(
        tmp_path / "data_information.csv",
        "Patient ID,Class,Eye,B-scan,Label,Directory",
        *(f"{(s.p - 1) // 3 + 1},{s.label},{s.eye},{s.k},{s.label},{s.path[4:]}" for s in truth),
    )
    check(tmp_path, truth, groups=4)


@pytest.mark.parametrize(
    "header",
    ["record_id", "study_id", "case_id", "Patienten-ID", "NHS number", "USUBJID", "Hospital No", "anon_patient_id"],
)
def test_other_headers_for_the_patient(tmp_path, header):
    truth = scans(tmp_path, "img/{n}.png")
    text(tmp_path / "labels.csv", f"{header},image,label", *(f"{4100 + 37 * s.p},{s.path},{s.label}" for s in truth))
    check(tmp_path, truth, "linked" if header in ("record_id", "study_id", "case_id") else "known")


def test_patient_only_on_first_row(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(
        tmp_path / "labels.csv",
        "patient,image,label",
        *(f"{s.p if s.k == 0 else ''},{s.path},{s.label}" for s in truth),
    )
    check(tmp_path, truth, "partly")


def test_patient_ditto_marks(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(
        tmp_path / "labels.csv",
        "patient,image,label",
        *(f"{s.p if s.k == 0 else 'ditto'},{s.path},{s.label}" for s in truth),
    )
    check(tmp_path, truth, "partly")


def test_patient_with_eye_suffix(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(tmp_path / "labels.csv", "patient,image,label", *(f"P{s.p}_{s.eye},{s.path},{s.label}" for s in truth))
    check(tmp_path, truth)


def test_patient_accents(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(
        tmp_path / "labels.csv",
        "patient,image,label",
        *(f"{NAMES[s.p - 1]}{'é' if s.k else 'e'},{s.path},{s.label}" for s in truth),
    )
    check(tmp_path, truth, "spelled twice")


def test_subject_is_not_the_patient(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(
        tmp_path / "labels.csv",
        "patient,subject_id,image,label",
        *(f"{'yes' if s.label != 'NORMAL' else 'no'},{s.p},{s.path},{s.label}" for s in truth),
    )
    check(tmp_path, truth)


def test_table_with_unusual_label_header_beside_folders(tmp_path):
    truth = scans(tmp_path, lambda p, n, **_: f"{('Boston', 'Leeds')[p % 2]}/{n}.png")
    text(tmp_path / "labels.csv", "image,patient,Final diagnosis", *(f"{s.path},{s.p},{s.label}" for s in truth))
    refused(tmp_path, "--label from: Final diagnosis")


def test_grade_column_beside_yes_no_columns(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(
        tmp_path / "labels.csv",
        "image,patient,grade,pseudophakic,smoker",
        *(f"{s.path},{s.p},{s.label},{s.p % 2},{s.p // 7}" for s in truth),
    )
    refused(tmp_path, "--label from: grade")


def test_dx_column_beside_yes_no_columns(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(
        tmp_path / "labels.csv",
        "image,patient,Final Diagnosis,pseudophakic,smoker",
        *(f"{s.path},{s.p},{s.label},{s.p % 2},{s.p // 7}" for s in truth),
    )
    refused(tmp_path, "--label from: Final Diagnosis")


def test_redcap_checkboxes_and_complete(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(
        tmp_path / "export.csv",
        "patient,oct_file,dx___1,dx___2,dx___3,consent_given,oct_form_complete",
        *(f"{s.p},{base(s)}," + ",".join(str(int(s.label == c)) for c in CLASSES) + ",1,2" for s in truth),
    )
    assert by_id(read_dataset(tmp_path), "labels") == {s.path: (f"dx___{CLASSES.index(s.label) + 1}",) for s in truth}


def test_table_other_suffix_beside_folders(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "patients.csv", "image,patient", *(f"{s.path[:-3]}tif,{s.p}" for s in truth))
    refused(tmp_path, r"No image that .*patients\.csv' names")


def test_table_other_suffix_with_unusual_label(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "patients.csv", "image,patient,grade", *(f"{s.path[:-3]}tif,{s.p},{s.label}" for s in truth))
    refused(tmp_path, r"No image that .*patients\.csv' names")


def test_table_wrong_leading_folder(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "patients.csv", "image,patient", *(f"data/oct/{s.path},{s.p}" for s in truth))
    check(tmp_path, truth)


def test_table_wrong_leading_folder_labels(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    text(tmp_path / "labels.csv", "image,patient,label", *(f"data/oct/{s.path},{s.p},{s.label}" for s in truth))
    check(tmp_path, truth)


def test_side_table_urls(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "patients.csv", "image,patient", *(f"https://example.org/oct/{s.path},{s.p}" for s in truth))
    check(tmp_path, truth)


def test_side_table_with_predicted_column(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "patients.csv", "image,patient,predicted", *(f"{s.path},{s.p},CNV" for s in truth))
    check(tmp_path, truth)


def test_hf_metadata_jsonl(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "metadata.jsonl", *(json.dumps({"file_name": s.path, "patient_id": s.p}) for s in truth))
    check(tmp_path, truth)


def test_hf_metadata_jsonl_labels(tmp_path):
    truth = scans(tmp_path, lambda p, n, **_: f"{('Boston', 'Leeds')[p % 2]}/{n}.png")
    text(tmp_path / "metadata.jsonl", *(json.dumps({"file_name": s.path, "label": s.label}) for s in truth))
    check(tmp_path, truth, "none")


def test_sample_submission_in_test_folder(tmp_path):
    truth = scans(tmp_path, "{split}/{n}.png")
    text(
        tmp_path / "train/train.csv", "image,label,patient", *(f"{base(s)},{s.label},{s.p}" for s in truth if s.p < 10)
    )
    text(tmp_path / "test/sample_submission.csv", "image,label", *(f"{base(s)},CNV" for s in truth if s.p >= 10))
    check(tmp_path, [s for s in truth if s.p < 10])


def test_label_table_in_a_subfolder_beside_class_folders(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "notes/to_recheck.csv", "image,diagnosis", *(f"{s.path},{s.label}" for s in truth[::8]))
    refused(tmp_path, r"to_recheck\.csv' labels fewer than half")


def test_row_per_eye_names_patient_folder(tmp_path):
    truth = scans(tmp_path, "{id}/{e}/{k}.png")
    truth = [s._replace(label="NORMAL") if s.eye == "OS" else s for s in truth]
    text(
        tmp_path / "labels.csv",
        "patient,eye,label",
        *(f"{4100 + 37 * s.p},{s.eye},{s.label}" for s in truth if s.k < 2),
    )
    check(tmp_path, truth)


def test_row_for_study_eye_names_patient_folder(tmp_path):
    truth = scans(tmp_path, "{id}/{e}/{k}.png")
    text(
        tmp_path / "labels.csv",
        "patient,eye,label",
        *(f"{4100 + 37 * s.p},{s.eye},{s.label}" for s in truth if s.k == 0),
    )
    check(tmp_path, [s for s in truth if s.eye == "OD"])


def test_row_for_one_visit_names_patient_folder(tmp_path):
    truth = scans(tmp_path, lambda id, k, **_: f"{id}/V{1 + k // 2}/{k}.png")
    text(
        tmp_path / "labels.csv", "patient,visit,label", *(f"{4100 + 37 * s.p},V1,{s.label}" for s in truth if s.k == 0)
    )
    check(tmp_path, [s for s in truth if s.k < 2])


def test_patient_numbers_fit_running_file_numbers(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "patients.csv", "patient,age,diagnosis", *(f"{s.p},70,{s.label}" for s in truth[::4]))
    check(tmp_path, truth, "none")


def test_row_numbers_fit_running_file_numbers(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "demographics.csv", "No,patient,age", *(f"{s.p},{NAMES[s.p - 1]},70" for s in truth[::4]))
    check(tmp_path, truth, "none")


def test_class_list_numbers_fit_files(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "classes.csv", "id,label", "1,CNV", "2,DME", "3,NORMAL")
    check(tmp_path, truth, "none")


def test_class_counts_table(tmp_path):
    truth = scans(tmp_path, "{c}/{n}.png")
    text(tmp_path / "summary.csv", "class,images", *(f"{c},16" for c in CLASSES))
    check(tmp_path, truth, "none")


def test_class_counts_table_named_files(tmp_path):
    truth = scans(tmp_path, "{c}/img{n}.png")
    text(tmp_path / "summary.csv", "class,images", *(f"{c},16" for c in CLASSES))
    check(tmp_path, truth, "none")


def test_readme_names_an_example(tmp_path):
    truth = scans(tmp_path, "{c}/img{n}.png")
    text(tmp_path / "README.txt", "Files are named like DME/img1.png", "Ask us before you share them")
    check(tmp_path, truth, "none")


def test_excel_two_row_header_unmerged(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    book(
        tmp_path / "labels.xlsx",
        a=[["patient", "Scan details", None], [None, "image", "label"], *([s.p, s.path, s.label] for s in truth)],
    )
    check(tmp_path, truth)


def test_excel_two_blocks_with_other_column_order(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    book(
        tmp_path / "labels.xlsx",
        a=[
            ["image", "label", "patient"],
            *([s.path, s.label, s.p] for s in truth[:24]),
            [],
            ["image", "patient", "label"],
            *([s.path, s.p, s.label] for s in truth[24:]),
        ],
    )
    refused(tmp_path, "repeats the header in another order")


def test_excel_patient_became_date(tmp_path):
    truth = scans(tmp_path, "img/{n}.png")
    book(
        tmp_path / "labels.xlsx",
        a=[
            ["image", "label", "patient"],
            *([s.path, s.label, datetime.datetime(2024, 1, s.p) if s.k else f"1-{s.p}"] for s in truth),
        ],
    )
    refused(tmp_path, "took an id for a date")


def test_excel_hyperlink_absolute_in_side_table(tmp_path):
    truth = scans(tmp_path, "{c}/a{n}.png")
    book(tmp_path / "p.xlsx", a=[["link", "patient"], *(["file:///C:/oct/" + s.path, s.p] for s in truth)])
    check(tmp_path, truth)


def test_excel_true_and_one(tmp_path):
    truth = scans(tmp_path, "img/{n}.png", classes=("0", "1"))
    book(
        tmp_path / "labels.xlsx",
        a=[["image", "label", "patient"], *([s.path, int(s.label) if s.p < 7 else s.label == "1", s.p] for s in truth)],
    )
    check(tmp_path, truth)


@pytest.mark.parametrize("name", ["CNV (1)", "CNV - Copy"])
def test_a_class_that_a_file_manager_renamed(tmp_path, name):
    truth = scans(tmp_path, "img/{n}.png")
    text(tmp_path / "labels.csv", "image,label", *(f"{s.path},{s.label}" for s in truth[1:]), f"{truth[0].path},{name}")
    assert "similar-classes" in {finding.kind for finding in audit_dataset(read_dataset(tmp_path)).findings}
