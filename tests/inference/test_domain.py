from dataclasses import replace

import numpy as np
import pytest

from octkeras.data.dataset import Case
from octkeras.data.prepare.quality import Quality
from octkeras.data.readers.read import read_dataset
from octkeras.inference.domain import Domain, domain_of, judge
from octkeras.inference.out_of_distribution import fit_detector, read_detector, write_detector

CIRCLE, PLAIN = Case("circle", {}, other_kind="a circle"), Case("plain", {})


@pytest.mark.parametrize(
    ("domain", "classes", "far", "expected"),
    [
        (Domain(), ["a", "b"], False, (False, ["no diagnosis: it is a circle"])),
        (Domain(("a circle",)), ["a", "b"], True, (True, [])),
        (Domain(("a photograph",)), ["a", "b"], True, (False, ["no diagnosis: it is a circle"])),
        (None, ["DME", "normal"], False, (False, ["no diagnosis: it is a circle"])),
        (None, ["glaucoma", "normal"], False, (True, ["it is a circle"])),
        (None, ["glaucoma", "normal"], True, (False, ["no diagnosis: it is a circle"])),
    ],
)
def test_another_kind_has_a_diagnosis_only_from_a_model_that_may_have_learned_it(domain, classes, far, expected):
    assert judge(CIRCLE, Quality(), domain, classes, far) == expected


def test_a_flaw_is_a_doubt_unless_most_training_scans_had_it():
    poor = Quality(flaws=("dim", "tilted"))
    assert judge(PLAIN, poor, Domain(flaws=("tilted",)), ["a"], False) == (True, ["dim"])


def test_the_domain_is_found_from_headers_and_pixels_and_is_stored(scans, paired, tmp_path):
    cases = read_dataset(scans).cases
    assert domain_of(cases) == Domain()
    circles = domain_of([replace(case, other_kind="a circle") for case in cases[:4]])
    assert circles.other_kinds == ("a circle",)
    photographs = [Case(case.id, {"oct": case.images["fundus"]}) for case in read_dataset(paired).cases[:4]]
    assert domain_of(photographs).other_kinds
    features = np.random.default_rng(0).normal(size=(40, 8))
    detector = fit_detector(features, np.ones((40, 1)), np.arange(40) % 2)
    for domain in (None, Domain(), circles):
        write_detector(tmp_path / "familiarity.npz", replace(detector, domain=domain))
        assert read_detector(tmp_path / "familiarity.npz").domain == domain
