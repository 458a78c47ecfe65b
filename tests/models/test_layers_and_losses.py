"""Our layers and the loss, against NumPy written from the equations."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.signal import correlate
from scipy.special import expit, softmax

from octkeras.models.layers.cbam import CBAM
from octkeras.models.layers.srn_block import SRNBlock
from octkeras.models.losses import TaskLoss
from octkeras.models.onnx.graph import to_onnx
from octkeras.models.onnx.runner import onnx_runner
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings

TASKS = {False: Classes(tuple("abcd")), True: Findings(tuple("abcd"))}
rng = np.random.default_rng(0)
MAPS = rng.normal(size=(2, 9, 6, 32)).astype("float32")
LOGITS = rng.normal(0, 3, (16, 4)).astype("float32")
ONE_HOT = np.eye(4, dtype="float32")[rng.integers(4, size=16)]
FINDINGS = rng.integers(2, size=(16, 4)).astype("float32")
COUNTS = np.array([2570, 300, 41, 10])


def convolve(maps, kernel):
    margin = len(kernel) // 2
    padded = np.pad(maps, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    return np.concatenate([correlate(padded, one[None], "valid") for one in np.moveaxis(kernel, -1, 0)], axis=-1)


def test_cbam_follows_its_equations():
    layer = CBAM()
    ours = layer(MAPS)
    first, second, spatial = layer.get_weights()
    assert first.shape == (32, 2) and spatial.shape == (7, 7, 2, 1)
    scores = sum(np.maximum(pooled @ first, 0) @ second for pooled in (MAPS.mean((1, 2)), MAPS.max((1, 2))))
    gated = MAPS * expit(scores)[:, None, None]
    expected = gated * expit(convolve(np.stack([gated.mean(-1), gated.max(-1)], -1), spatial))
    np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize(("filters", "shortcut"), [(32, True), (8, True), (8, False)])
def test_the_srn_block_follows_its_equations(filters, shortcut):
    def unit(maps, convolution):
        x = convolve(maps, convolution.get_weights()[0])
        return (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5)

    block = SRNBlock(filters, 2, shortcut)
    ours = block(MAPS, training=True)
    expected = unit(np.maximum(unit(MAPS, block.convolutions[0]), 0), block.convolutions[1])
    if shortcut:
        expected += MAPS if filters == 32 else unit(MAPS, block.shortcut_convolution)
    np.testing.assert_allclose(ours, np.maximum(expected, 0), atol=1e-4)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize(("beta", "gamma"), [(0.9999, 2), (0.9, 0), (0, 0.5)])
def test_the_loss_follows_its_equations(beta, gamma, multilabel):
    weights = (1 - beta) / (1 - beta**COUNTS)
    weights *= 4 / weights.sum()
    if multilabel:
        targets, p = FINDINGS, expit(np.where(FINDINGS, LOGITS, -LOGITS).astype(float))
        each = (-weights * (1 - p) ** gamma * np.log(p)).mean(axis=1)
    else:
        targets, p = ONE_HOT, softmax(LOGITS.astype(float), axis=1)[ONE_HOT == 1]
        each = -weights[ONE_HOT.argmax(1)] * (1 - p) ** gamma * np.log(p)
    loss = TaskLoss(TASKS[multilabel], COUNTS, beta, gamma)
    importance = np.linspace(0, 2, 16, dtype="float32")
    assert float(loss(targets, LOGITS)) == pytest.approx(each.mean(), rel=1e-5)
    assert float(loss(targets, LOGITS, importance)) == pytest.approx((each * importance).mean(), rel=1e-5)


def test_the_loss_is_cross_entropy_at_beta_0_and_gamma_0():
    softmax_form = keras.losses.CategoricalCrossentropy(from_logits=True)(ONE_HOT, LOGITS)
    sigmoid_form = keras.losses.BinaryCrossentropy(from_logits=True)(FINDINGS, LOGITS)
    np.testing.assert_allclose(TaskLoss(TASKS[False], COUNTS)(ONE_HOT, LOGITS), softmax_form, rtol=1e-6)
    np.testing.assert_allclose(TaskLoss(TASKS[True], COUNTS)(FINDINGS, LOGITS), sigmoid_form, rtol=1e-6)


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("gamma", [0, 0.1, 2])
@pytest.mark.parametrize("size", [30, 1e4, 1e20])
def test_the_loss_and_its_gradient_are_finite_at_extreme_logits(size, gamma, multilabel):
    logits = tf.Variable([[size, -size, 0], [-size, size, 0]], dtype="float32")
    with tf.GradientTape() as tape:
        value = TaskLoss(type(TASKS[multilabel])(tuple("abc")), [5, 50, 0], 0.9999, gamma)(np.eye(3)[[0, 0]], logits)
    gradient = tape.gradient(value, logits).numpy()
    assert np.isfinite(value) and np.isfinite(gradient).all()
    assert gradient[1, 0] < -0.1  # a confident mistake still teaches


def test_a_class_with_no_examples_changes_no_other_weight():
    np.testing.assert_array_equal(
        TaskLoss(TASKS[False], [9, 0, 90], 0.99).class_weights[[0, 2]],
        TaskLoss(TASKS[False], [9, 90], 0.99).class_weights,
    )


def test_a_layer_of_ours_can_bring_its_own_onnx_translation():
    @keras.saving.register_keras_serializable(package="octkeras")
    class Sine(keras.Layer):
        def call(self, x):
            return keras.ops.sin(x)

        def to_onnx(self, graph, x):
            return graph.add("Sin", x)

    x = keras.Input(MAPS.shape[1:])
    run = onnx_runner(to_onnx(keras.Model(x, Sine()(x))).SerializeToString())
    np.testing.assert_allclose([y for (y,) in run(lambda maps: [maps], MAPS)], np.sin(MAPS), atol=1e-5)
