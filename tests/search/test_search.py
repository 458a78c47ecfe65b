import keras_tuner
import numpy as np
import pytest
import tensorflow as tf
from helpers import without_times

import octkeras
from octkeras import UserError
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft
from octkeras.search.ask_and_tell import OwnOracle, StockOracle
from octkeras.search.space import Space, load_space
from octkeras.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_report")
SPACE = load_space(None, Draft(load_recipe("bayesian-transfer")))


def loss(point):
    optimizer, rate, _, units, _ = SPACE.settings(point).values()
    return 0.1 + 0.2 * (np.log10(rate) + 4) ** 2 + 0.3 * (optimizer != "rmsprop") + abs(np.log2(units) - 9) / 20


def run_oracle(oracle, count):
    points = []
    for _ in range(count):
        points.append(oracle.ask())
        oracle.tell(points[-1], loss(points[-1]))
    return points


def test_the_oracle_beats_random_search_and_never_repeats():
    searches = [run_oracle(OwnOracle(SPACE, seed), 20) for seed in range(5)]
    assert all(len(set(points)) == 20 and not any(points[0]) for points in searches)
    sizes = [len(values) for values in SPACE.choices.values()]
    drawn = np.random.default_rng(0).integers(sizes, size=(200, 20, 5))
    by_chance = np.mean([min(map(loss, points)) for points in drawn])
    assert np.mean([min(map(loss, points)) for points in searches]) - 0.1 < (by_chance - 0.1) / 2


@pytest.mark.parametrize("kind", [OwnOracle, StockOracle])
def test_a_replayed_log_leads_to_the_same_trials(kind):
    first, resumed = kind(SPACE, 0), kind(SPACE, 0)
    first.num_initial_points = resumed.num_initial_points = 6
    points = run_oracle(first, 8)
    assert first.gpr.X_train_.shape[0] == 7  # the Gaussian process picked the last ones
    for point in points[:7]:
        resumed.tell(point, loss(point))
    assert run_oracle(resumed, 1) == points[7:]


def test_the_stock_oracle_goes_on_when_its_draws_find_nothing_new():
    space = Space({"head.units": list(range(1, 61))}, SPACE.draft)
    oracle = StockOracle(space, 0)
    assert len({oracle.ask() for _ in range(space.size)}) == space.size


def test_the_oracle_is_the_recipes_or_the_options_and_part_of_the_run(scans, tiny, tmp_path, monkeypatch):
    stock, picks = keras_tuner.oracles.BayesianOptimizationOracle, []

    def populate_space(oracle, trial_id, real=stock.populate_space):
        picks.append(real(oracle, trial_id))
        return picks[-1]

    monkeypatch.setattr(stock, "populate_space", populate_space)
    options = {"recipe": "bayesian-transfer", "backbone": tiny, "trials": 2, "epochs": 1, "out": tmp_path}
    run = octkeras.tune(scans, settings={"augment.views": 1}, **options)
    assert SPACE.point(run.trials[1]) == tuple(picks[1]["values"].values())
    with pytest.raises(UserError, match="differs in oracle"):
        octkeras.tune(scans, settings={"augment.views": 1}, oracle="octkeras", **options)


def test_trials_hold_numbers_and_are_shown_in_a_notebook(tuned):
    first = tuned.trials[0]
    assert (first["trial"], first["head.units"], first["stages.last.learning_rate"]) == (1, 64, 1e-3)
    assert first["status"] == "ok" and 0 < first["score"] < 2
    assert all(f"<td>{trial['score']:.4g}</td>" in tuned._repr_html_() for trial in tuned.trials)


def test_more_trials_extend_a_search_to_what_it_would_have_been(scans, tiny, tuned, tmp_path):
    short = octkeras.tune(scans, backbone=tiny, trials=2, epochs=4, out=tmp_path).trials
    extended = octkeras.tune(scans, backbone=tiny, trials=3, epochs=4, out=tmp_path)
    assert extended.trials[:2] == short and without_times(extended.trials) == without_times(tuned.trials)
    assert extended.predictions == tuned.predictions and "extended" in extended.record.notes[-1]


@pytest.mark.parametrize("search", ["cross-validated", "held-out"])
def test_a_diverged_trial_and_one_out_of_memory_fail_alone(scans, tiny, tmp_path, monkeypatch, search):
    def fit(trainer, recipe, real=Trainer.fit, **options):
        if (recipe.head.members or recipe.stages)[-1].learning_rate == 0.5:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating a tensor")
        return real(trainer, recipe, **options)

    monkeypatch.setattr(Trainer, "fit", fit)
    space = tmp_path / "space.yaml"
    space.write_text("settings: {stages.last.learning_rate: [1e30, 0.5, 1e-3]}")
    settings = {"stages.last.optimizer": "sgd", "search": search}
    run = octkeras.tune(scans, backbone=tiny, space=space, epochs=2, settings=settings, out=tmp_path / "run")
    statuses = {float(trial["stages.last.learning_rate"]): trial["status"] for trial in run.trials}
    assert statuses == {1e30: "diverged", 0.5: "out-of-memory", 1e-3: "ok"}
    assert run.record.search.best == {"stages.last.learning_rate": 1e-3}
    assert run.record.validation == search
    settings["search"] = "held-out" if search == "cross-validated" else "cross-validated"
    with pytest.raises(UserError, match="differs in `search`"):
        octkeras.tune(scans, backbone=tiny, space=space, epochs=2, settings=settings, out=tmp_path / "run")


def test_a_setting_that_is_set_is_not_searched():
    space = load_space(None, Draft(load_recipe("extractor"), settings={"stages.1.optimizer": "sgd", "head": {}}))
    assert list(space.choices) == ["stages.last.learning_rate", "stages.last.batch_size"]


def test_keras_tuner_still_calls_the_private_methods_that_we_override(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    called, make_gpr = set(), OwnOracle._make_gpr
    monkeypatch.setattr(OwnOracle, "_make_gpr", lambda oracle: called.add("_make_gpr") or make_gpr(oracle))
    monkeypatch.setattr(OwnOracle, "_save_trial", lambda oracle, trial: called.add("_save_trial"))
    oracle = OwnOracle(SPACE, 0)
    run_oracle(oracle, 2)
    changed = "keras-tuner has changed: adapt octkeras/search/oracle.py and ask_and_tell.py"
    assert called == {"_make_gpr", "_save_trial"} and "WhiteKernel" in str(oracle.gpr.kernel), changed
    assert not list(tmp_path.iterdir()), changed
