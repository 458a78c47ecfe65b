import keras
import numpy as np
import pytest

from octkeras.models.losses import TaskLoss
from octkeras.recipe import Member
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings
from octkeras.training.solvers.perceptron import Perceptron


@pytest.mark.parametrize(
    ("optimizer", "rate", "activation", "kind"),
    [
        ("adam", 0.01, "relu", Classes),
        ("rmsprop", 0.01, "elu", Findings),
        ("sgd", 0.2, "tanh", Findings),
        ("adadelta", 5, "leaky_relu", Classes),
    ],
)
def test_it_trains_as_keras_does(optimizer, rate, activation, kind):
    random, task = np.random.default_rng(0), kind(tuple("abc"))
    x, weights = random.normal(size=(24, 6)).astype(np.float32), random.uniform(0.5, 2, 24).astype(np.float32)
    targets = np.eye(3, dtype=np.float32)[x[:, :3].argmax(axis=1)]
    settings = {"optimizer": optimizer, "learning_rate": rate, "activation": activation, "momentum": 0.9, "l2": 0.01}
    ours = Perceptron(Member(layers=2, units=5, epochs=10, batch_size=24, **settings), 6, task, [0])

    layers = [keras.layers.Dense(5, activation, kernel_regularizer=keras.regularizers.L2(0.01)) for _ in range(2)]
    last = keras.layers.Dense(3, kernel_regularizer=keras.regularizers.L2(0.01))
    model = keras.Sequential([keras.Input((6,)), *layers, last])
    model.set_weights([array for layer in ours.layers for array in layer])
    config = {"learning_rate": float(rate), **({"momentum": 0.9} if optimizer == "sgd" else {})}
    rule = keras.optimizers.get({"class_name": optimizer, "config": config})
    model.compile(rule, TaskLoss(task, targets.sum(axis=0)), run_eagerly=True)
    for _ in range(10):
        model.train_on_batch(x, targets, sample_weight=weights)

    logits = ours.fit(x, targets, weights).logits(x)
    assert logits == pytest.approx(np.asarray(model(x)), abs=1e-3) and logits.std() > 0.05
