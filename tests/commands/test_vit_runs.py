"""A transformer from a user's file goes through every command like a convolutional network."""

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file
from vit_files import vit_tensors

import octkeras
from octkeras.data.readers.read import read_dataset
from octkeras.inference.heatmaps import Explainer
from octkeras.recipe import Stage
from octkeras.training.unfrozen import trainable_copy


@pytest.fixture(scope="module")
def run(scans, tmp_path_factory):
    """No backbone is named, and the size is no multiple of the patch."""
    folder = tmp_path_factory.mktemp("vit")
    save_file(vit_tensors(), folder / "mine.safetensors")
    settings = {"branches.0.normalization": "imagenet", "branches.0.size": [70, 150]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("octkeras.report.page.write_report", lambda folder, content: None)
        return octkeras.train(scans, weights=folder / "mine.safetensors", settings=settings, out=folder / "run")


def test_the_file_chooses_the_backbone_and_takes_the_fast_path(run):
    assert run.recipe.branches[0].backbone == "vit"
    assert run.record.onnx_sha256


def test_its_tokens_give_a_heat_map(run, scans):
    (((picture, heat),),) = Explainer(run.network()).maps(read_dataset(scans).cases[:1], [0])
    assert heat.shape == picture.shape[:2] and heat.min() == 0 and heat.max() > 0


def test_its_top_trains_and_the_rest_stays(run):
    branch = run.network().branches[0]
    model = trainable_copy(branch, run.recipe.branches[0], Stage(trainable="top"))
    pixels = np.random.default_rng(0).integers(0, 256, (2, 70, 150, 1), np.uint8)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.train_on_batch(pixels, np.zeros((2, model.output.shape[1])))
    changed = {
        layer.name
        for layer in branch.layers
        if not all(map(np.array_equal, layer.get_weights(), model.get_layer(layer.name).get_weights()))
    }
    parts = "norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"
    assert changed == {"norm", *(f"blocks.3.{part}" for part in parts)}


def test_its_dense_kernels_shrink_in_an_export(run, tmp_path):
    for precision in "float32", "float16":
        octkeras.export(run, out=tmp_path / precision, precision=precision)
    whole, half = ((tmp_path / precision / "model.onnx").stat().st_size for precision in ("float32", "float16"))
    assert half < 0.6 * whole
