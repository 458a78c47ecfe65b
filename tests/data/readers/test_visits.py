"""Visits from tables and from paths."""

import pytest
from reader_files import by_id, text, tree

from octkeras.data.dataset import Case
from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.identity import with_identities
from octkeras.data.readers.read import read_dataset


@pytest.mark.parametrize(
    ("header", "cells", "visits"),
    [
        ("visit", ["Baseline", "baseline", "month 3"], ["Baseline", "Baseline", "month 3"]),
        ("Visit No.", ["1", "2.0", ""], ["1", "2", None]),
        ("Exam date", ["2021-03-04 10:15", "2021-03-04T10:17:00", "20210604"], ["2021-03-04"] * 2 + ["2021-06-04"]),
        ("date", ["04/03/2021", "4.3.2021", "25/06/2021"], ["2021-03-04"] * 2 + ["2021-06-25"]),
        ("date", ["03/04/2021", "4 Mar 2021", "6/25/2021"], ["2021-03-04"] * 2 + ["2021-06-25"]),
        ("date", ["03/04/2021 9:15", "03/04/2021 9:20", "05/06/2021"], ["03/04/2021"] * 2 + ["05/06/2021"]),
        ("visit,date", ["V1,2021-03-04", "V1,2021-03-04", "V2,2021-06-04"], ["V1", "V1", "V2"]),
        ("visit,date", ["later,2021-03-04"] * 2 + ["later,2021-06-04"], ["2021-03-04"] * 2 + ["2021-06-04"]),
        ("birth date,labelled_at", ["1950-03-04,2021-03-04"] * 3, [None] * 3),
    ],
)
def test_a_visit_in_a_table(tmp_path, header, cells, visits):
    rows = [f"{name}.png,x,7,{cell}" for name, cell in zip("abc", cells, strict=True)]
    cases = read_dataset(
        text(tree(tmp_path, "a.png", "b.png", "c.png") / "t.csv", f"image,label,patient,{header}", *rows)
    ).cases
    assert [case.visit for case in cases] == visits
    assert list(cases[0].columns) == header.split(",")


@pytest.mark.parametrize(
    ("template", "names", "visits"),
    [
        ("P1/{}/OD.png", ["2021-03-04", "2021_6_4"], ["2021-03-04", "2021-06-04"]),
        ("P1_OD_{}.png", ["20210304101530", "20210604"], ["2021-03-04", "2021-06-04"]),
        ("P1_1950-01-02_OD_{}.png", ["04Mar2021", "25.06.2021"], ["2021-03-04", "2021-06-25"]),
        ("export 2024-01-02/P1_OD_{}.png", ["2021-03-04", "2021-06-04"], ["2021-03-04", "2021-06-04"]),
        ("P1/{}/OD.png", ["baseline", "month 3"], ["baseline", "month 3"]),
        ("P1_{}_OD.png", ["V1", "V2"], ["V1", "V2"]),
        ("P1/{}/OD.png", ["2019", "2020"], ["2019", "2020"]),
        ("P1_M65_OD_{}.png", ["2019", "2020"], [None, None]),
    ],
)
def test_a_visit_in_a_path(template, names, visits):
    cases = with_identities([*(Case(template.format(name), {}) for name in names), Case("P2_OS.png", {})])
    assert [case.visit for case in cases] == [*visits, None]


def test_loose_scans_have_visits_and_a_class_is_none(tmp_path):
    tree(tmp_path, "baseline/P1_OD.png", "follow-up/P1_OD.png")
    assert [case.visit for case in find_images([tmp_path])[0]] == ["baseline", "follow-up"]
    manifest = text(tmp_path / "m.yaml", "pattern: '(?P<label>.+)/'")
    assert [case.visit for case in read_dataset(manifest).cases] == [None, None]


def test_a_row_that_names_a_patient_speaks_for_its_own_visit(tmp_path):
    tree(tmp_path, "0007/2021-03-04/a.png", "0007/2021-06-25/a.png")
    table = text(tmp_path / "t.csv", "patient,date,label", "0007,04/03/2021,DME", "0007,25/06/2021,NORMAL")
    assert by_id(read_dataset(table), "labels") == {
        "0007/2021-03-04/a.png": ("DME",),
        "0007/2021-06-25/a.png": ("NORMAL",),
    }


def test_a_scan_is_paired_with_the_photograph_of_its_visit(tmp_path):
    tree(tmp_path, "o/A/1_OD_b.png", "o/B/1_OD_a.png", "f/1_OD_a.png", "f/1_OD_b.png")
    lines = "oct: {folder: o}", "fundus: {folder: f}", r"pattern: '(?P<patient>\d)_(?P<eye>OD)_(?P<visit>\w)'"
    cases = read_dataset(text(tmp_path / "m.yaml", *lines)).cases
    assert [(case.visit, case.images["fundus"].path.name) for case in cases] == [
        ("b", "1_OD_b.png"),
        ("a", "1_OD_a.png"),
    ]
