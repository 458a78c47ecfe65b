"""Tuned runs beside scikit-learn's logistic regression on the same features and splits."""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import octkeras
from octkeras.support.cache import cache_folder
from octkeras.training.unfrozen import cached_features


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="runs of `octkeras tune` that differ only in their seed")
    runs = [octkeras.Run(path) for path in parser.parse_args().runs]
    audit = octkeras.audit(runs[0].record.data.path)
    cases = audit.dataset.cases
    x = np.concatenate(list(cached_features(runs[0].network(), cases, audit.digests, cache_folder())))
    y, results = np.array([case.labels[0] for case in cases]), []
    for run in runs:
        parts = {row["image"]: row["split"] for row in run.split}
        train, validation, test = (
            np.array([parts.get(c.id) == name for c in cases]) for name in ("train", "validation", "test")
        )
        probes = [
            make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000)).fit(x[train], y[train])
            for c in (1e-3, 1e-2, 1e-1, 1)
        ]
        probe = min(probes, key=lambda each: log_loss(y[validation], each.predict_proba(x[validation])))
        results.append((run.metrics["test"]["accuracy"]["value"], probe.score(x[test], y[test])))
        print("seed {}: tuned {:.1%}, logistic probe {:.1%}".format(run.recipe.seed, *results[-1]))
    print("mean: tuned {:.1%}, logistic probe {:.1%}".format(*np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
