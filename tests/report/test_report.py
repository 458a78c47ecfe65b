import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from generated_predictions import fitted_policy, generated
from generated_report import bare_content, full_content, generated_trials
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from octkeras.recipe import Recipe, load_recipe
from octkeras.report import wording
from octkeras.report.methods import methods
from octkeras.report.page import write_report
from octkeras.report.tables import importance, stage_summaries
from octkeras.runs.content import Setup
from octkeras.runs.pseudonyms import pseudonymized
from octkeras.tasks.registry import TASKS
from octkeras.training.fallback import Outcome

NAMES = ("<script>", "$x$", "_a", "玻璃膜疣", "=1+1", "*b* [c](d) &lt;")
BROKEN_WORDS = """selector => {
  const texts = document.createTreeWalker(document.querySelector(selector), NodeFilter.SHOW_TEXT), broken = [];
  for (let text; (text = texts.nextNode()); )
    for (const word of text.data.matchAll(/[A-Za-z]+/g)) {
      const range = new Range();
      range.setStart(text, word.index), range.setEnd(text, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  return broken;
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report [1]")
    write_report(folder, full_content(classes=NAMES))
    write_report(folder / "multilabel", full_content(classes=(*NAMES, "long" * 20), multilabel=True))
    return folder


@pytest.mark.parametrize("kind", ["", "multilabel"])
def test_the_page_works_offline_on_a_phone_and_in_print(folder, browser, kind):
    page, address = browser.new_page(), (folder / kind / "report.html").as_uri()
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", messages.append)
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address] and not messages
    assert page.locator("script").count() == 0
    assert all(name in page.inner_text("#results") for name in NAMES)
    assert all(words in page.inner_text("header") for words in ("120 test scans from 40 patients", "Synthetic"))
    assert page.evaluate("document.images.length >= 11 && [...document.images].every(image => image.naturalWidth)")
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    assert "and 400 more" in page.inner_text("#data")
    for media, width in [("screen", 1280), ("screen", 375), ("print", 670)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("parseFloat(getComputedStyle(document.querySelector('small')).fontSize)") >= 10
    assert page.locator("nav").is_hidden()


def test_a_phone_gets_whole_words_and_a_legible_flow_and_print_opens_every_fold(folder, browser):
    page = browser.new_page(viewport={"width": 375, "height": 800})
    page.goto((folder / "report.html").as_uri())
    assert page.evaluate(BROKEN_WORDS, "#checklist") == []
    assert page.get_by_alt_text("Flow of the data").is_hidden()
    assert all(words in page.locator(".flow:visible").inner_text() for words in ("361 images", "1 unreadable", "Test"))
    shown = "[...document.querySelectorAll('details > :not(summary)')].map(each => each.checkVisibility())"
    assert set(page.evaluate(shown)) == {False}
    page.emulate_media(media="print")
    assert set(page.evaluate(shown)) == {True} and page.get_by_alt_text("Flow of the data").is_visible()


@given(st.lists(st.floats(0, 0.002) | st.floats(0.998, 1), min_size=3, max_size=3), st.booleans())
@example([0.92, 0.9996, 0.99999], False)
def test_a_figure_prints_within_its_interval(values, share):
    low, value, high = sorted(values)
    text = wording.estimate({"value": value, "low": low, "high": high}, share).replace("95% CI", "")
    shown, lowest, highest = (float(number) / (100 if share else 1) for number in re.findall(r"[\d.]+", text))
    assert lowest <= shown <= highest and (shown == 1) == (value == 1)
    assert lowest - 0.0005 <= value <= highest + 0.0005


def test_an_auroc_near_1_keeps_its_digit():
    figure = {"value": 0.9996, "low": 0.92, "high": 0.99999}
    assert wording.estimate(figure, share=False) == "0.9996 (95% CI 0.920 to 1.000)"


def test_figures_keep_names_as_text_and_carry_the_caveats(folder):
    texts = {path.stem: "".join(ElementTree.parse(path).getroot().itertext()) for path in folder.glob("figures/*.svg")}
    assert len(texts) == 10 and all("Synthetic data · Possible shortcut" in text for text in texts.values())
    assert all(name in texts[figure] for name in NAMES for figure in ("confusion", "roc", "precision-recall"))


def test_markdown_keeps_names_as_text(folder):
    tokens = MarkdownIt().parse((folder / "methods.md").read_text(encoding="utf-8"))
    texts = [child.content for token in tokens for child in token.children or () if child.type == "text"]
    assert "Synthetic data." in texts
    assert all(any(f"For {name} (" in text for text in texts) for name in NAMES)


def test_the_least_content_gives_the_same_page_twice(tmp_path):
    one_class = generated().subset([0, 1])
    anonymous = replace(one_class, cases=[replace(case, patient=None) for case in one_class.cases], unfamiliar=None)
    content = bare_content(anonymous, command="evaluate", leaking=True, pseudonymized=True)
    content = pseudonymized(content)
    for name in "ab":
        write_report(tmp_path / name, content)
    first, second = ((tmp_path / name / "report.html").read_text(encoding="utf-8") for name in "ab")
    assert first == second and first.count("not a medical device") == 1 and "/data/clinic" not in first
    assert all(words in first.split("</header>")[0] for words in ("2 evaluation scans.", "Leaking", "image-level"))


def test_the_verdict_seldom_praises_a_model_that_guesses():
    def praised(**options):
        return "clearly better" in wording.verdict(bare_content(generated(**options)))[0]

    assert praised(skill=2)
    assert sum(praised(skill=0.001, seed=seed) for seed in range(30)) <= 3


def test_rounding_never_claims_perfection():
    assert [wording.percent(share) for share in (0, 1e-5, 0.99999, 1)] == ["0.0%", "0.1%", "99.9%", "100.0%"]


def test_methods_tell_only_what_ran():
    def text(content):
        return " ".join(methods(content).values())

    tuned = full_content()
    assert all(words in text(tuned) for words in ("20 trials", "for 12 epochs", "T = 1.21", "No patient id was in"))
    one_patient = [replace(case, patient="same") for case in tuned.setup.split]
    leaking = replace(tuned, setup=replace(tuned.setup, split=one_patient))
    assert "No patient id was in" not in text(leaking)
    recipe = Recipe().with_settings({"stages.0.solver": "probe", "head.standardize": True, "augment.flip": True})
    probe = replace(
        bare_content(generated(), recipe=recipe, validation="cross-validated", folds=5, level="eye"),
        setup=Setup(recipe, (), ()),
        history=[{"stage": 0, "epoch": 1, "l2": 0.01, "val_loss": 0.2, "val_accuracy": 0.9}],
    )
    assert all(words in text(probe) for words in ("penalty (0.01)", "5-fold", "80 out-of-fold eyes"))
    assert not any(word in text(probe) for word in ("search", "epoch", "augmented", "temperature", "screening"))
    evaluation = {"run": None, "map": {"A": "CNV"}, "excluded": ["RVO"]}
    external = bare_content(generated(), command="evaluate", evaluation=evaluation)
    assert "Training" not in methods(external) and "(A to CNV)" in text(external) and "RVO" in text(external)


def fine_tuned_content(outcome, recipe=None):
    recipe = recipe or load_recipe("fine-tuner")
    history = [{"stage": 0, "epoch": 1}, {"stage": 1, "epoch": 0, "kept": outcome != "kept"}]
    if outcome in ("kept", "no clear gain"):
        history += [{"stage": 1, "epoch": 10, "loss": 0.3}, {"stage": 1, "epoch": 10, "kept": outcome == "kept"}]
    content = bare_content(generated(), recipe=recipe, fine_tuning=outcome)
    return replace(content, setup=Setup(recipe, (), ()), history=history)


@pytest.mark.parametrize(
    ("views", "outcome", "averaged"),
    [((), "kept", True), ((), "diverged", False), ((None, 1), "kept", False), ((None,), "kept", False)],
)
def test_methods_name_the_heads_that_were_averaged(views, outcome, averaged):
    members = [{"reads": [{"branch": 0}], "views": each} for each in views]
    ensemble = {"head.members": members, "stages.0.solver": "ensemble"} if members else {}
    text = " ".join(methods(fine_tuned_content(outcome, load_recipe("fine-tuner").with_settings(ensemble))).values())
    assert ("those of the trained head" in text) == averaged
    assert ("(1 fitted without augmentation)" in text) == (1 in views)


@pytest.mark.parametrize("outcome", Outcome)
def test_methods_and_the_page_state_how_fine_tuning_ended_and_leave_its_details_to_the_supplement(outcome):
    content, trained = fine_tuned_content(outcome), outcome in ("kept", "no clear gain")
    training, supplement = (methods(content)[heading] for heading in ("Training", "Supplement"))
    assert outcome.sentence in training and stage_summaries(content.history, outcome)[-1].endswith(outcome.sentence)
    assert ("for 10 epochs" in training) == ("root mean square" in supplement) == trained
    assert "root mean square" not in training and "No epoch was better" not in training


def test_methods_tell_of_no_refit_in_a_stage_that_another_follows():
    recipe = load_recipe("fine-tuner")
    last = recipe.stages[-1].model_copy(update={"refit": False})
    recipe = recipe.model_copy(update={"stages": (*recipe.stages, last)})
    history = [{"stage": stage, "epoch": 10, "val_loss": 0.2, "val_accuracy": 0.9} for stage in (1, 2)]
    content = replace(bare_content(generated(), recipe=recipe), setup=Setup(recipe, (), ()), history=history)
    assert "was to be kept" not in " ".join(methods(content).values())


def test_methods_claim_a_split_by_patient_only_as_far_as_the_ids_go():
    content = full_content()
    assert "Patient ids were taken from file names." in methods(content)["Data"]
    assert "had no patient id" not in methods(content)["Data"]
    data = content.record.data.model_copy(update={"images": content.record.data.images + 60})
    content = replace(content, record=content.record.model_copy(update={"data": data}))
    assert "60 images had no patient id, so one patient's" in methods(content)["Data"]
    assert "looked alike" not in methods(content)["Data"]
    record = content.record.model_copy(update={"data": data.model_copy(update={"look_alikes": True})})
    assert "Scans that looked alike were clustered" in methods(replace(content, record=record))["Data"]


def test_importance_finds_the_setting_that_decides():
    trials = generated_trials()
    trials[0] |= {"score": 1e6, "status": "diverged"}
    shares = importance(trials)
    assert shares["stages.last.learning_rate"] > 0.7 and shares["head.units"] < 0.15
    assert importance(trials[:5]) == {}


def test_no_influence_is_given_from_a_part_of_the_grid():
    """As a search goes: it found the good rates with wide layers, and so the width would seem to matter."""
    trials = generated_trials()
    guided = [each for each in trials if (each["head.units"] > 64) == (each["stages.last.learning_rate"] > 1e-3)]
    assert len(guided) == 10 and importance(guided) == {}
    assert importance([trials[0] | {"status": "out-of-memory"}, *trials[1:]]) == {}


def test_no_heavy_library_is_imported():
    modules = "octkeras.report.page, octkeras.evaluation.metrics, octkeras.evaluation.comparison"
    check = f"import sys, {modules}; assert not {{'keras', 'tensorflow', 'sklearn', 'scipy'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    ("kind", "healthy", "said"),
    [("classes", "a", True), ("classes", "", False), ("findings", None, True), ("grades", "a", True)],
)
def test_the_methods_name_the_neighbours_rule_where_it_was_applied(kind, healthy, said):
    scans = generated(4, classes=("a", "b", "c"), scans=20)
    cases = [replace(case, volume=case.patient, position=n) for n, case in enumerate(scans.cases)]
    scans = replace(scans, cases=cases, task=TASKS[kind](scans.classes))
    content = bare_content(scans, replace(fitted_policy(scans), healthy=healthy), level="volume")
    assert ("as far as a neighbour agreed" in methods(content)["Statistical analysis"]) == said


def test_the_verdict_is_by_balanced_accuracy():
    """One scan in ten is diseased. The model finds them all, and is wrong on a fifth of the others."""
    test = generated(400, scans=1, classes=("DME", "NORMAL"))
    cases = [replace(case, labels=("DME" if n < 40 else "NORMAL",)) for n, case in enumerate(test.cases)]
    content = bare_content(replace(test, cases=cases, probabilities=np.eye(2)[(np.arange(400) >= 112).astype(int)]))
    assert content.metrics["test"]["accuracy"]["high"] < content.metrics["test"]["majority_rate"]
    assert all(words in wording.verdict(content)[0] for words in ("90.0%", "50.0%", "clearly better"))
    assert "cannot show" in wording.verdict(bare_content(test.subset([0, 2])))[0]


def test_a_screen_says_when_it_has_too_few_positives_or_misses_its_target():
    def titles(positives, skill, folds=()):
        policy = fitted_policy(generated(4 * positives, scans=1, skill=9), ["DME"])
        test = generated(200, scans=1, skill=skill)
        test = replace(test, policies=[replace(policy, screening_positives=n) for n in folds] * 200)
        return [caveat.title for caveat in wording.caveats(bare_content(test, policy))]

    assert titles(19, skill=9) == []
    assert titles(18, skill=9) == titles(19, skill=9, folds=[10]) == ["Too few positives"]
    assert titles(19, skill=1) == ["Screening misses its target"]


def test_nothing_tells_the_reader_to_refer(folder):
    for path in (folder / "report.html", folder / "methods.md", folder / "figures/risk-coverage.svg"):
        text = re.sub(r"base64,[^\"]+", "", path.read_text(encoding="utf-8")).lower()
        assert "unsure" in text and not re.search(r"\brefer(s|red|ral)?\b", text)


def test_each_figure_is_also_a_pdf_with_its_fonts_as_journals_ask(folder):
    drawings = list((folder / "figures").glob("*.svg"))
    assert len(drawings) == 10
    for drawing in drawings:
        pdf = drawing.with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_a_patient_who_came_twice_is_not_counted_as_two():
    scans = generated(10, scans=2, classes=("DME", "NORMAL"))
    scans = replace(scans, cases=[replace(case, visit=f"V{n % 2}") for n, case in enumerate(scans.cases)])
    assert wording.tested_on(bare_content(scans, level="patient")) == "20 test visits from 10 patients"
    one_eye = replace(scans, cases=[replace(case, eye="OD") for case in scans.cases])
    assert wording.tested_on(bare_content(one_eye, level="eye")) == "20 test eye visits from 10 patients"
    assert wording.tested_on(bare_content(scans, level="eye")) == "20 test eyes from 10 patients"
