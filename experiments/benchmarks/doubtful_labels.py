"""Whether wrong labels lead suspects.csv: python -m experiments.benchmarks.doubtful_labels DATA

It changes 30 labels of DATA at random and trains the default recipe, three times. Of the changed scans outside the
test split, say n, it prints how many are among the first n rows of suspects.csv, and how many are in it at all.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import octkeras
from octkeras.data.readers.read import read_dataset
from octkeras.support.spreadsheet import read_csv, write_csv

CHANGED, DRAWS = 30, 3


def one_draw(dataset, folder, seed):
    random = np.random.default_rng(seed)
    rows = [
        {"image": case.images["oct"].path, "label": case.labels[0], "patient": case.patient} for case in dataset.cases
    ]
    changed = [rows[row] for row in random.choice(len(rows), CHANGED, replace=False)]
    for row in changed:
        row["label"] = str(random.choice([name for name in dataset.classes if name != row["label"]]))
    write_csv(folder / "labels.csv", rows)
    run = octkeras.train(folder / "labels.csv", seed=seed, out=folder / f"run-{seed}")

    def paths(rows):
        return [(folder / row["image"]).resolve() for row in rows]

    wrong = set(paths(changed)) & set(paths(row for row in run.split if row["split"] != "test"))
    listed = paths(read_csv(run.path / "suspects.csv"))
    leading, anywhere = len(wrong & set(listed[: len(wrong)])), len(wrong & set(listed))
    print(f"seed {seed}: of {len(wrong)}, {leading} lead the list, and {anywhere} are among its {len(listed)} rows")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for draw in range(DRAWS):
            one_draw(read_dataset(Path(sys.argv[1])), Path(scratch).resolve(), draw)
