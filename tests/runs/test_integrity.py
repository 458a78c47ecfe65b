"""A run answers only from its own files, and a pseudonymized one names nobody."""

import shutil
from collections import Counter

import numpy as np
import pytest

import octkeras
from octkeras import UserError
from octkeras.data.dataset import Case
from octkeras.evaluation.calibration import probabilities as calibrated
from octkeras.inference.heatmap_names import map_names
from octkeras.runs.pseudonyms import private_columns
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
        ("split.csv", "evaluate finetune split-from"),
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
        "octkeras.engine.scoring.probabilities",
        lambda logits, multilabel, _: calibrated(-20.0 * (logits < logits.max(axis=1, keepdims=True)), multilabel),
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


def test_a_pseudonymized_run_writes_no_value_that_may_be_a_name(scans, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    rows = [
        f"{path},{path.parent.name},{n // 2},{('Okonkwo', ' okonkwo', 'Lindqvist')[n % 3]},{'FM'[n % 2]}"
        for n, path in enumerate(sorted(scans.glob("*/*.png")))
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,patient,surname,Geschlecht", *rows]))
    (data := tmp_path / "Okonkwo.yaml").write_text("oct: {table: labels.csv}\nknown_flaws: [Lindqvist came twice]")
    run = octkeras.train(data, backbone=tiny, by=["surname", "Geschlecht"], pseudonymize=True)
    by = octkeras.evaluate(run, data, by="surname", level="patient").metrics["by"]
    assert "mixed" in by["surname"] and len(run.metrics["test"]["by"]["surname"]) == 2
    assert list(run.metrics["test"]["by"]["Geschlecht"]) == ["F", "M"]
    for path in (path for path in run.path.rglob("*") if path.is_file()):
        content = (path.read_bytes() + bytes(path)).lower()
        assert b"okonkwo" not in content and b"lindqvist" not in content, path
    assert "octkeras cache --clear" in capsys.readouterr().err


def test_only_known_headers_and_values_are_shown():
    shown = {"Site": "north", "group ward": "Seven", "smoker": "Yes", "Alter": "60-69"}
    hidden = {"apellido": "García", "hospital number": "17", "born": "1950-02-03", "initials": "JS"}
    cases = [Case("a", {}, columns=shown | hidden)]
    assert private_columns(cases, [*shown, *hidden]) == list(hidden)


def test_no_two_images_share_a_heat_map(tuned, scans, tmp_path):
    names = ["a:b.jpg", "a/b.jpg", "a_b.jpg", "A/B.jpg", "x" * 246 + ".jpg", "é" * 123 + ".jpg", "é" * 123 + "1.jpg"]
    for name in names:
        (tmp_path / "new" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(min(scans.glob("CNV/*")), tmp_path / "new" / name)
    rows = octkeras.predict(tuned, tmp_path / "new", heatmaps=tmp_path / "maps")
    assert len({str(path).casefold() for path in tmp_path.glob("maps/**/*.png")}) == len(rows) > 5


def test_a_heat_map_keeps_an_ordinary_name_and_stays_in_its_folder():
    assert map_names(["CNV/a.jpg", "v.tif#2", "../b.jpg", "C:/c.jpg"]) == [
        "CNV/a.jpg",
        "v.tif#2",
        "_up_/b.jpg",
        "C/c.jpg",
    ]
    alike = ["/x/a.jpg", "x/a.jpg", "../a.jpg", "_up_/a.jpg", "x\\a.jpg", "b", "b.png/c"]
    names = map_names(alike)
    assert len(set(names)) == len(alike) and "b" not in names


def test_a_failed_rename_names_the_real_file(tmp_path):
    (tmp_path / "table.csv").mkdir()
    with pytest.raises(OSError) as raised:
        files.write(tmp_path / "table.csv", "text")
    assert raised.value.filename == str(tmp_path / "table.csv") and len(list(tmp_path.iterdir())) == 1


def test_a_level_is_decided_from_unrounded_probabilities(tuned, scans, monkeypatch):
    policy = {**tuned.record.policy, "positive": ["CNV"], "screening_threshold": 1e-8}
    monkeypatch.setattr("octkeras.runs.run.read_info", lambda folder: {**tuned.record, "policy": policy})
    outputs = np.array([1e-7, 0, 0, 1 - 1e-7]), np.load(tuned.path / "familiarity.npz")["mean"]
    monkeypatch.setattr("octkeras.commands.predict.runner_of", lambda *_, **__: lambda _, cases: [outputs] * len(cases))
    assert {row["screen_positive"] for row in octkeras.predict(tuned, scans / "CNV", level="patient")} == {True}
