"""Scans of noise with features that are made up, so that labelling is tested with no backbone."""

import numpy as np
from PIL import Image

from octkeras.labelling.features import Features
from octkeras.labelling.label_table import ClassTable, FindingTable, task_of
from octkeras.labelling.pool import read_pool
from octkeras.labelling.session import LabellingSession

NAMES = ("=sick", "rare", "well")


def write_pool(folder, count=200):
    """Two scans to a patient, with no labels."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        pixels = random.integers(256, size=(96, 96), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"patient {100 + number // 2} scan {number % 2}.png")
    return folder


def truth(scan):
    return (NAMES[1 if scan // 2 % 20 == 0 else 2 * (scan // 2 % 2)],)


def features_of(pool):
    random, features = np.random.default_rng(0), Features(pool, None, None)
    centres = dict(zip(NAMES, random.normal(size=(3, 40)), strict=True))
    rows = [centres[truth(scan)[0]] + 0.7 * random.normal(size=40) for scan in range(len(pool))]
    features.values, features.ready[:] = np.float32(rows), True
    return features


def session_at(folder, table, classes=NAMES, findings=(), grader="Dr Ö"):
    pool = read_pool(folder)
    kind = FindingTable if findings else ClassTable
    return LabellingSession(features_of(pool), kind(table, pool, task_of(classes, findings)), grader, 0)


def give(session, names, scan=None):
    """Answer for a scan, by default the current one, and return that scan. The action is named by its version."""
    scan = session.current() if scan is None else scan
    session.answer(scan, session.version(scan), names, f"after {session.version(scan)}")
    return scan
