"""A run answers only from its own files."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import octkeras
from octkeras import UserError
from octkeras.evaluation.calibration import calibrated
from octkeras.support import files

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def other(scans, tiny, tmp_path_factory):
    """Like `tuned`, down to the shapes of its arrays."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("octkeras.report.page.write_report", lambda folder, content: None)
        return octkeras.tune(scans, backbone=tiny, trials=1, epochs=1, seed=1, out=tmp_path_factory.mktemp("other"))


@pytest.mark.parametrize(
    ("name", "commands"),
    [
        ("model.keras", "predict evaluate export finetune model"),
        ("model.onnx", "predict compare"),
        ("familiarity.npz", "predict evaluate export"),
        ("seen.npz", "evaluate"),
        ("split.csv", "finetune split-from"),
        ("predictions.csv", "compare"),
        ("probabilities.npz", "compare"),
    ],
)
def test_a_file_of_another_run_is_refused_by_name(tuned, other, scans, tiny, tmp_path, name, commands):
    run, out = (
        shutil.copytree(tuned.path, tmp_path / "run", ignore=shutil.ignore_patterns("evaluations")),
        tmp_path / "out",
    )
    shutil.copy(other.path / name, run / name)
    calls = {
        "predict": lambda: octkeras.predict(run, scans / "CNV"),
        "evaluate": lambda: octkeras.evaluate(run, scans),
        "export": lambda: octkeras.export(run, out=out),
        "finetune": lambda: octkeras.finetune(from_run=run, out=out),
        "model": lambda: octkeras.Run(run).model(),
        "compare": lambda: octkeras.compare(run, tuned),
        "split-from": lambda: octkeras.train(scans, backbone=tiny, split_from=run, out=out),
    }
    for command in commands.split():
        with pytest.raises(UserError, match=f"{name}' is no longer as octkeras wrote it"):
            calls[command]()


def test_a_command_hashes_each_file_once(tuned, scans, tmp_path, monkeypatch):
    hashed, sha256 = Counter(), files.sha256
    monkeypatch.setattr(files, "sha256", lambda path: hashed.update([path.name]) or sha256(path))
    octkeras.predict(tuned, min(scans.glob("CNV/*")), heatmaps=tmp_path)
    assert hashed == {"model.keras": 1, "model.onnx": 1, "familiarity.npz": 1}


def test_folds_and_compare_score_unrounded_probabilities_of_their_own_folds(scans, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(  # so sure that each mistake's true class rounds to 0
        "octkeras.engine.evaluate.scores.calibrated",
        lambda task, logits, _: calibrated(task, -20.0 * (logits < logits.max(axis=1, keepdims=True))),
    )
    run = octkeras.train(scans, backbone=tiny, folds=2, out=tmp_path / "run")
    errors = 1 - run.metrics["test"]["accuracy"]["value"]
    assert errors > 0 and run.metrics["test"]["log_loss"]["value"] == pytest.approx(20 * errors)
    assert octkeras.compare(run, run, metric="log_loss").rows[0]["mean"] == pytest.approx(20 * errors)
    shutil.copytree(run.path / "folds/1", run.path / "folds/2", dirs_exist_ok=True)
    with pytest.raises(UserError, match="another run's"):
        octkeras.compare(run, run)


def test_finetuning_on_other_data_blames_no_option_that_was_not_given(learned, scans, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data", ignore=shutil.ignore_patterns("CNV", "NORMAL"))
    with pytest.raises(UserError, match=r"is not the data that .* leave out --from"):
        octkeras.finetune(data, from_run=learned, out=tmp_path / "run")


def test_a_level_is_decided_from_unrounded_probabilities(tuned, scans, monkeypatch):
    policy = replace(tuned.record.policy, positive=["CNV"], screening_threshold=1e-8)
    record = tuned.record.model_copy(update={"policy": policy})
    monkeypatch.setattr("octkeras.runs.run.read_status", lambda folder: record)
    outputs = np.array([1e-7, 0, 0, 1 - 1e-7]), np.load(tuned.path / "familiarity.npz")["mean"]
    monkeypatch.setattr("octkeras.commands.predict.runner_of", lambda *_, **__: lambda _, cases: [outputs] * len(cases))
    assert {row["screen_positive"] for row in octkeras.predict(tuned, scans / "CNV", level="patient")} == {True}
