"""From `suggest` to a run with no test split, and on to each command that opens a run."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import octkeras
from octkeras import UserError
from octkeras.data.audit.audit import audit_dataset
from octkeras.data.dataset import Case
from octkeras.data.phantoms.data_sets import write_phantoms
from octkeras.data.readers.read import read_dataset
from octkeras.data.splits.splits import make_split
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.predictions import Predictions
from octkeras.evaluation.suspects import Suspect, suspects
from octkeras.inference.heatmaps import Explainer
from octkeras.inference.stored_model import explainer_of
from octkeras.recipe import Splitting
from octkeras.report.terminal import run_summary
from octkeras.support.spreadsheet import read_csv, write_csv
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings


def fill_in(table):
    rows = read_csv(table)
    write_csv(table, [{**row, "label": row["image"].split("/")[-1].split("-")[0]} for row in rows])


@pytest.fixture(scope="module")
def table(scans, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suggested")
    (folder / "flat").mkdir()
    for path in scans.rglob("*.png"):
        shutil.copy(path, folder / "flat")
    (folder / "flat" / "damaged.png").write_bytes(b"no picture")
    table = folder / "labels.csv"
    first = octkeras.suggest(folder / "flat", count=24, out=table, backbone=tiny)
    assert list(read_csv(table)[0])[:3] == ["image", "label", "split"]
    assert {(row["label"], row["split"]) for row in first} == {("", "train")}
    assert len({row["patient"] for row in first}) == 24
    fill_in(table)
    octkeras.suggest(folder / "flat", count=16, labels=table, out=table, backbone=tiny)
    assert [bool(row["label"]) for row in read_csv(table)] == [True] * 24 + [False] * 16
    fill_in(table)
    return table


@pytest.fixture(scope="module")
def untested(table, tiny):
    return octkeras.train(table, backbone=tiny, out=table.parent / "run")


def test_suggest_replaces_no_table(table):
    with pytest.raises(UserError, match="exists"):
        octkeras.suggest(table.parent / "flat", count=1, out=table)


def test_scans_that_a_model_chose_are_never_tested_on(untested):
    assert "test" not in untested.metrics and untested.metrics["validation"]["n"] == 40
    assert {row["split"] for row in untested.split} == {"train", "validation"}
    assert run_summary(untested).startswith("Cross-validated accuracy")
    page = (untested.path / "report.html").read_text(encoding="utf-8")
    assert "40 cross-validated scans" in page and "No test split" in page


def test_load_compare_and_finetune_say_that_there_is_no_test_split(untested, tmp_path, capsys):
    assert "validation accuracy" in repr(octkeras.load(untested.path))
    octkeras.compare(untested, shutil.copytree(untested.path, tmp_path / "copy"))
    assert "no test split" in capsys.readouterr().err
    with pytest.raises(UserError, match="no test split"):
        octkeras.finetune(from_run=untested)


def test_a_gradient_recipe_with_no_test_split_claims_no_cross_validation(scans, tiny, tmp_path, no_report):
    settings = {"split.test": 0, "head.layers": 1}
    run = octkeras.train(scans, recipe="extractor", backbone=tiny, epochs=1, settings=settings, out=tmp_path / "run")
    assert "test" not in run.metrics and "Validation accuracy" in run_summary(run)
    assert len(run.split) == 64 > run.metrics["validation"]["n"]
    assert isinstance(explainer_of(run), Explainer)  # a hidden layer has no constant slopes


def test_export_and_evaluate_take_a_run_with_no_test_split(untested, tmp_path, no_report):
    octkeras.export(untested, out=tmp_path / "export")
    assert any("no test split" in path.read_text(encoding="utf-8") for path in (tmp_path / "export").glob("*.md"))
    other = write_phantoms(tmp_path / "other", patients=8, scans=1, seed=1, size=(128, 192))
    assert octkeras.evaluate(untested, other, other_patients=True, out=tmp_path / "scored").metrics["n"] == 8


def test_split_test_0_trains_on_every_label_and_folders_still_get_a_test_split(scans):
    dataset = read_dataset(scans)
    cases = [replace(case, split="test" if int(case.patient) % 3 == 0 else "train") for case in dataset.cases]
    split = make_split(audit_dataset(replace(dataset, cases=cases)), Splitting(test=0), 0)
    assert not split.test and len(split.train + split.validation) == len(cases)
    in_a_train_folder = [replace(case, split="train") for case in cases]
    assert make_split(audit_dataset(replace(dataset, cases=in_a_train_folder)), Splitting(), 0).test


def test_suspects_are_the_contradicted_labels_with_the_most_doubtful_first():
    cases = [Case("right", {}, ("a",)), Case("close", {}, ("a",)), Case("far", {}, ("b",))]
    probabilities = np.array([[0.9, 0.1], [0.4, 0.6], [0.95, 0.05]])
    task = Classes(("a", "b"))
    expected = [Suspect("far", "b", "a", 0.95), Suspect("close", "a", "b", 0.6)]
    assert suspects(Predictions(cases, task, probabilities), Policy(task)) == expected
    task = Findings(("a", "b"))
    assert suspects(Predictions(cases, task, probabilities), Policy(task)) == expected


def test_a_run_lists_no_test_scan_as_a_suspect_and_no_name_if_pseudonymized(scans, tiny, tmp_path):
    cases = read_dataset(scans).cases
    labels = np.random.default_rng(0).permutation([case.labels[0] for case in cases])
    rows = [{"image": case.images["oct"].path, "label": label} for case, label in zip(cases, labels, strict=True)]
    write_csv(tmp_path / "shuffled.csv", rows)
    run = octkeras.train(tmp_path / "shuffled.csv", backbone=tiny, pseudonymize=True, out=tmp_path / "run")
    listed, parts = read_csv(run.path / "suspects.csv"), {row["image"]: row["split"] for row in run.split}
    assert len(listed) > 20 and {parts[row["image"]] for row in listed} == {"train", "validation"}
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert listed[0]["image"] in page and ".png" not in page + str(listed)
