"""Several GPUs, JAX, Ray and Kaggle, as far as one machine with no GPU can stand in for them."""

import ipaddress
import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partialmethod
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import keras
import nbformat
import psutil
import pytest
from helpers import PROJECT, probabilities, python
from nbclient import NotebookClient

import octkeras
from octkeras.engine.executors.ray_cluster import RayExecutor
from octkeras.engine.launch import execute, execute_all
from octkeras.engine.plan.new_run import plan
from octkeras.models import devices
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft

QUIET = "import octkeras.report.page as page; page.write_report = lambda *_: None\n"
MIRRORED = """
import sys, octkeras, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from octkeras.models import devices
fake = devices.Device("two virtual GPUs", True, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
devices.device = lambda: fake
data, backbone, out, size = sys.argv[1:]
settings = {"stages.last": {"batch_size": int(size), "optimizer": "sgd", "learning_rate": 1e-3, "refit": False}}
settings["stages.last"] |= {"augment": None}
import keras
replicas, fit = set(), keras.Model.fit
keras.Model.fit = lambda m, *a, **k: replicas.add(m.distribute_strategy.num_replicas_in_sync) or fit(m, *a, **k)
octkeras.finetune(data, backbone=backbone, epochs=2, settings=settings, out=out)
streamed = {"augment.views": "fresh", "search": "held-out"}
octkeras.tune(data, backbone=backbone, trials=1, epochs=1, settings=streamed, out=out + "-head")
assert replicas == {2}

from octkeras.training import checkpoints, unfrozen
from octkeras.training.solvers import gradient_descent
unfrozen._MOST_EAGER = checkpoints._MOST_LOST = 0  # as with many scans
from functools import partialmethod
scaling = keras.optimizers.LossScaleOptimizer
scaling.__init__ = partialmethod(scaling.__init__, initial_scale=128.0)
searched = octkeras.tune(data, backbone=backbone, trials=2, settings={"split.validation": 0.35}, out=out + "-tune")
gradient_descent.say = lambda text: text.startswith("Epoch 2/2: 50% done") and sys.exit()
try:
    octkeras.finetune(from_run=searched, epochs=2, out=out + "-finetune")
except SystemExit:
    gradient_descent.say = print
    octkeras.finetune(from_run=searched, epochs=2, out=out + "-finetune")
else:
    raise AssertionError("it was never stopped")

import numpy as np
from octkeras.models.forward import keras_runner
from octkeras.recipe import Stage
from octkeras.training.solvers.optimizers import optimizer_for
with fake.scope():
    x = keras.Input((1,))
    sized = keras.Model(x, [x * 2, keras.layers.Lambda(lambda x: x * 0 + tf.cast(tf.shape(x)[0], tf.float32))(x)])
    line = keras.Model(x, keras.layers.Dense(1, kernel_initializer="ones", use_bias=False)(x))
    line.compile(optimizer_for(Stage(optimizer="sgd", learning_rate=0.25)), "mse")
outputs = np.array(list(keras_runner(sized)(lambda n: [np.float32([n])], range(70))))
assert outputs[..., 0].tolist() == [[2 * n, 32] for n in range(70)], "each device takes half of a batch"
for second, expected in ((1e30, 1), (1, 0.5)):
    line.fit(np.float32([[1], [second]]), np.zeros((2, 1)), batch_size=2, shuffle=False, verbose=0)
    assert line.get_weights()[0].item() == expected, "only a step that overflows, on either device, is skipped"
"""
IN_THE_KERNEL = """
from octkeras.cli.main import app, arguments
def python(module, *words):  # the two commands then share one start of TensorFlow
    app(arguments.expanded(list(map(str, words))), standalone_mode=False)
"""
ON_JAX = """
import sys
sys.modules["tensorflow"] = None
import octkeras
data, backbone, out = sys.argv[1:]
settings = {"stages.last": {"learning_rate": 1e-3, "patience": None}, "head.dropout": 0}
import keras
fit, errors = keras.Model.fit, [RuntimeError("RESOURCE_EXHAUSTED: out of memory")]
def fit_but_first(model, *arguments, **options):
    def step(*_):
        raise errors.pop()
    if errors:
        model.train_function = step
    return fit(model, *arguments, **options)
keras.Model.fit = fit_but_first
run = octkeras.tune(data, backbone=backbone, mode="finetune", trials=2, epochs=3, out=out, settings=settings)
assert [trial["status"] for trial in run.trials] == ["out-of-memory", "ok"]
octkeras.predict(out, data + "/CNV", heatmaps=out + "-maps")

options = {"backbone": backbone, "epochs": 3, "settings": {"split.validation": 0.35, "stages.last.average": 0.6}}
whole = octkeras.finetune(data, out=out + "-whole", **options)
from octkeras.training import checkpoints
from octkeras.training.solvers import gradient_descent
checkpoints._MOST_LOST = 0
gradient_descent.say = lambda text: text.startswith("Epoch 3/3: 50% done") and sys.exit()
try:
    octkeras.finetune(data, out=out + "-resumed", **options)
except SystemExit:
    assert octkeras.finetune(data, out=out + "-resumed", **options).history == whole.history
else:
    raise AssertionError("it was never stopped")
"""


def default_commands(scans, tiny, folder):
    with patch("octkeras.report.page.write_report"):
        tune = octkeras.tune(scans, backbone=tiny, trials=2, settings={"split.validation": 0.35}, out=folder / "tune")
        return tune, octkeras.finetune(from_run=tune, epochs=2, out=folder / "finetune")


@pytest.fixture(scope="module")
def on_cpu(scans, tiny, tmp_path_factory):
    return default_commands(scans, tiny, tmp_path_factory.mktemp("cpu"))


def assert_defaults_agree(tune, finetune, on_cpu):
    def figures(tune, finetune):
        losses = [row["loss"] for row in finetune.history if row["loss"]]
        assert len(losses) == 2 and finetune.recipe.stages[-1].trainable == "all"
        return list(map(float, [tune.trials[0]["score"], *losses]))

    assert figures(tune, finetune) == pytest.approx(figures(*on_cpu), rel=0.05)


def test_two_devices_in_mixed_precision_train_as_one_does_with_an_uneven_last_batch(
    scans, tiny, tuned, on_cpu, tmp_path, no_report
):
    size = sum(row["split"] == "train" for row in tuned.split) - 1  # leaves one case for two replicas
    python(QUIET + MIRRORED, scans, tiny, tmp_path / "two", size)
    settings = {
        "stages.last": {"batch_size": size + size % 2, "optimizer": "sgd", "learning_rate": 1e-3, "refit": False}
    }
    settings["stages.last"] |= {"augment": None}
    one = octkeras.finetune(scans, backbone=tiny, epochs=2, settings=settings, out=tmp_path / "one")
    two = octkeras.Run(tmp_path / "two")
    assert two.record.device == "two virtual GPUs"
    for column in ("loss", "score"):
        figures = [[float(row[column]) for row in run.history[2:]] for run in (one, two)]
        assert len(figures[0]) == 2 and figures[1] == pytest.approx(figures[0], rel=0.05)
    assert {layer.dtype_policy.name for layer in two.model()._flatten_layers()} == {"float32"}
    assert_defaults_agree(*(octkeras.Run(tmp_path / f"two-{command}") for command in ("tune", "finetune")), on_cpu)


def test_the_default_commands_in_mixed_precision_with_xla_as_on_one_card(scans, tiny, on_cpu, tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setitem(vars(devices.device()), "gpu", True)
    monkeypatch.setattr(keras.Model, "_resolve_auto_jit_compile", lambda model: compiled.append(model.name) or True)
    monkeypatch.setattr("octkeras.training.unfrozen._MOST_EAGER", 0)
    scaling = keras.optimizers.LossScaleOptimizer  # its first scale overflows, and would skip one of only four steps
    monkeypatch.setattr(scaling, "__init__", partialmethod(scaling.__init__, initial_scale=128.0))
    assert_defaults_agree(*default_commands(scans, tiny, tmp_path), on_cpu)
    assert len(compiled) >= 3  # the frozen pass, training and validation


def test_jax_without_tensorflow(scans, tiny, tmp_path):
    python(QUIET + ON_JAX, scans, tiny, tmp_path / "run", env={"KERAS_BACKEND": "jax"})
    run = octkeras.Run(tmp_path / "run")
    losses = [float(row["loss"]) for row in run.history if row["loss"]]
    assert "jax" in run.record.device and losses[-1] < losses[0] and len(list(tmp_path.glob("run-maps/*.png"))) == 16
    assert "scans of the run" in octkeras.export(run, out=tmp_path / "export").check  # TensorFlow agrees


def test_ray_keeps_to_loopback_loses_no_trial_and_needs_no_shared_disk(scans, tiny, tuned, tmp_path, no_report):
    from octkeras.search.space import default_space

    draft = Draft(load_recipe("extractor"), str(tiny), epochs=4)
    data = shutil.copytree(scans, tmp_path / "data")
    job = replace(plan("tune", data, draft, {}, default_space(draft)), trials=3)
    before = set(psutil.Process().children(recursive=True))
    with RayExecutor("local") as cluster, ThreadPoolExecutor(1) as thread:

        def started(*facts):
            """Ray's workers come and go, and process_iter leaves out those that have gone."""
            ours = {psutil.Process(), *psutil.Process().children(recursive=True)} - before
            return [each for each in psutil.process_iter(facts, ad_value=[]) if each in ours]

        running, killed = thread.submit(execute, job, tmp_path / "run", cluster), None
        while not killed and not running.done():
            killed = next((each for each in started("name") if each.info["name"].startswith("ray::_trial")), None)
        killed.kill()
        running.result()
        trials = octkeras.Run(tmp_path / "run").trials
        assert len(trials) == 3 and float(trials[0]["score"]) == pytest.approx(float(tuned.trials[0]["score"]), 1e-3)
        sockets = [socket for each in started("net_connections") for socket in each.info["net_connections"]]
        listening = [ipaddress.ip_address(socket.laddr.ip) for socket in sockets if socket.status == "LISTEN"]
        assert listening and all((getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in listening)
        assert not any("dashboard.py" in " ".join(each.info["cmdline"]) for each in started("cmdline"))

        cluster._address = "as if on other machines"
        child, send = replace(job, recipe=tuned.recipe, space=None, child=True), cluster.send_files
        cluster.send_files = lambda jobs: [send(jobs), shutil.rmtree(data)][0]
        execute_all({tmp_path / "child": child}, cluster)
        (unpacked,) = (Path(tempfile.gettempdir(), f"octkeras-{each.key}") for each in cluster._sent.values())
        assert len(list(unpacked.glob("*.png"))) == 64
    assert not unpacked.exists()
    found = octkeras.Run(tmp_path / "child").predictions
    here = octkeras.train(scans, recipe=tuned.path / "recipe.yaml", out=tmp_path / "here").predictions
    assert probabilities(found) == pytest.approx(probabilities(here), abs=1e-3)


def test_the_kaggle_notebook_on_phantoms_laid_out_like_the_download_continues_an_earlier_output(
    scans, tmp_path, monkeypatch
):
    inputs = tmp_path / "input/datasets/owner"
    for number, path in enumerate(sorted(scans.glob("*/*.png"))):
        for copy in ("OCT2017 ", "oct2017/OCT2017 "):
            folder = inputs / "kermany2018" / copy / {0: "val", 1: "test", 2: "test"}.get(number // 2 % 8, "train")
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / path.parent.name)
    octkeras.weights("resnet18", out=inputs / "bundle/weights")
    (inputs / "bundle/wheels").mkdir()
    (inputs / "bundle/wheels/octkeras-0-py3-none-any.whl").touch()  # the one that is installed satisfies pip
    earlier = tmp_path / "input/notebooks/owner/first-try/run"
    with monkeypatch.context() as clock:
        clock.setattr("octkeras.support.deadline.monotonic", lambda: 1e9 * (earlier / "trials.csv").exists())
        options = {"backbone": "resnet18", "trials": 2, "settings": {"branches.0.size": 64}}
        stopped = octkeras.tune(inputs / "kermany2018", out=earlier, time_limit=1, **options)
    notebook = nbformat.read(PROJECT / "experiments/kaggle.ipynb", 4)
    notebook.cells[1].source += '\nTUNE += "--backbone resnet18 --trials 2 --set branches.0.size=64".split()'
    notebook.cells[3].source += IN_THE_KERNEL
    for name, value in {"KAGGLE_ROOT": tmp_path, "HF_HUB_OFFLINE": 1, "HF_HOME": tmp_path / "empty"}.items():
        monkeypatch.setenv(name, str(value))
    NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    run = octkeras.Run(tmp_path / "working/run")
    assert len(run.trials) == 2 and all("/test/" in f"/{row['image']}" for row in run.predictions)
    assert not stopped.finished and stopped.trials == run.trials[:1]  # with its seconds, so it was not run again
    outcome = octkeras.Run(tmp_path / "working/finetuned").record.fine_tuning
    shown = json.dumps(notebook.cells[-1].outputs)
    assert "iframe" in shown and outcome.sentence in shown


@pytest.mark.parametrize("tune_finishes", [True, False])
def test_the_kaggle_notebook_installs_from_git_and_shares_one_time_limit(tmp_path, monkeypatch, tune_finishes):
    (tmp_path / "input/kermany2018/OCT2017").mkdir(parents=True)
    (earlier := tmp_path / "input/first-try/finetuned").mkdir(parents=True)
    (earlier / "run.json").touch()
    for name in ("KAGGLE_ROOT", "OCTKERAS_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    cells, names, commands = nbformat.read(PROJECT / "experiments/kaggle.ipynb", 4).cells, {}, []

    def take_100_minutes(*words):
        commands.append(dict(pairwise(words)))
        names["STARTED"] -= 6000
        if "tune" in words and tune_finishes:
            names["TUNED"].mkdir(parents=True)
            (names["TUNED"] / "report.html").touch()

    exec(cells[1].source, names)
    names |= {"GIT_URL": "file:///clone@v1", "python": take_100_minutes}
    exec(f"{cells[3].source}\n{cells[5].source}", names)
    install, *runs = commands
    assert "git+file:///clone@v1" in install.values() and "--no-index" not in install and not names["finished"]
    found = [(run["octkeras"], round(float(run["--time-limit"]), -1), run.get("--resume-from")) for run in runs]
    assert found == [("tune", 560, None), ("finetune", 460, earlier)][: 1 + tune_finishes]
