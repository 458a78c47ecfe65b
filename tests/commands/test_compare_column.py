from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from generated_predictions import generated
from generated_report import bare_content
from scipy.stats import pearsonr
from sklearn import metrics

import octkeras
from octkeras import UserError
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.predictions import Predictions
from octkeras.runs.writer import write_results
from octkeras.support.spreadsheet import read_csv, write_csv
from octkeras.tasks.regression import Regression

SCANS = generated(60, scans=2, skill=1.5)
TRUTH = np.array([case.labels[0] for case in SCANS.cases])
NOISE = np.random.default_rng(1).normal(size=len(TRUTH))


def stored(folder, scans=SCANS, healthy="NORMAL", **record):
    write_results(folder, bare_content(scans, Policy(scans.task, healthy=healthy), **record), None)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("run"))


def table(folder, values, names=lambda case: {"image": case.id}, scans=SCANS):
    rows = [{**names(case), "theirs": value} for case, value in zip(scans.cases, values, strict=True)]
    write_csv(folder / "table.csv", rows[::-1])
    return folder / "table.csv"


def figures(result):
    pairs = zip(result.rows[::2], result.rows[1::2], strict=True)
    return {
        (own["condition"], own["metric"]): (own["mean"], other["mean"], other["p_patients"]) for own, other in pairs
    }


def test_a_grader_is_scored_on_the_cases_that_they_graded(run, tmp_path):
    graded = np.where(NOISE > 1, "CNV", TRUTH)
    cells = ["NA"] * 20 + [label.lower() for label in graded[20:]]
    result = octkeras.compare(run, table(tmp_path, cells), column="Theirs", out=tmp_path / "out")
    truth, graded, model = TRUTH[20:], graded[20:], np.array(SCANS.classes)[SCANS.probabilities[20:].argmax(1)]
    found = figures(result)
    assert found["", "kappa"][:2] == pytest.approx([metrics.cohen_kappa_score(truth, own) for own in (model, graded)])
    recalls = [metrics.recall_score(truth == "DME", own == "DME") for own in (model, graded)]
    assert found["DME", "sensitivity"][:2] == pytest.approx(recalls)
    assert "100 of the run's 120 test scans" in str(result) and "never wrong" not in str(result)
    assert len(read_csv(tmp_path / "out/comparison.csv")) == len(result.rows)
    assert (tmp_path / "out/roc.pdf").exists() and "theirs" in (tmp_path / "out/roc.svg").read_text(encoding="utf-8")


def test_a_score_is_compared_by_auroc_whichever_way_it_runs(run, tmp_path):
    present, thinning = TRUTH == "DME", (300 - 15 * (TRUTH == "DME") + 40 * NOISE).round(1)
    cells = [f"{value} µm".replace(".", ",") for value in thinning]
    path = table(tmp_path, cells, lambda case: {"File name": case.id.removeprefix("scans/").removesuffix(".png")})
    result = octkeras.compare(run, path, column="theirs", positive="dme")
    ((model, column, p),) = figures(result).values()
    assert [model, column] == pytest.approx(
        [metrics.roc_auc_score(present, s) for s in (SCANS.probabilities[:, 1], -thinning)]
    )
    assert p < 0.01 and "reversed" in str(result)
    same = octkeras.compare(run, table(tmp_path, SCANS.probabilities[:, 1].round(9)), column="theirs", positive="DME")
    assert same.rows[1]["p_patients"] == 1


def test_a_workbook_of_eyes_is_matched_with_a_pseudonymized_run(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Reading study"], ["Patient ID", "Side", "Refer"]):
        book.active.append(row)
    for case in SCANS.cases[:50]:
        book.active.append([case.patient.upper(), {"OD": "right", "OS": "L"}[case.eye], case.labels != ("NORMAL",)])
    book.save(tmp_path / "study.xlsx")
    result = octkeras.compare(stored(tmp_path / "run", pseudonymized=True), tmp_path / "study.xlsx", column="refer")
    assert [row["mean"] for row in result.rows[1::2]] == [1, 1]
    assert all(words in str(result) for words in ("50 of the run's 120 test eyes", "any disease", "never wrong"))


def test_a_table_of_patients_is_compared_visit_by_visit(tmp_path):
    cases = [replace(case, eye=None, visit=f"2024-01-2{n % 2}") for n, case in enumerate(SCANS.cases)]
    scans = replace(SCANS, cases=cases)
    run = stored(tmp_path / "run", scans)
    dated = table(tmp_path, NOISE, lambda c: {"patient": c.patient, "date": f"{c.visit[-2:]}.01.2024"}, scans)
    found = figures(octkeras.compare(run, dated, column="theirs"))
    expected = metrics.roc_auc_score(TRUTH == "CNV", NOISE)
    assert found["CNV", "auroc"][1] == pytest.approx(max(expected, 1 - expected))
    with pytest.raises(UserError, match="several visits"):
        octkeras.compare(run, table(tmp_path, TRUTH, lambda case: {"patient": case.patient}), column="theirs")


def test_an_eye_that_came_twice_is_two_eye_visits(tmp_path):
    scans = replace(SCANS, cases=[replace(case, eye="OD", visit=f"V{n % 2}") for n, case in enumerate(SCANS.cases)])
    run = stored(tmp_path / "run", scans, level="eye")
    assert "120 test eye visits" in str(octkeras.compare(run, table(tmp_path, NOISE), column="theirs", positive="DME"))


def test_a_volume_numbered_for_each_patient_is_no_other_patients(tmp_path):
    numbers = {f"p{n}": 1 + (n == 0) for n in range(60)}
    scans = replace(SCANS, cases=[replace(c, volume=f"{c.patient}/{numbers[c.patient]}") for c in SCANS.cases])
    rows = [{"patient": c.patient, "volume": numbers[c.patient], "theirs": c.labels[0]} for c in scans.cases]
    write_csv(tmp_path / "table.csv", [*rows, {"patient": "trained on", "volume": 2, "theirs": "DME"}])
    result = octkeras.compare(stored(tmp_path / "run", scans), tmp_path / "table.csv", column="theirs", metric="kappa")
    assert result.rows[1]["mean"] == 1 and "60 of the run's 60 test volumes" in str(result)


def test_rows_of_no_test_case_show_how_numbers_are_written(run, tmp_path):
    rows = read_csv(table(tmp_path, np.where(TRUTH == "DME", "1,250", "12")))
    others = [{"image": f"trained-on-{n}.png", "theirs": cell} for n, cell in enumerate(["failed", "1,000,000"])]
    write_csv(tmp_path / "table.csv", [*rows, *others])
    result = octkeras.compare(run, tmp_path / "table.csv", column="theirs", positive="DME")
    assert result.rows[1]["mean"] == 1 and "reversed" not in str(result)


def test_a_grader_who_saw_one_eye_of_a_patient_is_not_silently_judged_on_both(tmp_path):
    run, graded = stored(tmp_path / "run", level="patient"), table(tmp_path, ["", *TRUTH[1:]])
    assert "For 1 patient the column covers only some scans" in str(octkeras.compare(run, graded, column="theirs"))


def test_findings_are_read_as_lists_or_one_at_a_time(tmp_path):
    scans = generated(40, scans=1, classes=("fluid", "drusen"), multilabel=True)
    run = stored(tmp_path / "run", scans, healthy=None)
    listed = table(tmp_path, ["; ".join(case.labels) or "none" for case in scans.cases], scans=scans)
    assert octkeras.compare(run, listed, column="theirs", metric="accuracy").rows[1]["mean"] == 1
    flags = table(tmp_path, scans.targets[:, 0].astype(int), scans=scans)
    assert figures(octkeras.compare(run, flags, column="theirs", positive="fluid"))["fluid", "sensitivity"][1] == 1
    with pytest.raises(UserError, match="Say to what"):
        octkeras.compare(run, flags, column="theirs")


def test_a_regression_is_compared_by_its_errors_only_on_its_own_scale(tmp_path):
    truth = 300 + 50 * np.random.default_rng(2).normal(size=len(NOISE))
    cases = [replace(case, labels=(str(value),)) for case, value in zip(SCANS.cases, truth.tolist(), strict=True)]
    model, device = truth + 30 * NOISE[::-1], truth + 10 * NOISE
    scans = Predictions(cases, Regression(), model[:, None], SCANS.unfamiliar, margins=[50.0] * len(cases))
    run = stored(tmp_path / "run", scans, healthy=None)
    found = figures(octkeras.compare(run, table(tmp_path, device), column="theirs"))
    assert found["", "mae"] == pytest.approx(
        [*(metrics.mean_absolute_error(truth, s) for s in (model, device)), 0], abs=0.002
    )
    other = octkeras.compare(run, table(tmp_path, 2 - device / 1000), column="theirs", out=tmp_path / "out")
    ((own, column, _),) = figures(other).values()
    assert [own, column] == pytest.approx([pearsonr(truth, values)[0] for values in (model, device)])
    assert (tmp_path / "out/scatter.pdf").exists()


@pytest.mark.parametrize(
    ("cells", "names", "said"),
    [
        (["ungradable", *TRUTH[1:]], lambda case: {"image": case.id}, "Line 121 .* 'ungradable', which is no label"),
        (["<200", *NOISE[1:]], lambda case: {"image": case.id}, "'<200', which is a limit"),
        (NOISE, lambda case: {"patient": case.patient}, "an earlier line"),
        (TRUTH, lambda case: {"image": case.id.replace("scans", "elsewhere")}, "No row .* such as scans/00000.png"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_its_cause(run, tmp_path, cells, names, said):
    with pytest.raises(UserError, match=said):
        octkeras.compare(run, table(tmp_path, cells, names), column="theirs")


def test_a_table_needs_its_column(run, tmp_path):
    with pytest.raises(UserError, match="need --column"):
        octkeras.compare(run, table(tmp_path, TRUTH))
    with pytest.raises(UserError, match="Choose from: image, theirs"):
        octkeras.compare(run, table(tmp_path, TRUTH), column="grader")
