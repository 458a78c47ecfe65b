"""`octkeras.Classifier` in scikit-learn, and `embed` with a backbone."""

import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import probabilities
from PIL import Image
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted, validate_data

import octkeras
from octkeras import Classifier, UserError
from octkeras.data.dataset import Case
from octkeras.data.readers.read import read_dataset
from octkeras.training import activations


@pytest.fixture(scope="module")
def samples(scans):
    rows = [(str(case.images["oct"].path), case.labels[0], case.patient) for case in read_dataset(scans).cases]
    return tuple(map(np.array, zip(*rows, strict=True)))


def test_it_is_the_model_of_train(scans, tiny, no_report, tmp_path):
    run = octkeras.train(scans, backbone=tiny, out=tmp_path)
    learned = [row for row in run.split if row["split"] != "test"]
    paths, tested = ([scans / row["image"] for row in rows] for rows in (learned, run.predictions))
    penalty = float(run.history[0]["l2"])
    fitted = Classifier(tiny, views=2, penalty=penalty).fit(paths, [path.parent.name for path in paths])
    ours, theirs = np.log(fitted.predict_proba(tested)), np.log(probabilities(run.predictions) + 1e-9)
    centred = [(x - x.mean(axis=1, keepdims=True)).ravel() for x in (ours, theirs)]
    assert list(fitted.classes_) == run.classes and np.corrcoef(*centred)[0, 1] > 0.999  # but for the temperature
    np.testing.assert_array_equal(octkeras.embed(tiny, tested).features, octkeras.embed(run, tested).features)


def test_it_learns_and_each_image_passes_the_backbone_once(samples, tiny, tmp_path, monkeypatch):
    kept, keep = [], activations.Activations.keep
    monkeypatch.setattr(activations.Activations, "keep", lambda *given: kept.append(1) or keep(*given))
    paths, labels, patients = samples

    def score(y):
        classifier = Classifier(tiny, cache_dir=tmp_path)
        return cross_val_score(classifier, paths, y, groups=patients, cv=GroupKFold(4), error_score="raise").mean()

    assert score(labels) > 0.5 > score(np.random.default_rng(0).permutation(labels)) and len(kept) == len(paths)


def test_arrays_frames_and_repeats_are_answered_as_paths_are(samples, tiny):
    pandas, (paths, labels, patients) = pytest.importorskip("pandas"), samples
    fitted = pickle.loads(pickle.dumps(Classifier(tiny).fit(paths, labels, groups=patients)))
    some = paths[[40, 3, 40, 20]]
    expected, pixels = fitted.predict_proba(paths)[[40, 3, 40, 20]], np.stack([Image.open(path) for path in some])
    for X in (some, some[:, None], pandas.DataFrame({"age": 70, "image": some}), pixels, list(pixels[..., None])):
        np.testing.assert_allclose(fitted.predict_proba(X), expected, atol=1e-4)
    findings = np.column_stack([labels == "CNV", labels == "DME"])
    assert Classifier(tiny).fit(paths, findings).score(paths, findings) > 0.7


def test_no_sample_is_left_out_in_silence(samples, scans, tiny, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"no picture")
    for X, words in [
        ([samples[0][0], tmp_path / "broken.png"], "broken.png"),
        ([samples[0][0], scans / "DME"], "one picture"),
        (np.zeros((2, 64)), "in a list"),
        (str(scans), "list of paths"),
    ]:
        with pytest.raises(ValueError, match=words):
            Classifier(tiny).fit(X, ["a", "b"])
    with pytest.raises(UserError, match="no pretrained weights"):
        Classifier("srn8").fit(*samples[:2])
    with pytest.raises(UserError, match="Did you mean 'resnet18'"):
        octkeras.embed("resnet19", scans)


class OnRows(Classifier):
    """scikit-learn's checks give rows of numbers. Here each row is a picture, and is its own features."""

    def fit(self, X, y, groups=None):
        return super().fit(validate_data(self, X)[:, None], y, groups)

    def predict_proba(self, X):
        check_is_fitted(self)
        return super().predict_proba(validate_data(self, X, reset=False)[:, None])

    def _read(self, items, modality):
        cases = [Case(str(n), {"oct": n}, patient=str(n), columns={"row": item[0]}) for n, item in enumerate(items)]
        return nullcontext(SimpleNamespace(cases=cases, modality="oct", taken_for=lambda modality: cases))

    def _features(self, recipe, cases, images, views):
        rows = np.array([case.columns["row"] for case in cases], float)
        return SimpleNamespace(of=lambda some, view=0: [rows[list(some)]])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = True, False
        return tags


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_checks():
    check_estimator(Classifier())  # which skips those that need rows of numbers
    results = check_estimator(OnRows(), on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 50
