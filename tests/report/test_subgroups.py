"""What `--by` shows of each group."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from generated_predictions import generated
from generated_report import bare_content

from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.metrics import score
from octkeras.report.page import write_report
from octkeras.report.tables import detections
from octkeras.report.terminal import run_summary
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings
from octkeras.tasks.grades import Grades


def test_each_group_shows_its_sensitivity_and_specificity(tmp_path):
    """In PDR the model finds 15 of 25 with DME, and clears 9 of 10 without. The other group has no DME."""
    test = generated(85, scans=1, classes=("DME", "NORMAL"))
    kinds = [("PDR", "DME", 0)] * 15 + [("PDR", "DME", 1)] * 10 + [("PDR", "NORMAL", 1)] * 9 + [("PDR", "NORMAL", 0)]
    kinds += [("none", "NORMAL", 1)] * 49 + [("none", "NORMAL", 0)]
    cases = [replace(c, labels=(kind[1],), columns={"DR": kind[0]}) for c, kind in zip(test.cases, kinds, strict=True)]
    test = replace(test, cases=cases, probabilities=np.eye(2)[[kind[2] for kind in kinds]] * 0.8 + 0.1)
    content = replace(bare_content(test, Policy(test.task, healthy="NORMAL"), command="evaluate"), by=["DR"])

    run = SimpleNamespace(finished=True, record=content.record, metrics=content.metrics, path=tmp_path)
    printed = re.sub(r" \([\d.]+% to [\d.]+%\)", "", run_summary(run))
    assert "DR PDR: 68.6%, n=35\n    DME (n=25): sensitivity 60.0%, specificity 90.0%\n" in printed
    assert "DR none: 98.0%, n=50\n    DME (n=0): sensitivity undefined, specificity 98.0%\n" in printed

    write_report(tmp_path, content)
    section = (tmp_path / "report.html").read_text(encoding="utf-8").split('id="subgroups"')[1].split("</section>")[0]

    def column(label):
        return re.findall(rf'data-label="{label}"><[^>]+>([^<]+)', section)

    assert column("Sensitivity") == ["60.0%", "undefined"] and column("Specificity") == ["90.0%", "98.0%"]
    assert column("Kappa")[1] == "undefined" and "n = 35, 25 positive" in section


@pytest.mark.parametrize(
    ("kind", "names"),
    [(Classes, ["a", "b", "c"]), (Findings, ["a", "b", "c"]), (Grades, ["b or worse", "c or worse"])],
)
def test_a_group_of_one_class_has_each_detection_and_no_kappa(kind, names):
    test = generated(60, classes=tuple("abc"), skill=0.5)
    test = replace(test, task=kind(test.classes))
    policy = Policy(test.task, positive=["c"], screening_threshold=0.3)
    block = score(test.subset(np.flatnonzero(test.targets[:, 1]).tolist()), policy)
    assert list(detections(block, policy)) == ["Screening for c", *names]
    assert 0 < block["accuracy"]["value"] < 1
    assert block["kappa"]["value"] is block.get("quadratic_kappa", block["kappa"])["value"] is None
