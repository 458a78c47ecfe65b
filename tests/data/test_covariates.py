"""Reading, encoding and auditing the columns of patient records."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from octkeras.data.audit.covariates import covariate_findings
from octkeras.data.covariate_kinds import covariates_of, fitted
from octkeras.data.covariates import Covariate, doubts_of, encoded, with_records
from octkeras.data.dataset import Case, Dataset
from octkeras.engine.predict.given_images import given_images
from octkeras.support.errors import UserError
from octkeras.tasks.classes import Classes


def table(**columns):
    rows = [dict(zip(columns, map(str, row), strict=True)) for row in zip(*columns.values(), strict=True)]
    return [Case(f"{n}.png", {}, ("AB"[n % 2],), str(n), columns=row) for n, row in enumerate(rows)]


def learned(cases, *names):
    kinds = covariates_of(names, cases, {case.id: case.patient for case in cases})
    cases, patients = with_records(kinds, cases), [case.patient for case in cases]
    return [fitted(kind, [case.records[kind.name] for case in cases], patients) for kind in kinds], cases


def test_the_stored_encoders_give_what_scikit_learn_does():
    random = np.random.default_rng(0)
    ages, sites = random.normal(60, 10, 40).round(), random.choice(["a", "b", "c"], 40)
    ages[:4] = np.nan
    covariates, cases = learned(table(age=ages, site=sites), "age", "site")
    numbers = make_pipeline(StandardScaler(), SimpleImputer(add_indicator=True)).fit_transform(ages[:, None])
    expected = np.hstack([numbers, OneHotEncoder(sparse_output=False).fit_transform(sites[:, None])])
    np.testing.assert_allclose(encoded(covariates, cases), expected, atol=1e-6)


def test_cells_as_people_type_them_give_the_clean_values():
    typed = table(**{"HbA1c (%)": ["7,2", "6,8 %", "NA", "9", "n.a.", ""], "Sex": ["F", "f ", "F", "M", "m", "M"]})
    _, cases = learned(typed, "hba1c", "sex")
    assert [case.records["hba1c"] for case in cases] == [7.2, 6.8, None, 9, None, None]
    assert [case.records["sex"] for case in cases] == list("fffmmm")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(40, 60), ">89"], "for 20.png it has '>89', which is a limit"),
        ([*(f"{n} %" for n in range(5, 20)), "53 mmol/mol"], "one unit"),
        ([f"1950-01-{day}" for day in range(10, 30)], "Names, dates and notes"),
        (["", "NA", ""], "is empty"),
        (["F", "f", "F"], "the same in every row"),
    ],
)
def test_a_column_that_cannot_be_learned_is_refused_with_its_cause(cells, message):
    with pytest.raises(UserError, match=message):
        learned(table(x=cells), "x")


def test_new_data_needs_every_column_in_the_same_unit():
    covariates = [Covariate("age"), Covariate("hba1c", unit="%")]
    with pytest.raises(UserError, match=r"no column hba1c\. Give a table with the columns image, age, hba1c"):
        with_records(covariates, table(age=[50]))
    with pytest.raises(UserError, match="'53 mmol/mol', which is not in %"):
        with_records(covariates, table(age=[50], hba1c=["53 mmol/mol"]))


def test_a_unit_in_a_header_must_stay_the_same():
    covariates, _ = learned(table(**{"HbA1c (mmol/mol)": range(40, 90), "CST [µm]": range(250, 300)}), "hba1c", "cst")
    [case] = with_records(covariates, table(hba1c=[53], **{"CST (microns)": [280]}))
    assert case.records == {"hba1c": 53, "cst": 280}
    with pytest.raises(UserError, match="learned hba1c as 'mmol/mol', and the header here says '%'"):
        with_records(covariates, table(**{"HbA1c (%)": [7], "cst": [280]}))


def test_values_unlike_those_learned_are_doubts_and_a_rare_category_is_not_kept():
    covariates, _ = learned(table(age=range(50, 59), doctor=["x"] * 4 + ["y"] * 4 + ["rare"]), "age", "doctor")
    assert covariates[1].categories == ("x", "y")
    usual, odd = with_records(covariates, table(age=[60, 600], doctor=["Y", ""]))
    assert doubts_of(covariates, [usual, odd]) == [[], ["its age is unlike the training data", "its doctor is missing"]]
    assert encoded(covariates, [odd]).tolist() == [[5, 0, 0]]


def test_a_rare_yes_that_was_learned_is_no_doubt():
    covariates, _ = learned(table(vitrectomy=[1] * 4 + [0] * 196), "vitrectomy")
    doubts = doubts_of(covariates, with_records(covariates, table(vitrectomy=[0, 1, 9])))
    assert list(map(bool, doubts)) == [False, False, True]


def test_a_column_that_gives_the_label_away_is_a_finding_and_a_risk_factor_is_not():
    random, sick = np.random.default_rng(0), np.arange(120) % 2
    columns = {
        "treated": np.where(sick, "yes", "no"),
        "hba1c": np.where(sick, random.normal(8, 1, 120).round(1), np.nan),
        "age": random.normal(55 + 10 * sick, 10).round(),
        "weight": [999, *random.integers(60, 90, 119)],
    }
    _, cases = learned(table(**columns), *columns)
    dataset = Dataset(Path(), cases, Classes(("A", "B")))
    found = list(covariate_findings(dataset, {case.id: case.patient for case in cases}))
    assert [(each.kind, each.images) for each in found] == [
        ("shortcut", []),
        ("shortcut", []),
        ("far-numbers", ["0.png"]),
    ]
    assert found[0].message.startswith("The column 'treated' alone gives away the class")
    assert found[1].message.startswith("The emptiness of the column 'hba1c' alone")


@pytest.mark.parametrize("records", [{"Diagnosis": "dme"}, {"Smoker": "yes"}, {"Smoker": "no", "Insulin": "yes"}])
def test_a_covariate_that_looks_like_a_label_is_none_in_a_table_to_answer(records, tmp_path):
    Image.new("L", (64, 64)).save(tmp_path / "a.png")
    (tmp_path / "new.csv").write_text(f"image,{','.join(records)}\na.png,{','.join(records.values())}", "utf-8")
    covariates = [Covariate(name.lower(), categories=()) for name in records]
    with given_images([tmp_path / "new.csv"], "oct", covariates=covariates) as given:
        [case] = with_records(covariates, given.cases)
    assert (case.labels, list(case.records.values())) == (None, list(records.values()))
