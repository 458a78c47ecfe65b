"""The area of fluid as a number: python -m experiments.benchmarks.regression DUKE [BACKBONE]

DUKE holds `scans/`, named `<patient>_<n>.png`, and a mask of the same name for each in `fluid/`. Each patient is
predicted, with their intervals, by a model that has not seen them: once with the true areas, and then with the areas
shuffled among the scans. Every figure is computed again from predictions.csv, with scikit-learn. Last comes the share
of the heat maps' heat that lies on fluid.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from sklearn.dummy import DummyRegressor
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

import octkeras
from octkeras.support.spreadsheet import write_csv

SHUFFLES = 3


def checked_figures(run):
    """The run's figures, once scikit-learn and NumPy have given the same."""
    columns = "label", "predicted", "low", "high"
    true, predicted, low, high = (np.array([float(row[name]) for row in run.predictions]) for name in columns)
    errors, guess = predicted - true, DummyRegressor().fit(true[:, None], true).predict(true[:, None])
    expected = {
        "r2": r2_score(true, predicted),
        "coverage": np.mean((low <= true) & (true <= high)),
        "mae": mean_absolute_error(true, predicted),
        "baseline_mae": mean_absolute_error(true, guess),
        "rmse": root_mean_squared_error(true, predicted),
        "baseline_rmse": root_mean_squared_error(true, guess),
        "bias": errors.mean(),
        "lower_limit": errors.mean() - 1.96 * errors.std(ddof=1),
        "upper_limit": errors.mean() + 1.96 * errors.std(ddof=1),
        "interval_width": np.mean(high - low),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(run.metrics["test"][name]["value"], value, rtol=1e-4, atol=1e-5, err_msg=name)
    return ", ".join(f"{name} {value:.{3 if abs(value) < 10 else 0}f}" for name, value in expected.items())


def main(data, backbone=None):
    scans = sorted(Path(data).resolve().glob("scans/*.png"))
    masks = [np.asarray(Image.open(scan.parents[1] / "fluid" / scan.name).convert("L")) > 0 for scan in scans]
    areas, patients = [int(mask.sum()) for mask in masks], [scan.stem.partition("_")[0] for scan in scans]
    with TemporaryDirectory() as scratch:
        for draw in range(1 + SHUFFLES):
            values = np.random.default_rng(draw).permutation(areas) if draw else areas
            rows = zip(scans, patients, values, strict=True)
            write_csv(
                table := Path(scratch) / "fluid.csv", [{"image": s, "patient": p, "fluid": v} for s, p, v in rows]
            )
            options = {"backbone": backbone, "folds": len(set(patients)), "out": Path(scratch) / str(draw)}
            run = octkeras.train(table, label="fluid", regression=True, **options)
            print(f"{f'shuffle {draw}' if draw else 'true areas'}: {checked_figures(run)}", flush=True)

        heat = fluid = pixels = total = 0
        for fold in sorted(Path(scratch).glob("0/folds/*")):
            own = [n for n, patient in enumerate(patients) if patient == octkeras.load(fold).predictions[0]["patient"]]
            for n, drawn in zip(own, octkeras.explain(fold, [scans[n] for n in own]), strict=True):
                heat, total = heat + drawn[masks[n]].sum(), total + drawn.sum()
                fluid, pixels = fluid + masks[n].sum(), pixels + masks[n].size
        print(f"fluid is {fluid / pixels:.1%} of the pixels, and has {heat / total:.1%} of the heat")


if __name__ == "__main__":
    main(*sys.argv[1:])
