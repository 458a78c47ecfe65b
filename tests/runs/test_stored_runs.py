"""Runs that a release stored. The fixtures are never made again.

Commit 39084d0 wrote format 1, and 0694339 format 2. Each `study.tar.xz` holds phantoms, runs on them, the
pseudonyms' key, and in `predicted/` what that release predicted for the phantoms in `other/`.
"""

import json
import shutil
import tarfile

import keras
import numpy as np
import pytest
from helpers import PROJECT, probabilities
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.report.terminal import run_summary
from octkeras.support.spreadsheet import read_csv, write_csv

FORMAT_1 = PROJECT / "tests/fixtures/run-format-1"
FINISHED = ("cbam-findings", "cbam-probe", "srn-folds", "screening", "pseudonymized")


def unpacked(fixture, folder, monkeypatch):
    with tarfile.open(fixture / "study.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "user"))
    return folder


@pytest.fixture
def study(tmp_path, monkeypatch):
    return unpacked(FORMAT_1, tmp_path, monkeypatch)


@pytest.fixture
def study_2(tmp_path, monkeypatch):
    return unpacked(FORMAT_1.with_name("run-format-2"), tmp_path, monkeypatch)


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_of_format_1_opens_and_predicts_as_it_did(study, name):
    run = octkeras.load(study / "runs" / name)
    assert run.split and run.history and len(run.predictions) >= run.metrics["test"]["n"] > 0
    assert keras.saving.load_model(run.path / "model.keras").output_shape == (None, len(run.classes))
    then, now = read_csv(study / "predicted" / f"{name}.csv"), octkeras.predict(run, study / "other/labels.csv")
    assert probabilities(now) == pytest.approx(probabilities(then), abs=0.01)
    maps = octkeras.explain(run, study / "other/labels.csv")
    assert len(maps) == len(now) * len({spec.modality for spec in run.inputs})
    assert np.any(maps[0]) or name == "srn-folds"  # whose map is one cell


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
    options = {"backbone": study / "tiny.keras", "out": study / "runs/unfinished"}
    with pytest.raises(UserError, match=r"add --recipe .*recipe\.yaml"):  # the default recipe is another now
        octkeras.train(study / "classes", **options)
    assert octkeras.train(study / "classes", recipe=study / "runs/unfinished/recipe.yaml", **options).finished


def test_a_search_of_format_1_opens_and_predicts_as_it_did(tmp_path):
    stored = shutil.copytree(FORMAT_1, tmp_path / "stored")
    run = octkeras.load(stored / "run")
    assert len(run.trials) == 2 and run.history and run.metrics["test"]["n"] == 4
    expected = probabilities(run.predictions)
    assert probabilities(octkeras.predict(run, stored / "scans")) == pytest.approx(expected, abs=0.01)
    result = octkeras.evaluate(run, stored / "scans")
    assert probabilities(read_csv(result.path / "predictions.csv")) == pytest.approx(expected, abs=0.01)
    assert octkeras.export(run, out=tmp_path / "export").path.joinpath("model.onnx").exists()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edited(run, **changes):
    """The record as format 1 would have stored it for other data."""
    info = json.loads((run / "run.json").read_text())
    info["policy"] |= changes.pop("policy", {})
    (run / "run.json").write_text(json.dumps(info | changes))
    return run


def test_format_1_is_read_with_unsure_and_is_not_rewritten(study, capsys):
    before, options = (
        contents(study / "runs"),
        {"positive": "DME", "sensitivity": 0.5, "backbone": study / "tiny.keras"},
    )
    options["recipe"] = study / "runs/screening/recipe.yaml"
    run = octkeras.train(study / "classes", out=study / "runs/screening", **options)
    assert "finished already" in capsys.readouterr().err and "stored screening figures" in run_summary(run)
    stored = read_csv(run.path / "predictions.csv")
    assert [row["unsure"] for row in run.predictions] == [row["refer"] for row in stored]
    octkeras.predict(run, study / "other/labels.csv", out=study / "predicted/screening.csv")
    assert "unsure" in read_csv(study / "predicted/screening.csv")[0] and "refer" not in run.predictions[0]
    octkeras.compare(run, run, metric="log_loss")
    assert "six places" in capsys.readouterr().err
    assert {path: content for path, content in contents(study / "runs").items() if path.suffix != ".lock"} == before


def test_a_predicted_positive_screens_positive_in_format_1(study):
    run = octkeras.Run(edited(study / "runs/screening", policy={"screening_threshold": 0.999}))
    table = run.path / "predictions.csv"
    table.write_text(table.read_text().replace("true\n", "false\n"))
    for rows in (run.predictions, octkeras.predict(run, study / "classes")):
        assert {str(row["screen_positive"]).lower() for row in rows if row["predicted"] == "DME"} == {"true"}


def test_a_healthy_class_that_format_1_guessed_is_asked_for(study, capsys):
    classes = ["CNV", "DME", "non-exudative AMD", "Sano"]
    run = octkeras.Run(edited(study / "runs/srn-folds", classes=classes, policy={"classes": classes}))
    with pytest.raises(UserError, match="--healthy CLASS"):
        octkeras.predict(run, study / "classes", level="patient")
    assert octkeras.predict(run, study / "classes", level="patient", healthy="Sano")
    assert "with non-exudative AMD taken as healthy" in capsys.readouterr().err


def test_a_run_of_format_1_is_not_finished_already_for_another_healthy_class(study):
    options = {"backbone": study / "tiny.keras", "positive": "DME", "sensitivity": 0.5, "healthy": "DRUSEN"}
    options["recipe"] = study / "runs/screening/recipe.yaml"
    assert octkeras.train(study / "classes", out=study / "runs/screening", **options).finished
    with pytest.raises(UserError, match="took NORMAL as healthy"):
        octkeras.train(study / "classes", out=edited(study / "runs/screening", level="patient"), **options)


@pytest.mark.parametrize("name", ["model.keras", "model.onnx", "familiarity.npz", "seen.npz", "split.csv"])
def test_what_can_be_checked_of_format_1_is(study, name, no_report):
    run = study / "runs/screening"
    shutil.copy(study / "runs/srn-folds" / name, run / name)
    command = octkeras.evaluate if name in ("seen.npz", "split.csv") else octkeras.predict
    with pytest.raises(UserError, match=f"{name}.* another"):
        command(run, study / "classes")
    if name == "familiarity.npz":
        with pytest.raises(UserError, match="another model's"):
            octkeras.export(run, out=study / "export")
        shutil.copy(run / "seen.npz", run / name)
        with pytest.raises(UserError, match="damaged"):
            command(run, study / "classes")


@pytest.mark.parametrize(
    "name", ["ensemble", "graded", "self-trained", "adapted", "fine-tuned", "kept-frozen", "pseudonymized-folds"]
)
def test_a_run_of_format_2_opens_and_predicts_as_it_did(study_2, name):
    before, run = contents(study_2 / "runs"), octkeras.load(study_2 / "runs" / name)
    figure = run.metrics[run.record.scored_on]["accuracy"]["value"]
    assert run.split and run.history and run.predictions and f"{figure:.1%}" in run_summary(run)
    assert octkeras.compare(run, run).rows[0]["mean"] == figure
    table = study_2 / "predicted" / f"{name}.csv"
    then, now = read_csv(table), octkeras.predict(run, study_2 / "other", out=table)
    assert probabilities(now) == pytest.approx(probabilities(then), abs=1e-3)
    assert [row["predicted"] for row in now] == [row["predicted"] for row in then]
    [heat] = octkeras.explain(run, scan := study_2 / "other" / now[0]["image"])
    assert heat.shape[::-1] == Image.open(scan).size and 0 < heat.max() < 1
    assert contents(study_2 / "runs") == before


@pytest.mark.parametrize("name", ["ensemble", "pseudonymized-folds"])
def test_a_run_of_format_2_still_knows_its_patients_also_once_adapted(study_2, name, no_report):
    run, data = octkeras.load(study_2 / "runs" / name), shutil.copytree(study_2 / "other", study_2 / "mixed")
    for path in (study_2 / "classes").glob("*/*-1.png"):
        Image.open(path).rotate(9).save(data / path.parent.name / path.name)
    unseen = 8 + sum(row["split"] == "test" for row in run.split) // 2
    for each in (run, octkeras.adapt(run, study_2 / "site", out=study_2 / "adapted")):
        assert octkeras.evaluate(each, data).metrics["n"] == unseen


@pytest.mark.parametrize(("name", "outcome"), [("fine-tuned", "kept"), ("kept-frozen", "no clear gain")])
def test_fine_tuning_of_format_2_has_its_outcome_and_is_continued(study_2, name, outcome, no_report):
    run = octkeras.load(study_2 / "runs" / name)
    assert run.record.fine_tuning == outcome and not octkeras.load(study_2 / "runs/ensemble").record.fine_tuning
    assert run.record.fine_tuning.sentence in run_summary(run)
    stored = run.path / "run.json"
    stored.write_text(stored.read_text().replace("/study/tiny.keras", (study_2 / "tiny.keras").as_posix()))
    again = octkeras.finetune(study_2 / "classes", from_run=run.path, epochs=1, out=study_2 / "again")
    assert again.split == run.split and "so it is fitted again without them" in " ".join(again.record.notes)


def test_format_2_says_which_patients_it_did_not_record(study_2, no_report, capsys):
    octkeras.evaluate(study_2 / "runs/self-trained", study_2 / "pool-later")
    assert "did not record the patient ids" in capsys.readouterr().err


def test_an_evaluation_and_an_unfinished_search_of_format_2_go_on(study_2, no_report):
    assert octkeras.Run(study_2 / "runs/evaluation").metrics["test"]["n"] == 8
    options = {"backbone": study_2 / "tiny.keras", "trials": 4, "epochs": 4}
    assert len(octkeras.tune(study_2 / "classes", out=study_2 / "runs/unfinished", **options).trials) == 4


def test_a_run_of_format_2_is_reported_again_and_judges_a_change(study_2):
    run = octkeras.load(study_2 / "runs/pseudonymized-folds")
    again = octkeras.evaluate(run, study_2 / "classes", level="patient")
    names = {path.stem.split("-")[1] for path in (study_2 / "classes").glob("*/*.png")}
    written = b"".join(contents(again.path).values())
    assert again.metrics["n"] == len(names) and not any(name.encode() in written for name in names)
    scans = sorted((study_2 / "other").glob("*/*.png"))[:2]
    write_csv(
        study_2 / "visits.csv", [{"image": scan, "patient": 1, "eye": "R", "visit": n} for n, scan in enumerate(scans)]
    )
    _, later = octkeras.predict(run, study_2 / "visits.csv", level="eye")
    assert later["last_visit"] == "0" and 0 < later["noise"] < 1 and later["changed"] is not None
