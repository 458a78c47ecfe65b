"""What a competent user writes without octkeras. speed.py runs each part as a process of its own.

baseline.py keras WEIGHTS DATA FROZEN BATCH, onnxruntime GRAPH DATA, timm SIZE DATA     one pass over the images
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
from functools import partial
from pathlib import Path

import numpy as np

SIDE = 224
LAST_FROZEN = "conv5_block26_concat"  # in fine-tuning
LOSS = "sparse_categorical_crossentropy"
PASS_BATCH = 4  # on a CPU, faster than 32
SEARCHED = ("optimizer", "learning_rate", "activation", "units", "batch_size")


def images_in(data):
    return sorted(str(path) for path in Path(data).glob("*/*.jpeg"))


def keras_images(paths):
    """A tf.data pipeline; or an array under JAX, where there may be no TensorFlow."""
    import keras

    normalize = keras.applications.densenet.preprocess_input
    if keras.backend.backend() == "jax":
        load = partial(keras.utils.load_img, target_size=(SIDE, SIDE), interpolation="bilinear")
        return normalize(np.array(list(ThreadPoolExecutor().map(load, paths)), np.float32))
    import tensorflow as tf

    def decode(path):
        pixels = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return normalize(tf.image.resize(pixels, (SIDE, SIDE), antialias=True))

    return tf.data.Dataset.from_tensor_slices(paths).map(decode, tf.data.AUTOTUNE)


def predict(model, inputs, batch=32):
    if isinstance(inputs, np.ndarray):
        return model.predict(inputs, batch, verbose=0)
    return model.predict(inputs.batch(batch).prefetch(2), verbose=0)


def fit(model, inputs, labels, batch, **options):
    """`inputs` and `labels` are by split. Returns the least validation loss."""
    train, validation = ((inputs[name], labels[name]) for name in ("train", "validation"))
    if isinstance(train[0], np.ndarray):
        history = model.fit(*train, batch, validation_data=validation, verbose=0, **options)
    else:
        from tensorflow.data import Dataset

        train, validation = (Dataset.zip(x, Dataset.from_tensor_slices(y)) for x, y in (train, validation))
        batches = train.shuffle(len(train)).batch(batch).prefetch(2)
        history = model.fit(batches, validation_data=validation.batch(32).prefetch(2), verbose=0, **options)
    return min(history.history["val_loss"])


def densenet(weights):
    import keras

    return keras.applications.DenseNet201(
        include_top=False, weights=weights, input_shape=(SIDE, SIDE, 3), pooling="avg"
    )


def keras_pass(weights, data, out, batch):
    np.save(out, predict(densenet(weights), keras_images(images_in(data)), int(batch)))


def front_pass(weights, data, out):
    import keras

    whole = densenet(weights)
    front = keras.Model(whole.input, whole.get_layer(LAST_FROZEN).output)
    np.save(out, predict(front, keras_images(images_in(data)), PASS_BATCH))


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

    info = json.loads(Path(run, "run.json").read_text())
    if "mixed precision" in info["device"]:
        keras.mixed_precision.set_global_policy("mixed_float16")
    # The stage that was searched around, which an ensemble's recipe no longer has.
    stage = {path.removeprefix("stages.1."): value for path, value in info["request"].items()}
    searched = {path: choices for path, choices in info["search"]["settings"].items() if path.endswith(SEARCHED)}
    stored = dict(zip(images_in(data), np.load(frozen), strict=True)) if frozen else None
    with Path(run, "split.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    inputs, labels = {}, {}
    for name in ("train", "validation", "test"):
        own = [row for row in rows if row["split"] == name]
        labels[name] = np.array([info["classes"].index(row["label"]) for row in own])
        paths = [str(Path(data, row["image"])) for row in own]
        inputs[name] = np.array([stored[path] for path in paths]) if stored else keras_images(paths).cache()
    fine_tuned, seconds, results = stage["trainable"] == "top", [], []
    new_backbone = partial(backbone, weights, fine_tuned, bool(stored))
    stopping = partial(keras.callbacks.EarlyStopping, min_delta=stage["min_gain"], restore_best_weights=True)
    if fine_tuned:
        untrained = new_backbone()
        pooled = {name: predict(untrained, inputs[name]) for name in ("train", "validation")}

    class Clock(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.started = time.monotonic()

        def on_epoch_end(self, epoch, logs=None):
            seconds.append(time.monotonic() - self.started)

    class Tuner(keras_tuner.BayesianOptimization):
        def run_trial(self, trial):  # the stock one needs TensorBoard
            values = trial.hyperparameters.values
            if not results:  # like ours, it starts from the recipe's values
                values.update({path: choices[0] for path, choices in searched.items()})
            chosen = {path.split(".")[-1]: value for path, value in values.items()}
            hidden = keras.layers.Dense(chosen["units"], chosen["activation"])
            head = keras.Sequential(
                [
                    hidden,
                    keras.layers.Dropout(0.3),
                    keras.layers.Dense(len(info["classes"]), "softmax", dtype="float32"),
                ]
            )
            if fine_tuned:  # the rates that suit the top would hardly move a new head. These epochs are not counted.
                head.compile("adam", LOSS)
                fit(head, pooled, labels, 32, epochs=50, callbacks=[stopping(patience=5)])
            base = new_backbone()
            model = keras.Model(base.inputs[0], head(base.outputs[0]))
            config = {"learning_rate": chosen["learning_rate"]}
            config |= {"momentum": stage["momentum"]} if chosen["optimizer"] == "sgd" else {}
            model.compile(keras.optimizers.get({"class_name": chosen["optimizer"], "config": config}), LOSS)
            callbacks = [stopping(patience=stage["patience"]), Clock()]
            loss = fit(model, inputs, labels, chosen["batch_size"], epochs=stage["epochs"], callbacks=callbacks)
            results.append((loss, model))
            return loss

    space = keras_tuner.HyperParameters()
    for path, choices in searched.items():
        space.Choice(path, choices)
    keras.utils.set_random_seed(1)
    Tuner(hyperparameters=space, max_trials=int(trials), seed=1, directory=f"{out}.trials").search()
    probabilities = predict(min(results, key=lambda result: result[0])[1], inputs["test"]).tolist()
    tested = [row["image"] for row in rows if row["split"] == "test"]
    Path(out).write_text(
        json.dumps({"epochs": seconds, "probabilities": dict(zip(tested, probabilities, strict=True))})
    )


if __name__ == "__main__":
    passes = {"keras": keras_pass, "front": front_pass, "timm": timm_pass, "onnxruntime": onnxruntime_pass}
    {**passes, "search": search}[sys.argv[1]](*sys.argv[2:])
