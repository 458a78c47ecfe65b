"""Each paper's claim, tested: python -m experiments.benchmarks.claims DATA OUT [EXPERIMENT...]

DATA holds kermany, kermany-train/prepared and oct-and-fundus. This lays out the data of each experiment `claim-*`
in OUT, and runs it there, so the same command continues.
"""

import sys
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

import octkeras
from octkeras.data.formats.images import read_image
from octkeras.data.prepare import Input, prepare
from octkeras.data.readers.read import read_dataset
from octkeras.data.splits.splits import set_aside
from octkeras.recipe import load_recipe
from octkeras.support import files
from octkeras.support.spreadsheet import write_csv

LONG_TAIL = {"NORMAL": 120, "CNV": 60, "DME": 20, "DRUSEN": 10}  # scans for training and validation
JPEG_QUALITY = 88  # that of kermany-train/prepared


def kermany(data, out):
    return {"data": data / "kermany"}


def two_classes(data, out):
    """Kermany's training scans come prepared, so its CNV and NORMAL test scans are prepared and saved alike."""
    default, folder = load_recipe("default"), out / "kermany-prepared"
    for case in read_dataset(data / "kermany").cases:
        if case.labels[0] in ("CNV", "NORMAL") and not (folder / case.id).exists():
            pixels = prepare(read_image(case.images["oct"]), Input("oct", default.branches[0].shape, default.prepare))
            with files.atomic_path(folder / case.id) as partial:
                Image.fromarray(pixels[..., 0]).save(partial, "JPEG", quality=JPEG_QUALITY)
    return {"data": data / "kermany-train/prepared", "external": folder}


def pairs(data, out):
    """Mexico's scans and photographs of one eye, with the grade of diabetic retinopathy."""
    manifest = {
        "root": str(data / "oct-and-fundus"),
        "oct": {"table": "OCT.csv", "folder": "OCT"},
        "fundus": {"table": "EYE FUNDUS.csv", "folder": "EYE FUNDUS"},
        "pattern": r"(?P<patient>\d+)_(?P<eye>OD|OI)_",
        "label": "DR",
        "classes": {"0": "no DR"},
    }
    files.write(out / "pairs.yaml", yaml.safe_dump(manifest).encode())
    return {"data": out / "pairs.yaml"}


def long_tail(data, out):
    """A long-tailed sample of Kermany for training, and its balanced third for the test."""
    cases = read_dataset(data / "kermany").cases
    development = np.random.default_rng(0).permutation([case for case in cases if not set_aside(case)])
    train = [c for name, count in LONG_TAIL.items() for c in [c for c in development if c.labels == (name,)][:count]]
    rows = [
        {"image": str(case.images["oct"].path), "patient": case.patient, "label": case.labels[0], "split": part}
        for part, some in (("train", train), ("test", filter(set_aside, cases)))
        for case in some
    ]
    write_csv(out / "long-tail.csv", rows)
    return {"data": out / "long-tail.csv"}


EXPERIMENTS = {
    "claim-bayesian-transfer": kermany,
    "claim-cdresnet": two_classes,
    "claim-frozen-ensemble": kermany,
    "claim-ms-srn": two_classes,
    "claim-m2lc-modalities": pairs,
    "claim-m2lc-loss": long_tail,
}


def main(data, out, *wanted):
    data, out = Path(data).resolve(), Path(out).resolve()
    out.mkdir(parents=True, exist_ok=True)
    for name in wanted or EXPERIMENTS:
        print(octkeras.experiment(name, out=out / name, **EXPERIMENTS[name](data, out)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
