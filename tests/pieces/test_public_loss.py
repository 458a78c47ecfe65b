"""`octkeras.losses` against Keras's own losses, and the mistakes of those who use it and our layers."""

from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from octkeras.layers import CBAM, SRNBlock
from octkeras.losses import ClassBalancedFocal

rng = np.random.default_rng(0)
LOGITS = rng.normal(0, 2, (16, 4)).astype("float32")
LABELS = rng.integers(4, size=16)
ONE_HOT = np.eye(4, dtype="float32")[LABELS]
FINDINGS = rng.integers(2, size=(16, 4))
COUNTS = [2570, 300, 41, 10]


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("gamma", [0, 2])
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], ONE_HOT], ids=["integer", "column", "one-hot"])
@pytest.mark.parametrize("rows", [4, 16])  # with as many rows as classes, integers could pass for one row of labels
def test_one_label_each_agrees_with_keras(labels, gamma, from_logits, rows):
    given, shared = LOGITS if from_logits else softmax(LOGITS, axis=1), {"from_logits": from_logits, "reduction": None}
    theirs = keras.losses.CategoricalFocalCrossentropy(alpha=1, gamma=gamma, **shared)(ONE_HOT[:rows], given[:rows])
    ours = ClassBalancedFocal(COUNTS, beta=0, gamma=gamma, **shared)(labels[:rows], given[:rows])
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("gamma", [0, 2])
@pytest.mark.parametrize("columns", [1, 4])
def test_findings_agree_with_keras(columns, gamma, from_logits):
    labels, given = FINDINGS[:, :columns], (LOGITS if from_logits else expit(LOGITS))[:, :columns]
    shared = {"gamma": gamma, "from_logits": from_logits, "reduction": None}
    ours = ClassBalancedFocal(COUNTS[:columns], beta=0, multilabel=True, **shared)(labels, given)
    np.testing.assert_allclose(ours, keras.losses.BinaryFocalCrossentropy(**shared)(labels, given), rtol=1e-4)


def test_class_weights_are_keras_alpha_and_perfect_predictions_cost_nothing():
    alpha = (1 - 0.9999) / (1 - 0.9999 ** np.array(COUNTS))
    theirs = keras.losses.CategoricalFocalCrossentropy(alpha / alpha.mean(), from_logits=True)(ONE_HOT, LOGITS)
    unordered = Counter({position: COUNTS[position] for position in (2, 0, 3, 1)})
    assert float(ClassBalancedFocal(unordered, from_logits=True)(LABELS, LOGITS)) == pytest.approx(float(theirs), 1e-4)
    assert float(ClassBalancedFocal(COUNTS)(np.arange(4), np.eye(4))) < 1e-6


@pytest.mark.parametrize(
    ("labels", "predictions", "words"),
    [
        (LABELS + 1, ONE_HOT, "one label, 0 to 3"),
        (FINDINGS, ONE_HOT, "multilabel=True"),
        (LABELS, LOGITS, "from_logits=True"),
    ],
)
def test_wrong_values_are_named_or_give_no_number(labels, predictions, words):
    loss = ClassBalancedFocal(COUNTS)
    with pytest.raises(ValueError, match=words):
        loss(labels, predictions)
    assert np.isnan(tf.function(lambda *given: loss(*given))(labels, predictions))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ClassBalancedFocal(4), "list of each class"),
        (lambda: ClassBalancedFocal({"CNV": 5, "DME": 9}), "in the order"),
        (lambda: ClassBalancedFocal(COUNTS, beta=1), "beta < 1"),
        (lambda: ClassBalancedFocal([5, 9])(LABELS, ONE_HOT), "gives 4 outputs"),
        (lambda: ClassBalancedFocal(COUNTS, multilabel=True)(LABELS, ONE_HOT), "rows of 4"),
        (lambda: CBAM()(keras.Input((32,))), "ndim=4"),
        (lambda: CBAM(keras.Input((8, 8, 4))), "`reduction`"),
        (lambda: SRNBlock(8, 0), "`depth`"),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()
