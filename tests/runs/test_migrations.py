import json

import pytest
from helpers import PROJECT

from octkeras.runs.run import read_status


@pytest.mark.parametrize(("size", "expected"), [(None, [299, 299]), ([96, 128], [96, 128])])
def test_a_size_that_format_1_left_unsaid_is_the_backbones_own(size, expected, tmp_path):
    stored = json.loads((PROJECT / "tests/fixtures/run-format-1/run/run.json").read_bytes())
    stored["recipe"]["branches"][0] |= {"backbone": "inceptionv3", "size": size}
    stored["request"] |= {"branches.0.backbone": "inceptionv3", "branches.0.size": size}
    (tmp_path / "run.json").write_text(json.dumps(stored))
    record = read_status(tmp_path)
    assert list(record.recipe.branches[0].size) == record.request["branches.0.size"] == expected


@pytest.mark.parametrize(
    ("stored_steps", "added"), [(["flatten", "crop"], ["dark-vitreous"]), (["find-scan", "crop"], []), ([], [])]
)
def test_an_old_run_finds_the_retina_as_it_did(stored_steps, added, tmp_path):
    stored = json.loads((PROJECT / "tests/fixtures/run-format-1/run/run.json").read_bytes())
    stored["recipe"]["prepare"] = stored_steps
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert list(read_status(tmp_path).recipe.prepare) == stored_steps + added
