"""An octkeras command with a stand-in for the card: stand_in.py LOG COMMAND ...

The real backbone is built, checkpointed and stored, and Keras's own loop feeds it, but its compiled calls only wait.
Eager calls, such as those of the report's heat maps, still compute on the CPU. LOG gets a line for each part.
"""

import json
import resource
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from time import perf_counter, sleep

STARTED = perf_counter()

import cv2  # noqa: E402
import keras  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

from octkeras.models import devices  # noqa: E402

FORWARD, TRAINING = 0.002, 0.006  # seconds an image
GRID = 24, 8
TIMED = {
    "engine.plan.new_run.read_and_audit": "reading and audit",
    "training.activations._run_pass": "pass",
    "engine.fit.search_and_fit.run_search": "search",
    "engine.fit.search_and_fit.final_fit": "fit",
    "engine.fit.results.score_and_store": "scores and report",
}
card = Counter()  # seconds waited, and images


def wait(images, seconds, since):
    card.update(waited=images * seconds, images=images)
    sleep(max(since + images * seconds - perf_counter(), 0))


@cache
def pairs_of_cells():
    return np.random.default_rng(0).integers(GRID[0] * GRID[1], size=(2, 2**14))


def predict_on_batch(model, pixels):
    """Outputs of the model's shapes. They are contrasts within the scan, so that a probe has something to learn."""
    since, outputs = perf_counter(), []
    cells = np.stack(
        [cv2.resize(scan[::4, ::4], GRID, interpolation=cv2.INTER_AREA).ravel() for scan in pixels], axis=1
    )
    for output in model.outputs:
        first, second = pairs_of_cells()[:, : output.shape[-1]]
        contrasts = cv2.absdiff(cells[first], cells[second]).T.astype(np.float32, order="C") / 64
        ones = [1] * (len(output.shape) - 2)
        outputs.append(np.broadcast_to(contrasts.reshape(len(pixels), *ones, -1), (len(pixels), *output.shape[1:])))
    wait(len(pixels), FORWARD, since)
    return outputs


def train_step(model, batch):
    """Moves one weight, so that the trained backbone's features are not found in the cache."""

    def step(pixels):
        wait(len(pixels), TRAINING, perf_counter())
        return np.float32(1)

    loss = tf.numpy_function(step, [batch[0]], tf.float32)
    model.trainable_variables[0].assign_add(tf.fill(model.trainable_variables[0].shape, 1e-7 * loss))
    return {"loss": tf.ensure_shape(loss, ())}


class Parts(keras.callbacks.Callback):
    """Logs the time since the last line, under the name of the innermost part that was running."""

    def __init__(self, log):
        super().__init__()
        self.log, self.running, self.since = log.open("w", buffering=1), ["other"], STARTED

    def write(self):
        now, peak = perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        row = {"part": self.running[-1], "seconds": now - self.since, "memory": peak, "waited": 0, "images": 0}
        print(json.dumps(row | card), file=self.log)
        self.since = now
        card.clear()

    @contextmanager
    def part(self, name):
        self.write()
        self.running.append(name)
        try:
            yield
        finally:
            self.write()
            self.running.pop()

    def on_epoch_begin(self, epoch, logs=None):
        self.write()
        self.running[-1] = f"epoch {epoch + 1}"


def main():
    parts, fit = Parts(Path(sys.argv.pop(1))), keras.Model.fit
    devices.device = lambda: devices.Device("a stand-in for a GPU", gpu=True)

    def timed_fit(model, *data, callbacks, **options):
        with parts.part("fit"):
            return fit(model, *data, callbacks=[*callbacks, parts], **options)

    keras.Model.fit, keras.Model.train_step, keras.Model.predict_on_batch = timed_fit, train_step, predict_on_batch
    for place, name in TIMED.items():
        module, _, function = f"octkeras.{place}".rpartition(".")
        setattr(import_module(module), function, parts.part(name)(getattr(import_module(module), function)))
    with parts.part("other"):
        import_module("octkeras.cli.main").main()


if __name__ == "__main__":
    main()
