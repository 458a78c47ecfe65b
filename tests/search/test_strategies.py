"""Which strategy `tune` takes, and what it refuses. Nothing is trained."""

from importlib import import_module

import pytest

from octkeras import UserError
from octkeras.recipe import load_recipe
from octkeras.support import yaml_files

command = import_module("octkeras.commands.tune")


class Planned(Exception):
    pass


@pytest.fixture
def strategy(monkeypatch, tmp_path):
    """From `tune`'s options to its strategy. A recipe or a space with a colon is the text of a file."""

    def plan(name, data, draft, options, space):
        raise Planned("cross-validated" if space.cross_validates else "held-out")

    def planned(**options):
        for name in ("recipe", "space"):
            if ":" in options.get(name, ""):
                (tmp_path / f"{name}.yaml").write_text(options[name])
                options[name] = tmp_path / f"{name}.yaml"
        with pytest.raises(Planned) as stopped:
            command.tune(**options)
        return str(stopped.value)

    monkeypatch.setattr(command, "plan", plan)
    return planned


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"space": "bayesian-transfer"},
        {"settings": {"stages.all.balance": False, "head.dropout": 0.5, "stages.last.patience": None}},
        {"recipe": "default"},
        {"recipe": "extends: default\nbranches.0.backbone: resnet50\naugment.views: 4"},
        {"recipe": yaml_files.shipped("recipe")["extractor"].read_text()},
        {"recipe": load_recipe("default").to_yaml().replace("search: null\n", "")},
    ],
)
def test_a_head_on_frozen_features_is_cross_validated(strategy, options):
    assert strategy(**options) == "cross-validated"


@pytest.mark.parametrize(
    "options",
    [
        {"settings": {"search": "held-out"}},
        {"mode": "finetune"},
        {"weights": "none"},
        {"space": "settings: {branches.0.backbone: [resnet18, srn8]}"},
        {"recipe": "extends: default\nstages: [{solver: probe}, {trainable: top}]"},
        {"recipe": "head: {layers: 1}"},
        *({"recipe": name} for name in ("bayesian-transfer", "frozen-ensemble", "ms-srn", "fine-tuner")),
    ],
)
def test_what_trains_in_keras_is_held_out(strategy, options):
    assert strategy(**options) == "held-out"


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("stages.1.patience", 4),
        ("stages.1.min_gain", 0.1),
        ("stages.1.monitor", "accuracy"),
        ("stages.1.loss.gamma", 2.5),
        ("stages.1.trainable", "top"),
        ("stages.1.balance", False),
        ("augment.views", "fresh"),
        ("head.batch_norm", True),
        ("head.layers", 0),
    ],
)
def test_what_cross_validation_cannot_honour_is_refused_wherever_it_is_given(strategy, path, value):
    ways = [
        {"settings": {path: value}},
        {"recipe": f"extends: extractor\n{path}: {value}"},
        {"space": f"settings: {{{path}: [{value}]}}"},
    ]
    for options in ways:
        with pytest.raises(UserError, match=f"(?i)cannot use {path}={value}.*--set search=held-out"):
            strategy(**options)
    assert strategy(settings={path: value, "search": "held-out"}) == "held-out"


@pytest.mark.parametrize(
    "options",
    [
        {"settings": {"stages": [{"epochs": 1}]}},
        {"settings": {"Stages.last": {"patience": 4}}},
        {"settings": {"stages.1.augment": {"flip": True}}},
        {"settings": {"search": "cross-validated"}, "mode": "finetune"},
        {"settings": {"search": "cross-validated"}, "weights": "none"},
    ],
)
def test_no_other_setting_switches_the_strategy(strategy, options):
    with pytest.raises(UserError, match="--set search=held-out"):
        strategy(**options)
