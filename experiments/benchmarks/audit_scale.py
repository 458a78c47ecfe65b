"""Does the audit's time grow linearly, and does it stay under 2 GB?

python experiments/benchmarks/audit_scale.py [--files 10000 100000]
python experiments/benchmarks/audit_scale.py --search-only     the copy search alone, with no files
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from octkeras.commands.audit import audit
from octkeras.data.audit.copies import find_copies, signature

CLASSES = ("CNV", "DME", "DRUSEN", "NORMAL")
SIDE = 128
MAX_GROWTH = 1.5  # of the time per file
MAX_BYTES = 2e9
# Of every 50 images one is blank, one is the same picture each time, and one is an altered copy of the one before.
CYCLE, BLANK, SAME, ALTERED = 50, 10, 20, 31


def picture(number: int) -> np.ndarray:
    if number % CYCLE == BLANK:
        return np.zeros((SIDE, SIDE), np.uint8)
    if number % CYCLE == ALTERED:
        return cv2.convertScaleAbs(cv2.resize(picture(number - 1)[:, ::-1], (110, 100)), alpha=0.8, beta=10)
    rng = np.random.default_rng(SAME if number % CYCLE == SAME else number)
    y, x = np.ogrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j]
    band = np.exp(-(((y - rng.uniform(0.4, 0.6) - rng.uniform(-0.1, 0.1) * x) / 0.1) ** 2))
    return ((30 + 120 * band) * rng.uniform(0.5, 1.5, (SIDE, SIDE))).astype(np.uint8)


def write_files(folder: Path, count: int) -> None:
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
    for number in range(count):
        patient = number // 5
        name = CLASSES[0 if number % CYCLE // 5 == SAME // 5 else patient % len(CLASSES)]
        encoded = cv2.imencode(".jpg", picture(number), [cv2.IMWRITE_JPEG_QUALITY, 92])[1]
        (folder / name / f"{name}-{1000 + patient}-{number % 5}.jpeg").write_bytes(encoded.tobytes())


def measure(folder: Path | None, count: int) -> tuple[float, float, int]:
    """CPU seconds, peak bytes and the number of images found to be copies."""
    if folder:
        start = time.process_time()
        copies = sum(len(finding.images) for finding in audit(folder).findings if finding.kind == "duplicate")
    else:
        signatures = np.array([signature(picture(number)) for number in range(count)])
        start = time.process_time()
        numbers, _ = find_copies(signatures)
        copies = int((np.bincount(numbers)[numbers] > 1).sum())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.process_time() - start, peak, copies


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs=2, default=(10_000, 100_000), metavar=("FEW", "MANY"))
    parser.add_argument("--search-only", action="store_true")
    options = parser.parse_args()
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = None if options.search_only else Path(scratch) / "scans"
        for count in options.files:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
                write_files(folder, count)
            with ProcessPoolExecutor(1, get_context("spawn")) as process:  # so that the peak is this size's own
                seconds, peak, copies = process.submit(measure, folder, count).result()
            planted = 3 * count // CYCLE
            print(f"{count:,} images: {seconds:.1f} CPU s, peak {peak / 1e6:.0f} MB, {copies:,} of {planted:,} copies")
            times.append(seconds)
    ratio, scale = times[1] / times[0], options.files[1] / options.files[0]
    print(f"{scale:g} times the images took {ratio:.1f} times as long (target: at most {MAX_GROWTH * scale:g})")
    return int(ratio > MAX_GROWTH * scale or peak > MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
