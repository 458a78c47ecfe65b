"""`train`, `tune` and `finetune` on five real tasks, by cross-validation. The same command continues it.

Each fit sees only its development folds. Only its test probabilities are stored, not its model.
"""

import argparse
import csv
import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from time import process_time
from unittest.mock import patch

import numpy as np

from octkeras.data.splits.shots import keep_shots
from octkeras.data.splits.splits import fold_splits
from octkeras.engine.executors.executor import Executor
from octkeras.engine.fit.final_model import final_fit, trainer_for
from octkeras.engine.fit.search_and_fit import CHECKPOINTS, run_search
from octkeras.evaluation.calibration import calibrated
from octkeras.evaluation.comparison import paired_difference
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.predictions import Predictions
from octkeras.models.network import head_logits
from octkeras.support import files
from octkeras.training.checkpoints import discard

COMMANDS = ("train", "tune", "finetune")
FOLDS, SHOTS = 4, 5
NEH_BLOCK = 16  # scans with consecutive numbers, which stand in for a patient

# The source within the data folder, and the column of the label.
TASKS = {
    "kermany-5": ("kermany", None),
    "octid": ("octid", None),
    "neh": ("neh", None),
    "dr-scans": ("oct-and-fundus/OCT.csv", "DR"),
    "dr-photographs": ("oct-and-fundus/EYE FUNDUS.csv", "DR"),
    "kermany": ("kermany", None),  # with every label; only if asked for
}


def neh_table(folder, table):
    """NEH has no patient ids, but scans with near numbers are probably of one eye."""
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "label", "patient"])
        for label in sorted(path.name for path in folder.iterdir() if path.is_dir()):
            scans = sorted((folder / label).glob("*.jpeg"), key=lambda path: int(path.stem.rpartition("_")[2]))
            writer.writerows([path.absolute(), label, f"{label}-{n // NEH_BLOCK}"] for n, path in enumerate(scans))
    return table


def fold_jobs(command, task, seed, options):
    """The job that the command itself plans, on each fold."""
    source, label = TASKS[task]
    data = neh_table(options.data / source, options.out / "neh.csv") if task == "neh" else options.data / source
    module = import_module(f"octkeras.commands.{command}")
    settings = {"branches.all.size": options.size} if options.size else {}
    with patch.object(module, "launch", lambda job, _: job):
        job = getattr(module, command)(data, label=label, seed=seed, backbone=options.backbone, settings=settings)
    for split in fold_splits(job.inputs.audit, job.recipe.split, seed, FOLDS):
        if task == "kermany-5":
            train, validation = keep_shots(job.inputs.audit, split.train, split.validation, SHOTS, seed)
            split = replace(split, train=train, validation=validation)
        yield replace(job, split=split)


def fitted_and_tested(job, folder):
    started, split, trainer, checkpoints = process_time(), job.split, trainer_for(job), folder / CHECKPOINTS
    choice, _ = run_search(job, trainer, folder, Executor())
    fit = final_fit(job, trainer, choice.recipe, checkpoints)
    if choice.logits is not None:
        fit = fit.calibrated(trainer.audit, choice.logits)
    logits = head_logits(fit.network.head, fit.features(split.test))
    probabilities = calibrated(job.dataset.task, logits, fit.network.temperature).tolist()
    by_case = {case.id: row for case, row in zip(split.test, probabilities, strict=True)}
    discard(checkpoints)
    seconds = round(process_time() - started, 1)
    return {"probabilities": by_case, "outcome": choice.outcome, "kept": fit.kept, "cpu_seconds": seconds}


def out_of_fold(command, task, seed, options):
    """Every case's test prediction, with the policy that decides it."""
    probabilities = {}
    model = "-".join(map(str, [options.backbone or "plain", *options.size]))
    for fold, job in enumerate(fold_jobs(command, task, seed, options)):
        path = options.out / model / task / f"{command}-{seed}-{fold}.json"
        if not path.exists():
            files.write(path, json.dumps(fitted_and_tested(job, path.with_suffix(""))).encode())
        probabilities |= json.loads(path.read_text())["probabilities"]
    cases, task = [case for case in job.dataset.cases if case.id in probabilities], job.dataset.task
    return Predictions(cases, task, np.array([probabilities[case.id] for case in cases])), Policy(task)


def balanced_errors(seeds):
    def errors(predictions):
        wrong = predictions.probabilities.argmax(axis=1) != predictions.targets.argmax(axis=1)
        return np.mean([wrong[of_class].mean() for of_class in predictions.targets.T])

    return np.mean([errors(predictions) for predictions, _ in seeds])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds kermany, octid, neh and oct-and-fundus")
    parser.add_argument("out", type=Path, help="where the results are kept; a new one for each version of the code")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[task for task in TASKS if task != "kermany"])
    parser.add_argument("--against-train", nargs="+", choices=COMMANDS[1:], default=COMMANDS[1:])
    parser.add_argument("--against-backbone", help="compare `train` on this backbone instead")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--backbone", help="for every command")
    parser.add_argument("--size", nargs=2, type=int, default=[], metavar=("HEIGHT", "WIDTH"), help="of its input")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rivals = {command: (command, options) for command in options.against_train}
    if name := options.against_backbone:
        rivals = {name: ("train", argparse.Namespace(**vars(options) | {"backbone": name}))}
    fewer = {name: [] for name in rivals}
    print(f"| balanced accuracy | train | {' | '.join(f'{name} (gain, 95%)' for name in fewer)} |")
    for task in options.tasks:
        trained = [out_of_fold("train", task, seed, options) for seed in options.seeds]
        cells = [task, f"{1 - balanced_errors(trained):.1%}"]
        for (command, own), shares in zip(rivals.values(), fewer.values(), strict=True):
            seeds = [out_of_fold(command, task, seed, own) for seed in options.seeds]
            gain = paired_difference(seeds, trained, "balanced_accuracy")
            shares.append(1 - balanced_errors(seeds) / balanced_errors(trained))
            span = f"{100 * gain['value']:+.1f}, {100 * gain['low']:+.1f} to {100 * gain['high']:+.1f}"
            cells.append(f"{1 - balanced_errors(seeds):.1%} ({span})")
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| fewer balanced errors | | {' | '.join(f'{np.mean(shares):.1%}' for shares in fewer.values())} |")


if __name__ == "__main__":
    main()
