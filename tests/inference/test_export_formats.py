import keras
import numpy as np
import pytest

from octkeras import UserError
from octkeras.inference import export_formats


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_model_that_a_converter_cannot_write_gets_a_message(format, tmp_path):
    x = keras.Input((4, 4))
    model = keras.Model(x, keras.ops.eigh(x)[0])
    with pytest.raises(UserError, match=r"(?s)cannot be written as.*Try --format"):
        export_formats.write_exported_model(model, tmp_path / "model", format, "float32")


def test_int8_rounding_keeps_the_sum_of_each_window_and_of_each_filter():
    kernel = np.random.default_rng(0).uniform(-127, 127, (4, 64, 3, 3))
    error = export_formats._whole_steps(kernel) - kernel
    assert np.abs(error).max() < 1 and np.abs(error.sum(axis=(2, 3))).max() < 1
    assert np.abs(error.sum(axis=(1, 2, 3))).max() <= 0.5
