"""Finding weights, and reading them from files that the tests save."""

import ast
import hashlib
import inspect
import shlex
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import huggingface_hub
import keras
import numpy as np
import pytest
from keras import applications
from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group
from safetensors.numpy import load_file, save_file

from octkeras.models.backbones.backbone import Source
from octkeras.models.backbones.registry import BACKBONES
from octkeras.models.builders import build_branch
from octkeras.models.weights import fetch_weights, weights_filename
from octkeras.recipe import Branch
from octkeras.support.errors import UserError

COLOUR = np.random.default_rng(0).integers(0, 256, (2, 32, 48, 3), dtype=np.uint8)
GREY = COLOUR[..., :1]


def features(pixels, **settings):
    branch = Branch(size=pixels.shape[1:3], modality="oct" if pixels.shape[-1] == 1 else "fundus", **settings)
    return np.asarray(build_branch(branch, "branch_0", fetch_weights(branch), 0)(pixels))


def assert_close(ours, theirs):
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)


def save_as_published(model, path):
    """In the old format that Keras's ImageNet files have."""
    with h5py.File(path, "w") as file:
        save_weights_to_hdf5_group(file, model)


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr("octkeras.models.weights.urlopen", refuse)


@pytest.fixture(scope="module")
def resnet18():
    return fetch_weights(Branch(backbone="resnet18"))


def test_a_keras_resnet50_file_gets_keras_strides_and_caffe_pixels(tmp_path):
    stock = applications.ResNet50(include_top=False, weights=None, pooling="avg")
    stock.save_weights(tmp_path / "r.weights.h5")
    expected = stock(applications.resnet.preprocess_input(COLOUR.astype("float32")))
    assert_close(features(COLOUR, backbone="resnet50", weights=str(tmp_path / "r.weights.h5")), expected)


def test_a_keras_efficientnet_file_is_normalized_once(tmp_path):
    """The published files hold ImageNet's deviation as the variance, and Keras divides by its root once more."""
    stock = applications.EfficientNetB0(include_top=False, weights=None, input_shape=COLOUR.shape[1:], pooling="avg")
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    normalize = next(layer for layer in stock.layers if isinstance(layer, keras.layers.Normalization))
    normalize.set_weights([mean, deviation, np.array(0)])
    save_as_published(stock, tmp_path / "b0.h5")
    normalize.set_weights([mean, deviation**2, np.array(0)])
    normalize.finalize_state()
    # At an early depth: deeper, a random network's features have faded to nothing.
    early = keras.Model(stock.input, stock.get_layer(BACKBONES["efficientnetb0"].taps[3]).output)
    theirs = np.mean(np.asarray(early(COLOUR)), axis=(1, 2))
    ours = features(COLOUR, backbone="efficientnetb0", weights=str(tmp_path / "b0.h5"), pooling={"depths": 4})
    assert_close(ours[:, -theirs.shape[1] :], theirs)
    assert BACKBONES["efficientnetb0"].keras_normalization(stock) == "imagenet"
    normalize.set_weights([np.zeros(3), np.ones(3), np.array(0)])  # as in one that began from scratch
    assert BACKBONES["efficientnetb0"].keras_normalization(stock) == "unit"


def test_default_keras_weights_come_from_the_folder_and_sum_to_one_channel(tmp_path, monkeypatch, offline):
    stock = applications.VGG16(include_top=False, weights=None, pooling="avg")
    path = tmp_path / weights_filename(BACKBONES["vgg16"])
    save_as_published(stock, path)
    monkeypatch.setenv("OCTKERAS_WEIGHTS", str(tmp_path))
    with pytest.raises(UserError, match="checksum differs"):
        fetch_weights(Branch(backbone="vgg16"))
    assert path.exists()
    source = replace(BACKBONES["vgg16"].weights, digest=hashlib.md5(path.read_bytes()).hexdigest())
    monkeypatch.setitem(BACKBONES, "vgg16", replace(BACKBONES["vgg16"], weights=source))
    repeated = GREY.repeat(3, axis=-1).astype("float32")
    assert_close(features(GREY, backbone="vgg16", single_channel=True, normalization="unit"), stock(repeated / 255))
    assert_close(features(GREY, backbone="vgg16"), stock(applications.vgg16.preprocess_input(repeated)))
    with pytest.raises(UserError, match=r"do not fit srn8.* --backbone vgg16"):
        features(GREY, backbone="srn8", weights=str(path))


def test_the_pinned_keras_hashes_are_those_in_its_source():
    modules = "resnet", "xception", "efficientnet", "vgg16", "nasnet"
    source = "".join(inspect.getsource(getattr(keras.src.applications, module)) for module in modules)
    sources = [entry.weights for entry in BACKBONES.values() if entry.weights and entry.weights.publisher == "keras"]
    assert [pinned.digest in source for pinned in sources if pinned.digest] == [True] * 5


def test_a_download_is_kept_only_when_whole(tmp_path, monkeypatch):
    content, replies = b"weights" * 1000, [100, 7000]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: replies.pop(0)])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        source = Source("keras", f"http://127.0.0.1:{server.server_port}/w.h5", hashlib.md5(content).hexdigest())
        monkeypatch.setitem(BACKBONES, "vgg16", replace(BACKBONES["vgg16"], weights=source))
        monkeypatch.setenv("KERAS_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(UserError, match="broke off"):
            fetch_weights(Branch(backbone="vgg16"))
        assert not list((tmp_path / "models").iterdir())
        downloaded = fetch_weights(Branch(backbone="vgg16"))
    assert downloaded.sha256 == hashlib.sha256(content).hexdigest()
    assert fetch_weights(Branch(backbone="vgg16")) == downloaded


def test_cached_weights_need_no_network(resnet18, offline):
    assert fetch_weights(Branch(backbone="resnet18")) == resnet18


@pytest.mark.parametrize("backbone", ["resnet18", "xception"])
def test_weights_that_cannot_be_had_are_an_error(backbone, tmp_path, monkeypatch, offline):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delenv("OCTKERAS_WEIGHTS", raising=False)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)
    with pytest.raises(UserError, match=r"Cannot get the weights.*https://.*--weights FILE.*OCTKERAS_WEIGHTS"):
        fetch_weights(Branch(backbone=backbone))


def test_only_a_start_from_scratch_has_no_weights(tmp_path):
    assert fetch_weights(Branch(weights="None")) is None
    assert fetch_weights(Branch(backbone="srn8")) is None
    with pytest.raises(UserError, match="no weight file"):
        fetch_weights(Branch(weights=str(tmp_path / "gone.h5")))
    (tmp_path / "model.npz").touch()
    with pytest.raises(UserError, match=r"Give timm's \.safetensors"):
        fetch_weights(Branch(weights=str(tmp_path / "model.npz")))


def test_a_timm_file_of_another_network_is_refused(resnet18, tmp_path):
    tensors = load_file(resnet18.path)
    save_file(tensors | {"layer1.2.conv1.weight": tensors["layer1.1.conv1.weight"]}, tmp_path / "deeper.safetensors")
    with pytest.raises(UserError, match=r"also holds layer1\.2"):
        features(GREY, backbone="resnet18", weights=str(tmp_path / "deeper.safetensors"))
    with pytest.raises(UserError, match=r"lacks layer1\.2"):
        features(GREY, backbone="resnet34", weights=str(tmp_path / "deeper.safetensors"))
    with pytest.raises(UserError, match="cannot take timm's"):
        features(GREY, backbone="srn8", weights=str(tmp_path / "deeper.safetensors"))


@pytest.mark.parametrize("owner", ["resnet18", "inceptionv3", "efficientnetb0", "convnext-tiny", "dinov2-small"])
def test_the_refusal_of_another_backbones_file_names_that_backbone(owner):
    path = fetch_weights(Branch(backbone=owner)).path
    for named in "resnet34", "dinov2-base":
        with pytest.raises(UserError, match=rf"do not fit {named}: .* Use --backbone {owner},"):
            fetch_weights(Branch(backbone=named, weights=str(path)))


def test_a_pytorch_file_is_refused_with_the_line_that_converts_it(tmp_path):
    path = tmp_path / "my $model.pth"
    path.touch()
    with pytest.raises(UserError, match="is a PyTorch file") as refusal:
        fetch_weights(Branch(weights=str(path)))
    python, option, script, *paths = shlex.split(str(refusal.value).splitlines()[-1])
    assert (python, option, paths) == ("python", "-c", [str(path), "my $model.safetensors"])
    assert "weights_only=True" in script and ast.parse(script)


@pytest.mark.parametrize("name", ["page.safetensors", "page.weights.h5", "page.h5"])
def test_a_file_that_holds_no_weights_is_refused(name, tmp_path):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(UserError, match="do not fit resnet18"):
        features(GREY, backbone="resnet18", weights=str(tmp_path / name))
