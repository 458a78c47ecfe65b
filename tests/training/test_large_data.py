"""What changes with many scans, on few: the limits are lowered."""

from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import octkeras
from octkeras.engine.fit.final_model import trainer_for
from octkeras.engine.plan import growth
from octkeras.engine.plan.new_run import plan
from octkeras.models import devices
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft
from octkeras.runs.record import Status
from octkeras.runs.writer import write_status
from octkeras.training import trainer, unfrozen
from octkeras.training.solvers import probe

pytestmark = pytest.mark.usefixtures("no_report")


def test_a_stopped_probe_sums_no_fold_twice_and_no_other_fit_takes_its_sums(scans, tiny, tmp_path, monkeypatch):
    job, sums, summed = (
        plan("train", scans, Draft(load_recipe("default"), str(tiny)), {"cache_dir": tmp_path}),
        probe._sums,
        [],
    )
    first, *rest = job.split.train
    others = [
        replace(job, split=replace(job.split, train=[replace(first, labels=rest[-1].labels), *rest])),
        replace(job, recipe=job.recipe.with_settings({"augment.noise": 0.5})),
    ]
    expected = [trainer_for(each).fit(each.recipe).logits for each in (job, *others)]

    def stopping_once(*given):
        summed.append(1)
        if len(summed) == 4:
            raise KeyboardInterrupt
        return sums(*given)

    monkeypatch.setattr(trainer, "MANY_CASES", 10)
    monkeypatch.setattr(probe, "_sums", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        trainer_for(job).fit(job.recipe)
    assert np.array_equal(trainer_for(job).fit(job.recipe).logits, expected[0]) and len(summed) == 5 + 1
    for other, logits in zip(others, expected[1:], strict=True):
        assert np.array_equal(trainer_for(other).fit(other.recipe).logits, logits)
    monkeypatch.setattr(probe, "projected", lambda *_: pytest.fail("a finished probe read its features again"))
    assert np.array_equal(trainer_for(job).fit(job.recipe).logits, expected[0])


def test_column_maps_are_stored_only_where_they_are_read_and_the_run_is_the_same(scans, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("octkeras.engine.fit.results.SAMPLE", 30)

    def run_and_entries(folder):
        run = octkeras.train(scans, backbone=tiny, out=folder / "run", cache_dir=folder)
        return run, len(list(folder.glob("*/activations/*/*/*")))

    few, entries = run_and_entries(tmp_path / "few")
    monkeypatch.setattr(trainer, "MANY_CASES", 10)
    many, fewer = run_and_entries(tmp_path / "many")
    assert fewer == entries - (56 - 30) and many.predictions == few.predictions
    assert all(map(np.array_equal, *(np.load(run.path / "familiarity.npz").values() for run in (few, many))))


def test_a_card_validates_in_compiled_calls_with_the_present_weights(scans, tiny, monkeypatch):
    monkeypatch.setitem(vars(devices.device()), "gpu", True)
    settings = {"stages.last": {"epochs": 2, "trainable": "all", "learning_rate": 0.01}}
    job = plan("finetune", scans, Draft(load_recipe("fine-tuner"), str(tiny), settings=settings), {})
    with monkeypatch.context() as patch:
        patch.setattr(unfrozen, "_MOST_EAGER", 0)
        patch.setattr(unfrozen, "eager_outputs", None)
        fit = trainer_for(job).fit(job.recipe)
        compiled = np.vstack(list(fit.features(job.dataset.cases[:37])))
    with devices.mixed_precision(*fit.network.branches):
        assert compiled == pytest.approx(np.vstack(list(fit.features(job.dataset.cases[:37]))), abs=0.02)
    assert fit.history[-1]["score"] != fit.history[-2]["score"]


def planned(monkeypatch, command, *data, **options):
    monkeypatch.setattr(import_module(f"octkeras.commands.{command}"), "launch", lambda job, _: job)
    return getattr(octkeras, command)(*data, **options)


def test_a_search_on_many_cases_has_one_pooling_larger_batches_and_fewer_epochs(scans, monkeypatch):
    def search(**options):
        job = planned(monkeypatch, "tune", scans, backbone="resnet18", **options)
        first = job.space.recipe(job.space.settings(job.space.initial_points[0])).stages[-1]
        return first.batch_size, first.epochs, any("pooling" in path for path in job.space.choices)

    assert search() == (32, 20, True)
    monkeypatch.setattr(growth, "FEW_CASES", 14)  # a quarter of them
    assert search() == (128, 5, False)
    assert search(epochs=7, settings={"stages.1.batch_size": 9}) == (9, 7, False)
    assert search(space="head") == (32, 20, True)


def test_fine_tuning_grows_with_cases_and_cards_but_not_over_the_user_or_a_started_run(
    scans, tiny, tmp_path, monkeypatch
):
    def stage(cards, out=tmp_path / "new", **settings):
        strategy = SimpleNamespace(num_replicas_in_sync=cards, scope=nullcontext)
        for name, value in {"gpu": cards > 0, "strategy": strategy if cards > 1 else None}.items():
            monkeypatch.setitem(vars(devices.device()), name, value)
        settings = {"split.validation": 0.35, **{f"stages.1.{name}": value for name, value in settings.items()}}
        job = planned(monkeypatch, "finetune", scans, backbone=tiny, settings=settings, out=out)
        out.mkdir(exist_ok=True)
        if out.name != "new":
            write_status(out, Status(command="finetune", request=job.request))
        return job.recipe.stages[-1].batch_size, job.recipe.stages[-1].learning_rate, job.recipe.stages[-1].epochs

    assert stage(2) == (16, 3e-4, 10)
    monkeypatch.setattr(growth, "_FEWEST_STEPS", 0.1)
    monkeypatch.setattr(growth, "_ALL_EPOCHS", 9)  # a quarter of them
    assert [stage(0), stage(1), stage(2)] == [(16, 3e-4, 5), (32, 4.24e-4, 5), (64, 6e-4, 5)]
    assert [stage(2, batch_size=8, epochs=9), stage(2, learning_rate=0.1)] == [(8, 3e-4, 9), (16, 0.1, 5)]
    assert stage(2, tmp_path / "started") == stage(0, tmp_path / "started") == (64, 6e-4, 5)
