import keras
import pytest

from octkeras.models.devices import Device
from octkeras.recipe import load_recipe
from octkeras.training import duration, precision

MEASURED = 747  # seconds for ten epochs of DenseNet121 on 182 scans, on one core with AVX2


def test_the_forecast_is_near_a_measured_fit_and_follows_the_hardware(monkeypatch):
    backbone = keras.applications.DenseNet121(include_top=False, weights=None, input_shape=(128, 384, 3))
    monkeypatch.setattr(duration, "untrained_branches", lambda *_: [backbone])

    def forecast(cores=1, bfloat16=False, gpu=False, name="densenet121"):
        monkeypatch.setattr(duration, "CORES", cores)
        monkeypatch.setattr(precision, "has_bfloat16", lambda: bfloat16)
        monkeypatch.setattr(duration, "device", lambda: Device("any", gpu))
        recipe = load_recipe("fine-tuner").with_settings({"branches.0.backbone": name})
        return duration.estimated_seconds(recipe, None, cases=182)

    assert forecast()["all"] == pytest.approx(MEASURED, rel=0.2)
    assert forecast(bfloat16=True)["all"] == pytest.approx(MEASURED / 3, rel=0.2)
    assert forecast(bfloat16=True, name="retina-small") == forecast()
    assert forecast(cores=2)["all"] == pytest.approx(forecast()["all"] / 2)
    assert forecast(cores=64) == forecast(cores=8)
    assert forecast(gpu=True) is None
