"""Patients and eyes from paths. Each data set has eight patients, in two classes, with two scans each."""

import pytest

from octkeras.data.dataset import Case
from octkeras.data.names import loose_id
from octkeras.data.readers.identity import with_identities

NAMES = ["Abel", "Berg", "Cruz", "Diaz", "Egan", "Frey", "Gill", "Haas"]


def read(template, first=1040):
    cases = []
    for person in range(8):
        for scan in (1, 2):
            label, number = ("CNV", "NORMAL")[person % 2], 2 * person + scan
            fields = {"p": first + person, "name": NAMES[person], "n": scan, "count": number, "label": label}
            fields |= {"eye": ("OD", "OS")[scan - 1], "side": "RL"[scan - 1], "year": 2015 + person // 2}
            cases.append(Case(template.format(**fields, day=f"{person + 11}", site=person // 4 + 1), {}, (label,)))
    return with_identities(cases)


@pytest.mark.parametrize(
    ("template", "first"),
    [
        ("{label}/{label}-{p}-{n}.jpeg", "1040"),
        ("{label}/{label}_{p}_{n}.jpeg", "1040"),
        ("{label}/P{p}_{eye}_03.png", "P1040"),
        ("{label}/P{p}{eye}03.png", "P1040"),
        ("{label}/P{p}_{n}.png", "P1040"),
        ("{label}/{eye}_pt-{p}.png", "pt-1040"),
        ("{label}/Patient {p} scan {n}.png", "1040"),
        ("{label}/patient_{p}/{n}.png", "1040"),
        ("{label}/sub-{p}/ses-{n}/a.png", "sub-1040"),
        ("{label}/{p}_{side}_1.png", "1040"),
        ("{label}/{label}_{p}_V{n}_{eye}.png", "1040"),
        ("{label}/{p}_{year}-03-0{n}_{eye}.png", "1040"),
        ("{label}/{year}03{day}_{p}_{eye}.png", "1040"),
        ("{label}/{year}03{day}_1015{day}_{p}_{eye}.png", "1040"),
        ("{label}/{p}/visit {n}/{eye}/1.png", "1040"),
        ("{label}/{p}/00{n}_{eye}.png", "1040"),
        ("batch{n}/{p}_{eye}.png", "1040"),
    ],
)
def test_the_patient_in_an_ordinary_name(template, first):
    patients = [case.patient for case in read(template)]
    assert patients[0] == first and patients[::2] == patients[1::2] and len(set(patients)) == 8


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{label}-{year}-03-{day} scan {n}.jpg",
        "{label}/{label}-{day}-03-{year} {n}.jpg",
        "{label}/{label}-{year}03{day}-{n}.jpg",
        "{label}/{label}-1903{day}-{n}.jpg",
        "{label}/{label}-19-03-{day} {n}.jpg",
        "{label}/{label}-{year}-{count}.jpg",
        "{label}/{label}_{year}_03_{day}_{n}.jpg",
        "{label}/{year}-03-{day}_{eye}.jpg",
        "{label}/{year}03{day}_{eye}.jpg",
        "{label}/{year}03{day}_1015{day}_{eye}.jpg",
        "{label}/{day}Mar{year}_{eye}.jpg",
        "{label}/img_{count:04}_{eye}.jpg",
        "{label}/P10100{count:02}.JPG",
        "{label}/macula_{eye}_{count}.jpg",
        "{label}/{count}_p{n}.jpg",
    ],
)
def test_a_date_or_a_running_number_is_no_patient(template):
    assert not any(case.patient for case in read(template))


@pytest.mark.parametrize(
    ("template", "first"),
    [
        ("{label}/0{site}_{p}_{eye}.png", 1040),
        ("{label}/{name}_Ann_{eye}_1.png", 1040),
        ("{label}/{label}-{p}-{n}.jpeg", 2001),
    ],
)
def test_a_name_that_may_be_a_patient_links_its_scans_and_claims_nothing(template, first):
    cases = read(template, first)
    links = [case.links for case in cases]
    assert not any(case.patient for case in cases) and links[::2] == links[1::2] and len(set(links)) == 8


@pytest.mark.parametrize("template", ["{label}/P{p}_{eye}_03.png", "{label}/{p}_{side}.png", "{label}/{eye}/{p}.png"])
def test_the_eye_in_an_ordinary_name(template):
    assert [case.eye for case in read(template)] == ["OD", "OS"] * 8


def test_a_letter_that_every_name_has_is_no_eye():
    assert not any(case.eye for case in read("{label}/scan_L_{count}.png"))


def test_what_a_table_said_stays():
    [case] = with_identities([Case("P7_OD_1.png", {}, ("A",), patient="mine", eye="OS")])
    assert (case.patient, case.eye) == ("mine", "OS")


def test_ids_that_may_be_one_person():
    assert len(set(map(loose_id, ["7", "007", "P-07", "patient 7"]))) == 1
    assert loose_id("1,010") == loose_id("1 010") == loose_id("1010")
    assert len(set(map(loose_id, ["7", "70", "1-23", "12-3", "A7", "B7"]))) == 6
