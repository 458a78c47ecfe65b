"""`octkeras.applications`. tests/models/ builds every backbone."""

import keras
import numpy as np
import pytest
from helpers import python

import octkeras
from octkeras import UserError
from octkeras.applications import MSSRN, M2LCNet, backbone, feature_extractor, fine_tuner, multi_scale
from octkeras.layers import CBAM, SRNBlock
from octkeras.losses import ClassBalancedFocal

PIXELS = np.random.default_rng(0).integers(256, size=(4, 32, 64, 1), dtype=np.uint8)


def trained(model, part="branch_0"):
    return len(model.get_layer(part).trainable_weights)


def test_an_extractor_is_frozen_and_a_fine_tuner_trains_no_pretrained_batch_norm(tiny):
    models = [feature_extractor(tiny, 3), fine_tuner(tiny, 3), fine_tuner(tiny, 3, trainable="all")]
    assert list(map(trained, models)) == [0, 2, 8] and trained(feature_extractor(tiny, 3, attention=True)) == 3
    np.testing.assert_allclose(np.sum(models[0](PIXELS), axis=1), 1, rtol=1e-5)
    with pytest.warns(UserWarning, match="frozen at random"):
        top = fine_tuner("srn8", 3, size=32, trainable="top")
    assert 0 < trained(top) < trained(fine_tuner("srn8", 3, size=32))


def test_a_backbone_gives_the_maps_that_the_commands_pool(tiny, scans):
    path = next(scans.glob("CNV/*"))
    maps = np.asarray(backbone(tiny)(octkeras.prepare(path, size=(32, 64))[None]))
    peaks = maps.max(axis=(1, 2))
    assert maps.shape == (1, 4, 8, 24)
    np.testing.assert_allclose(octkeras.embed(tiny, path).features[:, -24:], peaks / np.sqrt(peaks + 1e-3), atol=1e-3)


def test_each_scale_has_its_own_backbone_and_the_seed_decides_the_weights():
    def build(seed):
        keras.utils.set_random_seed(seed)
        return multi_scale("srn8", 2, size=(64, 80), scales=(0.5, 0.8), multilabel=True)

    model = build(0)
    assert [model.get_layer(f"branch_{n}").input.shape[1:3] for n in (0, 1)] == [(32, 40), (51, 64)]
    kernels = [each.get_layer(f"branch_{n}").weights[0].numpy() for each, n in [(model, 0), (model, 1), (build(0), 0)]]
    assert np.array_equal(kernels[0], kernels[2]) and not np.array_equal(kernels[0], kernels[1])
    assert model.input.shape[1:] == (64, 80, 1) and model.layers[-1].activation.__name__ == "sigmoid"
    assert model(np.zeros((1, 64, 80, 1))).shape == (1, 2)
    assert MSSRN(2, size=64, depth=8).count_params() == model.count_params()


def test_models_load_compiled_in_a_new_process_and_train_on_under_jax(tiny, tmp_path):
    pooled = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, "softmax")]
    pairs = {"oct": PIXELS, "fundus": PIXELS.repeat(3, axis=-1)}
    models = [
        (keras.Sequential([backbone(tiny), CBAM(4), SRNBlock(8, 1), *pooled]), PIXELS),
        (M2LCNet(3, backbone=tiny, trainable="top"), pairs),
    ]
    expected = []
    for n, (model, x) in enumerate(models):
        model.compile("sgd", ClassBalancedFocal([50, 9, 3], beta=0.9, gamma=1))
        model.optimizer.build(model.trainable_variables)
        model.save(tmp_path / f"{n}.keras")
        np.savez(tmp_path / f"{n}.npz", **(x if isinstance(x, dict) else {"oct": x}))
        expected += [float(model.loss(np.array([0, 1, 2, 2]), model(x, training=not n))), len(model.trainable_weights)]
    script = """
import sys, keras, numpy as np, octkeras
labels = np.array([0, 1, 2, 2])
for n in range(2):
    model, x = keras.saving.load_model(f"{sys.argv[1]}/{n}.keras"), dict(np.load(f"{sys.argv[1]}/{n}.npz"))
    x = x if len(x) > 1 else x["oct"]
    print(model.test_on_batch(x, labels) if n else model.train_on_batch(x, labels), len(model.trainable_weights))
"""
    printed = python(script, tmp_path, env={"KERAS_BACKEND": "jax"})
    assert list(map(float, printed.split())) == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("resnet19", 4), {}, "Did you mean 'resnet18'"),
        (("srn8", ["CNV", "DME"]), {}, r"len\(sets.classes\)"),
        (("srn8", 1), {}, "multilabel=True"),
        (("srn8", 4), {"input_shape": (64, 64, 1)}, "Unknown option 'input_shape'.*size"),
        (("srn8", 4), {"size": (64, 64, 1)}, "size"),
        (("xception", 4), {"size": 64}, "at least 71"),
        (("srn8", 4), {"trainable": True}, "'top'"),
        ((keras.Sequential(), 4), {}, ".keras file"),
    ],
)
def test_a_mistake_is_named(arguments, options, words):
    with pytest.raises(UserError, match=words):
        fine_tuner(*arguments, **options)
