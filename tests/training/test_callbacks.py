"""`callbacks=` and --tensorboard."""

import keras
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import octkeras
from octkeras import UserError

pytestmark = pytest.mark.usefixtures("no_report")


def logged(folder, tag):
    return [float(make_ndarray(each.tensor_proto)) for each in EventAccumulator(str(folder)).Reload().Tensors(tag)]


def test_a_callback_sees_each_epoch_and_may_end_a_stage_before_its_averaging(scans, tiny, tmp_path):
    class Stopping(keras.callbacks.History):
        def on_epoch_end(self, epoch, logs=None):
            super().on_epoch_end(epoch, logs)
            self.model.stop_training = epoch == 1

    seen, settings = Stopping(), {"stages": [{"average": 0.3, "epochs": 9}]}
    run = octkeras.train(scans, backbone=tiny, settings=settings, callbacks=[seen], out=tmp_path)
    assert [(row["epoch"], row["kept"]) for row in run.history] == [("1", "false"), ("2", "true")]
    for name in ("loss", "val_loss", "val_accuracy"):
        assert seen.history[name] == pytest.approx([float(row[name]) for row in run.history], abs=1e-5)
    assert any("callbacks Stopping" in note for note in run.record.notes)


def test_tensorboard_has_the_curves_of_each_trial_and_of_the_final_fit(scans, tiny, tmp_path):
    settings = {"search": "held-out", "stages": [{"epochs": 2, "schedule": {"kind": "step", "epochs": 1}}]}
    run = octkeras.tune(scans, backbone=tiny, trials=1, settings=settings, tensorboard=True, out=tmp_path)
    for fit in ("trial-1/stage-0", "stage-0"):
        for part, tag, column in [("validation", "loss", "val_loss"), ("train", "learning_rate", "learning_rate")]:
            expected = [float(row[column]) for row in run.history]
            assert logged(tmp_path / "tensorboard" / fit / part, f"epoch_{tag}") == pytest.approx(expected, 1e-4)


def test_a_run_that_keras_does_not_train_says_so(scans, tiny, tmp_path):
    run = octkeras.train(scans, backbone=tiny, callbacks=[keras.callbacks.History()], out=tmp_path)
    assert any("have no effect" in note for note in run.record.notes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"callbacks": keras.callbacks.History()}, "a list"),
        ({"callbacks": [keras.callbacks.History]}, "a list"),
        ({"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, "schedule.kind"),
        ({"tensorboard": True, "ray": "local"}, "Ray"),
    ],
)
def test_callbacks_that_cannot_work_are_refused(options, words):
    with pytest.raises(UserError, match=words):
        octkeras.finetune(**options)
