"""Which class is healthy is stated, certain, or asked for."""

import json
from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import generated
from helpers import PROJECT

import octkeras
from octkeras import UserError
from octkeras.data.dataset import Case
from octkeras.data.readers.manifest import load_manifest
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.healthy import inferred_healthy, stated_healthy
from octkeras.evaluation.levels import at_level, needs_healthy
from octkeras.evaluation.merging import merge_policy
from octkeras.evaluation.predictions import Predictions
from octkeras.support.spreadsheet import read_csv

pytestmark = pytest.mark.usefixtures("no_report")
NAMES = {"CNV": "exudative AMD", "DRUSEN": "non-exudative AMD", "NORMAL": "Sano"}


@pytest.mark.parametrize(
    ("classes", "healthy"),
    [
        ("CNV,NORMAL", "NORMAL"),
        ("Healthy_eyes,AMD", "Healthy_eyes"),
        ("Normal,non-exudative AMD,exudative AMD", "Normal"),
        ("no DME,DME", "no DME"),
        ("No_DR,Mild_DR,non-proliferative DR", "No_DR"),
        ("negative,positive", "negative"),
        ("non-exudative AMD,exudative AMD", None),
        ("non-proliferative DR,proliferative DR", None),
        ("no DME,DME,CNV", None),
        ("no DR,DRUSEN", None),
        ("normal tension glaucoma,abnormal", None),
        ("normal,control,AMD", None),
        ("Sano,Enfermo", None),
        ("0,1", None),
        ("no,yes", None),
        ("AMD,DME,NO", None),
    ],
)
def test_only_a_certain_name_is_taken_as_healthy(classes, healthy):
    assert inferred_healthy(classes.split(",")) == healthy


def test_a_class_called_none_can_be_named():
    assert [stated_healthy("none", classes) for classes in (["None", "mild"], ["mild", "severe"])] == ["None", ""]


def test_the_shipped_manifests_name_one_of_their_classes():
    shipped = {path.stem: load_manifest(path) for path in PROJECT.glob("data_manifests/*.yaml")}
    named = {name: manifest for name, manifest in shipped.items() if manifest.healthy}
    assert named["octdl"].healthy == "NO"
    assert all(manifest.healthy in manifest.classes.values() for manifest in named.values())


def test_it_is_needed_only_where_it_can_change_a_decision():
    several, single = generated(scans=2).cases, generated(scans=1).cases
    policy = Policy(["a", "b", "c"], False)
    assert needs_healthy(several, "patient", policy) and needs_healthy(
        several, "patient", replace(policy, positive=["a"])
    )
    assert not needs_healthy(several, "scan", policy) and not needs_healthy(single, "patient", policy)
    assert not needs_healthy(several, "patient", replace(policy, positive=["a", "b"]))


def test_a_merge_carries_it_even_where_screening_ends():
    policy = Policy(["a", "b", "c"], False, positive=["a"], screening_threshold=0.3, healthy="c")
    assert merge_policy(policy, {"a": "x", "b": "x", "c": "y"}).healthy == "y"


def patient(labels, multilabel=False):
    cases = [Case(str(n), {}, (label,), "p") for n, label in enumerate(labels)]
    scores = np.array([[0.9, 0.1] if label == "DME" else [0.1, 0.9] for label in labels])
    return Predictions(cases, ("DME", "normal"), multilabel, scores)


def test_a_healthy_finding_needs_every_slice():
    pooled, _ = at_level(patient(["normal", "DME"], multilabel=True), "patient", healthy="normal")
    assert pooled.cases[0].labels == ("DME",) and pooled.probabilities[0] == pytest.approx([0.9, 0.1])


def test_a_label_that_the_model_lacks_does_not_leave_a_patient_labelled_healthy():
    assert at_level(patient(["normal", "hole"]), "patient", healthy="normal")[0].cases[0].labels == ()


@pytest.fixture(scope="module")
def table(scans, tmp_path_factory):
    """Each patient has two healthy scans and one diseased, so that a vote would call them all healthy."""
    healthy = sorted(scans.glob("NORMAL/*"))
    rows = ["image,label,patient"]
    for number in range(8):
        disease = ("CNV", "DRUSEN")[number % 2]
        own = [sorted(scans.glob(f"{disease}/*"))[number], *healthy[2 * number : 2 * number + 2]]
        rows += [f"{path},{NAMES[path.parent.name]},{number}" for path in own]
    (path := tmp_path_factory.mktemp("spanish") / "labels.csv").write_text("\n".join(rows))
    return path


def test_predict_and_evaluate_ask_as_training_does(table, tiny, tmp_path, capsys):
    with pytest.raises(UserError, match="--healthy CLASS"):
        octkeras.train(table, backbone=tiny, level="patient", positive="exudative AMD", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    run = octkeras.train(table, backbone=tiny, out=tmp_path / "run")
    for command in (octkeras.predict, octkeras.evaluate):
        with pytest.raises(UserError, match="--healthy CLASS"):
            command(run, table, level="patient")
        with pytest.raises(UserError, match="Unknown healthy class 'Sana'"):
            command(run, table, healthy="Sana")
    capsys.readouterr()
    rows = octkeras.predict(run, table, level="patient", healthy="sano")
    assert [row["label"] for row in rows] == ["exudative AMD"] * 4 + ["non-exudative AMD"] * 4
    assert "Healthy class: Sano" in capsys.readouterr().err
    averaged = octkeras.predict(run, table, level="patient", healthy="none")
    assert all(row["p_Sano"] < mean["p_Sano"] for row, mean in zip(rows, averaged, strict=True))
    assert "8 patients: " in capsys.readouterr().err
    assert octkeras.evaluate(run, table, level="patient", healthy="sano").metrics["classes"]["Sano"]["n"] == 0


def test_it_is_stored_inherited_and_exported(table, tiny, tmp_path):
    manifest = table.with_name("data.yaml")
    manifest.write_text("oct: {table: labels.csv}\nhealthy: Sana")
    with pytest.raises(UserError, match=r"'Sana' in .*data\.yaml"):
        octkeras.train(manifest, backbone=tiny, out=tmp_path / "run")
    manifest.write_text("oct: {table: labels.csv}\nhealthy: SANO")
    with pytest.raises(UserError, match="both healthy and positive"):
        octkeras.train(manifest, backbone=tiny, positive="Sano", out=tmp_path / "run")
    run = octkeras.train(manifest, backbone=tiny, level="patient", out=tmp_path / "run")
    assert "Sano" not in {row["label"] for row in read_csv(run.path / "predictions_by_patient.csv")}
    assert "Sano" not in {row["label"] for row in octkeras.predict(run, table, level="patient")}
    with pytest.raises(UserError, match="differs in healthy"):
        octkeras.train(manifest, backbone=tiny, level="patient", healthy="none", out=run.path)
    finer = octkeras.finetune(table, from_run=run, epochs=1, out=tmp_path / "finer")
    assert finer.record.policy["healthy"] == "Sano"
    exported = octkeras.export(run, out=tmp_path / "export")
    assert json.loads((exported.path / "model.json").read_text())["policy"]["healthy"] == "Sano"
