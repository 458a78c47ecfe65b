"""What a competent user writes without octkeras. speed.py runs each part as a process of its own.

baseline.py keras WEIGHTS DATA FROZEN, onnxruntime GRAPH DATA, timm SIZE DATA     one pass over the images
baseline.py front WEIGHTS DATA FROZEN                         a pass as far as the top that is fine-tuned
baseline.py search WEIGHTS DATA RUN TRIALS OUT [FROZEN]       a search with RUN's split, space and epochs

With FROZEN, the output of the frozen layers is read, not computed. That is the same search with the same
result, and shows how many epochs it takes and how accurate it is without the hours.
"""

import csv
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

SIDE = 224
LAST_FROZEN = "conv5_block26_concat"  # in fine-tuning
PASS_BATCH = 4  # on a CPU, faster than 32


def images_in(data):
    return sorted(str(path) for path in Path(data).glob("*/*.jpeg"))


def keras_images(paths):
    import keras
    import tensorflow as tf

    def load(path):
        pixels = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), channels=3), (SIDE, SIDE), antialias=True)
        return keras.applications.densenet.preprocess_input(pixels)

    return tf.data.Dataset.from_tensor_slices(paths).map(load, tf.data.AUTOTUNE)


def densenet(weights):
    import keras

    return keras.applications.DenseNet201(
        include_top=False, weights=weights, input_shape=(SIDE, SIDE, 3), pooling="avg"
    )


def keras_pass(weights, data, out):
    np.save(out, densenet(weights).predict(keras_images(images_in(data)).batch(32).prefetch(2), verbose=0))


def front_pass(weights, data, out):
    import keras

    whole = densenet(weights)
    front = keras.Model(whole.input, whole.get_layer(LAST_FROZEN).output)
    np.save(out, front.predict(keras_images(images_in(data)).batch(PASS_BATCH), verbose=0))


def decoded_batches(data, size):
    """Channels first, decoded in a thread while the network runs."""
    from PIL import Image

    def load(paths):
        grey = np.stack([np.asarray(Image.open(path).convert("L").resize(size[::-1]), np.float32) for path in paths])
        return np.repeat((grey[:, None] - 115) / 58, 3, axis=1)

    paths = images_in(data)
    return ThreadPoolExecutor(1).map(load, [paths[n : n + PASS_BATCH] for n in range(0, len(paths), PASS_BATCH)])


def timm_model():
    import timm

    return timm.create_model("densenet201.tv_in1k", pretrained=True, num_classes=0).eval()


def timm_pass(size, data):
    import torch

    model = timm_model().to(memory_format=torch.channels_last)
    with torch.inference_mode():
        for batch in decoded_batches(data, json.loads(size)):
            model(torch.from_numpy(batch).contiguous(memory_format=torch.channels_last))


def onnxruntime_pass(graph, data):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    (feed,) = session.get_inputs()
    for batch in decoded_batches(data, feed.shape[1:3]):
        session.run(None, {feed.name: (batch[:, 0, :, :, None] * 58 + 115).astype(np.uint8)})


def backbone(weights, fine_tuned, frozen_is_stored):
    import keras

    if frozen_is_stored and not fine_tuned:
        return keras.Sequential([keras.Input((1920,)), keras.layers.Identity()])
    base, top = densenet(weights), False
    for layer in base.layers:
        layer.trainable = top and not isinstance(layer, keras.layers.BatchNormalization)
        top = top or (fine_tuned and layer.name == LAST_FROZEN)
    return keras.Model(base.get_layer(LAST_FROZEN).output, base.output) if frozen_is_stored else base


def search(weights, data, run, trials, out, frozen=None):
    import keras
    import keras_tuner
    import tensorflow as tf
    import yaml

    info = json.loads(Path(run, "run.json").read_text())
    stage = yaml.safe_load(Path(run, "recipe.yaml").read_text())["stages"][-1]
    stored = dict(zip(images_in(data), np.load(frozen), strict=True)) if frozen else None
    with Path(run, "split.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    parts = {}
    for name in ("train", "validation", "test"):
        own = [row for row in rows if row["split"] == name]
        labels = tf.data.Dataset.from_tensor_slices([info["classes"].index(row["label"]) for row in own])
        paths = [str(Path(data, row["image"])) for row in own]
        inputs = (
            tf.data.Dataset.from_tensor_slices(np.array([stored[p] for p in paths])) if stored else keras_images(paths)
        )
        parts[name] = tf.data.Dataset.zip(inputs, labels).cache()
    seconds, results = [], []
    stopping = {"patience": stage["patience"], "min_delta": stage["min_gain"], "restore_best_weights": True}

    class Clock(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.started = time.monotonic()

        def on_epoch_end(self, epoch, logs=None):
            seconds.append(time.monotonic() - self.started)

    class Tuner(keras_tuner.BayesianOptimization):
        def run_trial(self, trial):  # the stock one needs TensorBoard
            chosen = {path.split(".")[-1]: value for path, value in trial.hyperparameters.values.items()}
            if not results:  # like ours, it starts from the recipe's values
                chosen = {path.split(".")[-1]: values[0] for path, values in info["search"]["settings"].items()}
            base = backbone(weights, stage["trainable"] == "top", bool(stored))
            hidden = keras.layers.Dropout(0.3)(
                keras.layers.Dense(chosen["units"], chosen["activation"])(base.outputs[0])
            )
            model = keras.Model(base.inputs[0], keras.layers.Dense(len(info["classes"]), "softmax")(hidden))
            optimizer = keras.optimizers.get(chosen["optimizer"])
            optimizer.learning_rate = chosen["learning_rate"]
            model.compile(optimizer, "sparse_categorical_crossentropy")
            history = model.fit(
                parts["train"].shuffle(len(rows)).batch(chosen["batch_size"]).prefetch(2),
                validation_data=parts["validation"].batch(32).prefetch(2),
                epochs=stage["epochs"],
                callbacks=[keras.callbacks.EarlyStopping(**stopping), Clock()],
                verbose=0,
            )
            results.append((min(history.history["val_loss"]), model))
            return results[-1][0]

    space = keras_tuner.HyperParameters()
    for path, values in info["search"]["settings"].items():
        space.Choice(path, values)
    keras.utils.set_random_seed(1)
    Tuner(hyperparameters=space, max_trials=int(trials), seed=1, directory=f"{out}.trials").search()
    best = min(results, key=lambda result: result[0])[1]
    probabilities = best.predict(parts["test"].batch(32), verbose=0).tolist()
    tested = [row["image"] for row in rows if row["split"] == "test"]
    Path(out).write_text(
        json.dumps({"epochs": seconds, "probabilities": dict(zip(tested, probabilities, strict=True))})
    )


if __name__ == "__main__":
    passes = {"keras": keras_pass, "front": front_pass, "timm": timm_pass, "onnxruntime": onnxruntime_pass}
    {**passes, "search": search}[sys.argv[1]](*sys.argv[2:])
