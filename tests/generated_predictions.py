"""Predictions with a known quality, for the tests of evaluation and of the report."""

import numpy as np

from octkeras.data.dataset import Case
from octkeras.evaluation.decisions import Policy
from octkeras.evaluation.operating import check_screening, fit_policy
from octkeras.evaluation.predictions import Predictions
from octkeras.tasks.classes import Classes
from octkeras.tasks.findings import Findings

CLASSES = ("CNV", "DME", "DRUSEN", "NORMAL")


def task_of(classes, multilabel=False):
    return (Findings if multilabel else Classes)(tuple(classes))


def generated(patients=40, scans=3, classes=CLASSES, skill=2.5, multilabel=False, seed=0):
    """Calibrated predictions. A patient's scans share a label and half of their noise."""
    random = np.random.default_rng(seed)
    shape = (patients, len(classes))
    truth = random.random(shape) < 0.3 if multilabel else np.eye(shape[1], dtype=bool)[np.arange(patients) % shape[1]]
    patient = np.arange(patients).repeat(scans)
    noise = (random.normal(size=shape)[patient] + random.normal(size=(len(patient), shape[1]))) / 2**0.5
    logits = skill * (skill * (truth[patient] - 0.5) + noise) + np.log(0.3 / 0.7)
    cases = [
        Case(
            f"scans/{row:05}.png",
            {},
            tuple(name for name, present in zip(classes, truth[number], strict=True) if present),
            patient=f"p{number}",
            eye=("OD", "OS")[row % 2],
            columns={"Site": ("north", "south", "west")[number % 3]},
        )
        for row, number in enumerate(patient)
    ]
    task = task_of(classes, multilabel)
    return Predictions(cases, task, task.probabilities(logits), np.zeros(len(cases), bool))


def plain_policy(predictions):
    return Policy(predictions.task)


def fitted_policy(validation, positive=(), sensitivity=0.95):
    """As a training command fits it, with the check of its options."""
    positive = check_screening(validation.task, positive, sensitivity)
    aims = Policy(validation.task, positive=positive, target_sensitivity=sensitivity if positive else None)
    return fit_policy(validation, aims)
