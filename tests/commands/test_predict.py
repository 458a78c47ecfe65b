import json
import shutil

import cv2
import numpy as np
import pytest
from helpers import command, probabilities, python
from PIL import Image

import octkeras
from octkeras import UserError
from octkeras.data.readers.read import read_dataset
from octkeras.inference.predictor import prepared
from octkeras.support import files
from octkeras.support.spreadsheet import read_csv

PAPERS = ("bayesian-transfer", "cdresnet", "frozen-ensemble", "ms-srn", "m2lc-net")
LOAD = """
import json, sys, keras, numpy as np
if sys.argv[1] == "ours":
    import octkeras
    octkeras.load(sys.argv[2])
for folder in sys.argv[2:]:
    pixels = list(np.load(folder + ".npz").values())
    model = keras.saving.load_model(folder + "/model.keras")
    print(json.dumps(np.asarray(model(pixels if len(pixels) > 1 else pixels[0])).tolist()))
"""


def save_test_pixels(run):
    tested = {row["image"] for row in run.predictions}
    cases = [case for case in read_dataset(run.record.data.path).cases if case.id in tested]
    np.savez(f"{run.path}.npz", *map(np.stack, zip(*(prepared(case, run.inputs) for case in cases), strict=True)))


def test_predict_and_plain_keras_reproduce_the_run_in_new_processes(learned, many_scans, tmp_path):
    done = command("predict", learned.path, many_scans, env={"PYTHONPROFILEIMPORTTIME": "1", "LC_ALL": "C"})
    assert done.returncode == 0 and "tensorflow" not in done.stderr
    files.write(tmp_path / "out.csv", done.stdout)
    rows, stored = read_csv(tmp_path / "out.csv"), {row["image"]: row for row in learned.predictions}
    tested = [row for row in rows if row["image"] in stored]
    assert len(rows) == 200 and list(rows[0]) == list(learned.predictions[0])
    assert probabilities(tested) == pytest.approx(probabilities(stored.values()), abs=1e-4)
    for column in ("predicted", "unsure", "unfamiliar", "screen_positive", "why"):
        assert all(row[column] == stored[row["image"]][column] for row in tested)
    save_test_pixels(learned)
    plain = np.array(json.loads(python(LOAD, "plain", learned.path)))
    assert plain == pytest.approx(probabilities(stored.values()), abs=1e-4)


@pytest.fixture(scope="module")
def papers(scans, paired, findings, tmp_path_factory):
    """Each paper's recipe, on the smallest pictures that it takes."""
    folder, runs = tmp_path_factory.mktemp("papers"), {}
    changes = {
        "bayesian-transfer": (scans, {"branches.0.size": 32, "branches.0.backbone": "densenet121"}),
        "cdresnet": (scans, {"branches.0.size": 32, "branches.0.backbone": "resnet18"}),
        "frozen-ensemble": (scans, {"branches.all.size": 75, "branches.1.backbone": "efficientnetb0"}),
        "ms-srn": (findings, {"branches.0.size": 32, "branches.1.size": 64}),
        "m2lc-net": (paired, {"branches.all.size": 64}),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("octkeras.report.page.write_report", lambda folder, content: None)
        for name, (data, settings) in changes.items():
            runs[name] = octkeras.train(data, recipe=name, epochs=1, settings=settings, out=folder / name)
    return runs


def test_every_paper_loads_in_a_new_process_and_predicts_the_same(papers):
    for run in papers.values():
        save_test_pixels(run)
    lines = python(LOAD, "ours", *(run.path for run in papers.values())).splitlines()
    for run, line in zip(papers.values(), lines, strict=True):
        assert np.array(json.loads(line)) == pytest.approx(probabilities(run.predictions), abs=1e-3), run


@pytest.mark.parametrize("name", PAPERS)
def test_every_paper_predicts_and_exports(papers, name, tmp_path):
    run, tested = papers[name], {row["image"] for row in papers[name].predictions}
    rows = [row for row in octkeras.predict(run, run.record.data.path) if row["image"] in tested]
    assert probabilities(rows) == pytest.approx(probabilities(run.predictions), abs=1e-3)
    assert "scans of the run" in octkeras.export(run, out=tmp_path).check


def test_a_paired_model_needs_a_table_and_draws_a_map_on_each_image(papers, paired, tmp_path):
    with pytest.raises(UserError, match="`image` and `fundus`"):
        octkeras.predict(papers["m2lc-net"], paired.parent)
    case = read_dataset(paired).cases[0]
    (tmp_path / "new.csv").write_text(f"image,fundus\n{case.images['oct'].path},{case.images['fundus'].path}\n")
    octkeras.predict(papers["m2lc-net"], tmp_path / "new.csv", heatmaps=tmp_path / "maps", report=tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text(encoding="utf-8").count('"explained": "') == 2
    sizes = [Image.open(path).size for path in sorted(tmp_path.glob("maps/**/*.png"))]
    assert sizes == [Image.open(case.images[kind].path).size for kind in ("fundus", "oct")]
    assert [heat.shape[::-1] for heat in octkeras.explain(papers["m2lc-net"], tmp_path / "new.csv")] == sizes[::-1]


def test_lossless_forms_agree_and_an_unreadable_file_is_named(learned, many_scans, tmp_path, capsys):
    scan = Image.open(next(many_scans.glob("DME/*")))
    deep = Image.fromarray(np.asarray(scan).astype(np.uint16) * 257)
    (tmp_path / "deeper").mkdir()
    for name, form in {"a.png": scan, "b.bmp": scan.convert("RGB"), "deeper/c.TIF": deep}.items():
        form.save(tmp_path / name)
    (tmp_path / "broken.jpg").write_text("<html>")
    rows = octkeras.predict(learned, tmp_path)
    assert [row["image"] for row in rows] == ["a.png", "b.bmp", "deeper/c.TIF"]
    assert np.ptp(probabilities(rows), axis=0).max() == 0 and "broken.jpg" in capsys.readouterr().err


def test_what_is_no_scan_is_unfamiliar_and_scans_are_not(learned, paired, tmp_path):
    screenshot = np.full((400, 600), 245, np.uint8)
    for line in range(12):
        cv2.putText(screenshot, "Patient list: open, print, close", (10, 30 + 30 * line), 0, 0.8, 0, 2)
    noise = np.random.default_rng(0).integers(0, 256, (256, 384), np.uint8)
    for name, pixels in enumerate([screenshot, noise, noise * 0, noise * 0 + 255, noise * 0 + 90]):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    for case in read_dataset(paired).cases[:5]:
        shutil.copy(case.images["fundus"].path, tmp_path)
    rows = octkeras.predict(learned, tmp_path)
    assert len(rows) == 10 and all(row["unfamiliar"] and row["unsure"] and row["why"] for row in rows)
    assert learned.metrics["test"]["unfamiliar"]["value"] <= 0.05


def test_predict_replaces_only_its_own_output(learned, many_scans, tmp_path):
    image, table = next(many_scans.glob("DME/*")), tmp_path / "labels.csv"
    table.write_text("image,label\n")
    for options in ({"out": table}, {"out": learned.path / "predictions.csv"}, {"heatmaps": tmp_path}):
        with pytest.raises(UserError, match="Give"):
            octkeras.predict(learned, image, **options)
    for _ in range(2):
        octkeras.predict(learned, image, out=tmp_path / "out.csv")
    assert table.read_text() == "image,label\n" and len(read_csv(tmp_path / "out.csv")) == 1
    graded = (tmp_path / "out.csv").read_text().replace(",,", ",DME,", 1)
    (tmp_path / "out.csv").write_text(graded)
    with pytest.raises(UserError, match="would not write again"):
        octkeras.predict(learned, image, out=tmp_path / "out.csv")


def test_a_label_that_was_corrected_for_a_patient_is_not_overwritten(tuned, scans, tmp_path):
    rows = [f"{next(scans.glob(f'{label}/*'))},{label},7" for label in ("DME", "NORMAL")]
    (table := tmp_path / "labels.csv").write_text("\n".join(["image,label,patient", *rows]))
    for _ in range(2):
        octkeras.predict(tuned, table, level="patient", out=(out := tmp_path / "out.csv"))
    out.write_text(out.read_text().replace("7,7,DME", "7,7,NORMAL"))
    with pytest.raises(UserError, match="would not write again"):
        octkeras.predict(tuned, table, level="patient", out=out)


def test_file_names_give_the_patients_and_their_table_can_be_written_again(tuned, scans, tmp_path):
    for _ in range(2):
        rows = octkeras.predict(tuned, scans / "CNV", level="patient", out=tmp_path / "out.csv")
    assert {row["image"] for row in rows} == {row["patient"] for row in tuned.split if row["label"] == "CNV"}
    (tmp_path / "scans.tab").write_text(f"image\tnote\n{next(scans.glob('CNV/*'))}\t")
    assert len(octkeras.predict(tuned, tmp_path / "scans.tab")) == 1


def test_a_volume_is_decided_by_its_worst_slice_and_our_maps_are_no_scans(learned, many_scans, tmp_path):
    rows = octkeras.predict(learned, many_scans)
    healthy, diseased = (max(rows, key=lambda row: row[column])["image"] for column in ("p_NORMAL", "p_DME"))
    first, *rest = (Image.open(many_scans / name) for name in (healthy, healthy, diseased, healthy))
    first.save(tmp_path / "eye.tif", save_all=True, append_images=rest)
    for _ in range(2):
        (row,) = octkeras.predict(learned, tmp_path, level="volume", heatmaps=tmp_path / "maps")
        assert (row["image"], row["predicted"], row["decided_by"]) == ("eye.tif", "DME", "eye.tif#2")
