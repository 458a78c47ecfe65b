import gc
import os
import random
import shutil
from pathlib import Path

import pytest
from helpers import SMALL_RESNET, save_tiny_backbone
from hypothesis import settings

import octkeras
from octkeras.data.phantoms.data_sets import write_phantoms

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
gc.set_threshold(20_000)  # Keras makes objects by the million, and each full collection walks all of TensorFlow


@pytest.fixture(autouse=True)
def seeded():
    """Keras draws an initializer's seed from Python's generator."""
    random.seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `kermany` and `oct-and-fundus`."""
    folder = Path(os.environ.get("OCTKERAS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "kermany").is_dir():
        pytest.skip("no real scans: set OCTKERAS_TEST_DATA to the folder that holds kermany/")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test touches the user's cache or pseudonym key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTKERAS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("user")))
        yield


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """Class folders of phantoms, under an awkward name."""
    return write_phantoms(tmp_path_factory.mktemp("data") / "my scans [é] 眼", patients=32, scans=2, size=(128, 192))


@pytest.fixture(scope="session")
def paired(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("paired"), "paired", patients=24, scans=1, size=(128, 192))


@pytest.fixture(scope="session")
def findings(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("findings"), "findings", patients=32, scans=1, size=(128, 192))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_tiny_backbone(tmp_path_factory.mktemp("backbone") / "tiny.keras")


@pytest.fixture(scope="session")
def tuned(scans, tiny, tmp_path_factory):
    return octkeras.tune(scans, backbone=tiny, trials=3, epochs=4, out=tmp_path_factory.mktemp("runs") / "tuned [1]")


@pytest.fixture(scope="session")
def many_scans(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("many"), patients=100, scans=2)


@pytest.fixture(scope="session")
def learned(many_scans, tmp_path_factory):
    """The default recipe, on a small pretrained backbone."""
    settings = {**SMALL_RESNET, "split.test": 0.3}
    return octkeras.train(many_scans, settings=settings, positive=["CNV"], out=tmp_path_factory.mktemp("learned"))


@pytest.fixture
def no_report(monkeypatch):
    """For tests of many runs, most of whose time the figures would take."""
    monkeypatch.setattr("octkeras.report.page.write_report", lambda folder, content: None)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("no browser: install Chromium, so that `chromium` is on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
