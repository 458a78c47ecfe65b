"""Doubts, visits and pictures of other kinds, through the commands."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.data.readers.read import read_dataset
from octkeras.runs.stored_predictions import stored_predictions
from octkeras.support.spreadsheet import read_csv, write_csv


@pytest.fixture(scope="module")
def plain(learned, many_scans):
    """For each class, the test scan that the model is surest of."""
    sure = [row for row in learned.predictions if row["unsure"] == "false" and row["predicted"] == row["label"]]
    return {row["label"]: many_scans / row["image"] for row in sorted(sure, key=lambda row: float(row["confidence"]))}


@pytest.fixture
def photograph(paired):
    return read_dataset(paired).cases[0].images["fundus"].path


def test_a_photograph_named_like_its_eyes_scan_has_no_diagnosis_and_joins_no_eye(learned, plain, photograph, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    shutil.copy(photograph, folder / "patient 7 OD 1.png")
    shutil.copy(plain["NORMAL"], folder / "patient 7 OD 2.png")
    for _ in range(2):
        eye, other = octkeras.predict(learned, folder, level="eye", out=tmp_path / "a.csv", report=tmp_path / "a.html")
    assert (eye["image"], eye["predicted"], eye["unsure"], eye["why"]) == ("7 OD", "NORMAL", False, "")
    assert (other["image"], other["predicted"], other["p_DME"], other["unsure"]) == (
        "patient 7 OD 1.png",
        "",
        None,
        True,
    )
    assert other["why"] in (tmp_path / "a.html").read_text(encoding="utf-8") and "photograph" in other["why"]
    assert [row["predicted"] for row in octkeras.predict(learned, folder, out=tmp_path / "b.csv")] == ["", "NORMAL"]
    [alone] = octkeras.predict(learned, photograph, report=tmp_path / "a.html", heatmaps=tmp_path / "maps")
    assert alone["why"] == other["why"]


def test_files_that_are_not_read_are_named_and_an_odd_picture_ends_nothing(learned, plain, tmp_path, capsys):
    (folder := tmp_path / "scans").mkdir()
    shutil.copy(plain["DME"], folder / "a.png")
    shutil.copy(plain["DME"], folder / "nameless")
    (folder / "letter.pdf").write_text("%PDF-1.4")
    zipfile.ZipFile(folder / "more.zip", "w").close()
    Image.fromarray(np.tile(np.asarray(Image.open(plain["NORMAL"])), (1, 90))[:, :33_000]).save(folder / "wide.png")
    first, wide = octkeras.predict(learned, folder, report=tmp_path / "page.html")
    assert first["predicted"] == "DME" and wide["unsure"] and wide["why"]
    for text in (capsys.readouterr().err, (tmp_path / "page.html").read_text(encoding="utf-8")):
        assert all(name in text for name in ("nameless", "letter.pdf", "more.zip"))


def test_an_eye_is_unsure_if_its_table_names_a_file_that_is_not_there(learned, plain, tmp_path):
    for name in "ac":
        shutil.copy(plain["NORMAL"], tmp_path / f"{name}.png")
    (tmp_path / "t.csv").write_text("image,patient,eye\na.png,7,OD\nb.png,7,OD\nc.png,7,OS\n")
    right, left = octkeras.predict(learned, tmp_path / "t.csv", level="eye")
    assert "b.png" in right["why"] and not left["unsure"]


def test_an_eye_with_a_scan_that_cannot_be_read_is_unsure(learned, plain, tmp_path):
    for eye in ("OD", "OS"):
        shutil.copy(plain["NORMAL"], tmp_path / f"patient 7 {eye} 1.png")
    (tmp_path / "patient 7 OS 2.png").write_bytes(plain["DME"].read_bytes()[:500])
    right, left = octkeras.predict(learned, tmp_path, level="eye")
    assert not right["unsure"] and left["unsure"] and "patient 7 OS 2.png" in left["why"]


def test_a_table_without_why_is_replaced_unless_it_was_filled_in(learned, plain, tmp_path):
    octkeras.predict(learned, plain["DME"], out=(out := tmp_path / "out.csv"))
    earlier = [{name: cell for name, cell in row.items() if name != "why"} for row in read_csv(out)]
    write_csv(out, earlier)
    octkeras.predict(learned, plain["DME"], out=out)
    for table in (read_csv(out), earlier):
        write_csv(out, [{**row, "label": "CNV"} for row in table])
        assert [case.labels for case in read_dataset(out).cases] == [("CNV",)]
        with pytest.raises(UserError, match="would not write again"):
            octkeras.predict(learned, plain["DME"], out=out)


def test_stored_predictions_keep_their_reasons(tuned):
    again = stored_predictions(tuned).rows(tuned.record.policy)
    assert [row["why"] for row in again] == [row["why"] for row in tuned.predictions]
    assert any(row["why"] for row in again) and all(row["unsure"] == bool(row["why"]) for row in again)


def test_training_and_evaluate_score_each_visit_and_no_photograph(scans, tiny, photograph, tmp_path, no_report):
    cases = read_dataset(scans).cases
    rows = [
        {"image": case.images["oct"].path, "label": case.labels[0], "patient": case.patient, "visit": f"V{n % 2 + 1}"}
        for n, case in enumerate(cases)
    ]
    write_csv(tmp_path / "labels.csv", rows)
    run = octkeras.train(tmp_path / "labels.csv", backbone=tiny, level="patient", out=tmp_path / "run")
    visits, test = read_csv(run.path / "predictions_by_patient.csv"), run.metrics["test"]
    assert {row["visit"] for row in visits} == {"V1", "V2"} and test["n"] == len(visits) == 2 * test["patients"]
    tested = [row for row in rows if row["patient"] in {visit["patient"] for visit in visits}]
    write_csv(tmp_path / "new.csv", [*tested, {**tested[0], "image": photograph}])
    result = octkeras.evaluate(run, tmp_path / "new.csv", level="patient")
    assert result.metrics["n"] == test["n"] and len(read_csv(result.path / "predictions.csv")) == len(tested)
    assert photograph.name in (result.path / "left_out.csv").read_text(encoding="utf-8")


def test_a_model_that_learned_from_grey_photographs_answers_for_them(paired, tiny, tmp_path, no_report):
    for n, case in enumerate(read_dataset(paired).cases):
        (folder := tmp_path / "grey" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.open(case.images["fundus"].path).convert("L").save(folder / f"{n}.png")
    run = octkeras.train(tmp_path / "grey", backbone=tiny, out=tmp_path / "run")
    assert run.inputs[0].modality == "oct" and all(row["predicted"] for row in octkeras.predict(run, tmp_path / "grey"))
