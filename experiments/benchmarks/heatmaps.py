"""Whether a model's DME map peaks on the fluid that graders outlined, and how quiet its maps of healthy scans are.

    python -m experiments.benchmarks.heatmaps RUN DUKE [HEALTHY ...]

RUN has the class DME. DUKE has `scans/`, a mask of the same name for each in `fluid/`, and `areas.csv` with the columns
`image`, `patient` and `fluid_pixels` (Chiu et al., 2015). Each HEALTHY is a folder of healthy scans; of the run's own
data, only the test split counts.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

import octkeras
from octkeras.inference.heat import QUIET
from octkeras.support.spreadsheet import read_csv

LEAST_FLUID, NEAR = 500, 10  # pixels
DEVELOPMENT = ("subject02", "subject06", "subject09")  # the patients on whom the method was chosen


def distance_to_fluid(heat: np.ndarray, mask: Path) -> float:
    dry = (cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE) == 0).astype(np.uint8)
    return float(cv2.distanceTransform(dry, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).flat[heat.argmax()])


def brightness(maps: list[np.ndarray]) -> str:
    peaks = np.array([heat.max() for heat in maps])
    return f"median peak {np.median(peaks):.2f}, nothing coloured in {(peaks < QUIET).sum()} of {len(peaks)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=octkeras.load)
    parser.add_argument("duke", type=Path)
    parser.add_argument("healthy", type=Path, nargs="*")
    asked = parser.parse_args()

    rows = [row for row in read_csv(asked.duke / "areas.csv") if int(row["fluid_pixels"]) > LEAST_FLUID]
    scans = [asked.duke / row["image"] for row in rows]
    maps = octkeras.explain(asked.run, scans, target="DME")
    masks = [asked.duke / "fluid" / scan.name for scan in scans]
    hits = np.array(list(map(distance_to_fluid, maps, masks))) <= NEAR
    patients = np.array([row["patient"] for row in rows])
    chosen_on = np.isin(patients, DEVELOPMENT)
    groups = {name: patients == name for name in np.unique(patients)}
    for name, own in (groups | {"development": chosen_on, "the others": ~chosen_on, "all": patients != ""}).items():
        print(f"{name}: the peak is within {NEAR} pixels of the fluid in {hits[own].sum()} of {own.sum()}")
    print(f"With fluid: {brightness(maps)}")

    learned = {Path(row["image"]).name for row in asked.run.split if row["split"] != "test"}
    for folder in asked.healthy:
        unseen = [path for path in sorted(folder.iterdir()) if path.name not in learned]
        print(f"{folder}: {brightness(octkeras.explain(asked.run, unseen))}")


if __name__ == "__main__":
    main()
