import csv
import importlib
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from helpers import probabilities
from keras.src.applications import convnext

import octkeras
from octkeras import UserError
from octkeras.inference import export_check, export_formats, exported
from octkeras.models.builders import build_branch
from octkeras.models.onnx.graph import to_onnx
from octkeras.models.onnx.runner import onnx_runner
from octkeras.models.weights import fetch_weights
from octkeras.recipe import Branch
from octkeras.support import files
from octkeras.support.spreadsheet import read_csv

BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["octkeras", "tensorflow", "keras", "scipy", "pydantic", "yaml", "onnx"]))
sys.argv = sys.argv[1:]
sys.path.insert(0, sys.argv[0].removesuffix("predict.py"))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_onnx_folder_predicts_the_same_without_tensorflow_and_names_nothing(learned, many_scans, tmp_path):
    folder = octkeras.export(learned, out=tmp_path / "for Ana [1]").path
    images = sorted(many_scans.glob("*/*-1.png"))[::5]
    done = subprocess.run([sys.executable, "-B", "-c", BARE, folder / "predict.py", *images], capture_output=True)
    assert done.returncode == 0, done.stderr
    files.write(tmp_path / "out.csv", done.stdout)
    octkeras.predict(learned, *images, out=tmp_path / "ours.csv")
    assert read_csv(tmp_path / "out.csv") == [
        {name: cell for name, cell in row.items() if name != "file"} for row in read_csv(tmp_path / "ours.csv")
    ]
    secrets = [str(many_scans.parent), *(row["image"].split("/")[1] for row in learned.split[::20])]
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = path.read_bytes()
        assert not any(secret.encode() in content for secret in secrets), path
    with pytest.raises(UserError, match="new or empty"):
        octkeras.export(learned, out=folder)


@pytest.mark.parametrize(("precision", "share"), [("float16", 0.52), ("int8", 0.28)])
def test_a_lower_precision_is_smaller_and_says_what_it_costs(learned, tmp_path, precision, share):
    result = octkeras.export(learned, out=tmp_path, precision=precision)
    assert (tmp_path / "model.onnx").stat().st_size < share * (learned.path / "model.onnx").stat().st_size
    assert f"from {learned.metrics['test']['accuracy']['value']:.1%} to" in result.check
    assert result.check in (tmp_path / "MODEL_CARD.md").read_text()


@pytest.mark.parametrize(("format", "precision"), [("savedmodel", "float32"), ("litert", "float16")])
def test_the_other_formats_predict_the_same(tuned, scans, tmp_path, format, precision, capsys):
    octkeras.export(tuned, out=tmp_path, format=format, precision=precision)
    capsys.readouterr()
    assert exported.main(tmp_path, [str(scans)]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert probabilities(rows) == pytest.approx(probabilities(octkeras.predict(tuned, scans)), abs=0.01)


def test_an_export_that_is_wrong_is_not_handed_over(tuned, tmp_path, monkeypatch):
    def spoiled(model):
        logits = model.get_layer("head").get_layer("logits")
        logits.kernel.assign(-logits.kernel)
        graph = to_onnx(model)
        logits.kernel.assign(-logits.kernel)
        return graph

    monkeypatch.setattr(export_formats, "to_onnx", spoiled)
    with pytest.raises(UserError, match="differs from the Keras model"):
        octkeras.export(tuned, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_backbone_with_layers_that_we_do_not_translate_still_trains_and_exports(scans, tmp_path, no_report):
    pixels = keras.Input((32, 32, 3))
    tokens = keras.layers.Reshape((16, 8))(keras.layers.Conv2D(8, 8, 8)(keras.layers.Rescaling(1 / 255)(pixels)))
    keras.Model(pixels, keras.layers.LayerNormalization()(tokens)).save(tmp_path / "tokens.keras")
    run = octkeras.train(scans, backbone=tmp_path / "tokens.keras", out=tmp_path / "run")
    rows = [row for row in octkeras.predict(run, scans) if row["image"] in {r["image"] for r in run.predictions}]
    assert run.record.onnx_sha256 is None
    assert probabilities(rows) == pytest.approx(probabilities(run.predictions), abs=1e-3)
    assert "scans of the run" in octkeras.export(run, out=tmp_path / "export").check


@pytest.mark.parametrize("backbone", ["xception", "mobilenetv2", "nasnetmobile", "vgg16", "resnet101v2"])
def test_the_onnx_graph_agrees_with_keras_for_the_backbones_that_no_run_here_uses(backbone):
    branch = Branch(backbone=backbone, modality="fundus", size=(75, 96), pooling={"depths": 4, "max_depths": 1})
    model, random = build_branch(branch, "branch_0", None, 0), np.random.default_rng(0)
    for weight in model.weights:
        if weight.name in ("beta", "bias"):  # so that the features do not die out
            weight.assign(random.uniform(0, 0.3, weight.shape))
    pixels = random.integers(0, 256, (1, 75, 96, 3), np.uint8)
    ((ours,),) = onnx_runner(to_onnx(model).SerializeToString())(lambda _: pixels, [0])
    assert np.linalg.norm(ours - np.asarray(model(pixels))[0]) < 1e-4 * np.linalg.norm(ours)


def test_int8_is_refused_if_it_moves_a_probability_of_any_scored_scan(learned, tmp_path, monkeypatch):
    def spoiled(folder, format):
        model = exported.open_model(folder, format)

        def run(load, cases):
            for number, (answer, *features) in enumerate(model(load, cases)):
                yield [answer + (0.1 if number == 40 else 0), *features]

        return run

    monkeypatch.setattr(export_check, "open_model", spoiled)
    with pytest.raises(UserError, match=r"in a probability, and int8 may by 0\.05"):
        octkeras.export(learned, out=tmp_path, precision="int8")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.onnx", "familiarity.npz", "model.json"])
def test_an_exported_folder_refuses_a_file_that_is_foreign_cut_or_missing(name, tuned, learned, tmp_path, capsys):
    folder = octkeras.export(tuned, out=tmp_path).path
    path, whole = folder / name, (folder / name).read_bytes()
    foreign = learned.path / name.replace("model.json", "run.json")
    for spoil in (lambda: shutil.copyfile(foreign, path), lambda: path.write_bytes(whole[:-9]), path.unlink):
        spoil()
        assert exported.main(folder, ["scan.png"]) == 2
        message = capsys.readouterr().err
        assert name in message and "Copy the exported folder again" in message


def modern_layers():
    """ConvNeXt's block, EfficientNetV2's normalization and MobileNetV3's activations, with weights that matter."""
    random, layers = np.random.default_rng(0), keras.layers
    pixels, adapted = keras.Input((32, 48, 3)), layers.Normalization()
    adapted.adapt(random.normal([0, 1, 2], [1, 2, 3], (4, 32, 48, 3)))
    x = layers.Conv2D(6, 4, 4, activation="hard_silu")(adapted(convnext.PreStem("stem")(pixels)))
    x = convnext.ConvNeXtBlock(6, drop_path_rate=0.5, name="block")(x)
    x = layers.Activation("relu6")(x) + layers.Activation("hard_sigmoid")(x)
    x = layers.LayerNormalization(center=False)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(pixels, layers.Normalization(axis=None, mean=1.0, variance=4.0, invert=True)(x))
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.5, weight.shape))
    return model


def test_a_backbone_with_gelu_and_normalization_layers_is_translated(tmp_path):
    own = modern_layers()
    own.save(tmp_path / "own.keras")
    branch = Branch(backbone=str(tmp_path / "own.keras"), modality="fundus", size=(32, 48))
    graph = to_onnx(build_branch(branch, "branch_0", fetch_weights(branch), 0))
    pixels = np.random.default_rng(0).integers(0, 256, (1, 32, 48, 3), np.uint8)
    ((ours,),) = onnx_runner(graph.SerializeToString())(lambda _: pixels, [0])
    assert ours == pytest.approx(np.asarray(own(pixels))[0], abs=1e-4)


def test_the_handover_holds_nothing_until_it_is_checked_and_only_files_made_there(tuned, tmp_path, monkeypatch):
    """So a kill leaves no hidden model, and on Windows no file keeps the permissions of a temporary folder."""
    command = importlib.import_module("octkeras.commands.export")
    check, drafts = command.check_export, []

    def checking(run, model, folder, *rest):
        assert not list(tmp_path.rglob("model.*"))
        drafts.append((folder / "model.onnx").stat().st_ino)
        return check(run, model, folder, *rest)

    monkeypatch.setattr(command, "check_export", checking)
    files.write(tmp_path / f"{files.PARTIAL}of-a-killed-export/half.onnx", "half")
    octkeras.export(tuned, out=tmp_path)
    assert not list(tmp_path.rglob(".*")) and drafts != [(tmp_path / "model.onnx").stat().st_ino]
