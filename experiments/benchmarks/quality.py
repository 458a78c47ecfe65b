"""How often a picture's quality is faulted: python -m experiments.benchmarks.quality DATA [--all]

DATA holds the folders of `SOURCES`. The thresholds were set on every second file of each, from the first.
The others are judged here, unless --all is given.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from experiments.poor_copies import FLAWS, spoiled
from octkeras.data.dataset import ImageRef
from octkeras.data.formats.images import read_image
from octkeras.data.prepare.find_scan import find_scan
from octkeras.data.prepare.quality import quality_of

SOURCES = (
    "kermany/*/*",
    "neh/*/*",
    "octid/*/*",
    "oct-and-fundus/OCT/*/*",
    "duke-dme/scans/*",
    "kermany-train/original/*/*",
)
CROPPED, PHOTOGRAPHS = "kermany-train/prepared/*/*", "oct-and-fundus/EYE FUNDUS/*/*"
COPIES = 20  # of each flaw, from each source


def read(path):
    return read_image(ImageRef(path))


def grey(path):
    picture = read(path)
    return picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def report(name, pictures):
    judged, seconds = [], 0
    for picture in pictures:
        found, start = find_scan(picture), time.thread_time()
        judged.append(quality_of(picture, found))
        seconds += time.thread_time() - start
    others, flawed = sum(bool(each.other_kind) for each in judged), sum(bool(each.flaws) for each in judged)
    flaws = dict(Counter(flaw for each in judged for flaw in each.flaws).most_common(4))
    print(f"{name}: of {len(judged)}, {others} no B-scan, {flawed} flawed, {1e3 * seconds / len(judged):.1f} ms", flaws)


def main(data, chosen):
    cv2.setNumThreads(1)
    paths = {pattern: sorted(data.glob(pattern))[chosen] for pattern in (*SOURCES, CROPPED, PHOTOGRAPHS)}
    for pattern, own in paths.items():
        report(pattern, map(read, own))
    report("photographs in grey", map(grey, paths[PHOTOGRAPHS]))
    rng = np.random.default_rng(1)
    pairs = [tuple(map(grey, rng.choice(paths[each], 2, replace=False))) for each in SOURCES for _ in range(COPIES)]
    for flaw in FLAWS:
        report(flaw, (spoiled(flaw, *pair, rng) for pair in pairs))


if __name__ == "__main__":
    main(Path(sys.argv[1]), slice(None) if "--all" in sys.argv else slice(1, None, 2))
