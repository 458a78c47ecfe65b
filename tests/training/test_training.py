import gc
import shutil
import weakref
from dataclasses import replace

import keras
import numpy as np
import pytest
from helpers import SMALL_RESNET, probabilities, without_times
from PIL import Image

import octkeras
from octkeras.data.phantoms.data_sets import phantom_scans, write_phantoms
from octkeras.data.prepare import Input
from octkeras.engine.plan.new_run import plan
from octkeras.inference.predictor import prepared
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft, resolve
from octkeras.training import activations
from octkeras.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_report")


def trainer_for(data, recipe, **options):
    job = plan("train", data, Draft(recipe), options)
    return Trainer(job.inputs, job.split.train, job.split.validation), job


def two_stages(tiny, **settings):
    recipe = resolve(Draft(load_recipe("extractor"), str(tiny), continues=True))
    top = {"learning_rate": 1e-3, "augment": None}  # on the recipe's views, which are cached
    return recipe.with_settings({"stages.all.epochs": 2, "stages.last": top, "augment.views": 1, **settings})


def same_weights(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first.get_weights(), second.get_weights(), strict=True))


def test_cached_and_streamed_training_agree(scans, tiny, tmp_path, monkeypatch):
    recipe = two_stages(tiny, **{"augment.views": 3})
    cached = trainer_for(scans, recipe, cache_dir=tmp_path / "a")[0].fit(recipe)
    monkeypatch.setattr(activations, "has_room", lambda cache, size: False)
    streamed = trainer_for(scans, recipe, cache_dir=tmp_path / "b")[0].fit(recipe)
    assert list(tmp_path.glob("a/*/activations")) and not list(tmp_path.glob("b/*/activations"))
    assert [row["score"] for row in cached.history] == pytest.approx([row["score"] for row in streamed.history], 1e-4)
    assert cached.logits == pytest.approx(streamed.logits, abs=1e-4)


def test_cached_training_agrees_with_plain_keras_on_the_whole_model(scans, tiny):
    stage = {"trainable": "top", "optimizer": "sgd", "learning_rate": 0.05, "batch_size": 4096, "epochs": 1, "l2": 0.1}
    recipe = two_stages(tiny, stages=[stage], head={"dropout": 0, "standardize": False, "activation": "tanh"})
    recipe = recipe.with_settings(
        {"branches.0.pooling": {"max_depths": 0, "root": False}}
    )  # no kinks for rounding to tip
    trainer, job = trainer_for(scans, recipe)
    trained = trainer.fit(recipe).network.model().get_weights()
    start = trainer.fit(recipe.with_settings({"stages.0.learning_rate": 1e-30})).network
    whole, before = replace(start, temperature=1).model(), start.model().get_weights()
    spec = [Input("oct", recipe.branches[0].shape, recipe.prepare)]
    pixels = np.stack([prepared(case, spec)[0] for case in job.split.train])
    whole.compile(keras.optimizers.SGD(0.05), "categorical_crossentropy")
    whole.train_on_batch(pixels, job.inputs.audit.dataset.targets(job.split.train))
    for weight, ours, first in zip(whole.weights, trained, before, strict=True):
        decay = 0.05 * 2 * 0.1 * first * (weight.trainable and weight.name == "kernel")
        assert ours == pytest.approx(weight.numpy() - decay, abs=2e-4)
    assert sum(not np.array_equal(*pair) for pair in zip(trained, before, strict=True)) == 6


@pytest.mark.parametrize("trainable", ["top", "all"])
def test_two_fine_tuned_models_exist_at_once_and_share_only_what_is_frozen(scans, tiny, trainable):
    recipe = two_stages(tiny, stages=[{"trainable": trainable, "batch_norm": "train", "epochs": 1}])
    trainer, _ = trainer_for(scans, recipe)
    (first,) = trainer.fit(recipe).network.branches
    before = first.get_weights()
    (second,) = trainer.fit(recipe.with_settings({"stages.0.learning_rate": 0.01})).network.branches
    assert all(map(np.array_equal, first.get_weights(), before)) and not same_weights(first, second)
    assert [a is b for a, b in zip(first.weights, second.weights, strict=True)] == [
        trainable == "top" and n < 18 for n in range(24)
    ]
    assert same_weights(trainer.fit(recipe).network.branches[0], first)


def test_a_trainer_does_not_keep_the_trained_layers_of_its_fits(scans, tiny):
    recipe = two_stages(tiny)
    trainer, _ = trainer_for(scans, recipe)
    kernel = weakref.ref(trainer.fit(recipe).network.branches[0].trainable_weights[0])
    gc.collect()
    assert kernel() is None


def test_a_penalty_on_the_head_leaves_the_backbone_out(scans, tiny):
    def first_loss(**penalty):
        recipe = two_stages(tiny, stages=[{"trainable": "top", "learning_rate": 1e-30, "epochs": 1, **penalty}])
        fit = trainer_for(scans, recipe)[0].fit(recipe)
        kernels = [weight.numpy() for weight in fit.network.head.weights if weight.name == "kernel"]
        return fit.history[0]["loss"], sum((kernel**2).sum() for kernel in kernels)

    (plain, _), (penalized, squares) = first_loss(), first_loss(l2=0.01, l2_on="head")
    assert penalized - plain == pytest.approx(0.01 * squares, rel=1e-3)


def test_the_front_runs_once_an_image_for_a_whole_search(scans, tiny, tmp_path, monkeypatch):
    kept, keep = [], activations.Activations.keep
    monkeypatch.setattr(
        activations.Activations,
        "keep",
        lambda *given: kept.append((type(given[0]), given[1].id, given[2])) or keep(*given),
    )
    octkeras.tune(scans, backbone=tiny, trials=2, epochs=2, out=tmp_path / "run", cache_dir=tmp_path)
    assert len(kept) == len(set(kept)) == 64 + 64 + 56  # each scan's features and columns, and the training views
    moved = shutil.copytree(scans, tmp_path / "moved")
    octkeras.train(moved, backbone=tiny, seed=1, out=tmp_path / "other", cache_dir=tmp_path)
    assert len(kept) == len(set(kept)) <= 3 * 64  # only the views of the scans that were tested before are new


def test_a_pass_skips_what_another_process_stores_meanwhile(scans, tiny, tmp_path, monkeypatch):
    recipe, done = resolve(Draft(load_recipe("extractor"), str(tiny), epochs=1)), []
    trainer_for(scans, recipe, cache_dir=tmp_path / "other")[0].fit(recipe)

    def keep(*arguments, real=activations.Activations.keep):
        shutil.copytree(tmp_path / "other", tmp_path / "own", dirs_exist_ok=True)
        done.append(1)
        return real(*arguments)

    monkeypatch.setattr(activations.Activations, "keep", keep)
    monkeypatch.setattr("octkeras.support.threads.CORES", 1)
    trainer_for(scans, recipe, cache_dir=tmp_path / "own")[0].fit(recipe)
    assert 1 <= len(done) <= 10  # of 168; these were under way


def test_other_test_images_change_no_trial_and_no_weight(scans, tiny, tuned, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    for row, scan in zip(tuned.predictions, phantom_scans(scans=1, seed=9, size=(128, 192)), strict=False):
        Image.fromarray(scan.pixels).save(data / row["image"])
    other = octkeras.tune(data, backbone=tiny, trials=3, epochs=4, out=tmp_path / "run")
    assert other.split == tuned.split and without_times(other.trials) == without_times(tuned.trials)
    assert same_weights(other.model(), tuned.model()) and other.record.policy == tuned.record.policy
    assert np.abs(probabilities(other.predictions) - probabilities(tuned.predictions)).max() > 0.01


def test_the_recipe_of_a_run_repeats_it(scans, tuned, tmp_path):
    again = octkeras.train(scans, recipe=tuned.path / "recipe.yaml", out=tmp_path)
    assert same_weights(again.model(), tuned.model())
    assert [row["predicted"] for row in again.predictions] == [row["predicted"] for row in tuned.predictions]


@pytest.mark.parametrize("start", [octkeras.train, lambda *data, **rest: octkeras.tune(*data, trials=2, **rest)])
def test_true_labels_are_learned_and_shuffled_ones_are_not(many_scans, tmp_path, start):
    images = sorted(many_scans.glob("*/*.png"))
    truth = {image.stem.split("-")[1]: image.parent.name for image in images}
    shuffled = dict(zip(truth, np.random.default_rng(0).permutation(list(truth.values())), strict=True))
    accuracy = {}
    for name, labels in (("true", truth), ("shuffled", shuffled)):
        rows = [f"{image},{labels[patient]},{patient}" for image in images for patient in [image.stem.split("-")[1]]]
        (tmp_path / f"{name}.csv").write_text("\n".join(["image,label,patient", *rows]))
        run = start(tmp_path / f"{name}.csv", settings={**SMALL_RESNET, "split.test": 0.3}, out=tmp_path / name)
        accuracy[name] = run.metrics["test"]["accuracy"]
    assert accuracy["true"]["value"] > 0.7
    assert accuracy["shuffled"]["low"] < 0.25 and accuracy["shuffled"]["value"] < 0.42


def test_fine_tuning_trains_the_top_with_batch_norm_frozen(many_scans, tmp_path):
    barely = {**SMALL_RESNET, "stages": [{"epochs": 1}], "stages.0.learning_rate": 1e-5}  # leaves room to gain
    tuned = octkeras.tune(many_scans, trials=1, settings={**barely, "search": "held-out"}, out=tmp_path / "tuned")
    top = {"stages.last": {"trainable": "top", "learning_rate": 1e-4}}
    run = octkeras.finetune(from_run=tuned, epochs=1, settings=top, out=tmp_path / "run")
    before, after = (each.model().get_layer("branch_0") for each in (tuned, run))
    changed = [layer for layer in after.layers if not same_weights(layer, before.get_layer(layer.name))]
    assert [type(layer) for layer in changed] == [keras.layers.Conv2D] * 5
    assert run.split == tuned.split
    old, new = tuned.metrics["validation"], run.metrics["validation"]
    assert new["log_loss"]["value"] < old["log_loss"]["value"] and new["accuracy"]["value"] >= old["accuracy"]["value"]


@pytest.mark.parametrize("rate", [30, 1e30])
def test_harmful_fine_tuning_returns_the_model_that_it_started_from(tuned, tmp_path, rate):
    run = octkeras.finetune(from_run=tuned.path, settings={"stages.last.learning_rate": rate}, out=tmp_path)
    assert same_weights(run.model(), tuned.model())
    assert run.record.earlier_search == tuned.record.search
    assert probabilities(run.predictions) == pytest.approx(probabilities(tuned.predictions), abs=5e-3)


def test_fine_tuning_a_probe_keeps_its_validation_images_out_of_training(scans, tiny, tmp_path):
    probe = octkeras.train(scans, backbone=tiny, shots=6, out=tmp_path / "probe")
    run = octkeras.finetune(from_run=probe, epochs=1, settings={"stages.last.refit": False}, out=tmp_path / "run")
    held_out = sum(row["split"] == "validation" for row in run.split)
    assert probe.metrics["validation"]["n"] == 24 > held_out == run.metrics["validation"]["n"]
    assert run.split == probe.split


def test_stage_two_of_m2lc_net_leaves_every_convolution_unchanged(paired):
    recipe = load_recipe("m2lc-net").with_settings({"branches.all.size": 32, "stages.all.epochs": 1})
    trainer, _ = trainer_for(paired, recipe)
    second, first_stage = trainer.fit(recipe).network, recipe.model_copy(update={"stages": recipe.stages[:1]})
    first = trainer.fit(first_stage).network
    pairs = zip(*([w for branch in each.branches for w in branch.weights] for each in (first, second)), strict=True)
    moved = {before.path for before, after in pairs if not np.array_equal(before.numpy(), after.numpy())}
    assert moved == {"projection/kernel", "projection/bias"}


def test_a_backbone_without_weights_trains_whole(scans, tmp_path):
    run = octkeras.train(scans, backbone="srn8", epochs=1, settings={"branches.0.size": 32}, out=tmp_path)
    assert [stage.trainable for stage in run.recipe.stages] == ["all"] and run.record.weights[0].source is None


def test_findings_are_learned_each_with_its_own_threshold(tmp_path):
    table = write_phantoms(tmp_path / "data", "findings", patients=120, scans=1)
    run = octkeras.train(table, settings={**SMALL_RESNET, "split.test": 0.3}, out=tmp_path / "run")
    assert len(set(run.record.policy.thresholds)) == len(run.classes)
    assert np.mean([own["auroc"]["value"] for own in run.metrics["test"]["classes"].values()]) > 0.8


def test_folds_test_every_case_once_and_the_final_model_has_seen_them_all(paired, tiny, tmp_path):
    options = {"backbone": tiny, "settings": {"branches.all.modality": "oct"}, "by": "sex", "level": "patient"}
    run = octkeras.tune(paired, trials=2, epochs=2, folds=2, out=tmp_path, **options)
    folds = [octkeras.Run(tmp_path / "folds" / number) for number in "12"]
    assert sorted(map(str, run.predictions)) == sorted(str(row) for fold in folds for row in fold.predictions)
    assert len(run.predictions) == len(run.split) == 24 and "test" not in {row["split"] for row in run.split}
    for fold in folds:
        trained = {row["patient"] for row in fold.split if row["split"] != "test"}
        assert len(fold.trials) == 2 and not trained & {row["patient"] for row in fold.predictions}
    assert sum(block["n"] for block in run.metrics["test"]["by"]["sex"].values()) == 24
    assert (tmp_path / "predictions_by_patient.csv").exists()


def test_backbones_that_differ_only_in_a_constant_share_no_activations(scans, tmp_path):
    found = []
    for name, scale in (("a", 255.0), ("b", 20.0)):
        pixels, kernel = keras.Input((32, 32, 1)), keras.initializers.HeNormal(0)
        maps = keras.layers.Conv2D(8, 8, 8, activation="tanh", kernel_initializer=kernel)(pixels / scale)
        keras.Model(pixels, keras.ops.reshape(maps, (-1, 128))).save(tmp_path / f"{name}.keras")
        run = octkeras.train(scans, backbone=tmp_path / f"{name}.keras", out=tmp_path / name)
        found.append(probabilities(run.predictions))
    assert np.abs(found[0] - found[1]).max() > 0.01


def test_findings_with_very_few_labels_still_tell_scans_apart(findings, tiny, tmp_path):
    run = octkeras.train(findings, backbone=tiny, shots=3, out=tmp_path)
    assert np.ptp(probabilities(run.predictions), axis=0).min() > 0


def test_what_cannot_be_inherited_is_refused(tuned, tmp_path):
    for settings in ({"stages.all.learning_rate": 0.1}, {"head.units": 7}):
        with pytest.raises(octkeras.UserError, match="--from keeps"):
            octkeras.finetune(from_run=tuned, settings=settings, out=tmp_path)
