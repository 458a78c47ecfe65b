"""Scan and photograph, together and alone: python -m experiments.benchmarks.paired DATA OUT [BACKBONE]

DATA holds oct-and-fundus. It trains the default recipe on its grades of diabetic retinopathy, with five folds and
three seeds, and prints each kind of image against both. The same command continues.
"""

import sys
from pathlib import Path

import octkeras

from .claims import pairs

SEEDS, FOLDS = range(3), 5
IMAGES = {"both": {}, "scan": {"branches.all.modality": "oct"}, "photograph": {"branches.all.modality": "fundus"}}


def main(data, out, backbone=None):
    data, out = Path(data).resolve(), Path(out).resolve()
    out.mkdir(parents=True, exist_ok=True)
    options = {**pairs(data, out), "backbone": backbone, "folds": FOLDS}
    runs = [
        octkeras.train(**options, settings=settings, seed=seed, out=out / f"{name}-{seed}")
        for seed in SEEDS
        for name, settings in IMAGES.items()
    ]
    for metric in ("balanced_accuracy", "kappa", "log_loss"):
        print(octkeras.compare(*runs, metric=metric), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
