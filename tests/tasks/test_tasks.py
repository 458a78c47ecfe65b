"""What every task must keep to, and that a new one needs only its class and its entry in `TASKS`."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from generated_predictions import fitted_policy, generated
from scipy.optimize import approx_fprime
from sklearn.metrics import mean_absolute_error

import octkeras
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.levels import at_level
from octkeras.evaluation.metrics import score
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings
from octkeras.tasks.grades import Grades
from octkeras.tasks.metrics import Mean
from octkeras.tasks.registry import TASKS
from octkeras.tasks.task import joined_labels


class Stages(Classes):
    """Ordered classes. The answer is the median stage, and a patient is at the stage of their worst scan."""

    name = "stages"

    def decide(self, probabilities, thresholds):
        chosen = (probabilities.cumsum(axis=1) >= 0.5).argmax(axis=1)[:, None] == np.arange(len(self.classes))
        return chosen, probabilities[chosen]

    def pooled_probabilities(self, slices, ranks):
        return slices[(slices @ np.arange(len(self.classes))).argmax()]

    def metrics(self, targets, chosen, probabilities):
        distance = np.abs(targets.argmax(axis=1) - chosen.argmax(axis=1))
        own = {"stage_error": Mean(distance, np.ones(len(targets)), "up-to-two")}
        return super().metrics(targets, chosen, probabilities) | own


def test_a_new_task_is_stored_pooled_decided_and_scored_by_its_own_rules(monkeypatch):
    monkeypatch.setitem(TASKS, Stages.name, Stages)
    scans = generated(60, classes=("early", "middle", "late"), skill=0.8)
    scans = replace(scans, task=Stages(scans.classes))
    policy = Policy.from_json(json.loads(json.dumps(fitted_policy(scans).to_json())))
    assert policy.task == scans.task

    patients, by_patient = at_level(scans, "patient", policy), scans.probabilities.reshape(60, 3, 3)
    worst = by_patient[np.arange(60), (by_patient @ [0, 1, 2]).argmax(axis=1)]
    assert np.array_equal(patients.probabilities, worst)

    medians = np.where(worst[:, 0] >= 0.5, 0, np.where(worst[:, 2] > 0.5, 2, 1))
    assert (medians != worst.argmax(axis=1)).any()
    assert [row["predicted"] for row in patients.rows(policy)] == [scans.classes[stage] for stage in medians]
    error = score(patients, policy)["stage_error"]
    assert error["low"] < error["value"] == pytest.approx(mean_absolute_error(np.arange(60) % 3, medians))


@pytest.mark.parametrize("kind", [Classes, Findings, Grades])
def test_labels_come_back_from_a_mask_and_from_a_cell(kind):
    task = kind(("a", "b", "c"))
    labels = [("a",), ("c",)] if kind is not Findings else [(), ("b",), ("a", "c")]
    assert [task.labels(mask) for mask in task.targets(labels)] == labels
    assert [task.labels_in(joined_labels(own)) for own in labels] == labels
    assert not task.targets([None]).any()


def test_nothing_outside_tasks_asks_which_kind_a_task_is():
    kinds = "|".join(kind.__name__ for kind in TASKS.values())
    flags = r"\.exclusive\b|task\)?\.(ordered|name)\b|(?<!self)\.multilabel\b"  # the public loss has that argument
    asking = re.compile(rf"{flags}|type\([\w.]*task\)|(isinstance\(.*|case |is )\b({kinds})\b")
    package = Path(octkeras.__file__).parent
    sources = [path for path in package.rglob("*") if path.suffix in (".py", ".html", ".js")]
    found = [
        f"{path.name}: {line.strip()}"
        for path in sources
        if path.parent != package / "tasks"
        for line in path.read_text("utf-8").splitlines()
        if asking.search(line)
    ]
    assert len(sources) > 100 and not found
    assert not [name for kind in TASKS.values() for name in dir(kind) if isinstance(getattr(kind, name), bool)]


@pytest.mark.parametrize("kind", TASKS.values())
def test_the_gradient_is_that_of_the_weighted_loss(kind):
    task, random = kind(("a", "b", "c")), np.random.default_rng(0)
    logits, targets, weights = random.normal(size=(5, 3)), np.eye(3)[[0, 1, 2, 0, 1]], random.random(5)
    expected = approx_fprime(logits.ravel(), lambda x: (task.log_losses(x.reshape(5, 3), targets) * weights).mean())
    assert task.loss_gradient(logits, targets, weights).ravel() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("kind", "multilabel"), [(Classes, False), (Findings, True), (Grades, False)])
def test_a_stored_policy_keeps_its_keys(kind, multilabel):
    stored = Policy(kind(("a", "b"))).to_json()
    assert (stored["task"], stored["classes"], stored["multilabel"]) == (kind.name, ["a", "b"], multilabel)
