"""What patient records add and cost: python -m experiments.benchmarks.records KERMANY OUT [BACKBONE]

The records are made up, for each of Kermany's patients. In `age`, the four classes are DME or NORMAL, under or over 60.
In `noise`, the classes are Kermany's own, beside ten columns that tell nothing. Each has five folds and three seeds.
"""

import sys
from pathlib import Path

import numpy as np

import octkeras
from octkeras.data.readers.read import read_dataset
from octkeras.support.spreadsheet import write_csv

SEEDS, FOLDS = range(3), 5


def age(case, random):
    if case.labels[0] not in ("DME", "NORMAL"):
        return None
    years = random.integers(30, 90)
    label = f"{case.labels[0]} {'under 60' if years < 60 else 'from 60'}"
    return {"label": label, "age": years, "sex": random.choice(["F", "M"]), "hba1c": round(random.normal(7, 1), 1)}


def noise(case, random):
    """Seven numbers and three categories, with a tenth of the cells empty."""
    values = [*random.normal(size=7).round(2), *random.choice(list("abc"), 3)]
    return {"label": case.labels[0], **{f"x{n}": "" if random.random() < 0.1 else own for n, own in enumerate(values)}}


def accuracies(make, cases, seed, out, backbone):
    """Those of the records alone, the image alone and both."""
    rows = []
    for case in cases:
        if row := make(case, np.random.default_rng([seed, int(case.patient)])):
            rows.append({"image": case.images["oct"].path, "patient": case.patient, **row})
    name = f"{make.__name__}-{seed}"
    write_csv(out / f"{name}.csv", rows)
    options = {"covariates": list(rows[0])[3:], "folds": FOLDS, "seed": seed, "backbone": backbone}
    figures = octkeras.train(out / f"{name}.csv", **options, out=out / name).metrics["test"]["inputs"]["accuracy"]
    return [figures[part]["value"] for part in ("records", "image", "both")]


def main(data, out, backbone=None):
    cases, out = read_dataset(Path(data).resolve()).cases, Path(out).resolve()
    out.mkdir(parents=True, exist_ok=True)
    for make in (age, noise):
        seeds = [accuracies(make, cases, seed, out, backbone) for seed in SEEDS]
        for name, (records, image, both) in (*zip(SEEDS, seeds, strict=True), ("mean", np.mean(seeds, axis=0))):
            print(f"{make.__name__}, {name}: records {records:.1%}, image {image:.1%}, both {both:.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
