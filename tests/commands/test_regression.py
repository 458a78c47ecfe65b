"""A number, from a table to the answers of an exported folder."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import octkeras
from octkeras.data.audit.audit import audit_dataset
from octkeras.data.readers.read import read_dataset
from octkeras.recipe import load_recipe
from octkeras.report.terminal import run_summary
from octkeras.resolve import Draft, resolve
from octkeras.support.errors import UserError
from octkeras.tasks.regression import Regression

PLAIN = {"prepare": [], "augment.views": 1}
DEPTHS = np.random.default_rng(0).permutation(np.linspace(25, 55, 60)).round(1)


def write_table(path, values, rows=range(60)):
    """As a spreadsheet saves it where the comma is the decimal mark."""
    lines = [f"{n}.png;p{n // 2};OD;{str(values[n]).replace('.', ',')} µm;{'AB'[n // 2 % 2]}" for n in rows]
    path.write_text("\n".join(["image;patient;eye;Depth;site", *lines]), "utf-8")
    return path


@pytest.fixture(scope="module")
def folder(scans, tmp_path_factory):
    """Phantoms, each as bright as its value."""
    folder = tmp_path_factory.mktemp("numbers")
    for n, (path, depth) in enumerate(zip(sorted(scans.glob("*/*.*")), DEPTHS, strict=False)):
        pixels = np.asarray(Image.open(path).convert("L"))
        Image.fromarray((pixels * depth / pixels.mean()).clip(0, 255).astype(np.uint8)).save(folder / f"{n}.png")
    return folder


def trained(table, backbone, command=octkeras.train, **options):
    options |= {"settings": PLAIN | options.get("settings", {}), "out": table.with_suffix(".run")}
    return command(table, label="depth", regression=True, backbone=backbone, **options)


@pytest.fixture(scope="module")
def run(folder, tiny):
    return trained(write_table(folder / "true.csv", DEPTHS, range(48)), tiny, level="eye", by=["site"])


def test_it_learns_a_number_and_reports_it_in_its_unit(run):
    test = run.metrics["test"]
    assert test["r2"]["value"] > 0.8 and test["mae"]["value"] < test["baseline_mae"]["value"] / 2
    assert set(test["by"]["site"]) <= {"A", "B"} and run.classes == []
    assert all(float(row["low"]) < float(row["predicted"]) < float(row["high"]) for row in run.predictions)
    assert {"scatter.svg", "bland-altman.pdf"} <= {path.name for path in (run.path / "figures").iterdir()}
    methods = (run.path / "methods.md").read_text("utf-8")
    for text in (methods, run_summary(run), (run.path / "report.html").read_text("utf-8"), run._repr_html_()):
        assert "absolute error" in text
    assert "μm" in methods and not any(word in methods for word in ("class", "accuracy", "log-loss", "probabilit"))


def test_no_test_value_sets_the_models_scale(run):
    learned = [float(row["label"]) for row in run.split if row["split"] != "test"]
    assert run.record.task.quantity.mean == pytest.approx(np.mean(learned))


def test_shuffled_values_give_nothing(folder, tiny, no_report):
    table = write_table(folder / "shuffled.csv", np.random.default_rng(1).permutation(DEPTHS))
    test = trained(table, tiny, folds=2).metrics["test"]
    assert abs(test["r2"]["value"]) < 0.2 and test["mae_gain"]["low"] < 0 and test["coverage"]["value"] > 0.75


def test_evaluate_and_predict_give_the_same_numbers(run, folder, no_report, tmp_path):
    table = write_table(folder / "other.csv", DEPTHS, range(48, 60))
    rows = octkeras.predict(run, table, report=tmp_path / "page.html", heatmaps=tmp_path / "heat")
    predicted = np.array([row["predicted"] for row in rows])
    error = octkeras.evaluate(run, table).metrics["mae"]["value"]
    assert error == pytest.approx(np.abs(predicted - DEPTHS[48:]).mean(), rel=1e-3)
    eyes = [row["predicted"] for row in octkeras.predict(run, table, level="eye")]
    assert eyes == pytest.approx(predicted.reshape(-1, 2).mean(axis=1))
    page = (tmp_path / "page.html").read_text("utf-8")
    assert all(f">{run.record.task.quantity.text(value)}<" in page for value in eyes)
    assert "the mean of 2 scans" in page and "No finding <b>" not in page
    assert "er Depth. The answer is" in (tmp_path / "heat" / "48.png.svg").read_text("utf-8")


def test_the_exported_script_gives_predicts_numbers(run, folder, tmp_path):
    exported, image = octkeras.export(run, out=tmp_path / "export").path, folder / "50.png"
    done = subprocess.run([sys.executable, exported / "predict.py", image], capture_output=True, encoding="utf-8")
    [theirs], [ours] = csv.DictReader(io.StringIO(done.stdout)), octkeras.predict(run, image)
    for column in ("predicted", "low", "high"):
        assert float(theirs[column]) == pytest.approx(ours[column], rel=1e-4)
    assert json.loads((exported / "model.json").read_bytes())["policy"]["number"]["name"] == "Depth"


def test_a_fine_tuned_model_keeps_its_scale_and_can_be_compared(run, no_report, tmp_path):
    settings = {"stages.last.trainable": "top", "stages.last.refit": False}
    tuned = octkeras.finetune(from_run=run, epochs=2, settings=settings, out=tmp_path / "tuned")
    assert tuned.metrics["test"]["r2"]["value"] > 0.7
    first, second = octkeras.compare(run, tuned).rows
    assert first["metric"] == "mae" and second["difference"] == pytest.approx(second["mean"] - first["mean"])


@pytest.mark.parametrize(
    "option",
    [
        {"positive": ["1"]},
        {"order": [1, 2]},
        {"healthy": "none"},
        {"sensitivity": 0.9},
        {"shots": 5},
        {"unlabelled": "."},
    ],
)
def test_an_option_of_classes_is_refused_by_name(option):
    with pytest.raises(UserError, match=f"--{next(iter(option))} has no meaning"):
        octkeras.train("nowhere", label="depth", regression=True, **option)


def test_the_other_commands_refuse_what_needs_classes(run, folder):
    calls = {
        "--map has no": lambda: octkeras.evaluate(run, folder / "true.csv", mapping={"a": "b"}),
        "--healthy has no": lambda: octkeras.predict(run, folder / "0.png", healthy="none"),
        "is a regression": lambda: octkeras.adapt(run, folder / "true.csv"),
        "names a class": lambda: octkeras.explain(run, folder / "0.png", target="deep"),
    }
    for message, call in calls.items():
        with pytest.raises(UserError, match=message):
            call()


def test_a_recipe_keeps_the_sizes_of_things_unless_the_user_says_otherwise():
    def resolved(**settings):
        return resolve(Draft(load_recipe("fine-tuner"), settings=settings, task=Regression()))

    stage = resolved().stages[-1]
    assert not (stage.smoothing or stage.balance or stage.augment.zoom or resolved().augment.off_centre)
    assert resolved(**{"augment.zoom": 0.1}).augment.zoom == 0.1
    with pytest.raises(UserError, match=r"stages\.1\.loss\.gamma=2"):
        resolved(**{"stages.last.loss.gamma": 2})


def test_a_table_is_read_as_it_was_typed_or_its_fault_is_named(folder, scans):
    table = write_table(folder / "typed.csv", [*DEPTHS[:59], 999])
    table.write_text(table.read_text("utf-8").replace(f";{DEPTHS[0]} µm;".replace(".", ","), ";NA;"), "utf-8")
    audit = audit_dataset(read_dataset(table, "DEPTH", regression=True))
    found = {finding.kind: finding.images for finding in audit.findings}
    assert (found["unlabelled"], found["outlier"]) == (["0.png"], ["59.png"]) and "similar-classes" not in found
    with pytest.raises(UserError, match="add --regression"):
        read_dataset(table, "depth")
    with pytest.raises(UserError, match=r"Line 3 .* has '<5 µm' for 'Depth', which is a limit"):
        read_dataset(write_table(table, [1, "<5"], range(2)), "depth", regression=True)
    with pytest.raises(UserError, match="needs a table with a column of numbers"):
        read_dataset(scans, regression=True)
