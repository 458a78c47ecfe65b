"""The Kaggle notebook's commands at full size, with a stand-in for the card: where the time, memory and disk go.

The phases are `make`, `tune`, `finetune`, `bare` and `report`. Each may run alone, and leaves its results in WORK.
"""

import argparse
import ast
import json
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np

from octkeras.data.augment.transforms import as_other_slice, augmented
from octkeras.data.dataset import ImageRef
from octkeras.data.formats.images import read_image
from octkeras.data.prepare import Input, prepare
from octkeras.recipe import load_recipe
from octkeras.support.threads import CORES

PHASES = ("make", "tune", "finetune", "bare", "report")
NOTEBOOK = Path(__file__).parents[1] / "kaggle.ipynb"
TRAIN = {"CNV": 37_205, "DME": 11_348, "DRUSEN": 8_616, "NORMAL": 26_315}  # as in kermany2018
PARTS = {"train": TRAIN, "val": dict.fromkeys(TRAIN, 8), "test": dict.fromkeys(TRAIN, 242)}
SCANS_A_PATIENT = {"train": 18, "val": 1, "test": 2}
FULL_SIZE = sum(sum(counts.values()) for counts in PARTS.values())
BARE_SAMPLE = 1500


def planned_scans(real, data, count):
    """For each scan to make: its path, the real scan behind it, and a seed. A patient's all come from one."""
    planned, patient = [], 1000
    for part, counts in PARTS.items():
        for label, full in counts.items():
            sources = sorted((real / label).glob("*.jpeg"))
            for number in range(max(round(full * count / FULL_SIZE), 2)):
                position = number % SCANS_A_PATIENT[part]
                patient += position == 0
                path = data / "OCT2017 " / part / label / f"{label}-{patient}-{position + 1}.jpeg"
                planned.append((path, sources[patient % len(sources)], len(planned)))
    return planned


@cache
def noise():
    return np.random.default_rng(0).normal(0, 7, (1024, 2048)).astype(np.int8)


def make_scan(planned):
    """Turned, zoomed, moved and with new noise, so that the audit takes it for no copy."""
    path, source, seed = planned
    if path.exists():
        return
    random, scan = np.random.default_rng(seed), cv2.imread(str(source), cv2.IMREAD_GRAYSCALE)
    height, width = scan.shape
    motion = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-4, 4), random.uniform(1, 1.15))
    motion[:, 2] += random.uniform(-30, 30, 2)
    scan = cv2.warpAffine(scan, motion, (width, height), borderMode=cv2.BORDER_REFLECT)
    top, left = random.integers(500, size=2)
    grain = noise()[top : top + height, left : left + width]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".jpeg", cv2.add(scan, grain, dtype=cv2.CV_8U), [cv2.IMWRITE_JPEG_QUALITY, 75])[1])


def on_every_core(work, items):
    """Seconds for all the items, in one process a core, so that no lock is shared."""
    with ProcessPoolExecutor(CORES, get_context("spawn"), cv2.setNumThreads, (1,)) as pool:
        list(pool.map(work, items[:200]))  # so that every process has started
        started = perf_counter()
        list(pool.map(work, items, chunksize=16))
        return perf_counter() - started


def run_command(command, work, extra):
    """Run one of the notebook's commands on the stand-in, which logs each part of it to COMMAND.jsonl."""
    cells = "".join(line for cell in json.loads(NOTEBOOK.read_text())["cells"] for line in cell["source"])
    own = ast.literal_eval(re.search(rf"\b{command.upper()} = (\[.*?\])", cells)[1])
    start = ["--from", work / "tune"] if command == "finetune" else []
    words = [command, work / "kermany2018", *start, *own, "--out", work / command, "--cache-dir", work, *extra]
    stand_in = Path(__file__).with_name("stand_in.py")
    subprocess.run(list(map(str, [sys.executable, stand_in, work / f"{command}.jsonl", *words])), check=True)


def both_views(recipe, path):
    pixels = prepare(read_image(ImageRef(path)), Input("oct", recipe.branches[0].shape, recipe.prepare))
    np.ascontiguousarray(as_other_slice(pixels, recipe.augment, (path.stat().st_size,), healthy=False)[:, ::-1])


def fresh_view(recipe, pixels, seed):
    augmented(pixels, recipe.stages[-1].augment, (seed,))


def bare_loops(work):
    """Seconds a scan for only making the pixels of the frozen pass, and of an epoch."""
    paths, recipe = sorted((work / "kermany2018").rglob("*.jpeg")), load_recipe("fine-tuner")
    sample = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))[:BARE_SAMPLE]]
    pixels = prepare(read_image(ImageRef(sample[0])), Input("oct", recipe.branches[0].shape, recipe.prepare))
    return {
        "pass": on_every_core(partial(both_views, recipe), sample) / len(sample),
        "epoch": on_every_core(partial(fresh_view, recipe, pixels), range(len(sample))) / len(sample),
    }


def files_in(folder):
    sizes = [path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file()]
    return len(sizes), sum(sizes) / 1e9


def report(work):
    scans, bare = files_in(work / "kermany2018")[0], json.loads((work / "bare.json").read_text())
    print(f"{scans:,} scans, {CORES} cores. Bare loops, in ms a scan:", {k: round(v * 1e3, 2) for k, v in bare.items()})
    for log in sorted(work.glob("*.jsonl"), reverse=True):
        print(f"\n| `{log.stem}` | seconds | ms a scan | the card waits | against the longer | GB so far |")
        parts = defaultdict(list)
        for row in map(json.loads, log.read_text().splitlines()):
            parts[row["part"]].append(row)
        for part, rows in parts.items():
            seconds, waited, images = (sum(row[name] for row in rows) for name in ("seconds", "waited", "images"))
            pixels = {"pass": scans * bare["pass"] * (log.stem == "tune"), "epoch": images * bare["epoch"]}
            least = max(waited, pixels[kind]) if (kind := part.split()[0]) in pixels and images else 0
            cells = f"{seconds:.1f} | {seconds / scans * 1e3:.2f} | {waited:.1f} | {least and seconds / least:.2f}"
            print(f"| {part} | {cells} | {rows[-1]['memory']:.2f} |")
    print("\n| folder | files | GB |")
    for folder in (work / "kermany2018", *sorted(work.glob("octkeras-cache-*/*")), work / "tune", work / "finetune"):
        print("| {} | {:,} | {:.2f} |".format(folder.name, *files_in(folder)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --epochs 1, go to octkeras.")
    parser.add_argument("real", type=Path, help="class folders of Kermany's scans")
    parser.add_argument("work", type=Path, help="needs 20 GB at full size")
    parser.add_argument("--scans", type=int, default=FULL_SIZE)
    parser.add_argument("--phases", nargs="+", choices=PHASES, default=PHASES)
    options, extra = parser.parse_known_args()
    work = options.work
    for phase in options.phases:
        if phase == "make":
            on_every_core(make_scan, planned_scans(options.real, work / "kermany2018", options.scans))
        elif phase == "bare":
            (work / "bare.json").write_text(json.dumps(bare_loops(work)))
        elif phase == "report":
            report(work)
        else:
            run_command(phase, work, extra)


if __name__ == "__main__":
    main()
