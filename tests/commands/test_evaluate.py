import json
import shutil

import numpy as np
import pytest
from helpers import command, probabilities
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.data.phantoms.data_sets import write_phantoms
from octkeras.engine.plan.grid import Grid
from octkeras.recipe import load_recipe, validated
from octkeras.support import yaml_files
from octkeras.support.spreadsheet import read_csv

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Other patients, whose CNV and DRUSEN are both called AMD, and a class that the model does not know."""
    folder = write_phantoms(tmp_path_factory.mktemp("elsewhere"), patients=24, scans=1, seed=5)
    (folder / "CNV").rename(folder / "AMD")
    for path in (folder / "DRUSEN").iterdir():
        path.rename(folder / "AMD" / path.name)
    (folder / "DME").rename(folder / "HOLE")
    (folder / "NORMAL").rename(folder / "normal")
    return folder


def test_classes_are_merged_by_their_sum_and_none_stays_unmapped(learned, elsewhere, tmp_path):
    mapping = {"cnv": "AMD", "DRUSEN": "amd"}
    with pytest.raises(UserError, match="--exclude HOLE"):
        octkeras.evaluate(learned, elsewhere, mapping=mapping)
    words = "--map", "cnv=AMD", "DRUSEN=amd", "--exclude", "HOLE", "--other-patients", "--json"
    block = json.loads(command("evaluate", learned.path, elsewhere, "--out", tmp_path, *words).stdout)
    rows = [row for row in octkeras.predict(learned, elsewhere) if not row["image"].startswith("HOLE")]
    merged = probabilities(rows) @ np.array([[1, 0, 0], [0, 1, 0], [1, 0, 0], [0, 0, 1]])
    assert probabilities(read_csv(tmp_path / "predictions.csv")) == pytest.approx(merged, abs=1e-4)
    truth = [0 if row["image"].startswith("AMD") else 2 for row in rows]
    assert block["n"] == 18 and block["accuracy"]["value"] == pytest.approx(np.mean(merged.argmax(axis=1) == truth))
    assert len(read_csv(tmp_path / "left_out.csv")) == 6 and "<html" in (tmp_path / "report.html").read_text()


def test_screening_for_other_classes_than_the_runs_fits_no_threshold(learned, elsewhere, tmp_path):
    options = {"mapping": {"CNV": "AMD", "DRUSEN": "AMD", "DME": "HOLE"}, "other_patients": True}
    result = octkeras.evaluate(learned, elsewhere, positive=["amd", "DME"], out=tmp_path, **options)
    rows, screening = read_csv(tmp_path / "predictions.csv"), result.metrics["screening"]
    found = [float(row["p_normal"]) <= 0.5 for row in rows if row["label"] != "normal"]
    assert (screening["positive"], screening["threshold"], screening["n"]) == (["AMD", "HOLE"], 0.5, 18)
    assert screening["sensitivity"]["value"] == pytest.approx(np.mean(found))


def test_what_the_run_trained_on_is_left_out_by_name(scans, tuned, tmp_path):
    data, trained = shutil.copytree(scans, tmp_path / "data"), [r for r in tuned.split if r["split"] != "test"]
    copy, same_patient = data / trained[0]["image"], data / trained[-1]["image"]
    Image.open(copy).save(copy.with_name("CNV-99999999-1.jpg"), quality=90)
    Image.open(same_patient).rotate(180).save(same_patient)
    for row in trained[:-1]:
        (data / row["image"]).unlink()
    result = octkeras.evaluate(tuned, data, out=tmp_path / "out", cache_dir=tmp_path / "cache")
    assert any(tmp_path.glob("cache/*/traits/*"))
    left_out = {row["image"] for row in read_csv(result.path / "left_out.csv")}
    assert left_out == {"CNV/CNV-99999999-1.jpg", trained[-1]["image"]}
    assert result.metrics["accuracy"] == tuned.metrics["test"]["accuracy"]


def test_findings_that_the_data_does_not_grade_are_not_scored(findings, tiny, tmp_path):
    run = octkeras.train(findings, backbone=tiny, out=tmp_path / "run")
    result = octkeras.evaluate(run, findings, exclude=[run.classes[0]])
    assert list(result.metrics["classes"]) == run.classes[1:] and result.metrics["n"] == len(run.predictions)


def test_false_calls_count_for_findings_that_nobody_has(findings, tiny, tmp_path, monkeypatch):
    monkeypatch.undo()
    run = octkeras.train(findings, backbone=tiny, out=tmp_path / "run")
    folder = findings if findings.is_dir() else findings.parent
    rows = [f"{folder / row['image']}{',0' * len(run.classes)},0" for row in run.predictions]
    (tmp_path / "healthy.csv").write_text("\n".join([f"image,{','.join(run.classes)},hole", *rows]))
    metrics = octkeras.evaluate(run, tmp_path / "healthy.csv").metrics
    quiet = [np.mean([name not in row["predicted"].split("|") for row in run.predictions]) for name in run.classes]
    assert min(quiet) < 1 and [metrics["classes"][name]["specificity"]["value"] for name in run.classes] == quiet


def test_a_trained_patient_is_known_in_another_letter_case_and_with_leading_zeros(scans, tiny, tmp_path):
    paths = sorted(scans.glob("*/*.png"))
    for name, prefix, some in (("first", "P00", paths[::2]), ("second", "p", paths[1::2])):
        rows = [f"{path},{path.parent.name},{prefix}{path.stem.split('-')[1]}" for path in some]
        (tmp_path / f"{name}.csv").write_text("\n".join(["image,label,patient", *rows]))
    for private in (False, True):
        run = octkeras.train(tmp_path / "first.csv", backbone=tiny, pseudonymize=private, out=tmp_path / str(private))
        assert octkeras.evaluate(run, tmp_path / "second.csv").metrics["n"] == len(run.predictions)


def test_fine_tuned_seeds_make_one_row_and_searches_of_two_lengths_do_not(tuned, tmp_path):
    def variant(name, trials=3, **request):
        folder = shutil.copytree(tuned.path, tmp_path / name)
        record = json.loads((folder / "run.json").read_text())
        record["request"] |= request
        record["recipe"]["seed"] = request["seed"]
        (folder / "run.json").write_text(json.dumps(record))
        (folder / "trials.csv").write_text("".join((folder / "trials.csv").read_text().splitlines(True)[: trials + 1]))
        return folder

    plain = [variant(f"plain{seed}", seed=seed) for seed in (0, 1)]
    finer = [variant(f"finer{seed}", seed=seed, **{"from": f"model {seed}"}) for seed in (0, 1)]
    shorter = [variant(f"shorter{seed}", trials=2, seed=seed) for seed in (0, 1)]
    assert [row["seeds"] for row in octkeras.compare(*plain, *finer, *shorter).rows] == [2, 2, 2]


def test_an_experiment_is_one_table_of_its_runs(scans, tiny, elsewhere, tmp_path):
    grid = {
        "seeds": [0, 1],
        "settings": {"branches.0": {"backbone": str(tiny), "size": [32, 64], "pooling.depths": 1}},
        "rows": [
            {"name": "probe", "recipe": "default"},
            {"name": "=head", "recipe": "extractor", "settings": {"stages.1.epochs": 1}, "published": 0.9},
        ],
        "external": {"map": {"CNV": "AMD", "DRUSEN": "AMD", "DME": "HOLE"}, "metric": "classes.HOLE.auroc"},
    }
    (tmp_path / "grid.yaml").write_text(json.dumps({**grid, "external": {}}))
    with pytest.raises(UserError, match=r"no class for .* in the grid"):
        octkeras.experiment(tmp_path / "grid.yaml", scans, external=elsewhere, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    table = octkeras.experiment(tmp_path / "grid.yaml", scans, external=elsewhere, out=tmp_path / "out")
    runs = [[tmp_path / "out" / row / f"seed-{seed}" for seed in (0, 1)] for row in ("probe", "head")]
    figures = np.array([[octkeras.Run(path).metrics["test"]["accuracy"]["value"] for path in row] for row in runs])
    assert [row["mean"] for row in table.rows[:2]] == pytest.approx(figures.mean(axis=1))
    assert [row["deviation"] for row in table.rows[:2]] == pytest.approx(figures.std(axis=1, ddof=1))
    assert table.rows[1]["difference"] == pytest.approx(np.diff(figures.mean(axis=1))[0])
    assert [row["metric"] for row in table.rows[2:]] == ["classes.HOLE.auroc"] * 2
    assert "'=head" in (tmp_path / "out/comparison.csv").read_text()
    assert all(word in (tmp_path / "out/comparison.md").read_text() for word in ("no reproduction", "Synthetic"))
    assert octkeras.compare(*runs[0], *runs[1]).rows[1]["p_patients"] == table.rows[1]["p_patients"]
    with pytest.raises(UserError, match="test sets differ"):
        octkeras.compare(runs[0][0], runs[1][1])
    assert "an experiment" in repr(octkeras.Run(tmp_path / "out"))
    with pytest.raises(UserError, match="holds no model"):
        octkeras.export(tmp_path / "out", out=tmp_path / "export")
    with pytest.raises(UserError, match="holds no model"):
        octkeras.train(scans, backbone=tiny, split_from=tmp_path / "out", out=tmp_path / "again")


@pytest.mark.parametrize("name", yaml_files.shipped("experiment"))
def test_shipped_experiments_are_valid(name):
    grid = validated(Grid, yaml_files.read_yaml(yaml_files.locate("experiment", name)), name)
    recipes = {load_recipe(row.recipe).with_settings({**grid.settings, **row.settings}) for row in grid.rows}
    assert len(recipes) == len(grid.rows) > 1 and grid.description
    assert bool(grid.published_on) == any(row.published for row in grid.rows)


def test_levels_need_to_know_the_healthy_class_and_subgroups_follow_the_table(scans, tiny, tmp_path, capsys):
    def table(healthy, site):
        images = sorted([*scans.glob("CNV/*"), *scans.glob("NORMAL/*")], key=lambda path: path.stem.split("-")[1])
        names = {"CNV": "krank", "NORMAL": healthy}
        rows = [f"{path},{names[path.parent.name]},{n // 4},{site}" for n, path in enumerate(images)]
        (tmp_path / "labels.csv").write_text("\n".join(["image,label,patient,site", *rows]))
        return tmp_path / "labels.csv"

    with pytest.raises(UserError, match="which is the healthy one"):
        octkeras.train(table("gesund", "A"), backbone=tiny, level="patient", out=tmp_path / "run")
    run = octkeras.train(table("WNL", "A"), backbone=tiny, level="patient", out=tmp_path / "run")
    assert octkeras.compare(run, run).rows[0]["mean"] == run.metrics["test"]["accuracy"]["value"]
    for site in "AB":
        assert list(octkeras.evaluate(run, table("WNL", site), by="site").metrics["by"]["site"]) == [site]
    assert "targets hold with --level patient" in capsys.readouterr().err


def test_a_row_can_be_a_search_and_a_table_can_hold_further_metrics(scans, tiny, tmp_path):
    settings = {"branches.0": {"backbone": str(tiny)}, "stages.last.epochs": 2}
    rows = [{"name": "plain", "recipe": "extractor"}, {"name": "searched", "recipe": "extractor", "trials": 2}]
    grid = {"seeds": [0], "further_metrics": ["classes.DME.sensitivity"], "settings": settings, "rows": rows}
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    table = octkeras.experiment(tmp_path / "grid.yaml", scans, out=tmp_path / "out")
    plain, searched = (octkeras.Run(tmp_path / "out" / row["name"] / "seed-0") for row in rows)
    assert not plain.trials and len(searched.trials) == 2
    assert [row["metric"] for row in table.rows] == ["accuracy"] * 2 + ["classes.DME.sensitivity"] * 2
    assert table.rows[3]["mean"] == pytest.approx(searched.metrics["test"]["classes"]["DME"]["sensitivity"]["value"])
    assert table.rows[3]["difference"] == pytest.approx(table.rows[3]["mean"] - table.rows[2]["mean"])
