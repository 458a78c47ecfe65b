from dataclasses import asdict

import numpy as np
import psutil
import pytest

from octkeras.data import cache_filling
from octkeras.data.audit.survey import survey
from octkeras.data.formats.images import digest, read_image
from octkeras.data.phantoms.data_sets import write_phantoms
from octkeras.data.pixel_cache import PixelCache
from octkeras.data.prepare import Input, prepare
from octkeras.data.readers.read import read_dataset
from octkeras.recipe import load_recipe

RECIPE = load_recipe("default")


@pytest.fixture
def cases(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_filling, "FEWEST", 4)
    return read_dataset(write_phantoms(tmp_path / "scans [é]", patients=8, scans=1, size=(128, 192))).cases


def test_other_processes_store_what_this_one_would_and_only_once(cases, tmp_path, monkeypatch):
    cache, calls, (broken, *whole) = tmp_path / "cache", [], cases
    broken.images["oct"].path.write_bytes(b"no picture")
    for _ in range(2):
        cache_filling.fill_cache(cases, RECIPE, cache, lambda: calls.append("meanwhile"))
    assert calls == ["meanwhile"]

    spec, refs = Input(*RECIPE.inputs[0], RECIPE.prepare), [case.images["oct"] for case in whole]
    traits = list(map(asdict, survey(whole, None).values()))
    monkeypatch.setattr("octkeras.data.formats.images.read_image", lambda ref: pytest.fail("decoded again"))
    np.testing.assert_equal(list(map(asdict, survey(whole, None, cache).values())), traits)
    pixels = PixelCache(spec, RECIPE.augment, {ref: digest(ref) for ref in refs}, cache)
    np.testing.assert_equal([pixels.view(case) for case in whole], [prepare(read_image(ref), spec) for ref in refs])


def test_processes_that_fail_cost_only_time(cases, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))  # where Python cannot start
    cache_filling.fill_cache(cases, RECIPE, tmp_path / "cache", lambda: None)
    assert not any((tmp_path / "cache").iterdir())


def test_an_error_leaves_no_process(cases, tmp_path):
    def fail():
        raise RuntimeError

    before = set(psutil.Process().children())
    with pytest.raises(RuntimeError):
        cache_filling.fill_cache(cases, RECIPE, tmp_path / "cache", fail)
    assert set(psutil.Process().children()) <= before


def test_a_case_that_was_waited_for_is_prepared_and_a_changed_file_is_left_to_this_process(cases, tmp_path):
    spec, refs = Input(*RECIPE.inputs[0], RECIPE.prepare), [case.images["oct"] for case in cases]
    pixels = PixelCache(spec, RECIPE.augment, {ref: digest(ref) for ref in refs}, tmp_path)
    refs[-1].path.write_bytes(refs[0].path.read_bytes())
    with cache_filling.preparing(pixels, cases) as wait:
        assert [wait(case) or pixels.has(case) for case in cases] == [True] * 7 + [False]
    assert np.array_equal(pixels.view(cases[1]), prepare(read_image(refs[1]), spec))
