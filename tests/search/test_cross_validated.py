import re
from collections import Counter
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import probabilities, save_tiny_backbone, without_times
from scipy import stats

import octkeras
from octkeras.engine.plan.new_run import plan
from octkeras.models.builders import build_branch
from octkeras.models.pooling import pooled_within
from octkeras.recipe import Branch, load_recipe
from octkeras.resolve import Draft, resolve
from octkeras.search.gain import gain_over
from octkeras.search.members import as_ensemble, merged, probe_alone, with_weak_penalty_probe
from octkeras.search.selection import Candidate, select
from octkeras.search.space import default_space, load_space
from octkeras.search.strategies import CrossValidatedSearch
from octkeras.tasks.classes import Classes
from octkeras.training import activations
from octkeras.training.cross_validation import CrossValidation
from octkeras.training.solvers.ensemble import MemberFit, _balanced
from octkeras.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_report")
TARGETS = np.eye(3, dtype=bool)[np.arange(150) % 3]


def held_out(scans_a_patient=1):
    cases = [SimpleNamespace(id=n) for n in range(len(TARGETS))]
    dataset = SimpleNamespace(task=Classes(tuple("abc")), targets=lambda cases: TARGETS)
    groups = {case.id: str(case.id // scans_a_patient) for case in cases}
    return CrossValidation.of(SimpleNamespace(dataset=dataset, groups=groups), cases, balance=True, seed=0)


def candidate(seed, signal, backbone="a", cost=2.8e9, inputs="same", initial=False):
    """Calibrated logits, with noise of their own."""
    noise = np.random.default_rng(seed).normal(size=TARGETS.shape)
    return Candidate((signal * TARGETS + noise) * max(signal, 0.5), backbone, cost, inputs, initial)


def test_the_interval_of_a_gain_is_a_paired_t_interval_over_patients():
    first, second, cases = candidate(0, 1).logits, candidate(1, 1.5).logits, held_out(scans_a_patient=3)
    differences = cases.task.log_losses(first, TARGETS) - cases.task.log_losses(second, TARGETS)
    expected = stats.ttest_1samp(differences.reshape(-1, 3).mean(axis=1), 0).confidence_interval()
    gain = gain_over(first, second, cases)
    assert (gain.low, gain.high) == pytest.approx(tuple(expected))
    assert str(gain).startswith("a gain") and str(gain_over(second, first, cases)).startswith("no gain")


def test_choosing_among_noise_flatters_the_ensemble_and_not_the_nested_logits():
    cases, own, nested = held_out(), [], []
    for seed in range(8):
        candidates = [candidate((seed, n), 0) for n in range(20)]
        picks, logits = select(candidates, cases)
        own.append(cases.score(np.mean([candidates[n].logits for n in picks.elements()], axis=0)))
        nested.append(cases.score(logits))
    assert np.mean(own) < np.log(3) < np.mean(nested)


def picked(*candidates):
    return select(candidates, held_out())[0]


def test_each_backbone_stays_unless_it_is_clearly_harmful_or_not_worth_its_cost():
    default = candidate(0, 1, initial=True)
    assert picked(default, candidate(1, 0.7, "b", initial=True))[1] >= 4
    assert 1 not in picked(default, candidate(1, -2, "b", initial=True))
    assert 1 not in picked(default, candidate(1, 1, "b", cost=2.8e12, initial=True))


def test_trials_get_two_picks_and_more_only_for_a_clear_gain():
    default = candidate(0, 1, initial=True)
    assert picked(default, *(candidate(n, 0) for n in range(1, 20))).total() == 4 + 2
    assert picked(default, candidate(1, 3))[1] > 2
    assert 1 not in picked(default, candidate(1, 0.2, "b")) and 1 in picked(default, candidate(1, 3, "b"))
    assert set(picked(default, candidate(1, 3, "b", inputs="larger"))) == {1}


@pytest.mark.parametrize(("depths", "max_depths"), [(2, 1), (3, 0), (1, 2)])
def test_a_smaller_pooling_is_some_of_a_larger_ones_features(depths, max_depths):
    def branch(depths, max_depths):
        pooling = {"depths": depths, "max_depths": max_depths, "bands": 2, "root": True}
        return build_branch(Branch(backbone="resnet18", size=64, pooling=pooling), "branch_0", None, 0)

    wide, pixels = branch(3, 2), np.random.default_rng(0).integers(256, size=(1, 64, 64, 1), dtype=np.uint8)
    some = np.asarray(wide(pixels))[:, pooled_within(wide, depths, max_depths)]
    assert some == pytest.approx(np.asarray(branch(depths, max_depths)(pixels)), abs=1e-5)


def test_a_search_opens_with_each_backbone_and_pools_no_more_than_the_default():
    space = default_space(Draft(load_recipe("extractor"), "densenet121"), backbones=True)
    backbones = [space.settings(point)["branches.0.backbone"] for point in space.initial_points]
    assert backbones == space.choices["branches.0.backbone"] and backbones[0] == "densenet121" and len(backbones) > 1
    assert space.choices["branches.0.pooling.depths"] == [3, 2] and None not in space.choices["stages.0.penalty"]


def candidates_of(scans, space, diverged=()):
    job = plan("train", scans, Draft(load_recipe("default"), "resnet18"), {})
    search = CrossValidatedSearch(space, None, scans / "no trials.csv", job.inputs, job.split.train, {})
    for n, point in enumerate(space.initial_points, 1):
        status, accuracy = ("diverged", None) if n in diverged else ("ok", 1)
        search.trials.append({"trial": n, **space.settings(point), "status": status, "accuracy": accuracy})
    return list(search.candidates().values())


def test_each_backbones_probe_is_a_candidate_once_even_if_its_trial_diverged(scans):
    probes = [f"2 probes on {name}" for name in ("retina-small", "densenet121", "convnext-tiny", "dinov2-small")]
    of_probes = load_space("backbones", Draft(load_recipe("default")))
    assert candidates_of(scans, of_probes) == ["the default's probe", *probes[1:], "trial 1", "trial 2", "trial 3"]
    of_heads = default_space(Draft(load_recipe("extractor"), "retina-small"), backbones=True)
    assert candidates_of(scans, of_heads, diverged={1, 2}) == ["the default's probe", *probes, "trial 3", "trial 4"]
    unbalanced = default_space(Draft(load_recipe("extractor"), settings={"stages.all.balance": False}))
    assert candidates_of(scans, unbalanced) == ["the default's probe", "2 probes on densenet201", "trial 1"]


def test_an_ensemble_is_the_weighted_mean_of_its_members_and_its_probe_is_the_default(scans, tiny, tmp_path):
    other = save_tiny_backbone(tmp_path / "other.keras")
    trial = resolve(Draft(load_recipe("extractor"), str(tiny), settings={"augment.views": 2}, epochs=4))
    second = trial.with_settings({"branches.0.backbone": str(other), "branches.0.pooling.bands": 1, "head.layers": 2})
    probe = probe_alone(trial, None)
    members = [as_ensemble(recipe, recipe, shift=recipe is not probe) for recipe in (probe, trial, second)]
    ensemble = merged(members, {0: 0.25, 1: 0.25, 2: 0.5})
    job = plan("train", scans, Draft(ensemble), {})
    uneven = [case for n, case in enumerate(job.split.train) if n % 3 == 0 or case.labels != ("DME",)]
    trainer = Trainer(job.inputs, uneven, job.split.validation, job.split.test)

    def logits(recipe):
        fit = trainer.fit(recipe)
        return np.vstack([fit.logits, fit.network.head(np.vstack(list(fit.features(job.split.test))))])

    alone = [logits(member) for member in members]
    assert len(ensemble.branches) == 2 and alone[0] == pytest.approx(logits(probe), abs=1e-3)
    assert logits(ensemble) == pytest.approx(np.average(alone, axis=0, weights=[1, 1, 2]), abs=1e-3)
    shift = logits(as_ensemble(probe, probe))[-3:] - alone[0][-3:]
    assert np.ptp(shift, axis=0).max() < 1e-3 < np.ptp(shift)
    faster = trial.with_settings({"stages.1.learning_rate": 0.03})
    assert np.abs(logits(as_ensemble(faster, faster)) - alone[1]).max() > 0.1


def test_a_further_trial_on_the_same_features_reads_none_of_them(scans, tiny, monkeypatch):
    monkeypatch.setattr(activations, "MEMORY_BUDGET", 0)
    first = resolve(Draft(load_recipe("extractor"), str(tiny), epochs=1))
    second = first.with_settings({"head.units": 8, "stages.0.penalty": 3})
    job = plan("train", scans, Draft(first), {})
    trainer = Trainer(job.inputs, job.split.train, job.split.validation, job.split.test)
    logits = [trainer.fit(as_ensemble(first, first)).logits for _ in range(2)][-1]
    for method in ("get", "has"):
        monkeypatch.setattr(activations.DiskCache, method, lambda *given: pytest.fail("the cache was asked again"))
    assert np.abs(trainer.fit(as_ensemble(second, second)).logits - logits).max() > 0.01


def test_the_close_probe_learns_from_both_views_and_has_half_the_share(scans, tiny):
    probe = resolve(Draft(load_recipe("default"), str(tiny)))
    close = probe.with_settings({"stages.0.penalty": 0.03})
    job = plan("train", scans, Draft(probe), {})
    trainer = Trainer(job.inputs, job.split.train, job.split.validation)
    alone = as_ensemble(probe, probe, shift=False)
    pair = with_weak_penalty_probe(alone)
    both = merged([pair], {0: 0.5})
    assert [member.share for member in both.head.members] == [0.25, 0.25]
    expected = np.mean([trainer.fit(recipe).logits for recipe in (probe, close)], axis=0)
    assert trainer.fit(both).logits == pytest.approx(expected, abs=1e-3)
    assert np.abs(expected - trainer.fit(probe).logits).max() > 0.1
    twice = merged([pair, alone], {0: 0.5, 1: 0.5})
    assert [member.share for member in twice.head.members] == [0.75, 0.25]
    pinned = close.with_settings({"stages.0.penalty": 2})
    assert [member.penalty for member in with_weak_penalty_probe(as_ensemble(pinned, pinned)).head.members] == [2]


def shifted(logits, targets):
    """How far `balance` moves each class's logit, and the out-of-fold logits after it."""
    task = Classes(("healthy", "diseased"))
    fit = MemberFit(None, None, None, np.zeros(2), [], logits)
    rows = np.arange(len(logits))
    fit = _balanced(fit, CrossValidation(task, targets, task.balancing_weights(targets), rows % 5, rows))
    return fit.bias, fit.held_out


def test_the_line_between_classes_of_one_size_stays_where_the_probe_drew_it():
    """Healthy scans are all alike, and some diseased ones are subtle. At home the line could move for nothing."""
    diseased = np.arange(400) % 2
    margins = np.random.default_rng(0).normal(np.where(diseased, 4, -4), np.where(diseased, 3, 0.5))
    bias, _ = shifted(np.outer(margins, [0, 1]), np.eye(2, dtype=bool)[diseased])
    assert bias == pytest.approx(0)


def test_a_rare_class_is_shifted_as_bayes_rule_says():
    diseased = (np.arange(2200) % 11 == 0).astype(int)
    log_odds = np.random.default_rng(0).normal(np.where(diseased, 2, -2), 2) - np.log(10)
    bias, held_out = shifted(np.outer(log_odds, [0, 1]), np.eye(2, dtype=bool)[diseased])
    assert bias[1] - bias[0] == pytest.approx(np.log(10), abs=0.25)
    assert (log_odds[diseased == 1] > 0).mean() < 0.55 and held_out[diseased == 1].argmax(axis=1).mean() > 0.78


def test_a_search_over_backbones_and_poolings_gives_one_model_from_a_pass_each(scans, tiny, tmp_path, monkeypatch):
    kept, keep = [], activations.Activations.keep
    monkeypatch.setattr(activations.Activations, "keep", lambda *given: kept.append(given[1].id) or keep(*given))
    monkeypatch.setattr("octkeras.search.strategies.select", choosing_all)
    other, space = keras.saving.load_model(tiny), tmp_path / "space.yaml"
    other.set_weights([np.flip(array) for array in other.get_weights()])
    other.save(tmp_path / "other.keras")
    backbones = f"branches.0.backbone: [{tiny}, {tmp_path / 'other.keras'}]"
    space.write_text(f"settings: {{{backbones}, branches.0.pooling.max_depths: [0, 1]}}")
    options = {"out": tmp_path / "run", "cache_dir": tmp_path, "settings": {"augment.views": 1}}
    run = octkeras.tune(scans, backbone=tiny, space=space, epochs=2, **options)
    assert len(run.trials) == 4 and len(run.recipe.branches) == 2 and len(kept) == 2 * 2 * 64
    assert len(run.model().inputs) == 1 and "ensemble of 9 members" in run.record.search.outcome
    assert run.metrics["validation"]["accuracy"]["value"] == 1  # that of the nested logits
    tested = [scans / row["image"] for row in run.predictions]
    rows = octkeras.predict(run, *tested, heatmaps=tmp_path / "maps")
    assert probabilities(rows) == pytest.approx(probabilities(run.predictions), abs=1e-3)
    finer = octkeras.finetune(from_run=run, epochs=1, pseudonymize=True, out=tmp_path / "finer")
    assert finer.recipe.head == run.recipe.head
    assert finer.record.earlier_search.outcome == run.record.search.outcome
    assert finer.record.search is None and "other.keras" not in (finer.path / "run.json").read_text()


def choosing_all(candidates, held_out):
    return Counter(range(len(candidates))), 5.0 * held_out.targets


def test_a_search_that_gains_nothing_is_train_and_says_so(scans, tiny, tmp_path, monkeypatch, capsys):
    def useless(candidates, held_out):
        return choosing_all(candidates, held_out)[0], -5.0 * held_out.targets

    monkeypatch.setattr("octkeras.search.strategies.select", useless)
    run = octkeras.tune(scans, backbone=tiny, trials=1, epochs=1, out=tmp_path / "tuned")
    assert "gained nothing" in run.record.search.outcome
    assert "Split: 56 for training and cross-validation, 8 test" in capsys.readouterr().err
    assert run.predictions == octkeras.train(scans, backbone=tiny, out=tmp_path / "trained").predictions


@pytest.mark.parametrize(
    ("mistake", "said"), [(0.5, "no gain over the default.*includes zero"), (1000, "gained nothing")]
)
def test_an_ensemble_that_is_worse_on_one_scan_is_kept_unless_it_is_far_worse(
    scans, tiny, tmp_path, monkeypatch, mistake, said
):
    def one_scan_worse(candidates, held_out):
        nested = candidates[0].logits.copy()
        nested[0] -= mistake * held_out.targets[0]
        return Counter([1]), nested

    monkeypatch.setattr("octkeras.search.strategies.select", one_scan_worse)
    run = octkeras.tune(scans, backbone=tiny, trials=1, epochs=1, out=tmp_path / "tuned")
    assert re.search(said, run.record.search.outcome)
    assert bool(run.recipe.head.members) == ("includes zero" in said)


def test_a_search_continues_alike_after_its_cache_is_cleared(scans, tiny, tuned, tmp_path):
    options = {"backbone": tiny, "epochs": 4, "out": tmp_path / "run"}
    octkeras.tune(scans, trials=2, cache_dir=tmp_path / "first", **options)
    run = octkeras.tune(scans, trials=3, cache_dir=tmp_path / "second", **options)
    assert without_times(run.trials) == without_times(tuned.trials) and run.predictions == tuned.predictions
    assert all(float(trial["gain_low"]) < float(trial["gain"]) < float(trial["gain_high"]) for trial in run.trials)
