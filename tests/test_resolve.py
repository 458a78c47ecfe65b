"""A recipe's adjustments and refusals, for a command and for each trial."""

from dataclasses import replace

import keras
import pytest

import octkeras
from octkeras import UserError
from octkeras.data.audit.audit import audit_dataset
from octkeras.data.readers.read import read_dataset
from octkeras.engine.plan.new_run import with_modalities_for
from octkeras.engine.plan.options import draft_of
from octkeras.recipe import load_recipe, parse_setting
from octkeras.resolve import Draft, resolve
from octkeras.search.space import load_space
from octkeras.support import yaml_files
from octkeras.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_report")
CBAM, PROJECTION = {"branches.0.attention": "cbam"}, {"branches.0.projection": 8}


def space_file(folder, settings):
    (folder / "space.yaml").write_text(f"settings: {{{settings}}}")
    return folder / "space.yaml"


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(Trainer, "fit", lambda *args, **options: pytest.fail("training began"))


@pytest.mark.parametrize("name", yaml_files.shipped("recipe"))
def test_a_shipped_recipe_resolves_to_itself(name):
    recipe = load_recipe(name)
    own_size = {"branches.0.size": 299} if recipe.branches[0].backbone in ("inceptionv3", "xception") else {}
    assert resolve(Draft(recipe, modalities={branch.modality for branch in recipe.branches})) == recipe.with_settings(
        own_size
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("default", CBAM),
        ("default", PROJECTION),
        ("fine-tuner", CBAM),
        ("extractor", PROJECTION),
        ("frozen-ensemble", {"branches.2.attention": "cbam"}),
        ("default", {"branches.0.weights": "none", "stages.0.trainable": "top"}),
        ("cdresnet", {"branches.0.backbone": "srn8", "stages.0.trainable": "head"}),
    ],
)
def test_a_layer_that_would_stay_random_is_refused_with_fixes_that_work(name, settings):
    with pytest.raises(UserError, match="starts from random weights") as refusal:
        resolve(Draft(load_recipe(name), settings=settings))
    fixes = str(refusal.value).removesuffix(".").split("--set ")[1:]
    assert fixes
    for fix in fixes:
        path, value = parse_setting(fix.removesuffix(", or use ").strip("'"))
        resolve(Draft(load_recipe(name), settings={**settings, path: value}))


def test_train_refuses_cbam_before_a_probe(scans, tiny, tmp_path, no_training):
    with pytest.raises(UserError, match="a probe does not train it"):
        octkeras.train(scans, backbone=tiny, settings=CBAM, out=tmp_path)


def test_the_stage_that_first_trains_cbam_cannot_keep_the_model_that_it_got(scans, tiny, tmp_path):
    settings = {**CBAM, "stages": [{"trainable": "head"}, {"trainable": "top"}]}
    run = octkeras.train(scans, backbone=tiny, settings=settings, epochs=1, out=tmp_path)
    assert [int(row["epoch"]) for row in run.history] == [1, 1]


def test_a_trial_is_adjusted_as_a_command_is(tiny):
    draft = Draft(load_recipe("extractor"), settings={"stages.last.batch_size": 8}, epochs=3, modalities=("fundus",))
    scratch = resolve(draft, {"branches.0.backbone": "srn8", "stages.last.learning_rate": 0.5})
    (stage,), (branch,) = scratch.stages, scratch.branches
    assert (stage.trainable, stage.epochs, stage.batch_size, stage.learning_rate) == ("all", 3, 8, 0.5)
    assert (branch.modality, branch.size, scratch.prepare) == ("fundus", None, ())
    (own,) = resolve(draft, {"branches.0.backbone": str(tiny)}).branches
    assert (own.size, own.pooling.depths) == ((32, 64), 1)
    (whole,) = resolve(draft, {"branches": [{"backbone": "resnet18", "size": 96}]}).branches
    assert (whole.modality, whole.size) == ("fundus", (96, 96))
    assert resolve(draft, {"stages.last.epochs": 7}).stages[-1].epochs == 7


def test_a_search_trains_a_backbone_without_weights_whole_and_probes_the_others(scans, tiny, tmp_path, monkeypatch):
    fitted = []

    def fit(trainer, recipe, real=Trainer.fit, **options):
        fitted.append(recipe)
        return real(trainer, recipe, **options)

    monkeypatch.setattr(Trainer, "fit", fit)
    space = space_file(tmp_path, f"branches.0.backbone: [{tiny}, srn8]")
    options = {"recipe": "default", "settings": {"branches.0.size": [32, 64]}, "epochs": 1}
    run = octkeras.tune(scans, space=space, out=tmp_path / "run", **options)
    assert [(each.stages[0].solver, each.stages[0].trainable) for each in fitted[:2]] == [
        ("probe", "head"),
        ("gradient", "all"),
    ]
    assert run.recipe in fitted[:2]


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ("branches.0.backbone: [resnet18, inceptionv3], branches.0.size: [96, 64]", "inceptionv3.*size=64.*75 pixels"),
        ("branches.0.backbone: [resnet18, a.keras], branches.0.pooling.depths: [1, 2]", "output only"),
        ("branches.0.attention: [none, cbam]", "attention=cbam.*random weights"),
        ("stages: [[{}], [{solver: probe}]], head.layers: [0, 2]", "no hidden layers"),
    ],
)
def test_a_choice_or_a_combination_that_is_invalid_is_named(settings, fault, tmp_path):
    space = load_space(space_file(tmp_path, settings), Draft(load_recipe("default")))
    with pytest.raises(UserError, match=f"The search cannot try .*{fault}"):
        list(space.variants)


@pytest.mark.parametrize(
    "settings",
    [
        {"branches.0.size": 448, "branches.0.pooling.centre": 0.8},
        {"branches.all": {"size": 448, "modality": "oct", "pooling": {"centre": 0.8}}},
    ],
)
def test_a_size_and_a_pooling_that_were_set_hold_for_photographs(settings):
    (branch,) = resolve(Draft(load_recipe("default"), settings=settings, modalities=("fundus",))).branches
    assert (branch.modality, branch.size, branch.pooling.centre, branch.pooling.bands) == ("fundus", (448, 448), 0.8, 1)


@pytest.mark.parametrize(
    "lines",
    [
        "extends: default\nbranches.0.size: [256, 384]\nbranches.all.pooling: {bands: 2}",
        "prepare: [crop]\nbranches: [{backbone: resnet18, size: [256, 384], pooling: {bands: 2}}]",
    ],
)
def test_the_size_and_pooling_of_a_users_recipe_file_hold_for_photographs(lines, tmp_path):
    (tmp_path / "mine.yaml").write_text(lines)
    (branch,) = resolve(replace(draft_of(tmp_path / "mine.yaml", {}), modalities=("fundus",))).branches
    assert (branch.modality, branch.size, branch.pooling.bands, branch.pooling.centre) == ("fundus", (256, 384), 2, 1)


def test_paired_data_needs_both_branches_or_a_named_modality(paired):
    audit = audit_dataset(read_dataset(paired))
    for name in ("bayesian-transfer", "ms-srn"):
        with pytest.raises(UserError, match=r"--recipe m2lc-net.*--set branches\.all\.modality=oct"):
            with_modalities_for(draft_of(name, {}), audit)
    draft = draft_of("default", {"settings": {"branches.all.modality": "fundus"}})
    assert "only its fundus images" in with_modalities_for(draft, audit)[1][0]
    assert resolve(replace(draft, modalities=audit.dataset.modalities)).inputs == [("fundus", (224, 224))]
    for row in yaml_files.read_yaml(yaml_files.locate("experiment", "m2lc-net"))["rows"]:
        notes = with_modalities_for(draft_of(row["recipe"], {"settings": row.get("settings")}), audit)[1]
        assert bool(notes) == row["name"].endswith("alone")


@pytest.mark.parametrize("name", ["default", "extractor", "fine-tuner"])
def test_the_default_reads_both_images_of_paired_data(name):
    draft = Draft(load_recipe(name), "resnet18", modalities=("oct", "fundus"))
    scan, photograph = (resolve(replace(draft, modalities=[kind])).branches[0] for kind in draft.modalities)
    assert resolve(draft).branches == (scan, photograph)
    assert resolve(draft).prepare == load_recipe("default").prepare
    assert resolve(draft, {"branches.0.backbone": "densenet121"}).branches[1] == photograph


def test_a_recipes_square_size_holds_for_photographs():
    recipe = load_recipe("default").with_settings({"branches.0.size": 448})
    assert resolve(Draft(recipe, modalities=("fundus",))).branches[0].size == (448, 448)


def test_a_search_refuses_a_choice_before_its_first_trial(scans, tiny, tmp_path, no_training):
    keras.Sequential([keras.Input((32,)), keras.layers.Dense(2)]).save(tmp_path / "flat.keras")
    for choice, fault in ("inceptionv3", "75 pixels"), (tmp_path / "flat.keras", "one input of"):
        space = space_file(tmp_path, f"branches.0.backbone: [{tiny}, {choice}]")
        with pytest.raises(UserError, match=fault):
            octkeras.tune(scans, backbone=tiny, space=space, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "fault"),
    [({"stages.0.solver": "prob"}, "Did you mean 'probe'"), ({"head.standardize": False}, "A probe is a first stage")],
)
def test_a_stage_is_checked_against_its_solver(settings, fault):
    with pytest.raises(UserError, match=fault):
        resolve(Draft(load_recipe("default"), settings=settings))
