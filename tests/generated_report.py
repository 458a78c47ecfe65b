"""The content of a report, with no training behind it."""

import io
from dataclasses import replace
from itertools import product

import numpy as np
from generated_predictions import fitted_policy, generated
from PIL import Image

from octkeras.data.dataset import Omission
from octkeras.recipe import Recipe
from octkeras.runs.content import Mistake, RunContent, Setup
from octkeras.runs.record import Record

READ = [{"fact": "patients", "kind": "file names", "detail": "file names", "images": 840, "example": "P1.png -> P1"}]


def bare_content(test, policy=None, **record):
    data = {"path": "/data/clinic", "label": None, "fingerprint": "3fa9" * 16, "images": 840, "patients": 280}
    required = {
        "command": "train",
        "request": {},
        "recipe": Recipe(),
        "policy": policy or fitted_policy(test),
        "level": "scan",
        "data": {**data, "read": READ, "notes": []},
        "findings": [],
        "known_flaws": [],
        "notes": [],
        "synthetic": False,
        "pseudonymized": False,
        "weights": [{"backbone": "densenet201", "source": None, "sha256": None, "map": True}],
        "parameters": {"trainable": 7684, "total": 18329668},
        "multiply_accumulates": 10**9,
        "temperature": 0,  # none was fitted
    }
    return RunContent(Record.model_validate(required | record), Setup(Recipe(), (), ()), test)


def generated_trials():
    """A full grid. The learning rate decides the score; the width has no effect."""
    random = np.random.default_rng(0)
    return [
        {
            "trial": number + 1,
            "head.units": units,
            "stages.last.learning_rate": rate,
            "score": float(0.2 - 0.2 * (np.log10(rate) + 2) + random.uniform(0, 0.1)),
            "accuracy": 0.9,
            "epochs": 12,
            "seconds": 1.5,
            "status": "ok",
        }
        for number, (units, rate) in enumerate(product([32, 64, 128, 256], [1e-5, 1e-4, 1e-3, 3e-3, 1e-2]))
    ]


def full_content(**options):
    test, validation = generated(**options), generated(**options, seed=1)
    first, second = test.classes[:2]
    policy = fitted_policy(validation, [first, second])
    content = bare_content(
        test,
        policy,
        command="tune",
        synthetic=True,
        findings=[
            {"kind": "shortcut", "message": f"Image size nearly gives away {first}.", "images": []},
            {"kind": "duplicate", "message": "500 images are copies.", "images": [f"{first}/{n}" for n in range(500)]},
        ],
        weights=[{"backbone": "densenet201", "source": "timm/densenet201.tv_in1k", "sha256": "0c" * 32, "map": True}],
        versions={"keras": "3.13"},
        timings={"features": 41.2, "search": 30.5},
        temperature=1.21,
        validation="held-out",
        search={"trials": 20, "settings": {"head.units": [64, 256]}, "best": {"head.units": 64}},
    )
    jpeg = io.BytesIO()
    Image.linear_gradient("L").resize((200, 130)).save(jpeg, "JPEG")
    parts = ("train", "validation", "test")
    split = [replace(case, patient=part + case.patient, split=part) for part in parts for case in test.cases]
    omitted = [Omission(f"{first}/broken.png", "unreadable", "The file is cut short.")]
    return replace(
        content,
        setup=Setup(Recipe(), split, omitted),
        by=["site"],
        validation=validation,
        history=[
            {"stage": 0, "epoch": n, "loss": 1 / n, "val_loss": 0.2 + 1 / n, "val_accuracy": 0.92 - 0.3 / n}
            for n in range(1, 13)
        ],
        trials=generated_trials(),
        mistakes=[Mistake(f"{first}/7.png", first, second, 0.97, [jpeg.getvalue()] * 2)] * 2,
    )
