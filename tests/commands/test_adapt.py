import shutil

import numpy as np
import pytest
from helpers import SMALL_RESNET, command, probabilities
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.data.phantoms.data_sets import write_phantoms
from octkeras.support.spreadsheet import read_csv, write_csv

MAPPING = {"CNV": "AMD", "DRUSEN": "AMD", "NORMAL": "Sano"}


def other_site(folder, patients, seed):
    """It has its own names, and one that the model cannot know: its DME is called Edema, with no --map for that."""
    write_phantoms(folder, patients=patients, scans=1, seed=seed)
    for old, new in {"CNV": "AMD", "NORMAL": "Sano", "DME": "Edema"}.items():
        (folder / old).rename(folder / new)
    for path in (folder / "DRUSEN").iterdir():
        path.rename(folder / "AMD" / path.name)
    return folder


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return other_site(tmp_path_factory.mktemp("local"), 32, seed=11)


@pytest.fixture(scope="module")
def adapted(learned, local, tmp_path_factory):
    out, pairs = tmp_path_factory.mktemp("adapted"), [f"{ours}={theirs}" for ours, theirs in MAPPING.items()]
    said = command("adapt", learned.path, local, "--out", out, "--map", *pairs).stdout
    assert "Adapted by" in said and "had no class for Edema" in said
    return octkeras.load(out)


def test_an_adapted_run_has_the_sites_classes_and_is_right_on_its_new_patients(adapted, tmp_path):
    facts = adapted.record.adaptation
    assert adapted.classes == ["AMD", "Edema", "Sano"] and adapted.record.policy.healthy == "Sano"
    assert facts.before <= 2 / 3 and facts.after == adapted.metrics["validation"]["balanced_accuracy"]["value"]
    assert f"chose {facts.method}" in (adapted.path / "methods.md").read_text()
    new = other_site(tmp_path / "new", 24, seed=12)
    rows = octkeras.predict(adapted, new)
    assert np.mean([row["image"].startswith(row["predicted"]) for row in rows]) > 0.8
    scored = octkeras.evaluate(adapted, new, other_patients=True, out=tmp_path / "scored")
    assert probabilities(read_csv(scored.path / "predictions.csv")) == pytest.approx(probabilities(rows), abs=1e-3)


def test_neither_sites_training_scans_are_scored(adapted, learned, many_scans, local, tmp_path):
    first = next(row["image"] for row in learned.split if row["split"] == "train")
    data = shutil.copytree(local, tmp_path / "data")
    shutil.copy(many_scans / first, data / "AMD" / "first.jpeg")
    with pytest.raises(UserError, match="No image is left"):
        octkeras.evaluate(adapted, data, other_patients=True, out=tmp_path / "out")


def test_an_adapted_run_is_not_trained_from(adapted, local, tmp_path):
    with pytest.raises(UserError, match="adapted run"):
        octkeras.finetune(from_run=adapted, out=tmp_path / "a")
    with pytest.raises(UserError, match="adapted run"):
        octkeras.train(local, recipe=adapted.path / "recipe.yaml", out=tmp_path / "b")


@pytest.mark.usefixtures("no_report")
def test_shuffled_labels_teach_nothing(learned, local, tmp_path):
    paths = sorted(local.glob("*/*"))
    labels = np.random.default_rng(0).permutation([path.parent.name for path in paths])
    write_csv(tmp_path / "labels.csv", [{"image": str(p), "label": n} for p, n in zip(paths, labels, strict=True)])
    run = octkeras.adapt(learned, tmp_path / "labels.csv", mapping=MAPPING, out=tmp_path / "run")
    assert run.record.adaptation.after < 0.6


@pytest.mark.usefixtures("no_report")
def test_unlabelled_scans_are_learned_from_but_never_a_test_patients(many_scans, tmp_path):
    options = {"settings": {**SMALL_RESNET, "split.test": 0.3}, "shots": 5}
    plain = octkeras.train(many_scans, out=tmp_path / "plain", **options)
    tested = [row["image"] for row in plain.split if row["split"] == "test"]
    pool = shutil.copytree(many_scans, tmp_path / "pool")
    Image.open(pool / tested[0]).save(pool / "CNV" / "CNV-99999999-1.jpg", quality=80)  # a copy, under another id
    Image.open(pool / tested[-1]).rotate(7).save(pool / tested[-1])  # the same id, and no copy
    run = octkeras.train(many_scans, unlabelled=pool, out=tmp_path / "run", **options)
    assert f"{len(tested) + 1} were left out as a test patient's or a copy of one, and 20 as" in run.record.notes[-1]
    assert run.record.model_labelled == pytest.approx(0.75 * (200 - len(tested) - 20), abs=3)
    assert (
        run.split == plain.split and run.metrics["validation"]["confusion"] == plain.metrics["validation"]["confusion"]
    )
    assert not np.allclose(probabilities(run.predictions), probabilities(plain.predictions), atol=0.01)
    assert run.metrics["test"]["accuracy"]["value"] >= plain.metrics["test"]["accuracy"]["value"] - 0.05
    assert octkeras.evaluate(run, many_scans, out=tmp_path / "scored").metrics["n"] < len(tested) + 30


@pytest.mark.usefixtures("no_report")
def test_one_label_a_volume_teaches_which_slices_are_diseased(many_scans, tmp_path):
    pools, rows = {name: sorted((many_scans / name).iterdir()) for name in ("CNV", "NORMAL")}, []
    for number in range(12):
        label = "CNV" if number % 3 else "NORMAL"
        for position, truth in enumerate([label, "NORMAL", "NORMAL", "NORMAL"]):
            image = f"{'abcdefghijkl'[number]}{'abcd'[position]}.jpeg"
            shutil.copy(pools[truth].pop(), tmp_path / image)
            rows.append({"image": image, "volume": number, "label": label})
    write_csv(tmp_path / "labels.csv", rows)
    settings = {**SMALL_RESNET, "split.test": 0}
    run = octkeras.train(tmp_path / "labels.csv", settings=settings, level="volume", out=tmp_path / "run")
    assert 20 <= run.record.relabelled_slices <= 24 and "volume" in run.record.policy.level_calibration
    assert sum(row["label"] == "CNV" for row in run.split) == 32
    assert np.mean([row["predicted"] == "NORMAL" for row in octkeras.predict(run, pools["NORMAL"])]) > 0.8


@pytest.mark.usefixtures("no_report")
def test_an_adapted_run_is_adapted_again_exported_and_explained(adapted, tmp_path):
    third = other_site(tmp_path / "third", 16, seed=13)
    again = octkeras.adapt(adapted, third, out=tmp_path / "again")
    assert again.record.adaptation.before > 0.8 and not again.record.adaptation.new_classes
    assert "scans of the run" in octkeras.export(again, out=tmp_path / "export").check
    rows = octkeras.predict(again, third / "Edema", heatmaps=tmp_path / "maps")
    assert len(list((tmp_path / "maps").glob("*.svg"))) == len(rows) == 4
