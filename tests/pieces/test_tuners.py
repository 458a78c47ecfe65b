"""`octkeras.HyperModel` and `octkeras.Oracle` in keras-tuner's own tuners."""

import keras
import keras_tuner
import numpy as np
import pytest
import tensorflow as tf
from keras_tuner.errors import FatalValueError

import octkeras


class Function(keras_tuner.Tuner):
    """Its best score is 0."""

    def run_trial(self, trial):
        hp = trial.hyperparameters
        loss = (np.log10(hp.Float("rate", 1e-6, 1, sampling="log")) + 2) ** 2 + (hp.Choice("kind", list("abc")) != "b")
        if hp.Boolean("deep"):
            with hp.conditional_scope("deep", [True]):
                loss += hp.Int("units", 1, 500) / 500
        return {"gain": -loss}


def search(folder, trials, kind=Function, objective=("gain", "max")):
    tuner = kind(octkeras.Oracle(keras_tuner.Objective(*objective), trials), directory=folder)
    tuner.oracle.verbose = 0
    tuner.search()
    return tuner.oracle, [tuner.oracle.trials[name].hyperparameters.values for name in tuner.oracle.start_order]


def test_our_oracle_maximizes_over_any_hyperparameters_and_continues_from_the_tuners_files(tmp_path):
    oracle, whole = search(tmp_path / "whole", 16)
    assert oracle.get_best_trials()[0].score > -0.05 and len(set(map(str, whole))) == 16
    assert all(("units" in values) == values["deep"] for values in whole)
    search(tmp_path / "parts", 10)
    assert search(tmp_path / "parts", 12)[1] == whole[:12]


def test_our_oracle_outlives_a_failed_trial_and_stops_when_all_is_tried(tmp_path):
    class Failing(keras_tuner.Tuner):
        def run_trial(self, trial):
            units = trial.hyperparameters.Int("units", 1, 8)
            return np.nan if units == 8 else units

    _, tried = search(tmp_path, 20, Failing, ("loss", "min"))
    assert sorted(values["units"] for values in tried) == list(range(1, 9))


def test_a_stock_tuner_searches_the_hypermodel_and_its_batch_size_takes_effect(tiny, tmp_path):
    class Counting(octkeras.HyperModel):
        def fit(self, hp, model, *args, **kwargs):
            history = super().fit(hp, model, *args, **kwargs)
            fitted.append((hp.values, model.optimizer, model.get_layer("head").get_layer("hidden_0").units))
            return history

    fitted, hp = [], keras_tuner.HyperParameters()
    hp.Fixed("batch_size", 7)
    pixels, labels = np.zeros((20, 32, 64, 1), np.uint8), np.arange(20) % 3
    batches = tf.data.Dataset.from_tensor_slices((pixels, labels)).batch(16)
    tuner = keras_tuner.RandomSearch(Counting(tiny, 3), "accuracy", 1, 1, hp, directory=tmp_path)
    tuner.search(batches, verbose=0)
    [(values, optimizer, units)] = fitted
    assert set(values) == {"optimizer", "learning_rate", "activation", "units", "batch_size"}
    assert (type(optimizer).__name__.lower(), units) == (values["optimizer"], values["units"])
    assert float(optimizer.learning_rate) == pytest.approx(values["learning_rate"]) and int(optimizer.iterations) == 3
    for x, options in [(batches, {"batch_size": 8}), (keras.utils.PyDataset(), {})]:
        with pytest.raises(FatalValueError, match="batch size"):
            tuner.hypermodel.fit(hp, None, x, **options)
