import shutil

import pytest

import octkeras
from octkeras import UserError
from octkeras.support.spreadsheet import read_csv, write_csv


@pytest.fixture
def clinic(scans, tmp_path):
    """A table in which each patient's two scans are of one eye."""
    folder = shutil.copytree(scans, tmp_path / "clinic")
    rows = []
    for path in sorted(folder.glob("*/*.png")):
        label, patient, _ = path.stem.split("-")
        image, site = f"{label}/{path.name}", "ab"[int(patient) % 2]
        rows.append({"image": image, "label": label, "patient": patient, "eye": "OD", "site": site})
    write_csv(folder / "labels.csv", rows)
    return folder / "labels.csv"


def test_a_cross_validated_run_is_reported_again_without_training(clinic, tiny, tmp_path, no_report, monkeypatch):
    options = {"backbone": tiny, "folds": 2, "positive": "CNV", "out": tmp_path / "run"}
    run = octkeras.train(clinic, **options)
    before = (run.path / "run.json").read_bytes(), (run.path / "metrics.json").read_bytes()
    monkeypatch.delattr("octkeras.engine.fit.search_and_fit.search_and_fit")

    by_site = octkeras.evaluate(run, by="site").metrics
    assert sum(block["n"] for block in by_site["by"]["site"].values()) == 64
    assert all(by_site[name] == figure for name, figure in run.metrics["test"].items())

    eyes = octkeras.train(clinic, level="eye", **options)
    assert eyes.path == octkeras.evaluate(run, level="eye").path == octkeras.evaluate(run, clinic, level="eye").path
    rows = eyes.predictions_at("eye")
    right = sum(row["label"] == row["predicted"] for row in rows) / 32
    assert len(rows) == 32 and eyes.metrics["test"]["accuracy"]["value"] == pytest.approx(right)
    assert octkeras.compare(eyes, eyes).rows[0]["mean"] == pytest.approx(right)
    assert before == ((run.path / "run.json").read_bytes(), (run.path / "metrics.json").read_bytes())

    for asked, said in (({}, "Give DATA"), ({"level": "eye", "exclude": "DME"}, "Leave out --exclude")):
        with pytest.raises(UserError, match=said):
            octkeras.evaluate(run, **asked)
    with pytest.raises(UserError, match=r"differs in .*seed"):
        octkeras.train(clinic, level="eye", seed=1, **options)
    write_csv(clinic, [{**row, "patient": row["patient"] + "0"} for row in read_csv(clinic)])
    with pytest.raises(UserError, match="has another patient id"):
        octkeras.evaluate(run, level="patient")
