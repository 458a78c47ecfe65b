"""`make bench`: octkeras beside the alternatives, as whole processes from a cold cache. Prints ratios."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import monotonic

import numpy as np

import octkeras
from octkeras.commands.weights import default_backbones
from octkeras.evaluation.comparison import paired_difference
from octkeras.runs.stored_predictions import stored_predictions

BASELINE = Path(__file__).with_name("baseline.py")
OURS = (sys.executable, "-m", "octkeras")
REDUCED = ("--trials", 1, "--epochs", 3, "--shots", 40)  # a budget that the baseline finishes in two minutes
PARTS = ("start", "passes", "tune", "finetune", "predict", "train", "default")
PREDICTED = 2000  # scans


def timed(*words):
    """Seconds, and the peak of resident memory in GB."""
    started = monotonic()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode()[-3000:])
    return monotonic() - started, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def show(work, ratio, target, detail):
    print(f"{work:<48}{ratio:>9}   target {target:<15}{detail}", flush=True)


def save_keras_weights(path):
    """timm's weights in a file for `keras.applications`, so that both sides start from the same."""
    import keras

    from octkeras.models.builders import build_branch
    from octkeras.models.weights import fetch_weights
    from octkeras.recipe import Branch

    branch = Branch(backbone="densenet201")
    stock = keras.applications.DenseNet201(include_top=False, weights=None, input_shape=(224, 224, 3), pooling="avg")
    stock.set_weights(build_branch(branch, "branch_0", fetch_weights(branch), 0).get_weights())
    stock.save_weights(path)


def save_plain_graph(model, path):
    """A Keras model, layer for layer."""
    from octkeras.models.onnx.graph import literal_onnx

    path.write_bytes(literal_onnx(model).SerializeToString())


def baseline_search(data, work, run, trials, *frozen):
    """The seconds of each of its epochs, and of it all. Shows our accuracy beside its own."""
    out = work / f"{run.path.name}.json"
    whole, _ = timed(
        sys.executable, BASELINE, "search", work / "stock.weights.h5", data, run.path, trials, out, *frozen
    )
    theirs, mine = json.loads(out.read_text()), stored_predictions(run)
    other = replace(mine, probabilities=np.array([theirs["probabilities"][case.id] for case in mine.cases]))
    gain = paired_difference([(mine, run.record.policy)], [(other, run.record.policy)], "accuracy")
    detail = f"{gain['low']:+.1%} to {gain['high']:+.1%}; ours {run.metrics['test']['accuracy']['value']:.1%}"
    budget = "the full budget" if frozen else "a reduced budget"
    show(f"  accuracy over the baseline, {budget}", f"{gain['value']:+.1%}", "no lower", detail)
    return theirs["epochs"], whole


def plain_pass(data, work, features, batch):
    return timed(sys.executable, BASELINE, "keras", work / "stock.weights.h5", data, features, batch)[0]


def passes(data, work):
    """Whole searches, in plain Keras passes of DenseNet201 at its default batch."""
    seconds = plain_pass(data, work, work / "features.npy", batch=32)
    print(f"one Keras pass at batch 32: {seconds:.0f} s", flush=True)
    for name, options, target in (("one", ("--backbone", "densenet201"), 1.5), ("all", (), 10)):
        ours, memory = timed(*OURS, "tune", data, *options, "--out", work / name, "--cache-dir", work / f"cache-{name}")
        detail = f"{ours:.0f} s, {memory:.1f} GB"
        show(" ".join(("  tune", *options)), f"{ours / seconds:.2f}x", f"at most {target}x", detail)


def search_pair(data, work, mode, target):
    command = *OURS, "tune", data, "--backbone", "densenet201", "--mode", mode, "--cache-dir", work / f"cache-{mode}"
    ours, memory = timed(*command, "--out", work / mode)
    timed(*command, *REDUCED, "--out", work / f"reduced-{mode}")
    run, reduced = octkeras.Run(work / mode), octkeras.Run(work / f"reduced-{mode}")
    print(f"tune --mode {mode}: {ours:.0f} s, {memory:.1f} GB, on {run.record.device}", flush=True)
    full, few = (sum(row["split"] != "test" for row in each.split) for each in (run, reduced))
    epoch = min(baseline_search(data, work, reduced, 1)[0]) * full / few  # its fastest, and no start-up
    if not run.record.device.startswith("CPU"):  # there, much of so short an epoch is a fixed cost
        epoch = min(baseline_search(data, work, run, 1)[0])
    frozen = work / f"frozen-{mode}.npy"
    if mode == "extract":
        seconds = plain_pass(data, work, frozen, batch=4)  # faster on a CPU than Keras's default
        show("  time over one Keras pass at batch 4", f"{ours / seconds:.2f}x", "none", f"the pass: {seconds:.0f} s")
    else:
        seconds, _ = timed(sys.executable, BASELINE, "front", work / "stock.weights.h5", data, frozen)
    counted, cached = baseline_search(data, work, run, len(run.trials), frozen)
    epochs, cached = len(counted), seconds + cached
    detail = f"its time is extrapolated: {epochs} epochs of {epoch:.0f} s"
    show("  faster than the baseline", f"{epochs * epoch / ours:.0f}x", f"at least {target}x", detail)
    own = sum(int(trial["epochs"]) for trial in run.trials)
    show("  the same, had it needed only our epochs", f"{own * epoch / ours:.0f}x", "none", f"{own} epochs")
    show("  the same, with its frozen layers cached", f"{cached / ours:.1f}x", "none", f"{cached:.0f} s, measured")


def predict_pair(data, work, torch_python):
    """On DenseNet201, and on plain `tune`'s backbones if `passes` has left that run."""
    run = work / "extract"
    if not run.exists():
        timed(*OURS, "tune", data, "--backbone", "densenet201", "--trials", 1, "--out", run, "--cache-dir", work)
    if not torch_python:
        print("timm is not run: give --torch-python.", flush=True)
    predict_rates(data, work, run, torch_python)
    if (work / "all").exists():
        predict_rates(data, work, work / "all", None)


def predict_rates(data, work, run, torch_python):
    count, branches = len(list(data.glob("*/*.jpeg"))), octkeras.Run(run).recipe.branches
    ours = count / timed(*OURS, "predict", run, data, "--out", work / f"{run.name}.csv")[0]
    save_plain_graph(octkeras.Run(run).model(), work / "plain.onnx")
    rates = {"onnxruntime": count / timed(sys.executable, BASELINE, "onnxruntime", work / "plain.onnx", data)[0]}
    if torch_python:
        rates["timm"] = count / timed(torch_python, BASELINE, "timm", json.dumps(branches[0].shape), data)[0]
    detail = ", ".join(f"{name} {rate:.1f}/s" for name, rate in {"octkeras": ours, **rates}.items())
    detail += f"; {' and '.join(branch.backbone for branch in branches)}"
    show("predict, over the fastest alternative", f"{ours / max(rates.values()):.2f}x", "at least 1x", detail)


def copy_distinct_scans(folders, out):
    """A random `PREDICTED` of the folders' JPEG files, no two the same, where the baseline looks for them."""
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".jpg", ".jpeg"))
    distinct = list(dict.fromkeys(path.read_bytes() for path in paths))
    if len(distinct) < PREDICTED:
        sys.exit(f"There are {len(distinct)} distinct scans of {PREDICTED}. Give more folders with --scans.")
    (out / "all").mkdir(parents=True)
    for number, content in enumerate(random.Random(0).sample(distinct, PREDICTED)):
        (out / "all" / f"{number}.jpeg").write_bytes(content)


def default_pairs(data, work, folders, earlier_python, backbone):
    """The default's `train` beside an earlier release's, and its `predict` beside plain ONNX Runtime on DenseNet121."""
    from octkeras.models.builders import build_branch
    from octkeras.models.weights import fetch_weights
    from octkeras.recipe import Branch

    scans, graph, run = work / "scans", work / "densenet121.onnx", work / "ours"
    copy_distinct_scans([data, *folders], scans)
    branch = Branch(backbone="densenet121", size=(128, 384))
    save_plain_graph(build_branch(branch, "branch_0", fetch_weights(branch), 0), graph)

    chosen = ("--backbone", backbone) if backbone else ()
    ours, memory = timed(*OURS, "train", data, *chosen, "--out", run, "--cache-dir", work / "cache-ours")
    print(f"train on {octkeras.Run(run).recipe.branches[0].backbone}: {ours:.1f} s, {memory:.1f} GB", flush=True)
    if earlier_python:  # -P keeps it from finding this checkout in the working folder
        command = earlier_python, "-P", "-m", "octkeras", "train", data
        theirs, _ = timed(*command, "--out", work / "earlier", "--cache-dir", work / "cache-earlier")
        show("  faster than the earlier release", f"{theirs / ours:.2f}x", "at least 2.5x", f"{theirs:.1f} s")
    ours, _ = timed(*OURS, "predict", run, scans, "--out", work / "ours.csv")
    theirs, _ = timed(sys.executable, BASELINE, "onnxruntime", graph, scans)
    detail = f"octkeras {PREDICTED / ours:.1f}/s, onnxruntime {PREDICTED / theirs:.1f}/s"
    show("predict, over ONNX Runtime on DenseNet121", f"{theirs / ours:.2f}x", "at least 3x", detail)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Kermany scans in class folders")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS[:-1])
    parser.add_argument("--torch-python", help="a Python that has timm")
    parser.add_argument("--earlier-python", help="a Python that has an earlier octkeras")
    parser.add_argument("--scans", type=Path, nargs="+", default=(), help="more folders of scans, for `default`")
    parser.add_argument("--backbone", help="in place of the default's, for `default`")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        data, work = options.data, options.keep or Path(temporary)
        others = (*default_backbones(), "resnet18", "inceptionv3") if options.only != ["default"] else ()
        octkeras.weights(*{"densenet121", *others}, out=work / "downloaded")
        if "default" in options.only:
            default_pairs(data, work, options.scans, options.earlier_python, options.backbone)
        if "start" in options.only:
            for word in ("--help", "list"):
                show(word, f"{median(timed(*OURS, word)[0] for _ in range(5)):.2f} s", "under 0.5 s", "median of 5")
        if {"passes", "tune", "finetune"} & set(options.only):
            save_keras_weights(work / "stock.weights.h5")
        if "passes" in options.only:
            passes(data, work)
        if "tune" in options.only:
            search_pair(data, work, "extract", 100)
        if "finetune" in options.only:
            search_pair(data, work, "finetune", 15)
        if "predict" in options.only:
            predict_pair(data, work, options.torch_python)
        if "train" in options.only:
            default, ensemble = (
                timed(
                    *OURS, "train", data, "--recipe", name, "--out", work / name, "--cache-dir", work / f"cache-{name}"
                )[0]
                for name in ("default", "frozen-ensemble")
            )
            detail = f"{default:.0f} s and {ensemble:.0f} s"
            show("train, default over frozen-ensemble", f"{default / ensemble:.2f}x", "at most 1x", detail)


if __name__ == "__main__":
    main()
