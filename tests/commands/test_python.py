"""DataFrames, lists, arrays and notebooks."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import probabilities, python
from PIL import Image
from sklearn.metrics import cohen_kappa_score

import octkeras
from octkeras import UserError
from octkeras.data.readers.read import read_dataset
from octkeras.data.readers.sources import read_data
from octkeras.report.card import model_card

pandas = pytest.importorskip("pandas")
ORDER = ["NORMAL", "DRUSEN", "DME", "CNV"]


@pytest.fixture(scope="module")
def frame(scans):
    rows = [(str(case.images["oct"].path), case.labels[0], int(case.patient)) for case in read_dataset(scans).cases]
    return pandas.DataFrame(rows, columns=["image", "label", "patient"]).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def graded(frame, tiny, tmp_path_factory):
    options = {"order": ORDER, "positive": ["DME", "CNV"], "settings": {"split.test": 0.4, "prepare": []}}
    return octkeras.train(frame, backbone=tiny, out=tmp_path_factory.mktemp("graded"), **options)


def test_a_frame_of_grades_trains_and_its_predictions_join_back(graded, frame):
    joined = frame.merge(pandas.DataFrame(graded.predictions)[["image", "predicted"]], on="image")
    kappa = cohen_kappa_score(joined.label, joined.predicted, labels=ORDER, weights="quadratic")
    assert len(joined) == graded.metrics["test"]["n"] and octkeras.load(graded.path).classes == ORDER
    assert graded.metrics["test"]["quadratic_kappa"]["value"] == pytest.approx(kappa)
    assert graded.record.synthetic and graded.record.data.path is None


def test_the_order_is_part_of_the_run_and_of_its_export(graded, frame, tiny, tmp_path):
    with pytest.raises(UserError, match=r"differs in .*order"):
        options = {"positive": ["DME", "CNV"], "settings": {"split.test": 0.4, "prepare": []}}
        octkeras.train(frame, backbone=tiny, order=ORDER[::-1], out=graded.path, **options)
    with pytest.raises(UserError, match="Give DATA"):
        octkeras.finetune(from_run=graded)
    assert "scans of the run" in octkeras.export(graded, out=tmp_path, data=frame).check
    policy = json.loads((tmp_path / "model.json").read_text())["policy"]
    assert (policy["task"], policy["classes"]) == ("grades", ORDER)
    assert (tmp_path / "oct_runtime/tasks/grades.py").is_file()


def test_fine_tuning_inherits_the_order(graded, frame, no_report, tmp_path):
    assert octkeras.finetune(frame, from_run=graded, epochs=1, out=tmp_path).record.task == graded.record.task


def test_the_card_names_the_training_data_and_the_screen(graded):
    card, trained = model_card(graded, ""), sum(row["split"] != "test" for row in graded.split)
    assert all(words in card for words in (f"on {trained} scans from", "Quadratic kappa", "At that threshold, sens"))


def test_a_frame_is_read_as_its_table_would_be(frame, scans, monkeypatch):
    monkeypatch.chdir(scans)
    relative = frame.assign(image="./" + frame.image.str.removeprefix(f"{scans}/"), label=np.arange(len(frame)) % 3)
    relative["label"] = relative.label.mask(relative.image == relative.image.iloc[0])  # and so become floats
    dataset = read_data(relative.set_index("image"))
    assert dataset.classes == ("0", "1", "2") and {case.id for case in dataset.cases} == set(relative.image[1:])
    assert [(each.image, each.reason) for each in dataset.omitted] == [(relative.image.iloc[0], "unlabelled")]
    for data, words in [(frame[:0], "0 rows"), (frame.assign(image="x.png"), "working folder"), (["a.png"], "a list")]:
        with pytest.raises(UserError, match=words):
            octkeras.audit(data)


def test_predict_answers_in_the_order_given_under_the_names_given(graded, frame, tmp_path):
    some = frame.iloc[[3, 0, 2, 0]]
    names = list(some.image)
    expected = octkeras.predict(graded, some)
    assert [row["image"] for row in expected] == names and [row["label"] for row in expected] == list(some.label)
    arrays = [np.asarray(Image.open(name)) for name in names]
    odd = [name.replace("/", "//") for name in names]
    deep = [np.dstack([array] * 3).astype(np.uint16) * 257 for array in arrays]
    mixed = [arrays[0], names[1], arrays[2], names[3]]
    forms = [(some.image, names), (odd, odd), (np.stack(arrays), range(4)), (deep, range(4))]
    for given, images in [*forms, (mixed, [0, names[1], 2, names[3]])]:
        rows = octkeras.predict(graded, given)
        assert [row["image"] for row in rows] == list(images)
        assert [row["p_CNV"] for row in rows] == pytest.approx([row["p_CNV"] for row in expected], abs=1e-5)
    some[:3].to_csv(tmp_path / "new.csv", index=False)
    assert [row["image"] for row in octkeras.predict(graded, tmp_path / "new.csv")] == names[:3]
    for bad in ([], [np.zeros(5)], [None], 7):
        with pytest.raises(UserError, match="no image"):
            octkeras.predict(graded, bad)


def test_a_volume_and_a_folder_in_a_list_give_a_row_for_each_slice(graded, frame, scans, tmp_path):
    first, second = (Image.open(name) for name in frame.image[:2])
    first.save(volume := tmp_path / "eye.tif", save_all=True, append_images=[second])
    single = str(next(scans.glob("CNV/*")))
    images = [row["image"] for row in octkeras.predict(graded, [f"{scans}/DME/", volume, single])]
    assert images[:-3] == sorted(map(str, scans.glob("DME/*")))
    assert images[-3:] == [f"{volume}#0", f"{volume}#1", single]


def test_a_filled_in_table_of_predictions_is_data_where_it_lies(graded, scans, tmp_path):
    out = tmp_path / "elsewhere" / "to label.csv"
    rows = octkeras.predict(graded, scans, out=out)
    (out.parent / "CNV").mkdir()
    Image.new("L", (9, 9)).save(out.parent / rows[0]["image"])  # a namesake, which must not be taken
    table = pandas.read_csv(out)
    table.assign(label=table.predicted).to_csv(out, index=False)
    labels = {case.images["oct"].path.resolve(): case.labels for case in read_dataset(out).cases}
    assert labels == {(scans / row["image"]).resolve(): (row["predicted"],) for row in rows}


def test_embed_gives_what_the_head_turns_into_the_predictions(graded, frame):
    given = [*frame.image[:3], np.asarray(Image.open(frame.image.iloc[0]))]
    embedding, network = octkeras.embed(graded, given), graded.network()
    assert embedding.images == [*given[:3], 3]
    stated = network.task.probabilities(np.asarray(network.head(embedding.features)) / network.temperature)
    rows = [{**row, "image": n} for n, row in enumerate(octkeras.predict(graded, given))]
    assert stated == pytest.approx(probabilities(rows), abs=1e-3)


def test_a_heat_map_comes_with_its_class_its_probability_and_the_clean_scan(graded, frame, tmp_path):
    (row,) = octkeras.predict(graded, np.asarray(Image.open(frame.image.iloc[0])), heatmaps=tmp_path)
    sheet = ElementTree.parse(tmp_path / "0.svg").getroot()
    assert len(sheet.findall("{*}image")) == 2 and (tmp_path / "0.png").is_file()
    disease = max(set(graded.classes) - {"NORMAL"}, key=lambda name: row[f"p_{name}"])
    assert f"{disease}, probability {row[f'p_{disease}']:.1%}" in sheet.find("{*}text").text


def test_evaluations_are_compared_and_shown_in_a_notebook(graded, frame, tmp_path):
    evaluation = octkeras.evaluate(graded, frame, out=tmp_path)
    table = octkeras.compare(graded, evaluation, metric="quadratic_kappa")
    assert table.rows[1]["difference"] == 0
    for shown in (graded, evaluation):
        html = shown._repr_html_()
        assert f"{graded.metrics['test']['accuracy']['value']:.1%}" in html and "Synthetic" in html
        assert html.count("<img") == 4


def test_pandas_is_not_imported_for_those_who_do_not_use_it():
    assert python("import sys, octkeras; octkeras.predict, octkeras.audit; print('pandas' in sys.modules)") == "False\n"


def test_scans_and_photographs_are_compared_over_shared_eyes(paired, tiny, no_report, tmp_path, monkeypatch):
    monkeypatch.chdir(paired.parent)
    table = pandas.read_csv(paired).assign(split=["train", "train", "test"] * 8)
    table["label"] = table.label.where(table.label == "NORMAL", "disease")
    tables = {"scans": table.drop(columns="fundus"), "photographs": table.drop(columns="image")[:-1]}
    runs = [octkeras.train(own, backbone=tiny, out=tmp_path / name) for name, own in tables.items()]
    comparison = octkeras.compare(*runs)
    assert "the 7 eyes of 7 patients" in str(comparison)
    assert comparison.rows[1]["mean"] == runs[1].metrics["test"]["accuracy"]["value"]
