"""A user's timm file gives timm's features, or is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import PROJECT
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

import octkeras
from octkeras import UserError
from octkeras.models.builders import build_branch
from octkeras.models.weights import fetch_weights
from octkeras.recipe import Branch

TIMM = np.load(PROJECT / "tests/fixtures/timm/references.npz")
PORTED = np.load(PROJECT / "tests/fixtures/timm/tf_efficientnet.npz")
IMAGE = TIMM["image"]
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def features(backbone, path, image=IMAGE, **settings):
    branch = Branch(backbone=backbone, weights=str(path), modality="fundus", size=image.shape[:2], **settings)
    return np.asarray(build_branch(branch, "branch_0", fetch_weights(branch), 0)(image[None]))[0]


def describe(path, architecture, pixels=IMAGENET, **more):
    path.write_text(json.dumps({"architecture": architecture, "pretrained_cfg": pixels, **more}))


def assert_close(ours, theirs):
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def ported():
    """As timm publishes it, beside its config.json."""
    repository = "timm/tf_efficientnet_b0.ns_jft_in1k"
    hf_hub_download(repository, "config.json", token=False)
    return Path(hf_hub_download(repository, "model.safetensors", token=False))


@pytest.fixture
def resnet(tmp_path):
    """With a hash that we do not know."""
    save_file(load_file(fetch_weights(Branch(backbone="resnet18")).path), tmp_path / "r.safetensors", {"by": "a test"})
    return tmp_path / "r.safetensors"


def test_a_tf_efficientnet_gives_timms_features(ported):
    assert_close(features("efficientnetb0", ported), PORTED["even"])
    assert_close(features("efficientnetb0", ported, IMAGE[:75, :101]), PORTED["odd"])


def test_an_efficientnet_of_unknown_or_misstated_variant_is_refused(ported, scans, tmp_path):
    path = tmp_path / "efficientnet_b0.ra_in1k.safetensors"
    path.write_bytes(ported.read_bytes())
    settings = {"branches.0.normalization": "imagenet"}
    with pytest.raises(UserError, match=r"efficientnet_b0 or tf_efficientnet_b0.*config\.json"):
        octkeras.train(scans, backbone="efficientnetb0", weights=path, settings=settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    describe(tmp_path / "config.json", "efficientnet_b0")
    with pytest.raises(UserError, match="not trained in PyTorch"):
        features("efficientnetb0", path)


def test_a_published_file_is_known_under_any_name(tmp_path):
    (tmp_path / "mine.safetensors").write_bytes(fetch_weights(Branch(backbone="resnet18")).path.read_bytes())
    assert_close(features("resnet18", tmp_path / "mine.safetensors"), TIMM["resnet18"])


def test_the_normalization_is_described_or_stated_and_never_guessed(resnet):
    with pytest.raises(UserError, match=r"which pixels it expects.*branches\.0\.normalization"):
        features("resnet18", resnet)
    stated = features("resnet18", resnet, normalization="symmetric")
    describe(resnet.with_name("config.json"), "resnet18", {"mean": [0.5] * 3, "std": [0.5] * 3})
    assert_close(features("resnet18", resnet), stated)
    resnet.with_name("another.safetensors").touch()
    with pytest.raises(UserError, match="which pixels it expects"):
        features("resnet18", resnet)
    describe(resnet.with_suffix(".json"), "resnet18")
    assert_close(features("resnet18", resnet), TIMM["resnet18"])


@pytest.mark.parametrize(
    ("description", "fault"),
    [
        ({"architecture": "resnet18d"}, "they are of resnet18d"),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "changed act_layer"),
        ({"architecture": "resnet18", "pixels": {"mean": [0.2] * 3, "std": [0.1] * 3}}, "does not have"),
        ({"architecture": "resnet18", "pixels": {}}, "is not timm's description"),
    ],
)
def test_a_description_that_we_cannot_follow_is_refused(resnet, description, fault):
    describe(resnet.with_name("config.json"), **description)
    with pytest.raises(UserError, match=fault):
        features("resnet18", resnet)
