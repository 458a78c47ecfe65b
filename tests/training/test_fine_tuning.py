import json
import threading
from dataclasses import replace

import keras
import numpy as np
import pytest
from helpers import probabilities
from PIL import Image
from scipy.special import softmax

import octkeras
from octkeras.engine.plan import depth
from octkeras.engine.plan.new_run import plan
from octkeras.models.devices import has_bfloat16
from octkeras.models.layers.folded import Folded
from octkeras.models.losses import TaskLoss
from octkeras.models.network import head_logits
from octkeras.recipe import Augmentation, Stage, load_recipe
from octkeras.report.terminal import run_summary
from octkeras.resolve import Draft
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings
from octkeras.training import callbacks, checkpoints, fine_tuning, pipeline
from octkeras.training.fallback import Outcome
from octkeras.training.solvers import gradient_descent
from octkeras.training.solvers.early_stopping import EarlyStopping
from octkeras.training.solvers.optimizers import layer_shares, optimizer_for
from octkeras.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_report")
ENOUGH = {"split.validation": 0.35}  # of the 32 patients in `scans`, for a comparison


def job_for(scans, tiny, split=ENOUGH, **stage):
    settings = {**split, "stages.last": {"epochs": 3, **stage}}
    return plan("finetune", scans, Draft(load_recipe("fine-tuner"), str(tiny), settings=settings), {})


def fine_tuned(job, **parts):
    split = replace(job.split, **parts)
    return fine_tuning.fine_tune(Trainer(job.inputs, split.train, split.validation), split, job.recipe)


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_shipped_recipe_gains_from_true_labels_and_not_from_shuffled_ones(tiny, tmp_path, shuffled):
    """Stripes in noise, which random kernels barely see. On phantoms, only a large backbone gains."""
    random, axes = np.random.default_rng(0), np.mgrid[:32, :64]
    for number in range(400):
        stripes = 40 * np.sin(0.8 * axes[number % 2] + random.uniform(0, 7))
        pixels = random.normal(stripes + random.uniform(80, 170), random.uniform(20, 40))
        name = ("rows", "columns")[random.integers(2) if shuffled else number % 2]
        (folder := tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{name}-{1000 + number}-1.png")
    settings = {"prepare": [], "split.test": 0, "split.validation": 0.3}  # none is of the stages
    run = octkeras.finetune(tmp_path / "data", backbone=tiny, settings=settings, out=tmp_path / "run")
    frozen, tuned = (float(run.history[row]["score"]) for row in (1, -1))
    assert (run.record.fine_tuning == "kept" and tuned < frozen - 0.08) != shuffled
    assert (run.metrics["validation"]["accuracy"]["value"] > 0.75) != shuffled


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({**ENOUGH, "stages.last.learning_rate": 1e-30}, "no clear gain"),
        ({**ENOUGH, "stages.last.learning_rate": 1e30}, "diverged"),
        ({}, "too few patients"),
    ],
)
def test_without_a_gain_the_model_is_that_of_train(scans, tiny, tmp_path, settings, outcome):
    split = {path: value for path, value in settings.items() if path in ENOUGH}
    probe = octkeras.train(scans, backbone=tiny, settings=split, out=tmp_path / "probe")
    run = octkeras.finetune(scans, backbone=tiny, epochs=1, settings=settings, out=tmp_path / "run")
    assert run.predictions == probe.predictions and run.record.policy == probe.record.policy
    assert run.record.validation == "cross-validated"
    assert json.loads((run.path / "run.json").read_text())["fine_tuning"] == outcome
    assert Outcome(outcome).sentence in run_summary(run) and "keeps the frozen backbone" in run_summary(run)


def test_a_fallback_that_cannot_be_had_is_turned_off_with_a_note(scans, tiny):
    def planned(**settings):
        return plan("finetune", scans, Draft(load_recipe("fine-tuner"), str(tiny), settings=settings), {})

    job = planned(**{"head.layers": 1})
    assert not job.recipe.stages[-1].refit and "stages.last.refit is off" in " ".join(job.notes)
    assert not planned().notes and not planned(**{"head.layers": 1, "stages.last.refit": False}).notes


def test_fine_tuning_must_beat_the_probe_and_also_the_mean_that_it_would_be_untrained(scans, tiny, monkeypatch):
    compared = []
    monkeypatch.setattr(fine_tuning, "is_better", lambda *given: compared.append(given[:2]) or True)
    job = job_for(scans, tiny, epochs=1, learning_rate=1e-30, smoothing=0)
    fine_tuned(job)
    (tuned, probe), (_, mean) = compared
    assert tuned == pytest.approx(mean, abs=1e-2) and np.abs(tuned - probe).max() > 0.1


def test_the_loss_that_is_shown_counts_all_classes_alike_as_the_decision_does(scans, tiny, capsys):
    job = job_for(scans, tiny, epochs=1, margin=-100)
    split = replace(job.split, validation=job.split.validation[3:])
    fit = fine_tuned(job, validation=split.validation)
    targets = job.dataset.targets(split.validation).astype(bool)
    losses = -np.log(softmax(fit.logits / fit.network.temperature, axis=1)[targets])
    balanced = np.mean([losses[of_class].mean() for of_class in targets.T])
    assert abs(balanced - losses.mean()) > 0.002
    assert f"Balanced validation log-loss is {balanced:.3f} with fine-tuning" in capsys.readouterr().err


def test_validation_labels_reach_the_final_probe_and_never_the_backbone(scans, tiny):
    job = job_for(scans, tiny, epochs=1, trainable="all", margin=-100)
    cases = job.split.validation
    relabelled = [replace(case, labels=other.labels) for case, other in zip(cases, cases[::-1], strict=True)]
    first, second = (fine_tuned(job, validation=each).network for each in (cases, relabelled))
    assert all(map(np.array_equal, first.branches[0].get_weights(), second.branches[0].get_weights()))
    assert not np.allclose(first.head.get_weights()[-2], second.head.get_weights()[-2])


def test_the_stored_head_is_the_mean_of_the_new_probe_and_the_trained_head(scans, tiny, monkeypatch):
    job, mean_of, parts = job_for(scans, tiny, trainable="all", margin=-100), fine_tuning.merge_heads, []

    def logits(fit, cases):
        return head_logits(fit.network.head, fit.features(cases))

    def watched(audit, *fits):
        for fit in fits:
            parts.append(np.vstack([logits(fit, job.split.test), fit.logits]) / fit.network.temperature)
        return mean_of(audit, *fits)

    monkeypatch.setattr(fine_tuning, "merge_heads", watched)
    fit = fine_tuned(job)
    assert np.vstack([logits(fit, job.split.test), fit.logits]) == pytest.approx(np.mean(parts, axis=0), abs=2e-3)
    assert np.abs(parts[0] - parts[1]).max() > 0.1


def test_a_gain_counts_only_beyond_its_standard_error_over_patients():
    rival = np.where(np.arange(40) < 14, 1.0, 0.4)  # wrong on the first 14
    own = np.r_[[0.4] * 8, rival[8:36], [1.0] * 3, rival[39:]]  # mends eight, and spoils three

    def is_better(scans_a_patient, margin=1):
        return fine_tuning.is_better(own, rival, np.ones(40), np.arange(40) // scans_a_patient, margin)

    assert is_better(1) and not is_better(4) and is_better(4, margin=0)


def test_training_starts_from_a_head_as_unsure_as_the_smoothed_labels(scans, tiny, monkeypatch):
    logits, soften = [], gradient_descent._soften

    def watched(problem):
        head = problem.unfrozen.head
        head.set_weights([*head.get_weights()[:-2], *(30 * weight for weight in head.get_weights()[-2:])])
        logits.append(problem.unfrozen.logits(problem.cases))
        soften(problem)
        logits.append(problem.unfrozen.logits(problem.cases))
        raise KeyboardInterrupt

    monkeypatch.setattr(gradient_descent, "_soften", watched)
    job = job_for(scans, tiny)
    with pytest.raises(KeyboardInterrupt):
        Trainer(job.inputs, job.split.train, job.split.validation).fit(job.recipe)
    before, after = (job.dataset.task.probabilities(each) for each in logits)
    assert before.max(axis=1).mean() > 0.97 > 0.93 > after.max(axis=1).mean()
    assert np.array_equal(before.argmax(axis=1), after.argmax(axis=1))


def test_the_kept_weights_are_the_mean_of_the_last_epochs_also_after_a_stop(scans, tiny, tmp_path, monkeypatch):
    job, seen, average = job_for(scans, tiny, average=0.6), [], gradient_descent._Epochs._average

    def watched(epochs, epoch):
        seen.append(epochs.model.get_layer("head").get_weights()[-2])
        average(epochs, epoch)

    def fit(**options):
        return Trainer(job.inputs, job.split.train, job.split.validation).fit(job.recipe, **options)

    monkeypatch.setattr(gradient_descent._Epochs, "_average", watched)
    whole = fit()
    assert whole.network.head.get_weights()[-2] == pytest.approx((seen[1] + seen[2]) / 2, abs=1e-6)
    assert np.abs(seen[1] - seen[2]).max() > 1e-5

    def interrupt(stopping, wording):
        if stopping.epoch > 1:
            raise KeyboardInterrupt
        return ""

    monkeypatch.setattr(EarlyStopping, "describe", interrupt)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoints=tmp_path)
    resumed = fit(checkpoints=tmp_path)
    assert resumed.history == whole.history and np.array_equal(resumed.logits, whole.logits)
    assert set(checkpoints.Checkpoint(tmp_path / "stage-1.npz").read()[1]) == {"kept"}


def test_epochs_that_decide_nothing_are_validated_on_a_sample_and_the_model_is_the_same(scans, tiny, monkeypatch):
    job, sizes, figures = job_for(scans, tiny), [], gradient_descent.validation_figures
    monkeypatch.setattr(gradient_descent, "validation_figures", lambda *x: sizes.append(len(x[2])) or figures(*x))
    trainer, count = Trainer(job.inputs, job.split.train, job.split.validation), len(job.split.validation)
    whole = trainer.fit(job.recipe)
    monkeypatch.setattr(gradient_descent, "_CURVE_CASES", 5)
    sampled = trainer.fit(job.recipe)
    assert sizes == [count, count, count, 5, 5, count]
    assert sampled.kept == whole.kept and np.array_equal(sampled.logits, whole.logits)
    assert all(np.isfinite([row["val_loss"], row["val_accuracy"]]).all() for row in sampled.history[1:])
    for deciding in ({"average": 0}, {"patience": 2}, {"schedule": {"kind": "plateau"}}):
        assert EarlyStopping(Stage(**{"average": 0.3, **deciding})).next_decides
    assert EarlyStopping(Stage(average=0.3), continues=True).next_decides


@pytest.mark.skipif(not has_bfloat16(), reason="this CPU has no bfloat16")
def test_bfloat16_moves_the_backbone_as_float32_does_and_ends_with_its_stage(scans, tiny, monkeypatch):
    job = job_for(scans, tiny, trainable="all", epochs=1)

    def weights(recipe):
        fit = Trainer(job.inputs, job.split.train, job.split.validation).fit(recipe)
        return np.concatenate([array.ravel() for array in fit.network.branches[0].get_weights()])

    start, rounded = weights(job.recipe.model_copy(update={"stages": job.recipe.stages[:1]})), weights(job.recipe)
    monkeypatch.setattr("octkeras.training.precision.has_bfloat16", lambda: False)
    exact = weights(job.recipe)
    assert 0 < np.linalg.norm(rounded - exact) < 0.3 * np.linalg.norm(exact - start)


def test_the_depth_follows_the_time_allowed_but_a_started_run_keeps_its_own(scans, tiny, tmp_path, monkeypatch, capsys):
    def depth_of(name, **settings):
        job = []
        monkeypatch.setattr("octkeras.engine.fit.final_model.fine_tune", lambda *given: job.append(given[2]) or 1 / 0)
        with pytest.raises(ZeroDivisionError):
            octkeras.finetune(scans, backbone=tiny, settings={**ENOUGH, **settings}, out=name)
        return job[0].stages[-1].trainable

    monkeypatch.chdir(tmp_path)
    assert depth_of("fast") == depth_of(None) == "all" and "whole backbone will take" in capsys.readouterr().err
    assert depth_of("asked for the top", **{"stages.1.trainable": "top"}) == "top"
    monkeypatch.setattr(depth, "TIME_ALLOWED", 0)
    assert depth_of("slow") == "top" and "All layers would take" in capsys.readouterr().err
    assert depth_of("fast") == depth_of(None) == depth_of("asked for all", **{"stages.last.trainable": "all"}) == "all"
    assert load_recipe(tmp_path / "slow" / "recipe.yaml").stages[-1].trainable == "top"


def test_a_fine_tuned_run_is_repeated_by_its_recipe(scans, tiny, tmp_path):
    settings = {**ENOUGH, "stages.last.margin": -100}
    run = octkeras.finetune(scans, backbone=tiny, epochs=1, settings=settings, out=tmp_path / "run")
    again = octkeras.train(scans, recipe=run.path / "recipe.yaml", out=tmp_path / "again")
    assert again.predictions == run.predictions and "has the fine-tuned backbone" in run_summary(run)
    predicted = octkeras.predict(run, *(scans / row["image"] for row in run.predictions))
    assert probabilities(predicted) == pytest.approx(probabilities(run.predictions), abs=5e-3)


@pytest.mark.parametrize(
    ("task", "reference"),
    [(Classes, keras.losses.CategoricalCrossentropy), (Findings, keras.losses.BinaryCrossentropy)],
)
def test_label_smoothing_is_that_of_keras(task, reference):
    logits, targets = np.random.default_rng(0).normal(size=(6, 3)), np.eye(3)[[0, 1, 2, 0, 0, 1]]
    ours = TaskLoss(task(tuple("abc")), [3, 2, 1], smoothing=0.2)(targets, logits)
    assert float(ours) == pytest.approx(float(reference(from_logits=True, label_smoothing=0.2)(targets, logits)), 1e-5)


def test_the_cosine_is_that_of_keras():
    stopping = EarlyStopping(Stage(learning_rate=1, epochs=5, schedule={"kind": "cosine"}))
    while not stopping.finished:
        stopping.record({"score": 1, "val_accuracy": 1})
    reference = keras.optimizers.schedules.CosineDecay(1.0, 5)
    assert [row["learning_rate"] for row in stopping.rows] == pytest.approx(
        [float(reference(n)) for n in range(5)], 1e-5
    )


def test_steps_warm_up_and_are_smaller_in_earlier_layers():
    def part(layers):
        return keras.Sequential([keras.Input((1,)), *(keras.layers.Dense(1, use_bias=False) for _ in range(layers))])

    x, branch, head = keras.Input((1,)), part(2), part(1)
    model = keras.Model(x, head(branch(x)))
    stage = Stage(optimizer="sgd", learning_rate=1, epochs=2, schedule={"warmup": 0.5}, layer_decay=0.25)
    optimizer, steps = optimizer_for(stage, 4, layer_shares(model, head, stage)), []
    for _ in range(5):
        before = np.ravel(model.get_weights())
        optimizer.apply([keras.ops.ones((1, 1))] * 3, model.trainable_variables)
        steps.append(before - np.ravel(model.get_weights()))
    assert np.array(steps) == pytest.approx(np.outer([0.25, 0.5, 0.75, 1, 1], [0.25, 0.5, 1]), abs=1e-5)


@pytest.mark.parametrize(
    ("norm", "scale", "share"),
    [("BatchNormalization", 0.2, 0.3), ("BatchNormalization", 0.03, 2), ("LayerNormalization", 0.2, 0.1)],
)
def test_the_rate_follows_the_size_of_the_kernels_and_is_gentler_without_batch_norm(norm, scale, share):
    x, dense = keras.Input((1,)), keras.layers.Dense(1, use_bias=False)
    plain = keras.Model(x, getattr(keras.layers, norm)(trainable=False)(dense(x)))
    dense.kernel.assign([[0.06]])
    branch, head = keras.Model(x, Folded(plain)(x)), keras.layers.Dense(1, use_bias=False)
    model = keras.Model(x, head(branch(x)))
    assert layer_shares(model, head, Stage(weight_scale=scale)) == pytest.approx([share, 1])


def test_a_slow_checkpoint_waits_until_it_is_a_small_part_of_the_time(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(checkpoints, "monotonic", lambda: clock[0])

    def gather():
        clock[0] += 2
        return {"state": [np.float32([n]) for n in range(12)]}

    checkpoint, written = checkpoints.Checkpoint(tmp_path / "stage-0.npz"), []
    for epoch in range(1, 11):
        clock[0] += 10
        if checkpoint.is_due():
            checkpoint.write([{}] * epoch, gather)
            written.append(epoch)
    assert written == [1, 5, 9] and np.ravel(checkpoint.read()[1]["state"]).tolist() == list(range(12))


def test_without_tensorflow_batches_load_ahead_in_threads_and_come_in_order(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    monkeypatch.setattr(pipeline, "THREADS", 2)
    loads = threading.Semaphore(0)

    def load(cases, views):
        if threading.current_thread() is not threading.main_thread():
            loads.release()
        return [np.array(cases)]

    batches = pipeline.Batches(load, range(12), np.eye(12), np.ones(12), Augmentation(), 2, 1, (0,))
    with pipeline.stream(batches, 1, 3) as data:
        data[0]
        assert all(loads.acquire(timeout=60) for _ in range(5))
        assert [data[n][0].tolist() for n in range(len(data))] == [batches(n)[0].tolist() for n in range(6, 18)]


@pytest.mark.parametrize("settings", [{"average": 0.6}, {"average": 0, "refit": False, "learning_rate": 0.05}])
def test_a_long_epoch_continues_from_the_step_where_it_was_stopped(scans, tiny, tmp_path, monkeypatch, settings):
    job, steps = job_for(scans, tiny, batch_size=9, epochs=2, **settings), []
    trainer = Trainer(job.inputs, job.split.train, job.split.validation)

    def fit(**options):
        with callbacks.using(
            [keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: steps.append(1))], None
        ):
            return trainer.fit(job.recipe, **options)

    def stop_in_the_last_epoch(text):
        if text.startswith("Epoch 2/2: 50% done"):
            raise KeyboardInterrupt

    whole = fit()
    monkeypatch.setattr(checkpoints, "_MOST_LOST", 0)
    monkeypatch.setattr(gradient_descent, "say", stop_in_the_last_epoch)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoints=tmp_path)
    resumed = fit(checkpoints=tmp_path)
    assert len(steps) == 2 * 8, "no step was taken again"
    assert resumed.history == whole.history and np.array_equal(resumed.logits, whole.logits)
