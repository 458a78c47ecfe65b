"""What a journal asks for, and that the text agrees with the record."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from generated_predictions import generated
from generated_report import bare_content, full_content

from octkeras.recipe import Recipe
from octkeras.report import wording
from octkeras.report.checklist import checklist
from octkeras.report.methods import methods
from octkeras.report.page import write_report
from octkeras.report.setting_names import chosen_settings
from octkeras.report.tables import split_parts, stage_summaries


@pytest.fixture(scope="module")
def content():
    return full_content()


def test_the_methods_are_prose_with_counts_each_class_and_marked_gaps(content):
    paragraphs = methods(content)
    text = " ".join(paragraphs.values())
    assert not re.search(r"\b(head|stages|branches)\.\w", text) and "64 for the width of the hidden layers" in text
    assert "Of 361 images, we left out 1 (unreadable). We analysed 360 images from 120 patients" in text
    assert "CNV (90 images)" in paragraphs["Data"]
    for name, figures in content.metrics["test"]["classes"].items():
        assert f"For {name} (30 scans)" in text and wording.estimate(figures["auroc"], share=False) in text
    gaps = " ".join(re.findall(r"\[Author: .*?\]", text))
    assert all(word in gaps for word in ("reference standard", "devices", "eligibility", "demographics", "ethics"))


def test_the_methods_of_a_continued_search_describe_that_search(content):
    record = content.record.model_copy(update={"search": None, "earlier_search": content.record.search})
    text = methods(replace(content, record=record, trials=()))["Training"]
    assert "an earlier run's search. A Bayesian search of" in text and "64 for the width of the hidden layers" in text


def test_the_methods_name_each_cause_of_an_unsure_answer(content):
    scans = replace(content.scans, cases=[replace(case, visit="baseline") for case in content.scans.cases])
    by_eye = replace(content, record=content.record.model_copy(update={"level": "eye"}), scans=scans)
    of_scans, of_eyes = (" ".join(methods(each).values()) for each in (content, by_eye))
    assert "unlike the training data or a scan of poor quality." in of_scans and "visit" not in of_scans
    assert "doubted or missing" in of_eyes and "Each visit was decided" in of_eyes


def test_a_choice_of_several_settings_is_spelled_out_without_folders():
    chosen = {"branches": [{"backbone": "/home/smith/own.keras", "size": [64, 128]}], "stages.last.optimizer": "sgd"}
    expected = ["own.keras for the backbone", "64 x 128 for the input size", "SGD for the optimizer"]
    assert list(chosen_settings(chosen)) == expected


def test_the_flow_adds_up_and_the_checklist_links_to_sections_that_exist(content, tmp_path):
    write_report(tmp_path, content)
    flow = " ".join(ElementTree.parse(tmp_path / "figures/flow.svg").getroot().itertext())
    assert all(words in flow for words in ("361 images", "1 unreadable", "360 images from 120", "120 images from 40"))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'id="(\w+)"', page))
    assert all(words in page for words in ("Decision curve", "Slope", "TRIPOD+AI", "<mark>[Author:"))
    for command, item in (("train", "12a"), ("evaluate", "16, 20c")):
        record = content.record.model_copy(update={"command": command})
        assert item in [each.tripod for each in checklist(record, content.metrics["test"], True)]


def test_the_checklist_has_each_of_claims_44_items_once(content):
    cells = ", ".join(item.claim for item in checklist(content.record, content.metrics["test"], True))
    spans = re.findall(r"(\d+)(?: to (\d+))?", cells)
    assert sorted(n for first, last in spans for n in range(int(first), int(last or first) + 1)) == [*range(1, 45)]


def test_the_start_of_a_stage_is_no_epoch():
    start = {"stage": 1, "epoch": 0, "loss": None, "val_accuracy": 0.8, "kept": True}
    history = [{"stage": 0, "epoch": 1, "l2": 0.1}, start, *({"stage": 1, "epoch": n, "loss": 1} for n in (1, 2, 3))]
    first, second = stage_summaries(history)
    assert "ridge" in first and "3 epochs. None did better" in second and "80.0%" in second


def test_images_that_were_cross_validated_together_are_one_part(content):
    pooled = replace(content, record=content.record.model_copy(update={"validation": "cross-validated"}))
    assert [(part.name, part.images) for part in split_parts(pooled)] == [("development", 240), ("test", 120)]


def test_photographs_are_no_scans_and_an_evaluation_claims_no_other_hospital():
    recipe = Recipe().with_settings({"branches.0.modality": "fundus"})
    content = bare_content(generated(), command="evaluate", recipe=recipe)
    assert wording.tested_on(content) == "120 evaluation photographs from 40 patients"
    assert "scan" not in " ".join([*methods(content).values(), *wording.verdict(content)])
