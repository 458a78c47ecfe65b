"""Runs that a release stored. The fixtures are never made again.

`study.tar.xz` was written by commit 39084d0. It holds phantoms, runs on them, the pseudonyms' key, and in `predicted/`
what that release predicted for the phantoms in `other/`.
"""

import shutil
import tarfile
from pathlib import Path

import keras
import pytest
from helpers import probabilities

import octkeras
from octkeras.spreadsheet import read_csv

FORMAT_1 = Path(__file__).parent / "fixtures/run-format-1"
FINISHED = ("cbam-findings", "cbam-probe", "srn-folds", "screening", "pseudonymized")


@pytest.fixture
def study(tmp_path, monkeypatch):
    with tarfile.open(FORMAT_1 / "study.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user"))
    return tmp_path


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_of_format_1_opens_and_predicts_as_it_did(study, name):
    run = octkeras.load(study / "runs" / name)
    assert run.split and run.history and len(run.predictions) >= run.metrics["test"]["n"] > 0
    assert keras.saving.load_model(run.path / "model.keras").output_shape == (None, len(run.classes))
    then, now = read_csv(study / "predicted" / f"{name}.csv"), octkeras.predict(run, study / "other/labels.csv")
    assert probabilities(now) == pytest.approx(probabilities(then), abs=0.01)


@pytest.mark.parametrize(("name", "data"), [("cbam-findings", "findings/labels.csv"), ("srn-folds", "classes")])
def test_our_layers_in_a_run_of_format_1_export(study, name, data):
    exported = octkeras.export(study / "runs" / name, out=study / "export", data=study / data)
    assert "scans of the run" in exported.check


def test_runs_of_format_1_are_compared(study):
    table = octkeras.compare(study / "runs/screening", study / "runs/cbam-probe")
    assert table.rows[0]["mean"] == octkeras.Run(study / "runs/screening").metrics["test"]["accuracy"]["value"]
    folds = octkeras.Run(study / "runs/srn-folds")
    assert octkeras.compare(folds, folds).rows[0]["mean"] == folds.metrics["test"]["accuracy"]["value"]


def test_a_pseudonymized_run_of_format_1_still_knows_its_patients(study, no_report):
    result = octkeras.evaluate(study / "runs/pseudonymized", study / "paired/labels.csv")
    assert result.metrics["n"] == 4


def test_an_unfinished_run_of_format_1_continues(study, no_report):
    assert octkeras.train(study / "classes", backbone=study / "tiny.keras", out=study / "runs/unfinished").finished


def test_a_search_of_format_1_opens_and_predicts_as_it_did(tmp_path):
    stored = shutil.copytree(FORMAT_1, tmp_path / "stored")
    run = octkeras.load(stored / "run")
    assert len(run.trials) == 2 and run.history and run.metrics["test"]["n"] == 4
    expected = probabilities(run.predictions)
    assert probabilities(octkeras.predict(run, stored / "scans")) == pytest.approx(expected, abs=0.01)
    result = octkeras.evaluate(run, stored / "scans")
    assert probabilities(read_csv(result.path / "predictions.csv")) == pytest.approx(expected, abs=0.01)
    assert octkeras.export(run, out=tmp_path / "export").path.joinpath("model.onnx").exists()
