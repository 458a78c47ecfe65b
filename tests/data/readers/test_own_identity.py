from pathlib import Path

import pytest
from device_files import FRAMES, dicom
from reader_files import tree

from octkeras.data.dataset import Case, ImageRef
from octkeras.data.readers.discovery import find_images
from octkeras.data.readers.identity import with_identities
from octkeras.data.readers.own_identity import with_missing_identities, with_own_eyes, with_own_identities
from octkeras.data.readers.slice_folders import with_eyes_as_volumes

PATHS = {
    "1222_OD_o_1.jpg": ("1222", "OD", None),
    "morning/1222_OI_o_2.jpg": ("1222", "OS", None),
    "Smith_0042_L.png": ("0042", "OS", None),
    "patient 7/left/2021-03-04/3.png": ("7", "OS", "2021-03-04"),
    "P012/OD/V2/3.png": ("P012", "OD", "V2"),
    "5150/follow-up/20220105_OD.png": ("5150", "OD", "follow-up 2022-01-05"),
    "1222/V2/OD/3.png": ("1222", "OD", "V2"),
    "CNV-1016042-3.jpeg": ("1016042", None, None),
    "2024/OD/3.png": (None, "OD", None),
    "clinic2/OD/3.png": (None, "OD", None),
    "0017_5150_OD.png": (None, "OD", None),
    "Smith_OD.png": (None, "OD", None),
    "5150/slice_100_OD.png": ("5150", "OD", None),
    "Smith/IMG_1234_OD.jpg": (None, "OD", None),
    "5150/7_OD.png": (None, "OD", None),
    "scan_R_3.png": (None, None, None),
}


def cases(names):
    return with_identities([Case(name, {}) for name in names])


def facts(found):
    return {case.id: (case.patient, case.eye, case.visit) for case in found}


@pytest.mark.parametrize("name", PATHS)
def test_a_path_says_the_same_alone_as_in_any_company(name):
    crowd = [f"{number}_{eye}_{n}.png" for number in range(3000, 3020) for eye in "LR" for n in (1, 2)]
    for company in ([], crowd, [other for other in PATHS if other != name]):
        assert facts(with_own_identities(cases([name, *company])))[name] == PATHS[name]


@pytest.mark.parametrize(
    "names",
    [
        ["monday/1_OD.png", "tuesday/1_OD.png"],
        ["a/E1/OD/x.png", "b/E1/OD/x.png", "c.png"],
        ["Smith_1_OD.png", "Jones_1_OD.png"],
        ["Smith_1950_OD.png", "Jones_1950_OD.png"],
        ["Smith/2024_OD.png", "Jones/2024_OD.png"],
        ["Smith/240304_OD.png", "Jones/240304_OD.png"],
    ],
)
def test_a_number_that_two_people_may_have_is_never_taken_for_one_person(names):
    assert len({(case.patient, case.person) for case in with_own_identities(cases(names))[:2]}) == 2
    assert not any(case.patient for case in with_missing_identities(cases(names)))


def test_people_stay_apart_where_a_whole_data_set_takes_their_number_for_one_patient():
    names = [f"{day}/{number}_{eye}.png" for day in ("mon", "tue") for number in range(11, 18) for eye in ("OD", "OS")]
    found = with_missing_identities(cases(names))
    assert len({case.patient for case in found}) == 7 and len({(case.patient, case.person) for case in found}) == 14


def test_the_numbers_of_slices_are_no_patients(tmp_path):
    tree(tmp_path, *(f"eye/{number:03}_OD.png" for number in range(1, 7)))
    found, _ = find_images([tmp_path], folders_as_volumes=True)
    assert {(case.patient, case.volume) for case in found} == {(None, "eye")}


def test_numbered_visits_are_no_volume():
    names = [f"1222_OD_month{number}.png" for number in range(1, 7)]
    found = with_own_identities([Case(name, {"oct": ImageRef(Path(name))}) for name in names])
    assert len({case.visit for case in found}) == 6 and not any(case.volume for case in with_eyes_as_volumes(found))


def test_dicom_files_with_one_id_and_other_names_are_other_people(tmp_path):
    for file, name in enumerate(("Müller^Eva", "MÜLLER^EVA^^", "Meier^Eva")):
        dicom(tmp_path / f"{file}.dcm", FRAMES[0], PatientID="1111", PatientName=name)
    first, same, other = with_own_identities(find_images([tmp_path])[0])
    assert first.person == same.person != other.person and other.patient == "1111"


def test_too_few_scans_to_bear_out_a_clue_get_their_own_ids():
    few = cases(["1222_OD_o_1.jpg", "1222_OI_o_1.jpg"])
    assert [case.patient for case in few] == [None, None]
    assert [*facts(with_missing_identities(few)).values()] == [("1222", "OD", None), ("1222", "OS", None)]


def test_one_patients_folder_gives_an_eye_unless_its_id_may_be_two_peoples():
    followed = [Case(f"patient 1007/OD/{date}/scan.png", {}) for date in ("2024-01-15", "2024-03-20")]
    facts = [(case.patient, case.eye, case.visit) for case in with_own_eyes(followed)]
    assert facts == [("1007", "OD", "2024-01-15"), ("1007", "OD", "2024-03-20")]
    namesakes = [Case(f"{site}/patient 7/OD/scan.png", {}) for site in ("north", "south")]
    assert with_own_eyes(namesakes) == namesakes
