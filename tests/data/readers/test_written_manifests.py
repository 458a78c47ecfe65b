"""`audit --manifest`. That each layout reads the same from its written manifest is checked in conftest.py."""

import pytest
import yaml
from reader_files import by_id, left_out, text, tree
from typer.testing import CliRunner

import octkeras
from octkeras.cli.main import app
from octkeras.data.readers.infer import columns, folders
from octkeras.data.readers.read import read_dataset
from octkeras.support.errors import UserError

SCANS = [f"{site}/{label}/P{n}_OD_{k}.png" for n, (site, label) in enumerate(("aA", "aB", "bA")) for k in (1, 2)]


@pytest.fixture
def data(tmp_path):
    """Class folders below sites, which a table of facts lies beside."""
    scans = [f"site {name}".replace("/A/", "/CNV/").replace("/B/", "/DME/") for name in SCANS]
    rows = [f"{name},{'xy'[n % 2]},K{n // 3}" for n, name in enumerate(scans)]
    return text(tree(tmp_path / "scans", *scans) / "facts.csv", "file,stage,Kennung", *rows).parent


def corrected(data, change):
    """The data as read by its written manifest, once `change` has edited the part `oct`."""
    path = data.parent / "m.yaml"
    path.unlink(missing_ok=True)
    octkeras.audit(data, manifest=path)
    content = yaml.safe_load(path.read_text())
    change(content["oct"])
    path.write_text(yaml.safe_dump(content))
    return read_dataset(path)


def test_the_command_writes_what_was_inferred(data, tmp_path):
    assert CliRunner().invoke(app, ["audit", str(data), "--manifest", str(tmp_path / "new/m.yaml")]).exit_code == 0
    content = yaml.safe_load((tmp_path / "new/m.yaml").read_text())
    assert content["root"] == "../scans" and content["oct"]["class_folders"] == ["*/{label}"]
    assert content["oct"]["names"]["ids"] == {"short-word": "patient"}
    [table] = content["oct"]["tables"]
    assert (table["file"], table["columns"]["image"], table["label"]) == ("facts.csv", "file", None)


def test_a_written_manifest_needs_no_inference(data, tmp_path, monkeypatch):
    cases = octkeras.audit(data, manifest=tmp_path / "m.yaml").dataset.cases
    text(data / "later.csv", "image,label", "site a/CNV/P0_OD_1.png,other")
    monkeypatch.setattr(folders, "class_templates", None)
    monkeypatch.setattr(columns.Candidate, "_column_for", None)
    monkeypatch.setattr("octkeras.data.readers.read.infer_names", None)
    assert read_dataset(tmp_path / "m.yaml").cases == cases


@pytest.mark.parametrize(
    ("change", "fact", "values"),
    [
        (lambda part: None, "patient", {"P0", "P1", "P2"}),
        (lambda part: part.update(class_folders=["{label}"]), "labels", {("site a",), ("site b",)}),
        (lambda part: part.update(skip=["DME"]), "labels", {("CNV",)}),
        (lambda part: part["tables"][0].update(label="stage"), "labels", {("x",), ("y",)}),
        (lambda part: part["tables"][0].update(split="test"), "split", {"test"}),
        (lambda part: part["tables"][0]["columns"].update(patient="Kennung"), "patient", {"K0", "K1"}),
        (lambda part: part["tables"][0]["columns"].update(visit="#2"), "visit", {"x", "y"}),
        (lambda part: part["names"].update(ids={}), "patient", {None}),
        (lambda part: part["names"].update(ids={"short-word": "link"}), "links", {("P0",), ("P1",), ("P2",)}),
        (lambda part: part["names"].update(eyes="none"), "eye", {None}),
        (lambda part: part.pop("names"), "eye", {"OD"}),
    ],
)
def test_a_correction_takes_effect(data, change, fact, values):
    assert set(by_id(corrected(data, change), fact).values()) == values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part["tables"][0].update(label="stag"), "Did you mean 'stage'"),
        (lambda part: part["tables"][0]["columns"].update(patient="Kenung"), "Unknown column .* 'Kenung'"),
        (lambda part: part["tables"][0].update(file="gone.csv"), r"gone\.csv"),
        (lambda part: part.update(class_folders=["{lable}"]), "needs a level {label}"),
        (lambda part: part.update(class_folders=["gone/{label}"]), "no class folder"),
        (lambda part: part["names"].update(ids={"guess": "patient"}), "'guess' is no clue"),
        (lambda part: part["names"].update(eye="none"), r"oct\.names\.eye\b"),
    ],
)
def test_a_mistaken_correction_is_named(data, change, message):
    with pytest.raises(UserError, match=message):
        corrected(data, change)


def test_the_keys_for_all_tables_and_the_label_option_hold_over_what_was_written(data, tmp_path):
    octkeras.audit(data, manifest=(path := tmp_path / "m.yaml"))
    assert read_dataset(path, "stage").classes == ("x", "y")
    path.write_text(path.read_text() + "label: stage\ncolumns: {patient: Kennung}\nclasses: {y: null}\n")
    dataset = read_dataset(path)
    assert dataset.classes == ("x",) and dataset.cases[0].patient == "K0" and len(left_out(dataset)) == 3


def test_a_label_that_is_taken_back_leaves_the_labels_to_the_folders(data):
    text(data / "facts.csv", (data / "facts.csv").read_text().replace("stage", "label"))

    def change(part):
        part["tables"][0]["label"] = None
        del part["class_folders"]

    assert read_dataset(data).classes == ("x", "y") and corrected(data, change).classes == ("CNV", "DME")


def test_the_manifest_of_unlabelled_scans_can_be_audited(tmp_path):
    cases = octkeras.audit(tree(tmp_path, "P1_OD.png", "P2_OS.png"), manifest=tmp_path / "m.yaml").dataset.cases
    assert octkeras.audit(tmp_path / "m.yaml").dataset.cases == cases


@pytest.mark.parametrize(
    ("name", "message"), [("mine.yaml", "exists"), ("link.yml", "exists"), ("facts.csv", "suffix")]
)
def test_no_file_is_overwritten(data, name, message):
    text(data / "mine.yaml", "label: stage")
    (data / "link.yml").symlink_to(data / "mine.yaml")
    before = (data / name).read_bytes()
    with pytest.raises(UserError, match=message):
        octkeras.audit(data, manifest=data / name)
    assert (data / name).read_bytes() == before
