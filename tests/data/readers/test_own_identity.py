import pytest

from octkeras.data.dataset import Case
from octkeras.data.readers.identity import with_identities
from octkeras.data.readers.own_identity import with_missing_identities, with_own_identities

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
    "names", [["monday/1_OD.png", "tuesday/1_OD.png"], ["a/E1/OD/x.png", "b/E1/OD/x.png", "c.png"]]
)
def test_small_numbers_in_two_folders_are_never_taken_for_one_person(names):
    assert len({(case.patient, case.person) for case in with_own_identities(cases(names))[:2]}) == 2
    assert not any(case.patient for case in with_missing_identities(cases(names)))


def test_too_few_scans_to_bear_out_a_clue_get_their_own_ids():
    few = cases(["1222_OD_o_1.jpg", "1222_OI_o_1.jpg"])
    assert [case.patient for case in few] == [None, None]
    assert [*facts(with_missing_identities(few)).values()] == [("1222", "OD", None), ("1222", "OS", None)]
