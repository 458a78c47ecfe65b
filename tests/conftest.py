import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `kermany` and `oct-and-fundus`."""
    folder = Path(os.environ.get("OCTKERAS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "kermany").is_dir():
        pytest.skip("no real scans: set OCTKERAS_TEST_DATA to the folder that holds kermany/")
    return folder
