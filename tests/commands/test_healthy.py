"""Which class is healthy is stated, certain, or asked for."""

import json

import pytest
from helpers import PROJECT

import octkeras
from octkeras import UserError
from octkeras.data.readers.manifest import load_manifest
from octkeras.support.spreadsheet import read_csv

pytestmark = pytest.mark.usefixtures("no_report")
NAMES = {"CNV": "exudative AMD", "DRUSEN": "non-exudative AMD", "NORMAL": "Sano"}


def test_the_shipped_manifests_name_one_of_their_classes():
    shipped = {path.stem: load_manifest(path) for path in PROJECT.glob("data_manifests/*.yaml")}
    named = {name: manifest for name, manifest in shipped.items() if manifest.healthy}
    assert named["octdl"].healthy == "NO"
    assert all(manifest.healthy in manifest.classes.values() for manifest in named.values())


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
    assert finer.record.policy.healthy == "Sano"
    exported = octkeras.export(run, out=tmp_path / "export")
    assert json.loads((exported.path / "model.json").read_text())["policy"]["healthy"] == "Sano"
