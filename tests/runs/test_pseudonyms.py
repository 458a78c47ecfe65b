import json
import shutil

import numpy as np
import pytest
from helpers import probabilities
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.data.dataset import Case
from octkeras.runs.pseudonyms import private_columns
from octkeras.support.spreadsheet import read_csv

pytestmark = pytest.mark.usefixtures("no_report")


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


def test_a_pseudonymized_evaluation_of_a_plain_run_holds_no_path_and_no_order(scans, tiny, tuned, tmp_path):
    octkeras.evaluate(tuned, scans, pseudonymize=True, out=tmp_path)
    assert str(tiny.parent) not in (tmp_path / "run.json").read_text()
    for table in ("predictions.csv", "left_out.csv"):
        names = [row["image"] for row in read_csv(tmp_path / table)]
        assert len(names) > 5 and names == sorted(names)


def test_a_pseudonymized_run_names_nothing_and_still_works(scans, tiny, tuned, tmp_path, monkeypatch):
    monkeypatch.undo()
    data = shutil.copytree(scans, tmp_path / "ward seven")
    (data / "CNV/Smith.png").write_text("broken")
    run = octkeras.tune(data, backbone=tiny, trials=3, epochs=4, pseudonymize=True, out=tmp_path / "run")
    assert np.array_equal(*(np.sort(probabilities(each.predictions), axis=0) for each in (run, tuned)))
    result = octkeras.evaluate(run, data)
    assert result.metrics["n"] == len(run.predictions)
    secrets = ["ward", "Smith", str(tiny.parent), "image/jpeg", *(row["image"].split("/")[1] for row in tuned.split)]
    for path in (path for path in run.path.rglob("*") if path.is_file()):
        content = path.read_bytes().replace(b"forward", b"").replace(b"toward", b"")
        assert not [secret for secret in secrets if secret.encode() in content + path.name.encode()], path
    assert not {row["patient"] for row in run.split} & {row["patient"] for row in tuned.split}
    hidden, plain = (np.load(each.path / "seen.npz")["signatures"] for each in (run, tuned))
    assert hidden.shape == plain.shape and np.mean(hidden == plain) < 0.01
    for number, path in enumerate(sorted(data.glob("*/*-*.png"))):
        Image.open(path).save(path.with_name(f"{number}.jpg"), quality=90)
        path.unlink()
    assert octkeras.evaluate(run, data).metrics["n"] == len(run.predictions)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(UserError, match="another key"):
        octkeras.evaluate(run, scans)


def test_a_space_that_lists_files_of_the_users_is_refused(scans, tiny, tmp_path):
    other = shutil.copy(tiny, tmp_path / "Okonkwo.keras")
    space = tmp_path / "space.yaml"
    space.write_text(json.dumps({"settings": {"branches.0.backbone": [str(tiny), str(other)]}}))
    with pytest.raises(UserError, match="--pseudonymize cannot keep out of the trial log"):
        octkeras.tune(scans, backbone=tiny, space=space, pseudonymize=True, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
