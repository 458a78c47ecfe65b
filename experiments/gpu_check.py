"""A short check of a GPU, on phantoms: python -m octkeras.experiments.gpu_check

Trains `finetune`'s recipe and the five papers' for a few steps, and compares each model's answers with the CPU's.
"""

import argparse
import sys
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import keras
import numpy as np

from octkeras.data.phantoms.data_sets import write_phantoms
from octkeras.data.pixel_cache import PixelCache
from octkeras.data.prepare import Input
from octkeras.engine.fit.final_model import trainer_for
from octkeras.engine.plan.new_run import plan
from octkeras.evaluation.calibration import calibrated
from octkeras.models.devices import device, mixed_precision
from octkeras.models.network import head_logits
from octkeras.models.onnx.graph import to_onnx
from octkeras.models.onnx.runner import onnx_runner
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft
from octkeras.support.errors import UserError

RECIPES = ("fine-tuner", "bayesian-transfer", "cdresnet", "frozen-ensemble", "m2lc-net", "ms-srn")
EPOCHS = 3
COMPARED = 8  # scans
FEATURE_TOLERANCE = 0.05  # of a scan's features, as a share of their length
PROBABILITY_TOLERANCE = 0.05


class Pace(keras.callbacks.Callback):
    """Images a second of a fit, with all that it does between epochs. The first epoch compiles, and is left out."""

    def on_train_begin(self, logs=None):
        self.starts = []

    def on_epoch_begin(self, epoch, logs=None):
        self.starts.append(perf_counter())

    def on_train_end(self, logs=None):
        self.starts.append(perf_counter())

    def images_a_second(self, batch_size):
        later = self.starts[1:]
        return (len(later) - 1) * self.params["steps"] * batch_size / (later[-1] - later[0])


def timed_fit(job):
    """From a job to its fit, and the pace of its last stage."""
    pace, fit = Pace(), keras.Model.fit

    def timed(model, *data, callbacks, **options):
        return fit(model, *data, callbacks=[*callbacks, pace], **options)

    with patch.object(keras.Model, "fit", timed):
        return trainer_for(job).fit(job.recipe), pace


def pixels_of(job, cases):
    """The prepared pixels of the cases: a batch for each input of the job's model."""
    recipe, inputs = job.recipe, job.inputs
    specs = [Input(modality, shape, recipe.prepare) for modality, shape in recipe.inputs]
    caches = [PixelCache(spec, recipe.augment, inputs.audit.digests, inputs.cache) for spec in specs]
    return [np.stack([cache.view(case) for case in cases]) for cache in caches]


def gaps(job, fit):
    """How far the device's features and uncalibrated probabilities are from those of ONNX Runtime on the CPU."""
    network, cases = replace(fit.network, temperature=1.0), job.split.validation[:COMPARED]
    with mixed_precision(*network.branches):
        features = np.concatenate(list(fit.features(cases)))
    probabilities = calibrated(network.task, head_logits(network.head, [features]))
    on_cpu = onnx_runner(to_onnx(network.model(with_features=True)).SerializeToString())
    outputs = list(on_cpu(list, zip(*pixels_of(job, cases), strict=True)))
    cpu_probabilities, cpu_features = (np.stack([output[n] for output in outputs]) for n in range(2))
    shares = np.linalg.norm(features - cpu_features, axis=1) / np.linalg.norm(cpu_features, axis=1)
    return shares.max(), np.abs(probabilities - cpu_probabilities).max()


def plain_pace(job, network, batch_size):
    """The pace of Keras's own `fit` of the network, which it changes, on prepared pixels in memory."""
    cases, pace = job.split.train, Pace()
    rows = np.resize(np.arange(len(cases)), -(-len(cases) // batch_size) * batch_size)  # full batches, as ours are
    [pixels], targets = pixels_of(job, cases), job.dataset.targets(cases)
    with mixed_precision(*network.branches):
        with device().scope():
            model, optimizer = network.model(), keras.optimizers.Adam(1e-5)
            model.compile(
                keras.optimizers.LossScaleOptimizer(optimizer) if device().gpu else optimizer,
                "categorical_crossentropy",
            )
        model.fit(pixels[rows], targets[rows], batch_size, EPOCHS, verbose=0, callbacks=[pace])
    return pace


def check(name, folder, arguments):
    """Train one recipe, print its line, and return whether its answers are the CPU's."""
    recipe = load_recipe(name)
    kind = "paired" if len({branch.modality for branch in recipe.branches}) > 1 else "classes"
    data = write_phantoms(folder / name, kind, arguments.patients, scans=2)
    given = {key: value for key in ("backbone", "size", "weights") if (value := getattr(arguments, key))}
    settings = {f"branches.{n}.{key}": value for n in range(len(recipe.branches)) for key, value in given.items()}
    if name == "fine-tuner":
        settings["stages.last.trainable"] = "all"  # as `finetune` does on a GPU
    draft = Draft(recipe, settings=settings, epochs=EPOCHS)
    job = plan("train", data, draft, {"cache_dir": folder / "cache"})
    fit, pace = timed_fit(job)
    features, probabilities = gaps(job, fit)
    agrees = fit.status == "ok" and features <= FEATURE_TOLERANCE and probabilities <= PROBABILITY_TOLERANCE
    replicas = device().replicas
    size = -(-min(job.recipe.stages[-1].batch_size, len(job.split.train)) // replicas) * replicas
    line = f"{name}: {'ok' if agrees else 'FAILED'}; training {fit.status}; "
    line += f"off the CPU by {features:.1e} in features and {probabilities:.1e} in a probability; "
    line += f"{pace.images_a_second(size):,.0f} images a second"
    if name == "fine-tuner":
        line += f", plain Keras {plain_pace(job, fit.network, size).images_a_second(size):,.0f}"
    print(line, flush=True)
    return agrees


def main(words=None):
    """From the command line's words to the exit status: 1 if any recipe failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES)
    parser.add_argument("--patients", type=int, default=128, help="with two phantoms each")
    parser.add_argument("--backbone", help="in place of each recipe's own")
    parser.add_argument("--size", type=int, help="in pixels, in place of each recipe's own")
    parser.add_argument("--weights", choices=["none"], help="start from random weights, and download nothing")
    arguments, failed = parser.parse_args(words), []
    print(f"Device: {device().name}" + ("" if device().gpu else ". No GPU was found, so none is checked."), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in dict.fromkeys(arguments.recipes):
            try:
                if not check(name, Path(folder), arguments):
                    failed.append(name)
            except Exception:  # the other recipes still tell something
                traceback.print_exc()
                failed.append(name)
    print(f"Failed: {', '.join(failed)}." if failed else "All passed.")
    return int(bool(failed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as error:
        sys.exit(str(error))
