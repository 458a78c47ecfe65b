"""No library that we use reports on its user. This is judged by what stays on disk."""

import os
import subprocess
import sys

import pytest

import octkeras

SWITCHES = "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "HF_XET_TELEMETRY_ENABLED", "RAY_USAGE_STATS_ENABLED"
SETTINGS_AND_FONTS = ".keras", "matplotlib", "fontconfig"


@pytest.fixture
def left_at_home(tmp_path):
    """Runs Python as a new user would, and gives the files that this leaves in the home folder."""
    home = tmp_path / "home"
    home.mkdir()
    env = {name: value for name, value in os.environ.items() if name not in SWITCHES and not name.startswith("XDG_")}

    def run(*arguments):
        words = [sys.executable, *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, env={**env, "HOME": str(home)})
        assert done.returncode == 0, done.stderr
        paths = (path.relative_to(home) for path in home.rglob("*") if path.is_file())
        return [path for path in paths if set(path.parts).isdisjoint(SETTINGS_AND_FONTS)]

    return run


def test_a_run_leaves_nothing_in_the_home_folder(left_at_home, scans, tiny, tmp_path):
    assert left_at_home("-m", "octkeras", "train", scans, "--backbone", tiny, "--out", tmp_path / "run") == []


def test_an_exported_model_leaves_nothing_in_the_home_folder(left_at_home, tuned, scans, tmp_path):
    folder = octkeras.export(tuned, out=tmp_path / "export").path
    assert left_at_home(folder / "predict.py", next(scans.glob("*/*.png"))) == []


def test_any_module_of_ours_silences_the_libraries_that_are_imported_after_it(left_at_home):
    """As on a worker of Ray, which starts by importing the module of its task."""
    script = (
        "import octkeras.engine.executors.ray_cluster, onnxruntime, huggingface_hub.constants as hub\n"
        "onnxruntime.SessionOptions()\n"
        "assert hub.HF_HUB_DISABLE_TELEMETRY"
    )
    assert left_at_home("-c", script) == []
