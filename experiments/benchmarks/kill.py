"""Kill a run at random moments. No finished work may be lost, and the result must be that of an unbroken run."""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import keras
import numpy as np
from speed import OURS

import octkeras
from octkeras.data.phantoms.data_sets import write_phantoms

# A held-out search trains in Keras, with checkpoints.
TRIALS = {"cross-validated": (), "keras": ("--set", "search=held-out", "--set", "stages.last.patience=8")}


def command(work, name, trials):
    options = "--backbone", work / "small.keras", "--trials", 3, "--epochs", 12, *TRIALS[trials]
    places = "--out", work / name, "--cache-dir", work / f"{name}-cache"
    return list(map(str, (*OURS, "tune", work / "data", *options, *places)))


def progress(work, name):
    """Cache entries, trials, and epochs of the final fit that are on disk."""
    log, epochs = work / name / "trials.csv", 0
    for path in (work / name).glob("checkpoints/*/stage-*.npz"):
        epochs = len(json.loads(np.load(path)["rows"].item()))
    entries = sum(path.is_file() for path in (work / f"{name}-cache").rglob("[0-9a-f]*"))
    return entries, len(log.read_text().splitlines()[1:]) if log.exists() else 0, epochs


def phase(entries, trials, all_entries):
    if trials == 3:
        return "final fit or report"
    return "search" if trials or entries == all_entries else "caching"


def result(folder):
    run = octkeras.Run(folder)
    trials = [{name: value for name, value in trial.items() if name != "seconds"} for trial in run.trials]
    return trials, run.history, run.predictions, run.metrics, (folder / "methods.md").read_text()


def started(words):
    """Returns once the process is past its imports, during which there is nothing to lose."""
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    next((line for line in process.stderr if line.startswith(("Split:", "The run in"))), None)
    return process


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--trials", choices=TRIALS, default="cross-validated")
    options, chance, hits = parser.parse_args(), random.Random(0), Counter()
    kills = options.kills
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        write_phantoms(work / "data", patients=80, scans=3, size=(128, 192))
        layers = [keras.layers.Conv2D(filters, 3, 2, activation="relu") for filters in (16, 32, 64)]
        keras.Sequential([keras.Input((64, 128, 1)), keras.layers.Rescaling(1 / 64, -1), *layers]).save(
            work / "small.keras"
        )
        process, start = started(command(work, "whole", options.trials)), time.monotonic()
        process.communicate()
        length, expected, entries = time.monotonic() - start, result(work / "whole"), progress(work, "whole")[0]
        runs = 0
        while hits.total() < kills:
            runs += 1
            name, reached = f"run-{runs}", (0, 0, 0)
            while True:
                process = started(command(work, name, options.trials))
                try:
                    process.communicate(timeout=chance.uniform(0, length / 2) if hits.total() < kills else None)
                    if process.returncode:
                        sys.exit(f"Run {runs} could not continue.")
                    break
                except subprocess.TimeoutExpired:
                    process.send_signal(chance.choice([signal.SIGKILL] * 4 + [signal.SIGINT]))
                    process.communicate()
                if (work / name / "run.json").exists() and octkeras.Run(work / name).finished:
                    break
                now = progress(work, name)
                if any(after < before for before, after in zip(reached, now, strict=True)):
                    sys.exit(f"Run {runs} lost work: from {reached} to {now}.")
                reached = now
                hits[phase(*now[:2], entries)] += 1
            if result(work / name) != expected:
                sys.exit(f"Run {runs} differs from the unbroken run.")
    print(f"{hits.total()} kills ({dict(hits)}) in {runs} runs: nothing lost, and every result the same.")


if __name__ == "__main__":
    main()
