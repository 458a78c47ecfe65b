"""What differs on a GPU, with the CPU standing in for one."""

import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from octkeras.experiments import gpu_check

from octkeras.inference.stored_model import runner_of
from octkeras.labelling.features import Features, recipe_for
from octkeras.labelling.pool import read_pool
from octkeras.models import devices
from octkeras.models.forward import runner
from octkeras.support.errors import UserError
from octkeras.training import unfrozen


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setitem(vars(devices.device()), "gpu", True)


def is_float16(values):
    return np.array_equal(values, values.astype(np.float16))


def test_label_caches_features_in_the_precision_of_training(scans, tiny, tmp_path, card):
    pool = read_pool(scans / "CNV")
    features = Features(pool, recipe_for(pool, tiny), tmp_path)
    list(features.fill())
    assert features.values.std(axis=0).any() and is_float16(features.values)


def test_a_front_computes_alike_inside_and_outside_a_stage_and_stays_float32(tiny, card):
    model, pixels = keras.saving.load_model(tiny), np.random.default_rng(0).uniform(0, 255, (3, 32, 64, 1))

    def outputs():
        return np.array(list(runner(keras.Model(model.inputs[0], model.outputs[0]))(lambda x: [x], pixels)))

    with devices.mixed_precision(model):
        inside = outputs()
        assert model.layers[-1].compute_dtype == "float16"
    assert np.array_equal(outputs(), inside) and is_float16(inside)
    assert {layer.compute_dtype for layer in model.layers} == {"float32"}


def test_predictions_on_a_card_stay_float32(tuned, card):
    pixels = np.random.default_rng(0).integers(256, size=(3, *tuned.inputs[0].shape), dtype=np.uint8)
    on_cpu, on_card = ([x[1] for x in runner_of(tuned, n)(lambda x: [x], pixels)] for n in (0, 10**9))
    assert np.array(on_card) == pytest.approx(np.array(on_cpu), abs=1e-4) and not is_float16(np.array(on_card))


def test_a_card_is_looked_for_only_where_it_could_pay(tuned, monkeypatch):
    looked = []
    monkeypatch.setattr("octkeras.inference.stored_model._has_gpu", lambda: looked.append(images))
    for images in (2000, 10**9):
        runner_of(tuned, images)
    assert looked == [10**9]


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
@pytest.mark.parametrize(
    ("capability", "cudnn", "refused"),
    [((6, 0), "9.11.0.98", True), ((7, 0), "10.0.0", True), ((6, 0), "9.10.2.21", False), ((7, 5), "9.11.0.98", False)],
)
def test_a_card_that_cudnn_dropped_is_refused_with_the_fix(monkeypatch, backend, capability, cudnn, refused):
    details = {"device_name": "card", "compute_capability": capability}
    of_jax = SimpleNamespace(platform="gpu", device_kind="card", compute_capability="{}.{}".format(*capability))
    monkeypatch.setattr(keras.backend, "backend", lambda: backend)
    monkeypatch.setattr("jax.devices", lambda: [of_jax])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["card"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *_: None)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda card: details)
    monkeypatch.setattr(devices.metadata, "version", {"nvidia-cudnn-cu12": cudnn}.get)
    if refused:
        with pytest.raises(UserError, match=rf"capability {capability[0]}\.0, and cuDNN {cudnn}.*cu12<9\.11"):
            devices.device.__wrapped__()
    else:
        assert devices.device.__wrapped__().gpu


def test_the_gpu_check_admits_float16_and_fails_a_card_that_computes_wrongly(tiny, card, monkeypatch, capsys):
    gaps, outputs, sound = gpu_check.gaps, unfrozen.eager_outputs, []

    def sound_then_wrong(job, fit):
        sound.extend(gaps(job, fit))
        monkeypatch.setattr(unfrozen, "eager_outputs", lambda *given: [1.1 * outputs(*given)[0]])
        return gaps(job, fit)

    monkeypatch.setattr(gpu_check, "gaps", sound_then_wrong)
    assert gpu_check.main(["--backbone", str(tiny), "--patients", "12", "--recipes", "fine-tuner"]) == 1
    assert re.search(r"FAILED; training ok.* images a second, plain Keras \d", capsys.readouterr().out)
    assert 1e-5 < sound[0] < gpu_check.FEATURE_TOLERANCE and sound[1] < gpu_check.PROBABILITY_TOLERANCE
