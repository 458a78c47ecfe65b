from dataclasses import replace

import pytest
from generated_predictions import generated

from octkeras import UserError
from octkeras.evaluation.comparison import over_shared_eyes, paired_difference
from octkeras.evaluation.decisions import Policy


def test_only_eyes_that_both_runs_have_and_label_alike_are_compared():
    scans, photographs = generated(40, scans=4, skill=6), generated(30, scans=2, skill=0.5, seed=1)
    cases = [replace(case, id=f"photo {case.id}", patient=case.patient.upper()) for case in photographs.cases]
    cases[0] = replace(cases[0], labels=("NORMAL",))
    policy = Policy(scans.task, healthy="NORMAL")
    (first, second), disputed = over_shared_eyes([(scans, policy), (replace(photographs, cases=cases), policy)])
    assert (len(first[0].cases), len(second[0].cases), disputed) == (59, 59, 1)
    assert paired_difference([first], [second], "accuracy")["low"] > 0.3


@pytest.mark.parametrize(("change", "words"), [({"eye": None}, "names no eyes"), ({"patient": "q"}, "no common eye")])
def test_runs_with_no_eye_in_common_are_refused(change, words):
    scans = generated()
    other, policy = [replace(case, **change) for case in scans.cases], Policy(scans.task, healthy="NORMAL")
    with pytest.raises(UserError, match=words):
        over_shared_eyes([(scans, policy), (replace(scans, cases=other), policy)])
