from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import python
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.data.phantoms.data_sets import phantom_scans
from octkeras.data.prepare import Input
from octkeras.data.readers.discovery import find_images
from octkeras.inference.heat import QUIET, explained_classes, heat_layer, heat_map, overlay, typical_logit
from octkeras.inference.heatmaps import Explainer
from octkeras.inference.linear_heatmaps import LinearExplainer
from octkeras.inference.stored_model import explainer_of


@pytest.fixture(scope="module")
def drawn(learned, tmp_path_factory):
    """New phantoms, their files, and their maps for the likeliest disease."""
    folder, scans = tmp_path_factory.mktemp("new"), list(phantom_scans("classes", 32, 1, 7, (256, 384)))
    paths = [folder / f"{n:02}.png" for n in range(len(scans))]
    for path, scan in zip(paths, scans, strict=True):
        Image.fromarray(scan.pixels).save(path)
    return scans, paths, octkeras.explain(learned, paths)


def unit_of(run):
    return typical_logit(run.metrics["test"]["accuracy"]["value"], run.metrics["test"]["n"])


def share_on_lesions(scans, maps):
    near = [cv2.dilate(scan.mask.astype(np.uint8), np.ones((15, 15), np.uint8)) for scan in scans]
    return np.mean([own.flat[heat.argmax()] for own, heat in zip(near, maps, strict=True) if own.any()])


def test_a_map_peaks_on_the_lesion_and_a_healthy_scan_is_quiet(drawn):
    scans, _, maps = drawn
    assert share_on_lesions(scans, maps) > 0.6  # of the picture, a lesion and its margin are about 3%
    peaks, diseased = np.array([heat.max() for heat in maps]), np.array([scan.mask.any() for scan in scans])
    assert peaks[~diseased].max() < QUIET < 0.5 < np.median(peaks[diseased]) and peaks.max() < 1
    assert all(heat.dtype == np.float32 and heat.shape == (256, 384) and heat.min() == 0 for heat in maps)


def test_a_map_fades_when_the_weights_of_the_head_are_shuffled(learned, drawn):
    scans, paths, _ = drawn
    rows = [row for row, scan in enumerate(scans) if scan.mask.any()]
    scans, cases = [scans[row] for row in rows], find_images([paths[row] for row in rows])[0]
    network, classes = learned.network(), [learned.classes.index(scan.labels[0]) for scan in scans]
    explainer, kernel = Explainer(network, unit_of(learned)), network.head.get_layer("logits").kernel
    trained = [heat for [(_, heat)] in explainer.maps(cases, classes)]
    kernel.assign(np.random.default_rng(0).permutation(kernel.numpy()))
    shuffled = [heat for [(_, heat)] in explainer.maps(cases, classes)]
    assert np.mean([heat.max() for heat in shuffled]) < np.mean([heat.max() for heat in trained]) / 3
    assert np.median([heat.max() for heat in shuffled]) < QUIET


def test_maps_without_keras_are_those_of_automatic_differentiation(learned, many_scans):
    cases, classes = find_images([many_scans])[0][10::50], [0, 1, 2, 3]
    explainer = explainer_of(learned)
    assert isinstance(explainer, LinearExplainer)
    expected = Explainer(learned.network(), unit_of(learned)).maps(cases, classes)
    for [(_, heat)], [(_, reference)] in zip(explainer.maps(cases, classes), expected, strict=True):
        assert reference.max() > 0.2
        np.testing.assert_allclose(heat, reference, atol=0.005)


def test_a_probe_is_explained_without_keras(learned, drawn):
    script = "import sys, octkeras; octkeras.explain(*sys.argv[1:]); print('keras' in sys.modules)"
    assert python(script, learned.path, drawn[1][0]).strip() == "False"


def test_each_picture_gets_its_own_map_as_it_was_given(learned, drawn, tmp_path):
    scans, paths, maps = drawn
    row = next(row for row, scan in enumerate(scans) if scan.labels == ("DME",))
    noise = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    given = [np.rot90(scans[row].pixels), paths[row], noise, paths[row]]
    turned, plain, no_scan, again = octkeras.explain(learned, given, target="dme")
    assert np.array_equal(plain, maps[row]) and np.array_equal(again, plain)
    np.testing.assert_allclose(turned, np.rot90(plain), atol=0.02)
    assert no_scan.shape == (200, 300) and not no_scan.any()
    assert octkeras.explain(learned, paths[row], target="DRUSEN")[0].max() < plain.max() / 3
    with pytest.raises(UserError, match="Choose from: CNV, DME"):
        octkeras.explain(learned, paths, target="AMD")
    (broken := tmp_path / "broken.png").write_text("<html>")
    with pytest.raises(UserError, match=r"broken\.png.*out of the list"):
        octkeras.explain(learned, [broken, paths[0]])


def test_the_white_fill_is_never_coloured():
    picture, evidence = np.random.default_rng(0).integers(0, 200, (64, 64), np.uint8), np.full((8, 8), 1e-9)
    picture[:16], evidence[1:4, 3] = 255, 1
    spec = Input("oct", (64, 64), ["remove-fill"])
    heat = heat_map([evidence], 1, picture, spec)
    assert heat.max() > 0.5 and not heat[:16].any()
    assert heat_map([evidence], 1, picture, replace(spec, steps=[]))[:16].any()  # that model saw it


def test_health_is_not_what_is_drawn_and_a_quiet_map_leaves_the_picture_alone():
    probabilities, classes = np.array([[0.1, 0.7, 0.2], [0.6, 0.3, 0.1]]), ["CNV", "NORMAL", "DME"]
    assert explained_classes(probabilities, "NORMAL", classes) == [2, 0]
    assert explained_classes(probabilities, None, classes) == [1, 0]
    heat, picture = np.array([[0, QUIET, 0.9]], np.float32), np.full((1, 3), 77, np.uint8)
    assert (heat_layer(heat)[0, :, 3] > 0).tolist() == (overlay(picture, heat)[0, :, 0] != 77).tolist() == [0, 0, 1]
