"""Vision transformers from a user's file, and the transformers and ConvNeXt in ONNX."""

import json
import re

import keras
import numpy as np
import pytest
from helpers import PROJECT
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from vit_files import vit_tensors

from octkeras import UserError
from octkeras.models.builders import build_branch
from octkeras.models.cost import multiply_accumulates
from octkeras.models.keras_internals import all_layers
from octkeras.models.onnx.graph import to_onnx
from octkeras.models.onnx.runner import onnx_runner
from octkeras.models.weights import fetch_weights
from octkeras.recipe import Branch

TIMM = np.load(PROJECT / "tests/fixtures/timm/references.npz")
MAPS = np.load(PROJECT / "tests/fixtures/timm/vit.npz")["maps"]
IMAGE = TIMM["image"][:37, :53]


def built(backbone, weights="default", image=IMAGE, **settings):
    settings = {"modality": "fundus", "pooling": {"depths": 4}, **settings}
    branch = Branch(backbone=backbone, weights=str(weights), size=image.shape[:2], **settings)
    return build_branch(branch, "branch_0", fetch_weights(branch), 0)


def features(tensors, folder):
    save_file(tensors, folder / "vit.safetensors")
    return np.asarray(built("vit", folder / "vit.safetensors", normalization="imagenet")(IMAGE[None]))[0]


def error(ours, theirs):
    return np.linalg.norm(np.asarray(ours, np.float32) - theirs) / np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def dino():
    """A real ViT-S/16, as timm publishes it."""
    hf_hub_download("timm/vit_small_patch16_224.dino", "config.json", token=False)
    return hf_hub_download("timm/vit_small_patch16_224.dino", "model.safetensors", token=False)


def test_a_vit_file_gives_timms_tokens_each_in_its_place(dino):
    model = built("vit", dino)
    maps = keras.Model(model.input, [model.get_layer(f"map_{depth}").output for depth in range(4)])(IMAGE[None])
    assert error(np.concatenate(maps), MAPS) < 1e-4
    square = model.get_layer("blocks.0.attn.proj").kernel.numpy()
    np.testing.assert_array_equal(square, load_file(dino)["blocks.0.attn.proj.weight"].T)


def test_the_layouts_of_retfound_and_of_dinos_training_code_give_the_same_features(tmp_path, capsys):
    plain, spare = vit_tensors(), np.ones((1, 3), np.float32)
    expected = features(plain, tmp_path)
    assert "taken to have attention heads of 64" in capsys.readouterr().err
    layouts = {
        "pretrained": plain | {"mask_token": spare, "decoder_pos_embed": spare, "decoder_blocks.0.norm1.bias": spare},
        "fine-tuned": {f"fc_{k}" if k.startswith("norm.") else k: v for k, v in plain.items()} | {"head.bias": spare},
        "teacher": {f"backbone.{k}": v for k, v in plain.items()} | {"dino_head.mlp.0.weight": spare},
    }
    chunked = {re.sub(r"blocks\.(\d+)", lambda n: f"blocks.{int(n[1]) // 2}.{n[1]}", k): v for k, v in plain.items()}
    layouts["chunked"] = {f"backbone.{k}": v for k, v in chunked.items()}
    layouts["training"] = {f"teacher.backbone.{k}": v for k, v in chunked.items()} | {
        "student.backbone.cls_token": spare
    }
    for tensors in layouts.values():
        np.testing.assert_array_equal(features(tensors, tmp_path), expected)
    assert error(features({key: value.astype(np.float16) for key, value in plain.items()}, tmp_path), expected) < 0.01


def test_dinos_own_registers_equal_timms(tmp_path):
    """timm folds the class token's position into that token."""
    plain, registers = vit_tensors(), np.random.default_rng(1).normal(size=(1, 4, 64)).astype(np.float32)
    folded = {"cls_token": plain["cls_token"] + plain["pos_embed"][:, :1], "pos_embed": plain["pos_embed"][:, 1:]}
    expected = features(plain | folded | {"reg_token": registers}, tmp_path)
    assert error(features(plain | {"register_tokens": registers}, tmp_path), expected) < 1e-6
    assert error(features(plain, tmp_path), expected) > 1e-2


@pytest.mark.parametrize(
    ("tensors", "fault"),
    [
        (vit_tensors(blocks=25), "25 blocks .* the limit is ViT-L's"),
        (vit_tensors(width=48), "48 channels do not divide"),
        (vit_tensors() | {"pos_embed": np.ones((1, 13, 64))}, "not those of a square image"),
        (vit_tensors() | {"pos_embed": np.ones((1, 17, 32))}, "not a vision transformer"),
        (vit_tensors() | {"norm_pre.weight": np.ones(64)}, "also holds norm_pre"),
        ({key: value for key, value in vit_tensors().items() if "qkv.bias" not in key}, r"lacks blocks\.0\.attn"),
        ({"embeddings.cls_token": np.ones((1, 1, 64))}, "not a vision transformer in timm's layout"),
    ],
)
def test_a_transformer_that_we_would_compute_wrongly_is_refused(tensors, fault, tmp_path):
    with pytest.raises(UserError, match=fault):
        features(tensors, tmp_path)


@pytest.mark.parametrize(
    ("description", "fault"),
    [
        ({"architecture": "vit_base_patch16_clip_quickgelu_224"}, "they are of vit_base_patch16_clip"),
        ({"model_args": {"num_heads": 2}}, "changed num_heads"),
        ({"model_args": {"img_size": [32, 128]}}, "changed img_size"),
    ],
)
def test_a_config_that_changes_what_the_tensors_do_not_show_is_refused(description, fault, tmp_path):
    config = {"architecture": "vit_tiny_patch16_224", "mean": [0.5] * 3, "std": [0.5] * 3}
    (tmp_path / "vit.json").write_text(json.dumps(config | description))
    with pytest.raises(UserError, match=fault):
        features(vit_tensors(), tmp_path)


def test_another_transformers_file_is_sent_to_the_backbone_vit(dino):
    with pytest.raises(UserError, match=r"do not fit dinov2-small: .* Use --backbone vit,"):
        built("dinov2-small", dino)


@pytest.mark.parametrize("backbone", ["dinov2-small", "convnext-tiny"])
def test_onnx_and_mixed_precision_agree_with_keras(backbone):
    grey, pooling = TIMM["image"][:47, :101, :1], {"depths": 3, "bands": 2, "centre": 0.67, "max_depths": 1}
    model = built(backbone, image=grey, modality="oct", pooling=pooling)
    expected = np.asarray(model(grey[None]))[0]
    ((ours,),) = onnx_runner(to_onnx(model).SerializeToString())(lambda _: [grey], [0])
    assert error(ours, expected) < 1e-4
    for layer in all_layers(model):
        if not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = "mixed_float16"
    assert error(model(grey[None])[0], expected) < 0.02


def test_the_arithmetic_of_attention_is_counted():
    model, tokens, width = build_branch(Branch(backbone="vit"), "branch_0", None, 0), 14 * 14 + 1, 192
    block = 12 * tokens * width**2 + 2 * tokens**2 * width
    assert multiply_accumulates(model) == 14 * 14 * (16 * 16 * 3) * width + 12 * block
