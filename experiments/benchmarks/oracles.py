"""Our search beside random search and keras-tuner's stock oracle, on a stored table of real trials.

oracles.py compare [--seeds N]     needs no scans
oracles.py tabulate DATA           writes the table anew
"""

import argparse
import csv
import itertools
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import keras_tuner
import numpy as np

from octkeras.engine.plan.new_run import plan
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft
from octkeras.search.ask_and_tell import OwnOracle
from octkeras.search.members import as_ensemble
from octkeras.search.space import default_space
from octkeras.training.cross_validation import CrossValidation
from octkeras.training.solvers.ensemble import Ensemble, fit_member
from octkeras.training.trainer import Trainer

TABLE = Path(__file__).with_name("trial_scores.csv")  # a row for each head, and a column for each penalty
TRIALS = 20
# A setting that is given, even as empty, is not searched.
DRAFT = Draft(load_recipe("extractor"), "densenet121", settings={"branches.0.pooling": {}})
SPACE = default_space(DRAFT)
SIZES = [len(values) for values in SPACE.choices.values()]
*HEAD_SETTINGS, PENALTY = SPACE.choices


def tabulate(data):
    """Every trial of the space, on the cases outside the test split."""
    job = plan("tune", data, DRAFT, {}, SPACE)
    cases, scores = [*job.split.train, *job.split.validation], []
    cv, first = CrossValidation.of(job.inputs.audit, cases, True, job.recipe.seed), as_ensemble(job.recipe, job.recipe)

    def solve(solver, problem, real=Ensemble.solve):
        for point in itertools.product(*map(range, SIZES)):
            recipe = job.recipe.with_settings(SPACE.settings(point))
            (member,) = as_ensemble(recipe, recipe).head.members
            scores.append(cv.score(fit_member(problem, member).held_out))
        return real(solver, problem)

    with patch.object(Ensemble, "solve", solve):
        Trainer(job.inputs, job.split.train, job.split.validation).fit(first)
    heads = itertools.product(*(SPACE.choices[path] for path in HEAD_SETTINGS))
    with TABLE.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*HEAD_SETTINGS, *SPACE.choices[PENALTY]])
        rows = np.round(scores, 4).reshape(-1, SIZES[-1]).tolist()
        writer.writerows([*head, *row] for head, row in zip(heads, rows, strict=True))


def ours(scores, seed):
    oracle = OwnOracle(SPACE, seed)
    for _ in range(TRIALS):
        point = oracle.ask()
        oracle.tell(point, scores[point])
        yield scores[point]


def random_search(scores, seed):
    return np.random.default_rng(seed).choice(scores.ravel(), TRIALS, replace=False)


def stock(scores, seed):
    parameters = keras_tuner.HyperParameters()
    for path, values in SPACE.choices.items():
        parameters.Choice(path, sorted(values))
    objective = keras_tuner.Objective("score", "min")
    # It takes 0 for no seed, and nearby seeds share their draws.
    oracle = keras_tuner.oracles.BayesianOptimizationOracle(
        objective, TRIALS, hyperparameters=parameters, seed=1000 * (seed + 1)
    )
    oracle.verbose = 0
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        oracle._set_project_dir(folder, "search")
        for _ in range(TRIALS):
            trial = oracle.create_trial("tuner")
            chosen = trial.hyperparameters.values
            score = scores[tuple(values.index(chosen[path]) for path, values in SPACE.choices.items())]
            oracle.update_trial(trial.trial_id, {"score": score})
            trial.status = "COMPLETED"
            oracle.end_trial(trial)
            yield score


def compare(seeds):
    scores = np.loadtxt(TABLE, delimiter=",", skiprows=1, usecols=range(-SIZES[-1], 0)).reshape(SIZES)
    print(f"{scores.size:,} trials: best {scores.min():.4f}, median {np.median(scores):.4f}")
    own = np.array([min(ours(scores, seed)) for seed in range(seeds)])
    print(f"ours {own.mean():.4f}", flush=True)
    for rival in (random_search, stock):
        best = np.array([min(rival(scores, seed)) for seed in range(seeds)])
        lead, margin = np.mean(best - own), 1.96 * np.std(best - own, ddof=1) / seeds**0.5
        span = f"{lead - margin:.4f} to {lead + margin:.4f}"
        print(f"{rival.__name__} {best.mean():.4f}; ours is lower by {lead:.4f} ({span})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("compare").add_argument("--seeds", type=int, default=50)
    commands.add_parser("tabulate").add_argument("data", type=Path)
    options = parser.parse_args()
    if options.command == "tabulate":
        tabulate(options.data)
    else:
        compare(options.seeds)


if __name__ == "__main__":
    main()
