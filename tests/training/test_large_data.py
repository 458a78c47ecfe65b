"""What changes with many scans, on few: the limits are lowered."""

from dataclasses import replace

import numpy as np
import pytest

import octkeras
from octkeras.engine.fit.final_model import trainer_for
from octkeras.engine.plan.new_run import plan
from octkeras.models import devices
from octkeras.recipe import load_recipe
from octkeras.resolve import Draft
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
