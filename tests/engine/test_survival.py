import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import command, probabilities, without_times
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.cli import main as cli
from octkeras.data.pixel_cache import PixelCache
from octkeras.support.cache import DiskCache
from octkeras.training.solvers.early_stopping import EarlyStopping

pytestmark = pytest.mark.usefixtures("no_report")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_disk_that_fills_again_and_again_loses_nothing(scans, tiny, tuned, tmp_path, monkeypatch, capsys):
    """Each attempt has room for some writes, then leaves half a file."""
    out, room, write = tmp_path / "run", iter(()), Path.write_bytes

    def write_bytes(path, content):
        if next(room, None) is None:
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    arguments = "tune", scans, "--backbone", tiny, "--trials", 3, "--epochs", 4, "--out", out, "--cache-dir", tmp_path
    monkeypatch.setattr(sys, "argv", ["octkeras", *map(str, arguments)])
    for writes, status in ((0, 2), (64 + 60, 2), (80, 2), (8, 2), (9, 2), (1000, 0)):
        room = iter(range(writes))
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert ended.value.code == status and ("disk is full" in capsys.readouterr().err) == bool(status)
    run = octkeras.Run(out)
    assert run.predictions == tuned.predictions and without_times(run.trials) == without_times(tuned.trials)
    assert not list(tmp_path.rglob(".octkeras-partial*")) and not (out / "checkpoints").exists()


def test_a_fit_that_is_stopped_after_every_epoch_ends_the_same(scans, tiny, tmp_path, monkeypatch):
    stage = {
        "epochs": 4,
        "patience": 2,
        "learning_rate": 0.01,
        "schedule": {"kind": "step", "epochs": 1, "factor": 0.5},
    }
    stages = [{**stage, "epochs": 2}, {**stage, "trainable": "all", "batch_norm": "train"}]
    options = {"recipe": "extractor", "backbone": tiny, "settings": {"stages": stages, "augment.views": "fresh"}}
    whole, attempts = octkeras.train(scans, out=tmp_path / "whole", **options), 0

    def interrupt(course, wording):
        raise KeyboardInterrupt

    monkeypatch.setattr(EarlyStopping, "describe", interrupt)
    while True:
        try:
            resumed = octkeras.train(scans, out=tmp_path / "resumed", **options)
            break
        except KeyboardInterrupt:
            attempts += 1
    assert attempts == len(whole.history) - 1 >= 4
    assert resumed.history == whole.history and resumed.predictions == whole.predictions


def test_a_run_stops_at_its_time_limit_and_continues_from_a_read_only_copy(scans, tiny, tuned, tmp_path, monkeypatch):
    options = {"backbone": tiny, "trials": 3, "epochs": 4}
    with monkeypatch.context() as patch:
        patch.setattr(
            "octkeras.support.deadline.monotonic", lambda: 1e9 if (tmp_path / "first/trials.csv").exists() else 0
        )
        first = octkeras.tune(scans, out=tmp_path / "first", time_limit=1, **options)
    assert not first.finished and len(first.trials) == 1
    for path in first.path.iterdir():
        path.chmod(0o555)
    before = contents(first.path)
    second = octkeras.tune(scans, out=tmp_path / "second", resume_from=first.path, **options)
    assert second.trials[0] == first.trials[0] and second.predictions == tuned.predictions
    assert contents(first.path) == before


def test_a_second_process_on_a_run_folder_is_refused(scans, tiny, tmp_path):
    with FileLock(tmp_path / ".octkeras.lock"):
        done = command("train", scans, "--backbone", tiny, "--out", tmp_path)
    assert done.returncode == 2 and "Another process" in done.stderr


def test_two_runs_that_share_a_cold_cache_both_finish_right(scans, tiny, tuned, tmp_path):
    arguments = "tune", scans, "--backbone", tiny, "--trials", 3, "--epochs", 4, "--cache-dir", tmp_path, "--out"
    started = [subprocess.Popen([sys.executable, "-m", "octkeras", *map(str, arguments), tmp_path / n]) for n in "ab"]
    assert [process.wait() for process in started] == [0, 0]
    assert all(octkeras.Run(tmp_path / name).predictions == tuned.predictions for name in "ab")


def test_damaged_entries_are_rebuilt_and_a_changed_image_is_never_served(scans, tiny, tmp_path):
    data, cache = shutil.copytree(scans, tmp_path / "data"), tmp_path / "cache"
    first, stored = octkeras.train(data, backbone=tiny, out=tmp_path / "a", cache_dir=cache), contents(cache)
    for number, (name, content) in enumerate(stored.items()):
        (cache / name).write_bytes([b"", content[:-1], content[:-1] + bytes([content[-1] ^ 1])][number % 3])
    assert octkeras.train(data, backbone=tiny, out=tmp_path / "b", cache_dir=cache).predictions == first.predictions
    assert contents(cache) == stored

    image = data / first.predictions[0]["image"]
    times = image.stat()
    Image.open(image).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(image)
    os.utime(image, ns=(times.st_atime_ns, times.st_mtime_ns))
    changed = octkeras.train(data, backbone=tiny, out=tmp_path / "c", cache_dir=cache)
    moved = np.abs(probabilities(changed.predictions) - probabilities(first.predictions)).max(axis=1) > 0
    assert moved.tolist() == [True] + [False] * (len(moved) - 1)
    assert sum(octkeras.cache(clear=True, cache_dir=cache).values()) > 0 and not contents(cache)


def test_an_image_that_changes_during_a_run_does_not_poison_the_cache(scans, tiny, tmp_path, monkeypatch):
    data, start = shutil.copytree(scans, tmp_path / "data"), PixelCache.__init__
    first, second = sorted(data.glob("CNV/*"))[:2]
    monkeypatch.setattr(PixelCache, "__init__", lambda *given: shutil.copy(second, first) and start(*given))
    with pytest.raises(UserError, match="changed during the run"):
        octkeras.train(data, backbone=tiny, out=tmp_path / "run", cache_dir=tmp_path)


@pytest.mark.parametrize("name", ["model.keras", "notes.txt", "run.json"])
def test_a_folder_of_the_users_own_is_left_as_it_is(scans, tiny, tmp_path, name):
    (tmp_path / name).write_text('{"format": "mine"}')
    with pytest.raises(UserError, match=name):
        octkeras.train(scans, backbone=tiny, out=tmp_path)
    assert contents(tmp_path) == {Path(name): b'{"format": "mine"}'}


def test_other_settings_or_data_are_refused_by_name(scans, paired, tiny, tuned):
    before = contents(tuned.path)
    with pytest.raises(UserError, match=r"stages.1.epochs \(4 then, 5 now\)"):
        octkeras.tune(scans, backbone=tiny, trials=3, epochs=5, out=tuned.path)
    with pytest.raises(UserError, match="differs in data"):
        octkeras.tune(
            paired, backbone=tiny, trials=3, epochs=4, settings={"branches.all.modality": "oct"}, out=tuned.path
        )
    assert octkeras.tune(scans, backbone=tiny, trials=3, epochs=4, out=tuned.path).finished
    assert contents(tuned.path) == before


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="format 99"):
        octkeras.load(tmp_path)


def test_a_time_limit_keeps_the_epoch_that_ran_past_it(scans, tiny, tmp_path):
    options = {"recipe": "extractor", "backbone": tiny, "settings": {"stages": [{"epochs": 3}]}}
    octkeras.train(scans, out=tmp_path / "warm", **options)
    assert not octkeras.train(scans, out=tmp_path / "run", time_limit=0, **options).finished
    (checkpoint,) = tmp_path.glob("run/checkpoints/*/*.npz")
    assert len(json.loads(np.load(checkpoint)["rows"].item())) == 1


def test_trials_that_are_longer_than_the_time_limit_still_finish(scans, tiny, tmp_path, monkeypatch):
    options = {"backbone": tiny, "trials": 1, "epochs": 4, "settings": {"search": "held-out", "stages.1.patience": 4}}
    unbroken, tmp_path = octkeras.tune(scans, out=tmp_path / "unbroken", **options), tmp_path / "run"
    epochs, describe = [], EarlyStopping.describe
    monkeypatch.setattr(
        EarlyStopping, "describe", lambda course, wording: epochs.append(course.epoch) or describe(course, wording)
    )
    monkeypatch.setattr(
        "octkeras.support.deadline.monotonic", lambda: 40 * len(epochs)
    )  # a minute passes in the second epoch
    starts = (octkeras.tune(scans, time_limit=1, out=tmp_path, **options) for _ in range(6))
    run = next(run for run in starts if run.finished)
    assert epochs[:3] == [1, 2, 3] and without_times(run.trials) == without_times(unbroken.trials)
    assert not (tmp_path / "checkpoints").exists()


def test_a_tight_disk_keeps_activations_rather_than_pixels(scans, tiny, tmp_path, monkeypatch):
    free = shutil.disk_usage(tmp_path)._replace(free=2**30 + 64 * 32 * 64 + 1000)  # the pixels alone would fit
    monkeypatch.setattr(shutil, "disk_usage", lambda path: free)
    octkeras.train(scans, backbone=tiny, out=tmp_path / "run", cache_dir=tmp_path / "cache")
    assert [path.name for path in tmp_path.glob("cache/*/*")] == ["activations"]


def test_a_full_disk_inside_the_input_pipeline_is_still_a_full_disk(scans, tiny, tmp_path, monkeypatch):
    room, put = iter(range(64 + 20)), DiskCache.put  # the audit stores 64 entries first

    def limited(*arguments):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        put(*arguments)

    monkeypatch.setattr(DiskCache, "put", limited)
    settings = {"stages": [{"trainable": "all", "batch_size": 8}], "head.standardize": False}
    with pytest.raises(OSError, match="No space"):
        octkeras.train(scans, backbone=tiny, settings=settings, out=tmp_path / "run", cache_dir=tmp_path)


def test_an_edited_or_damaged_run_gives_the_same_answers_or_a_message(tuned, scans, tmp_path):
    run = shutil.copytree(tuned.path, tmp_path / "run")
    (run / "recipe.yaml").write_text("prepare: []")
    assert octkeras.predict(run, scans / "CNV") == octkeras.predict(tuned, scans / "CNV")
    (run / "split.csv").write_text((run / "split.csv").read_text().replace(",", ";"))
    with pytest.raises(UserError, match="no longer as octkeras wrote it"):
        octkeras.train(scans, split_from=run, backbone=tuned.recipe.branches[0].backbone, out=tmp_path / "again")
    np.savez_compressed(run / "familiarity.npz", mean=np.zeros(10**6))
    with pytest.raises(UserError, match="damaged"):
        octkeras.predict(run, scans / "CNV")
