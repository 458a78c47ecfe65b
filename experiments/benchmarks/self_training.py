"""What --unlabelled gains at about 40 labels: python -m experiments.benchmarks.self_training DATA

DATA holds kermany, octid and oct-and-fundus. In each of five draws 30% of the patients are tested, and the scans of
the others that get no label are the unlabelled ones. It prints the mean balanced accuracy.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from octkeras.data.splits.splits import make_split
from octkeras.engine.fit.final_model import final_fit, self_trained, trainer_for
from octkeras.engine.plan.new_run import plan
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft

DRAWS = 5
TASKS = [("kermany", None, 10), ("octid", None, 8), ("oct-and-fundus", "DR", 13)]  # the column, and labels a class


def balanced_accuracy(job, fit):
    logits = np.concatenate([fit.network.head(features) for features in fit.features(job.split.test)])
    return balanced_accuracy_score(job.dataset.targets(job.split.test).argmax(axis=1), logits.argmax(axis=1))


def main(data):
    for name, label, shots in TASKS:
        folder, scores = Path(data) / name, []
        draft = Draft(load_recipe("default"), settings={"split.shots": shots, "split.test": 0.3})
        planned = plan("train", folder, draft, {"label": label, "unlabelled": folder})
        for seed in range(DRAWS):
            job = replace(planned, split=make_split(planned.inputs.audit, planned.recipe.split, seed))
            with tempfile.TemporaryDirectory() as checkpoints:
                teacher = final_fit(job, trainer_for(job), job.recipe, Path(checkpoints))
                _, student = self_trained(job, teacher, Path(checkpoints))
            scores.append([balanced_accuracy(job, fit) for fit in (teacher, student)])
        print("{}: {:.1%} without, {:.1%} with".format(name, *np.mean(scores, axis=0)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
