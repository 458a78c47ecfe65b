"""`retina-small`: its shipped weights, the script that teaches it, and the way of other weights into a run."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import PROJECT
from safetensors.numpy import save_file

import octkeras
from octkeras.data.readers.read import read_dataset
from octkeras.engine.plan.options import draft_of
from octkeras.labelling.features import recipe_for
from octkeras.labelling.pool import read_pool
from octkeras.models.backbones.registry import BACKBONES
from octkeras.models.builders import build_branch
from octkeras.models.weights import fetch_weights
from octkeras.recipe import Branch, load_recipe
from octkeras.resolve import Draft, resolve
from octkeras.search.space import default_space
from octkeras.support.errors import UserError


@pytest.fixture
def teaching(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT)
    from experiments.retina_small import distil, lesions, views

    return distil, lesions, views


def test_the_default_reads_real_scans_from_five_labels_a_class_and_says_what_it_has_seen(real_data, tmp_path):
    for name in ("CNV", "DME", "DRUSEN", "NORMAL"):
        (tmp_path / "scans" / name).mkdir(parents=True)
        for path in sorted((real_data / "kermany" / name).iterdir())[::8]:
            shutil.copy(path, tmp_path / "scans" / name)
    options = {"shots": 5, "settings": {"split.test": 0.5}}
    run = octkeras.train(tmp_path / "scans", **options, out=tmp_path / "run")
    assert run.record.weights[0].source == "octkeras/retina-small-1"
    assert run.metrics["test"]["accuracy"]["value"] > 0.8
    assert "seen other scans of some test patients" in (run.path / "methods.md").read_text(encoding="utf-8")
    assert str(octkeras.compare(run, run)).count("seen other scans of some test patients") == 1


def test_a_folder_of_photographs_is_labelled_with_their_backbone(paired, tmp_path):
    for kind, backbone in (("oct", "retina-small"), ("fundus", "densenet121")):
        (tmp_path / kind).mkdir()
        for case in read_dataset(paired).cases[:6]:
            shutil.copy(case.images[kind].path, tmp_path / kind)
        assert recipe_for(read_pool(tmp_path / kind), None).branches[0].backbone == backbone


def test_photographs_keep_their_backbone_unless_one_is_named():
    def backbones(*modalities, named=None):
        return [each.backbone for each in resolve(Draft(load_recipe("default"), named, modalities=modalities)).branches]

    assert backbones("oct") == backbones("fundus", named="retina-small") == ["retina-small"]
    assert backbones("fundus") == ["densenet121"] and backbones("oct", "fundus") == ["retina-small", "densenet121"]
    search = default_space(Draft(load_recipe("default"), modalities=("fundus",)), backbones=True)
    assert search.choices["branches.0.backbone"] == ["densenet121", "convnext-tiny", "dinov2-small"]


def test_damaged_shipped_weights_are_refused(monkeypatch):
    backbone = BACKBONES["retina-small"]
    monkeypatch.setitem(BACKBONES, backbone.name, replace(backbone, weights=replace(backbone.weights, digest="0")))
    with pytest.raises(UserError, match="Install octkeras again"):
        fetch_weights(Branch(backbone=backbone.name))


def test_a_weight_file_names_its_own_backbone(tmp_path):
    save_file({"kernel": np.zeros((BACKBONES["densenet201"].kernel_values, 1), "uint8")}, tmp_path / "a.safetensors")
    assert draft_of("default", {"weights": tmp_path / "a.safetensors"}).backbone == "densenet201"
    assert draft_of("default", {"weights": tmp_path / "a.safetensors"}, "resnet18").backbone == "resnet18"
    assert draft_of("default", {"weights": "none"}).backbone is None


def test_saved_weights_load_as_they_were(teaching, tmp_path):
    untaught = Branch(backbone="retina-small", weights="none", size=(32, 64), pooling={"depths": 3})
    own = untaught.model_copy(update={"weights": str(tmp_path / "own.safetensors")})
    first = build_branch(untaught, "branch_0", None, 0)
    teaching[0].save_as_timm(first, tmp_path / "own.safetensors")
    loaded = build_branch(own, "branch_0", fetch_weights(own), 1)
    for saved, read in zip(first.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(read, saved.astype(np.float16))
    assert draft_of("extractor", {"weights": own.weights}).backbone == "retina-small"


def test_views_repeat_and_their_masks_lie_on_the_drawn_fluid(teaching, scans):
    _, lesions, views = teaching
    pool = views.Pool.of(scans, prepared=False, phantoms=2)
    batch = pool.batch(seed=0, step=3, size=48, views=48)
    np.testing.assert_array_equal(batch["pixels"], pool.batch(seed=0, step=3, size=48, views=48)["pixels"])
    assert not batch["lesions"][batch["marked"][:, 0] == 0].any()
    cells = batch["pixels"].reshape(48, 16, views.CELL, 48, views.CELL).mean(axis=(2, 4))
    is_cyst = batch["lesions"][..., lesions.KINDS.index("cyst")] > 230
    assert is_cyst.sum() > 10 and cells[is_cyst].mean() < 50 < cells[:, 6:12].mean()
