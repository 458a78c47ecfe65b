"""Scans of noise with features that are made up, so that labelling is tested with no backbone."""

from functools import cache

import numpy as np
from PIL import Image

from octkeras.labelling.features import Features
from octkeras.labelling.grader import Grader
from octkeras.labelling.label_table import Response, task_of
from octkeras.labelling.pool import read_pool
from octkeras.labelling.session import LabellingSession
from octkeras.labelling.table_kinds import ClassTable, FindingTable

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
    return LabellingSession(features_of(pool), kind(table, pool, task_of(classes, findings), grader), grader, 0)


@cache
def at(session, name=None):
    """A grader at a session, by default the one who started it."""
    return Grader(session, name or session.grader)


def give(session, names, scan=None, by=None, settling=False, **remarks):
    """Answer for a scan, by default the current one, and return that scan. The action is named by its version."""
    grader = at(session, by) if by else at(session)
    scan = grader.current() if scan is None else scan
    version = grader.version(scan, settling=settling)
    grader.answer({scan: version}, Response(names, **remarks), f"{scan} after {version}", settling=settling)
    return scan


def write_eyes(folder, count=2, slices=7):
    """A file of several slices for each patient."""
    folder.mkdir()
    for number in range(count):
        pixels = np.random.default_rng(number).integers(256, size=(slices, 96, 96), dtype=np.uint8)
        first, *others = map(Image.fromarray, pixels)
        first.save(folder / f"patient {100 + number} OD.tif", save_all=True, append_images=others)
    return folder
