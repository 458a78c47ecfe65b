import subprocess
import sys

import keras
import numpy as np
import pytest
from helpers import probabilities

import octkeras
from octkeras import UserError, files
from octkeras.inference import formats
from octkeras.models.builders import build_branch
from octkeras.models.onnx_graph import to_onnx
from octkeras.onnx_runner import onnx_runner
from octkeras.recipe import Branch
from octkeras.spreadsheet import read_csv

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
    assert read_csv(tmp_path / "out.csv") == read_csv(tmp_path / "ours.csv")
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
def test_the_other_formats_predict_the_same(tuned, scans, tmp_path, format, precision):
    from octkeras.inference.exported import find_images, open_predictor

    octkeras.export(tuned, out=tmp_path, format=format, precision=precision)
    rows = open_predictor(tmp_path).predict(*find_images([scans]), print)
    assert probabilities(rows) == pytest.approx(probabilities(octkeras.predict(tuned, scans)), abs=0.01)


def test_an_export_that_is_wrong_is_not_handed_over(tuned, tmp_path, monkeypatch):
    def spoiled(model):
        logits = model.get_layer("head").get_layer("logits")
        logits.kernel.assign(-logits.kernel)
        graph = to_onnx(model)
        logits.kernel.assign(-logits.kernel)
        return graph

    monkeypatch.setattr(formats, "to_onnx", spoiled)
    with pytest.raises(UserError, match="differs from the Keras model"):
        octkeras.export(tuned, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_backbone_with_layers_that_we_do_not_translate_still_trains_and_exports(scans, tmp_path, no_report):
    pixels = keras.Input((32, 32, 3))
    tokens = keras.layers.Reshape((16, 8))(keras.layers.Conv2D(8, 8, 8)(keras.layers.Rescaling(1 / 255)(pixels)))
    keras.Model(pixels, keras.layers.LayerNormalization()(tokens)).save(tmp_path / "tokens.keras")
    run = octkeras.train(scans, backbone=tmp_path / "tokens.keras", out=tmp_path / "run")
    rows = [row for row in octkeras.predict(run, scans) if row["image"] in {r["image"] for r in run.predictions}]
    assert run.info["onnx_sha256"] is None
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
