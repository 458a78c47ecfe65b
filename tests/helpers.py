"""What the tests of whole runs share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

PROJECT = Path(__file__).parents[1]
SMALL_RESNET = {"branches.0.backbone": "resnet18", "branches.0.size": [64, 160]}


def command(*arguments, env=None, **options):
    """Run the command line in a new process."""
    words = [sys.executable, "-m", "octkeras", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, encoding="utf-8", env={**os.environ, **(env or {})}, **options)


def python(script, *arguments, env=None):
    """Run a script in a new process, and return what it printed."""
    words = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, encoding="utf-8", env={**os.environ, **(env or {})})
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def probabilities(rows):
    """By image, so that the order of the rows does not matter."""
    ordered = sorted(rows, key=lambda row: row["image"])
    return np.array([[float(value) for name, value in row.items() if name.startswith("p_")] for row in ordered])


def without_times(trials):
    return [{name: value for name, value in trial.items() if name != "seconds"} for trial in trials]


def save_tiny_backbone(path, size=(32, 64)):
    """Four convolutions: for tests of the machinery, where what is learned does not matter."""
    import keras

    keras.utils.set_random_seed(0)
    x = pixels = keras.Input((*size, 1))
    x = keras.layers.Rescaling(1 / 64, -1)(x)
    for filters in (8, 16, 16, 24):
        x = keras.layers.Conv2D(filters, 3, 1 if filters == 24 else 2, "same", kernel_initializer="he_normal")(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization()(x))
    keras.Model(pixels, x).save(path)
    return path
