import re
from threading import Semaphore

import keras
import numpy as np
import pytest
from helpers import python

from octkeras.models.batched import batched_runner
from octkeras.models.forward import eager_outputs

LONE_SCANS = """
import sys
from pathlib import Path
import octkeras
from octkeras.engine.plan.new_run import plan
from octkeras.inference import exported
from octkeras.inference.heatmaps import Explainer
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft
from octkeras.training.trainer import Trainer

run, scans, tiny, out = map(Path, sys.argv[1:])
settings = {"stages.last": {"epochs": 1, "trainable": "all"}}
job = plan("finetune", scans, Draft(load_recipe("fine-tuner"), str(tiny), settings=settings), {})
fit = Trainer(job.inputs, job.split.train, job.split.test[:9]).fit(job.recipe)
Explainer(fit.network).maps(job.split.test[:1], [0])
octkeras.export(run, out=out, format="savedmodel")
assert exported.main(out, [str(next(scans.glob("*/*.png")))]) == 0
"""


def test_tensorflow_never_convolves_a_batch_of_one(tuned, scans, tiny, tmp_path):
    env = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_VERBOSE": "1"}
    log = python(LONE_SCANS, tuned.path, scans, tiny, tmp_path, env=env)
    batches = set(map(int, re.findall(r",convolution,.*,mb(\d+)_", log)))
    if "onednn_verbose" not in log:
        pytest.skip("this TensorFlow has no oneDNN")
    assert min(batches) == 2


@pytest.mark.parametrize("count", [1, 2, 5])
def test_padding_changes_no_output(count):
    pixels = np.random.default_rng(0).random((count, 3), np.float32)
    x = keras.Input((3,))
    model = keras.Model(x, [x * 2, x + 1])
    expected = np.array([pixels * 2, pixels + 1])
    assert np.array_equal(eager_outputs(model, [pixels]), expected)
    rows = batched_runner(lambda batches: eager_outputs(model, batches), 4)(lambda row: [row], pixels)
    assert np.array_equal(list(rows), expected.swapaxes(0, 1))


def test_the_next_batch_loads_while_one_runs():
    loaded = Semaphore(0)

    def forward(batches):
        assert all(loaded.acquire(timeout=20) for _ in range(2 * 64))
        return batches

    next(batched_runner(forward, 64)(lambda n: loaded.release() or [np.float32(n)], range(1000)))
