"""What every task must keep to, and that a new one needs only its class and its entry in `TASKS`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from generated_predictions import fitted_policy, generated
from sklearn.metrics import mean_absolute_error

from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.levels import at_level
from octkeras.evaluation.metrics import score
from octkeras.tasks.classes import Classes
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


@pytest.mark.parametrize("kind", TASKS.values())
def test_labels_come_back_from_a_mask_and_from_a_cell(kind):
    task = kind(("a", "b", "c"))
    labels = [("a",), ("c",)] if task.exclusive else [(), ("b",), ("a", "c")]
    assert [task.labels(mask) for mask in task.targets(labels)] == labels
    assert [task.labels_in(joined_labels(own)) for own in labels] == labels
    assert not task.targets([None]).any()
