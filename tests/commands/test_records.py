"""A model of scans and patient records, from training to its export."""

import csv
import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import probabilities

import octkeras
from octkeras.cli.arguments import expanded
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError
from octkeras.support.spreadsheet import read_csv, write_csv
from octkeras.web.dropped import DroppedScans

DOCTORS = ("Okonkwo", "Lindqvist")


@pytest.fixture(scope="module")
def table(scans, tmp_path_factory):
    """The label is the age group, of which the phantoms know nothing."""
    rows = []
    for case in read_dataset(scans).cases:
        random = np.random.default_rng(int(case.patient))
        label, age = [("old", random.integers(65, 90)), ("young", random.integers(30, 55))][random.integers(2)]
        records = {"Age": age, "HbA1c (%)": random.choice(["6,5", "7,1", "8", "NA"]), "doctor": random.choice(DOCTORS)}
        rows.append({"image": case.images["oct"].path, "patient": case.patient, "label": label, **records})
    write_csv(path := tmp_path_factory.mktemp("records") / "clinic.csv", rows)
    return path


@pytest.fixture(scope="module")
def run(table, tiny):
    options = {"covariates": ["age", "hba1c"], "by": ["age"], "settings": {"split.test": 0.4}}
    return octkeras.train(table, backbone=tiny, out=table.parent / "run", **options)


def test_several_columns_follow_one_option():
    assert expanded(["--covariates", "age", "sex", "--folds", "5"]).count("--covariates") == 2


def test_the_report_sets_both_beside_each_alone(run):
    test = run.metrics["test"]
    accuracy = {name: figure["value"] for name, figure in test["inputs"]["accuracy"].items()}
    assert accuracy["both"] == test["accuracy"]["value"] > 0.9 > accuracy["image"]
    assert accuracy["over_image"] == pytest.approx(accuracy["both"] - accuracy["image"])
    assert 2 <= len(test["by"]["Age"]) <= 4
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert "adding the records to the image was a clear gain" in page and 'id="records"' in page
    assert "alone gives away the class" in page


def test_predict_evaluate_and_the_export_ask_for_the_columns_and_agree(run, table, scans, tmp_path):
    for ask in (octkeras.predict, octkeras.evaluate):
        with pytest.raises(UserError, match="no column age, hba1c"):
            ask(run, scans)
    evaluation = octkeras.evaluate(run, table, by=["age"], out=tmp_path / "evaluation")
    assert evaluation.metrics["inputs"] == run.metrics["test"]["inputs"]

    tested = {row["patient"] for row in run.predictions}
    rows = [row for row in read_csv(table) if row["patient"] in tested]
    write_csv(tmp_path / "new.csv", rows)
    expected = probabilities(run.predictions)
    np.testing.assert_allclose(probabilities(octkeras.predict(run, tmp_path / "new.csv")), expected, atol=1e-3)
    write_csv(tmp_path / "new.csv", [*rows[:-1], {**rows[-1], "Age": "860"}])
    script = [sys.executable, octkeras.export(run, out=tmp_path / "export").path / "predict.py"]
    printed = subprocess.run([*script, tmp_path / "new.csv"], capture_output=True, encoding="utf-8", check=True).stdout
    *answers, odd = csv.DictReader(io.StringIO(printed))
    np.testing.assert_allclose(probabilities(answers), expected[:-1], atol=1e-3)
    assert "its age is unlike the training data" in odd["why"]


def test_the_served_page_answers_a_scan_once_it_has_a_row(run, table, tmp_path):
    row, dropped = read_csv(table)[0], DroppedScans(run, run.record.policy)
    scan = Path(row["image"])

    def drop(name, text=None):
        (folder := tmp_path / name).mkdir()
        shutil.copy(scan, folder)
        if text:
            (folder / "records.csv").write_text(text, encoding="utf-8")
        dropped.add(folder)
        [answer] = dropped.answers().worklist.answers()
        return answer

    assert "a table that names each image or patient, and has age and hba1c" in drop("alone").why[0]
    assert drop("by name", f"image;age;hba1c\n{scan.name};85;6,5\n").predicted == ("old",)
    assert drop("by patient", f"patient,age,hba1c\n{row['patient']},31,\n").predicted == ("young",)
    assert "differ" in drop("twice", f"patient,age,hba1c\n{row['patient']},31,\n{row['patient']},85,\n").why[0]


def test_a_corrected_table_is_another_run(run, table, tiny):
    rows = read_csv(table)
    write_csv(corrected := table.with_name("corrected.csv"), [{**rows[0], "HbA1c (%)": "9"}, *rows[1:]])
    options = {"covariates": ["age", "hba1c"], "by": ["age"], "settings": {"split.test": 0.4}}
    with pytest.raises(UserError, match="differs in the records"):
        octkeras.train(corrected, backbone=tiny, out=run.path, **options)


def test_pseudonymized_folds_store_no_name_and_still_predict(table, tiny, tmp_path, no_report):
    options = {"covariates": ["age", "doctor"], "folds": 2, "pseudonymize": True}
    run = octkeras.train(table, backbone=tiny, out=tmp_path / "run", **options)
    stored = b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file()).lower()
    assert not any(name.lower().encode() in stored for name in DOCTORS)
    assert run.metrics["test"]["inputs"]["accuracy"]["records"]["value"] > 0.9
    assert not any("doctor" in row["why"] for row in octkeras.predict(run, table))
    with pytest.raises(UserError, match="'doctor' only by their pseudonyms"):
        octkeras.export(run, out=tmp_path / "export")
