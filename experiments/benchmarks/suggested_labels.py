"""Suggested labels against random ones: python -m experiments.benchmarks.suggested_labels DATA...

Each DATA is fully labelled. In each draw 30% of its patients are set aside, and the rest are the pool, whose labels
stay hidden until they are asked for. It prints the balanced accuracy on the patients set aside, over five draws.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from octkeras.data.readers.read import read_dataset
from octkeras.data.splits.stratify import stratified_split
from octkeras.labelling.acquisition import CENTRES, choose
from octkeras.labelling.features import Features, recipe_for
from octkeras.labelling.pool import Pool
from octkeras.labelling.probe import fit_probe
from octkeras.support.cache import made_cache_folder

DRAWS, BATCH, SIZES = 5, 8, (40, 60, 120)
RANDOM_ORDERS = 5  # in each draw, since one random sample is a noisy baseline


def one_draw(dataset, pool, features, seed):
    """The balanced accuracy at each size, for suggested and for random labels."""
    patients = list(map(str, pool.groups))
    aside = stratified_split(dataset.targets(pool.cases), patients, [0.7, 0.3], seed, ranked=True) == 1
    features.ready[:] = ~aside  # not even the scaling sees them
    truth = [pool.cases[row].labels[0] for row in np.flatnonzero(aside)]

    def probe_on(rows):
        return fit_probe(features, {row: pool.cases[row].labels for row in rows}, dataset.task)

    def score(rows):
        return balanced_accuracy_score(truth, [name for (name,) in probe_on(rows).answers(features.values[aside])])

    asked = []
    while len(asked) < max(SIZES):
        count = BATCH if asked else CENTRES
        asked += choose(features, probe_on(asked), count, known=asked, allowed=~aside, seed=seed)
    random = np.random.default_rng(seed)
    orders = [random.permutation(np.flatnonzero(~aside)) for _ in range(RANDOM_ORDERS)]
    return [score(asked[:size]) for size in SIZES], [np.mean([score(o[:size]) for o in orders]) for size in SIZES]


def main(sources):
    print("| data | labels |", " | ".join(map(str, SIZES)), "|")
    for source in map(Path, sources):
        dataset = read_dataset(source)
        pool = Pool(dataset.cases)
        features = Features(pool, recipe_for(pool, None), made_cache_folder())
        sum(features.fill())
        scores = 100 * np.array([one_draw(dataset, pool, features, seed) for seed in range(DRAWS)])
        for kind, own in zip(("suggested", "random"), scores.swapaxes(0, 1), strict=True):
            cells = (f"{mean:.1f} ± {spread:.1f}" for mean, spread in zip(own.mean(0), own.std(0, ddof=1), strict=True))
            print(f"| {source.name} | {kind} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
