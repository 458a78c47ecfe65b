"""`octkeras.datasets` and `octkeras.prepare`."""

import numpy as np
import pytest
from PIL import Image

import octkeras
from octkeras import UserError

SIZE = (32, 64)


@pytest.fixture(scope="module")
def sets(scans):
    return octkeras.datasets(scans, size=SIZE, batch_size=5)


def arrays(batches):
    return tuple(map(np.concatenate, zip(*batches.as_numpy_iterator(), strict=True)))


def names(sets, part):
    return [row["image"] for row in sets.split if row["split"] == part]


def test_the_split_and_the_pixels_are_those_of_a_run(sets, scans, tuned):
    assert sets.split == [{name: row[name] for name in ("image", "patient", "split")} for row in tuned.split]
    pixels, labels = arrays(sets.test)
    assert [sets.classes[n] for n in labels] == [row["label"] for row in tuned.predictions]
    stored = [[float(row[f"p_{name}"]) for name in sets.classes] for row in tuned.predictions]
    np.testing.assert_allclose(tuned.model()(pixels), stored, atol=2e-3)
    path = scans / names(sets, "test")[-1]
    for prepared in (octkeras.prepare(path, tuned), octkeras.prepare(np.asarray(Image.open(path)), size=SIZE)):
        np.testing.assert_array_equal(prepared, pixels[-1])


def test_each_epoch_has_every_training_scan_once_in_a_new_order_and_only_those_are_augmented(sets, scans):
    def labelled(pixels, labels):
        return [(each.tobytes(), label) for each, label in zip(pixels, labels, strict=True)]

    def plain(part):
        paths = [scans / name for name in names(sets, part)]
        pixels = [octkeras.prepare(path, size=SIZE) for path in paths]
        return labelled(pixels, [sets.classes.index(path.parent.name) for path in paths])

    first, second, training = labelled(*arrays(sets.train)), labelled(*arrays(sets.train)), plain("train")
    assert len(first) == len(training) and len(sets.train) == -(-len(training) // 5) and first != second
    assert np.bincount([label for _, label in first]).tolist() == sets.counts
    assert len(set(first) & set(training)) == pytest.approx(len(training) / 2, abs=1)  # the others are mirrored
    assert labelled(*arrays(sets.validation)) == plain("validation")
    again, unchanged = (
        octkeras.datasets(scans, size=SIZE, batch_size=5, settings=settings) for settings in ({}, {"augment.views": 1})
    )
    assert labelled(*arrays(again.train)) == first and sorted(labelled(*arrays(unchanged.train))) == sorted(training)


def test_pairs_come_by_modality_and_findings_as_rows(paired, findings):
    pairs = octkeras.datasets(paired, size=32)
    pixels, _ = next(pairs.test.as_numpy_iterator())
    assert {name: x.shape[1:] for name, x in pixels.items()} == {"fundus": (32, 32, 3), "oct": (32, 32, 1)}
    photograph = np.asarray(Image.fromarray(pixels["fundus"][0]).resize((300, 300)))
    assert octkeras.prepare(photograph).shape == (224, 224, 3)
    sets = octkeras.datasets(findings, size=32)
    assert sets.multilabel and arrays(sets.train)[1].sum(axis=0).tolist() == sets.counts


def test_a_mistake_is_named(scans, tuned, tmp_path):
    path = next(scans.glob("CNV/*"))
    (tmp_path / "broken.png").write_bytes(b"no picture")
    for mistake, words in [
        (lambda: octkeras.datasets(scans, size=(128, 384, 1)), "size"),
        (lambda: octkeras.datasets(scans, batch_size=None), "unbatch"),
        (lambda: octkeras.datasets(scans, recipe="m2lc-net"), "needs an OCT scan and a fundus"),
        (lambda: octkeras.prepare(path, (128, 384)), "Write size="),
        (lambda: octkeras.prepare(path, tuned, size=224), r"size=\(32, 64\)"),
        (lambda: octkeras.prepare(scans), "one picture"),
        (lambda: octkeras.prepare(tmp_path / "broken.png"), "not an image"),
    ]:
        with pytest.raises(UserError, match=words):
            mistake()
