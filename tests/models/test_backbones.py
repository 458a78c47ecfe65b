"""Every backbone of the table, with timm's real weights where those are its default."""

import subprocess
import sys

import keras
import numpy as np
import pytest
from helpers import PROJECT
from keras import applications, layers

from octkeras.models.backbones.registry import BACKBONES, backbone_named
from octkeras.models.backbones.vit import VisionTransformer
from octkeras.models.builders import build_branch, set_trainable
from octkeras.models.pooling import pooled_maps
from octkeras.models.weights import fetch_weights
from octkeras.recipe import Branch, Recipe, Stage
from octkeras.resolve import Draft, resolve
from octkeras.support.errors import UserError

TIMM = np.load(PROJECT / "tests/fixtures" / "timm" / "references.npz")
IMAGE = TIMM["image"][None]
KERAS_PREPROCESSING = {
    "resnet101v2": applications.resnet_v2.preprocess_input,
    "xception": applications.xception.preprocess_input,
    "vgg16": applications.vgg16.preprocess_input,
    "mobilenetv2": applications.mobilenet_v2.preprocess_input,
    "nasnetmobile": applications.nasnet.preprocess_input,
    "efficientnetb3": applications.densenet.preprocess_input,  # what its built-in layers amount to
    "retina-small": applications.densenet.preprocess_input,
    "resnet34": applications.densenet.preprocess_input,
    "vit": applications.densenet.preprocess_input,
}


def relative_error(ours, theirs):
    return np.linalg.norm(np.asarray(ours) - theirs) / np.linalg.norm(theirs)


def trained(model, branch, **stage):
    set_trainable(model, branch, Stage(**stage))
    return {id(weight): weight for weight in model.trainable_weights}


@pytest.fixture(scope="module", params=BACKBONES)
def built(request):
    branch = Branch(
        backbone=request.param,
        weights="default" if request.param in TIMM else "none",
        modality="fundus",
        size=IMAGE.shape[1:3],
        pooling={"depths": 4},
    )
    return branch, build_branch(branch, "branch_0", fetch_weights(branch), seed=0)


def test_each_backbone_matches_its_reference(built):
    """Features where we have timm's, and else the normalization that belongs to the weights."""
    branch, model = built
    if branch.backbone in TIMM:
        expected = TIMM[branch.backbone]
        assert relative_error(model(IMAGE)[0, : len(expected)], expected) < 1e-4
    else:
        preprocess = KERAS_PREPROCESSING.get(branch.backbone, lambda pixels: pixels / 255)
        normalized = keras.Model(model.input, model.get_layer("input_normalize").output)(IMAGE)
        np.testing.assert_allclose(normalized, preprocess(IMAGE.astype("float32")), atol=1e-4)


def test_each_backbone_is_recognized_by_its_kernels(built):
    branch, model = built
    kernels = {weight.path: tuple(weight.shape) for weight in model.weights if not weight.path.startswith("input_")}
    fitting = [name for name, entry in BACKBONES.items() if entry.fits(kernels)]
    assert fitting == ([branch.backbone] if BACKBONES[branch.backbone].kernel_values else [])


def test_each_backbone_is_flat_and_quiet_with_taps_from_deep_to_shallow(built):
    branch, model = built
    assert not any(isinstance(layer, keras.Model | layers.Dropout | layers.Lambda) for layer in model.layers)
    taps = [model.get_layer(tap) for tap in BACKBONES[branch.backbone].taps]
    widths = [tap.output.shape[2] for tap in taps]
    is_transformer = isinstance(BACKBONES[branch.backbone], VisionTransformer)
    assert widths == sorted(widths) and (widths[0] < widths[-1] or is_transformer)
    assert list(map(id, pooled_maps(model))) == [id(tap.output) for tap in taps]
    assert model.output.shape == (None, sum(tap.output.shape[-1] for tap in taps))
    has_side_taps = is_transformer or branch.backbone == "retina-small"
    needed = [tap.output for tap in taps] if has_side_taps else taps[0].output
    before_pooling = {layer.name for layer in keras.Model(model.input, needed).layers}
    assert all(layer.name.startswith("pooled") for layer in model.layers if layer.name not in before_pooling)


def test_each_backbone_trains_the_right_layers_in_each_mode(built):
    branch, model = built
    assert not trained(model, branch, trainable="head", batch_norm="train")
    top, everything = (trained(model, branch, trainable=part) for part in ("top", "all"))
    assert top and top.keys() < everything.keys() and len(top) < len(everything) / 3
    assert id(next(reversed(everything.values()))) in top
    assert not any(layer.trainable for layer in model.layers if isinstance(layer, layers.BatchNormalization))
    learnable = [w for w in model.weights if not w.name.startswith("moving") and "input_" not in w.path]
    assert trained(model, branch, trainable="all", batch_norm="train").keys() == set(map(id, learnable))
    if branch.backbone == "densenet201":
        weights = trained(model, branch, trainable="top", batch_norm="train").values()
        assert round(sum(np.prod(weight.shape) for weight in weights), -4) == 1_640_000


def test_references_cover_the_backbones_with_timm_weights():
    from_timm = {name for name, entry in BACKBONES.items() if entry.weights and entry.weights.publisher == "timm"}
    assert from_timm == set(TIMM) - {"image"}


def test_names_ignore_case_and_own_files_need_not_exist():
    assert backbone_named("DenseNet201").name == "densenet201"
    assert backbone_named("Gone/My Model.keras").name == "Gone/My Model.keras"
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        backbone_named("resnet-18")


def test_too_small_an_input_names_the_setting():
    with pytest.raises(UserError, match=r"at least 75 .* branches\.2\.size"):
        resolve(Draft(Recipe(branches=[Branch(), Branch(), Branch(backbone="inceptionv3", size=(64, 128))])))


def test_the_table_and_the_weights_import_no_keras():
    code = "import sys, octkeras.models.weights, octkeras.resolve; sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_table_imports_no_library_that_would_slow_list():
    code = (
        "import sys, octkeras.models.backbones.registry; sys.exit('numpy' in sys.modules or 'pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_default_converter_transposes_a_dense_kernel_and_refuses_one_that_it_does_not_know():
    tensors = {"conv1.weight": np.arange(9.0).reshape(3, 3), "conv1.bias": np.ones(3)}
    dense, einsum = layers.Dense(3, name="conv1_conv"), layers.EinsumDense("ab,bc->ac", 3, name="conv1_conv")
    for layer in dense, einsum:
        layer.build((None, 3))
    dense.set_weights(BACKBONES["resnet18"].from_timm(dense, tensors.get))
    np.testing.assert_allclose(dense(np.array([[1.0, 0, 0]]))[0], tensors["conv1.weight"] @ [1, 0, 0] + 1)
    with pytest.raises(NotImplementedError, match="must order the axes"):
        BACKBONES["resnet18"].from_timm(einsum, tensors.get)
