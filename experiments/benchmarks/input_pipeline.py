"""Images a second that training's input pipeline feeds to a model that costs nothing, beside one thread's.

KERAS_BACKEND chooses the backend. With --step-ms, each step also waits that long, as the host does for a GPU.
"""

import argparse
import time

import keras
import numpy as np

import octkeras
from octkeras.data.pixel_cache import PLAIN, PixelCache
from octkeras.data.prepare import Input
from octkeras.recipe import load_recipe
from octkeras.support.cache import made_cache_folder
from octkeras.training.pipeline import THREADS, Batches, stream


class OneThread(keras.utils.PyDataset):
    """Each batch is loaded when it is asked for."""

    def __init__(self, batches, epochs):
        super().__init__()
        self.batches, self.epochs = batches, epochs

    def __len__(self):
        return self.batches.steps * self.epochs

    def __getitem__(self, number):
        return self.batches(number)


class Stopwatch(keras.callbacks.Callback):
    def __init__(self, wait):
        super().__init__()
        self.wait, self.epoch_ends = wait, []

    def on_train_batch_begin(self, batch, logs=None):
        time.sleep(self.wait)

    def on_epoch_end(self, epoch, logs=None):
        self.epoch_ends.append(time.perf_counter())


def seconds_an_epoch(model, data, steps, epochs, wait):
    """The first epoch compiles, and is left out."""
    stopwatch = Stopwatch(wait)
    model.fit(data, epochs=epochs, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=[stopwatch])
    return np.median(np.diff(stopwatch.epoch_ends))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--step-ms", type=float, nargs="+", default=[0, 16])
    options = parser.parse_args()
    audit, recipe = octkeras.audit(options.data), load_recipe("fine-tuner")
    cases, stage, spec = audit.dataset.cases, recipe.stages[-1], Input("oct", recipe.branches[0].shape, recipe.prepare)
    pixels = PixelCache(spec, stage.augment, audit.digests, made_cache_folder(None))
    pixels.batch(cases, [PLAIN] * len(cases))
    targets = audit.dataset.targets(cases)
    batches = Batches(pixels.batch, cases, targets, np.ones(len(cases)), stage.augment, stage.batch_size, 1, (0,))
    x = keras.Input(spec.shape, dtype="uint8")
    model = keras.Model(x, keras.layers.Dense(targets.shape[1])(keras.ops.cast(x[:, 0, 0], "float32")))
    model.compile("sgd", keras.losses.CategoricalCrossentropy(from_logits=True))
    images = batches.steps * stage.batch_size
    for wait in options.step_ms:
        length = batches.steps, options.epochs, wait / 1000
        plain = seconds_an_epoch(model, OneThread(batches, options.epochs), *length)
        with stream(batches, 0, options.epochs) as data:
            ours = seconds_an_epoch(model, data, *length)
        print(
            f"{keras.backend.backend()}, {wait:g} ms a step: {images / ours:,.0f} images/s with {THREADS} threads, "
            f"{images / plain:,.0f} with one; ratio {plain / ours:.2f}"
        )


if __name__ == "__main__":
    main()
